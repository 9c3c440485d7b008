"""Looks a module's weights up again for each call, with all that an export depends on."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libcpp.string cimport string

from trtcy.arrays._view cimport HOST, View, view_of

import torch

from trtcy.errors import UnsupportedError

cnp.import_array()

cdef tuple TABLES = ("_parameters", "_buffers")
cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter


@cython.final
cdef class Census:
    """Census(module, reads_flags)

    It serves until a submodule is added, removed or replaced.
    """

    cdef readonly list modules  # each with its name
    cdef list states, children
    cdef bint reads_flags
    # From the latest `take`:
    cdef readonly bytes facts  # equal for the weights that one export serves
    cdef readonly Py_ssize_t unfit  # the index of a weight that has to be copied, or -1

    def __init__(self, module, bint reads_flags) -> None:
        self.modules = list(module.named_modules())
        self.states = [vars(each) for _, each in self.modules]
        self.children = [dict(state["_modules"]) for state in self.states]
        self.reads_flags = reads_flags

    def is_current(self) -> bool:
        """Whether the module still has the submodules that it had."""
        for index in range(len(self.states)):
            if (<dict>self.states[index])["_modules"] != self.children[index]:
                return False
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
        """Each weight's full name, the dict that holds it and its key there, in `take`'s order."""
        return [
            (f"{prefix}.{key}" if prefix else key, state[table], key)
            for (prefix, _), state in zip(self.modules, self.states)
            for table in TABLES
            for key, weight in state[table].items()
            if weight is not None
        ]

    def take(self) -> list:
        """The parameters and buffers as they are now. A tied one is there for each of its names."""
        cdef list weights = []
        cdef string facts
        cdef int64_t head[3]
        cdef View view
        facts.reserve(len(self.facts or b""))
        self.unfit = -1
        for (_, module), state in zip(self.modules, self.states):
            facts.push_back(self.reads_flags and module.training)
            for table in TABLES:
                for key, weight in (<dict>state)[table].items():
                    if weight is None:
                        continue
                    if type(weight) is not Parameter and not is_plain(weight):
                        require_plain(weight, f"weight {self.slots()[len(weights)][0]!r}")
                    view = view_of(weight, key)
                    head[0], head[1] = hash(key), (<cnp.dtype>view.dtype).type_num
                    head[2] = view.device * 16 + view.ndim
                    facts.append(<char*>head, sizeof(head))
                    facts.append(<char*>view.sizes, view.ndim * sizeof(int64_t))
                    if view.device != HOST and not (view.contiguous and view.aligned()):
                        self.unfit = len(weights)
                    weights.append(weight)
        if self.facts != <bytes>facts:  # else keep the object, which knows its hash
            self.facts = facts
        return weights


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
