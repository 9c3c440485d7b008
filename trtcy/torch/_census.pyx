"""Looks a module's weights up again for each call, with their types and shapes."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libcpp.string cimport string

from trtcy.arrays._view cimport HOST, View, view_of
from trtcy.torch._watch cimport Watch

import torch

from trtcy.errors import UnsupportedError

cnp.import_array()

cdef tuple TABLES = ("_parameters", "_buffers")
cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter


@cython.final
cdef class Census:
    """Census(module)

    It serves until a submodule is added, removed or replaced.
    """

    cdef readonly list modules  # each with its name
    cdef list states, children
    cdef Watch module_watch, weight_watch
    # From the latest `update`:
    cdef readonly unsigned long long version  # rises whenever a weight may have moved
    cdef readonly bytes facts  # equal for the weights that one export serves
    cdef readonly Py_ssize_t unfit  # the index of a weight that has to be copied, or -1

    def __init__(self, module) -> None:
        self.modules = list(module.named_modules())
        self.states = [vars(each) for _, each in self.modules]
        self.children = [list(state["_modules"].items()) for state in self.states]

    def is_current(self) -> bool:
        """Whether the module still has the submodules that it had."""
        cdef Watch watch = self.module_watch
        if watch is not None and watch.holds():
            return True
        watch = Watch()
        for state, children in zip(self.states, self.children):
            if list(state["_modules"].items()) != children:
                return False
            watch.add_entry(state, "_modules", state["_modules"])
            watch.add_table(state["_modules"])
        self.module_watch = watch
        return True

    def needs_gradient(self) -> bool:
        """Whether any weight requires a gradient."""
        for state in self.states:
            for table in TABLES:
                for weight in (<dict>state)[table].values():
                    if weight is not None and weight.requires_grad:
                        return True
        return False

    def slots(self) -> list:
        """Each weight's full name, its dict and its key there, as `weights` has them."""
        return [
            (f"{prefix}.{key}" if prefix else key, state[table], key)
            for (prefix, _), state in zip(self.modules, self.states)
            for table in TABLES
            for key, weight in state[table].items()
            if weight is not None
        ]

    def weights(self) -> list:
        """The parameters and buffers as they are now. A tied one is there for each of its names."""
        return [
            weight
            for state in self.states
            for table in TABLES
            for weight in (<dict>state)[table].values()
            if weight is not None
        ]

    def update(self) -> None:
        """Bring `version`, `facts` and `unfit` up to date."""
        cdef Watch watch = self.weight_watch
        if watch is not None and watch.holds():
            return
        cdef string facts
        cdef int64_t head[3]
        cdef Py_ssize_t count = 0
        cdef View view
        watch, self.weight_watch, self.unfit = Watch(), None, -1
        self.version += 1
        for state in self.states:
            for table in TABLES:
                watch.add_entry(state, table, (<dict>state)[table])
                watch.add_table((<dict>state)[table])
                for key, weight in (<dict>state)[table].items():
                    if weight is None:
                        continue
                    if type(weight) is not Parameter and not is_plain(weight):
                        require_plain(weight, f"weight {self.slots()[count][0]!r}")
                    view = view_of(weight, key)
                    head[0], head[1] = hash(key), (<cnp.dtype>view.dtype).type_num
                    head[2] = view.device * 16 + view.ndim
                    facts.append(<char*>head, sizeof(head))
                    facts.append(<char*>view.sizes, view.ndim * sizeof(int64_t))
                    if view.device != HOST and not (view.contiguous and view.aligned()):
                        self.unfit = count
                    watch.add_tensor(weight)
                    count += 1
            facts.push_back(2)  # the end of a module
        if self.facts != <bytes>facts:  # else keep the object, which knows its hash
            self.facts = facts
        self.weight_watch = watch


cpdef bint is_plain(object tensor) except -1:
    """Whether a tensor's operators are torch's own, so that its memory holds its values."""
    kind = type(tensor)
    return kind is Tensor or kind.__torch_dispatch__ is Tensor.__torch_dispatch__


cpdef int require_plain(object tensor, str subject) except -1:
    """Refuse a tensor that is not `is_plain`, such as a `DTensor`."""
    if not is_plain(tensor):
        raise UnsupportedError(
            f"{subject} is a {type(tensor).__name__}, and TensorRT can read only a plain tensor "
            "that is whole on one device"
        )
    return 0
