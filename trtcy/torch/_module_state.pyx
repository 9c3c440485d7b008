"""Notices, at each call, whether a module's weights or the Python state that it reads have changed.

A tensor's address comes from torch's stable C interface. Its shape, strides and dtype are compared
where torch keeps them, once that interface has confirmed the place.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Check
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint16_t, uintptr_t
from libc.string cimport memcmp, memcpy
from libcpp cimport bool
from libcpp.string cimport string
from libcpp.vector cimport vector

from trtcy.arrays._view cimport HOST, ArrayView, view_of

import ctypes
import types

import torch

from trtcy.errors import UnsupportedError
from trtcy.torch import channels_last, internals

cnp.import_array()

ABSENT = object()  # in place of the value of a key that a dict lacks
cdef object absent = ABSENT
cdef tuple TABLES = internals.WEIGHT_TABLES
cdef str CHILDREN = internals.CHILDREN
cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter


cdef extern from "trtcy/dict_changes.hpp" namespace "trtcy":
    unsigned long long dict_changes
    bint count_changes_of(object table)

    cdef cppclass Expected:
        PyObject* object
        bool by_type
        bool matches(PyObject* found)

    cdef cppclass WatchedDict:
        WatchedDict()
        WatchedDict(object table)
        void expect_entry(object key, Expected value) except +
        void expect_contents(bool values) except +
        bool holds()


cdef struct Instance:
    PyObject* owner
    void* kind
    PyObject* attributes


cdef struct Item:
    PyObject* items
    Py_ssize_t length, index
    Expected value


cdef struct Field:
    PyObject** place
    Expected value


cdef struct Geometry:  # a stretch of c10::TensorImpl
    int64_t rank
    int64_t sizes[5]
    int64_t strides[5]
    int64_t offset, elements
    int32_t dtype_and_device, flags


cdef struct Stamp:
    PyObject* tensor
    void* kind
    void* body
    void* address
    const Geometry* place
    Geometry geometry


cdef extern from "Python.h":
    Py_ssize_t PyList_GET_SIZE(PyObject*)
    PyObject* PyList_GET_ITEM(PyObject*, Py_ssize_t)
    object PyObject_GenericGetDict(object, void*)

    ctypedef struct PyFunctionObject:
        PyObject* func_code
        PyObject* func_defaults
        PyObject* func_kwdefaults

    ctypedef struct PyCellObject:
        PyObject* ob_ref


ctypedef int32_t (*Getter)(void* tensor, void* answer) noexcept


cdef Getter _find(str fact) except NULL:
    function = getattr(ctypes.CDLL(internals.LIBRARY), f"aoti_torch_get_{fact}")
    return <Getter><uintptr_t>ctypes.cast(function, ctypes.c_void_p).value


cdef Getter get_address = _find("data_ptr"), get_dtype = _find("dtype"), get_rank = _find("dim")
cdef Getter get_sizes = _find("sizes"), get_strides = _find("strides")


class _Probe:
    pass


cdef bint _counts_all_changes() except -1:
    """Python 3.11 counts none, and 3.13.0 misses those to an object's attributes."""
    probe = _Probe()
    probe.flag = False
    cdef bint counts = count_changes_of(vars(probe))
    cdef unsigned long long before = dict_changes
    probe.flag = True
    return counts and dict_changes != before


cdef bint COUNTS_ALL_CHANGES = _counts_all_changes()


cdef inline void** _handle(PyObject* tensor) noexcept:
    """The pointer to a tensor's C++ object follows its Python header. `add_tensor` checks that."""
    return <void**>(<char*>tensor + sizeof(PyObject))


cdef const Geometry* _locate_geometry(void** handle) noexcept:
    """Null for a tensor of more than five dimensions, and for a torch with another layout."""
    cdef int64_t* sizes = NULL
    cdef int64_t* strides = NULL
    cdef int64_t rank = 0
    cdef int32_t dtype = 0
    if get_sizes(handle, &sizes) or get_strides(handle, &strides):
        return NULL
    if get_rank(handle, &rank) or get_dtype(handle, &dtype):
        return NULL
    cdef const Geometry* found = <Geometry*>(sizes - 1)
    if <uintptr_t>found - <uintptr_t>handle[0] > sizeof(Geometry) or strides != found.strides:
        return NULL
    return found if found.rank == rank and <uint16_t>found.dtype_and_device == dtype else NULL


@cython.final
cdef class ChangeDetector:
    """Tells in nanoseconds apiece that some dicts, lists, objects and tensors are as they were.

    It may see a change where there is none, but misses none.
    """

    cdef list held  # all that the vectors point to, but for tensors
    cdef dict positions  # by a dict's id: whether it is among the counted, and its index
    cdef vector[WatchedDict] counted  # Python counts their changes, which spares a look at each
    cdef vector[WatchedDict] uncounted
    cdef vector[Instance] instances
    cdef vector[Item] items
    cdef vector[Field] fields
    cdef list probes
    cdef vector[Stamp] stamps
    cdef unsigned long long changes  # that count, when the counted last held
    cdef bint blind  # it was given something that it cannot watch

    def __cinit__(self):
        self.held, self.positions, self.probes = [], {}, []
        self.changes = dict_changes - 1  # so that the first check looks at each dict

    cpdef int add_entry(self, object table, object key, object value, bint by_type=False) except -1:
        """Watch that a key of a dict has this value, or with `by_type` any of its type."""
        self.held.append(key)
        self.find(table).expect_entry(key, self.expect(value, by_type))
        return 0

    def add_busy_dict(self, table) -> None:
        """Say, before adding its entries, that others of a dict change all the time."""
        self.find(table, True)

    def add_keys(self, table) -> None:
        """Watch which keys a dict has, and their order."""
        self.held.extend(dict.keys(table))
        self.find(table).expect_contents(False)

    def add_item(self, list_, Py_ssize_t index, value, bint by_type) -> None:
        """Watch a list's length, and an item as `add_entry` does, unless `index` is negative."""
        cdef Item item
        item.items, item.index = <PyObject*>list_, index
        item.length, item.value = list.__len__(list_), self.expect(value, by_type)
        self.blind |= index >= item.length
        self.held.append(list_)
        self.items.push_back(item)

    def add_instance(self, instance) -> None:
        """Watch which class and which `__dict__` an object has."""
        attributes = PyObject_GenericGetDict(instance, NULL)
        self.held += instance, type(instance), attributes
        self.instances.push_back(
            Instance(<PyObject*>instance, <void*>type(instance), <PyObject*>attributes)
        )

    def add_function(self, function) -> None:
        """Watch which code and which defaults a function has."""
        if type(function) is not types.FunctionType:
            raise TypeError(f"a {type(function).__name__} is no function")
        self.held.append(function)
        self.add_field(&(<PyFunctionObject*>function).func_code, False)
        self.add_field(&(<PyFunctionObject*>function).func_defaults, False)
        self.add_field(&(<PyFunctionObject*>function).func_kwdefaults, False)

    def add_cell(self, cell, bint by_type) -> None:
        """Watch which object a closure's cell has, or with `by_type` of which type."""
        if type(cell) is not types.CellType:
            raise TypeError(f"a {type(cell).__name__} is no cell")
        self.held.append(cell)
        self.add_field(&(<PyCellObject*>cell).ob_ref, by_type)

    def add_probe(self, getter, owner, value, equal) -> None:
        """Watch that `getter(owner)` is `value`, or that `equal` takes the two for the same."""
        self.probes.append((getter, owner, value, equal))

    cdef int add_field(self, PyObject** place, bint by_type) except -1:
        cdef Field field
        field.place = place
        field.value = self.expect(absent if place[0] == NULL else <object>place[0], by_type)
        self.fields.push_back(field)
        return 0

    cdef int add_table(self, object table) except -1:
        """Watch all of a dict. The caller keeps its values alive, or adds them as tensors."""
        if PyDict_Check(table):
            self.held.extend(table)
            self.find(table).expect_contents(True)
        else:
            self.blind = True
        return 0

    cdef int add_tensor(self, object tensor) except -1:
        """Watch a tensor that is a value of one of the tables."""
        cdef void** handle = _handle(<PyObject*>tensor)
        cdef Stamp stamp
        stamp.tensor, stamp.body = <PyObject*>tensor, handle[0]
        stamp.kind = stamp.tensor.ob_type
        is_confirmed = <uintptr_t>stamp.body == internals.implementation_address(tensor)
        stamp.place = _locate_geometry(handle) if is_confirmed else NULL
        if stamp.place == NULL or get_address(handle, &stamp.address):
            self.blind = True
        else:
            memcpy(&stamp.geometry, stamp.place, sizeof(Geometry))
            self.stamps.push_back(stamp)
        return 0

    cdef WatchedDict* find(self, object table, bint busy=False) except NULL:
        cdef vector[WatchedDict]* group
        if id(table) not in self.positions:
            if not PyDict_Check(table):
                raise TypeError(f"a {type(table).__name__} is no dict")
            counted = COUNTS_ALL_CHANGES and not busy and count_changes_of(table)
            group = &self.counted if counted else &self.uncounted
            self.positions[id(table)] = counted, group.size()
            self.held.append(table)
            group.push_back(WatchedDict(table))
        counted, index = self.positions[id(table)]
        group = &self.counted if counted else &self.uncounted
        return group.data() + <size_t>index

    cdef Expected expect(self, object value, bint by_type) except *:
        cdef Expected expected
        value = type(value) if by_type else value
        self.held.append(value)
        expected.object, expected.by_type = <PyObject*>value, by_type
        if value is absent:
            expected.object = NULL
        return expected

    cpdef bint holds(self) except -1:
        """Whether all is as it was."""
        return not self.blind and self.dicts_hold() and self.tensors_hold() and self.objects_hold()

    cdef bint dicts_hold(self) noexcept:
        cdef unsigned long long changes = dict_changes
        cdef size_t index
        if self.changes != changes:
            for index in range(self.counted.size()):
                if not self.counted[index].holds():
                    return False
            self.changes = changes
        for index in range(self.uncounted.size()):
            if not self.uncounted[index].holds():
                return False
        return True

    cdef bint objects_hold(self) except -1:
        cdef Item* item
        cdef size_t index
        for instance in self.instances:
            if <void*>instance.owner.ob_type != instance.kind:
                return False
            attributes = PyObject_GenericGetDict(<object>instance.owner, NULL)
            if <PyObject*>attributes != instance.attributes:
                return False
        for index in range(self.items.size()):
            item = &self.items[index]
            if PyList_GET_SIZE(item.items) != item.length:
                return False
            if item.index >= 0 and not item.value.matches(PyList_GET_ITEM(item.items, item.index)):
                return False
        for index in range(self.fields.size()):
            if not self.fields[index].value.matches(self.fields[index].place[0]):
                return False
        for getter, owner, value, equal in self.probes:
            found = getter(owner)
            if found is not value and not equal(found, value):
                return False
        return True

    cdef bint tensors_hold(self) noexcept:
        """Only after the dicts have held."""
        cdef const Stamp* stamp
        cdef void** handle
        cdef void* address = NULL
        cdef size_t index
        for index in range(self.stamps.size()):
            # It is alive, as its table has it, but it may be another object at the old address.
            stamp = &self.stamps[index]
            handle = _handle(stamp.tensor)
            if <void*>stamp.tensor.ob_type != stamp.kind or handle[0] != stamp.body:
                return False
            if memcmp(stamp.place, &stamp.geometry, sizeof(Geometry)):
                return False
            if get_address(handle, &address) or address != stamp.address:
                return False
        return True


@cython.final
cdef class WeightTable:
    """WeightTable(module)

    A module's weights, with their types and shapes, as each call finds them. It serves until a
    submodule is added, removed or replaced.
    """

    cdef readonly list modules  # each with its name
    cdef list states, children
    cdef ChangeDetector module_detector, weight_detector
    # From the latest `update`:
    cdef readonly unsigned long long version  # rises whenever a weight may have moved
    cdef readonly bytes signature  # equal for the weights that one export serves
    cdef readonly Py_ssize_t unfit  # the index of a weight that has to be copied, or -1

    def __init__(self, module) -> None:
        self.modules = list(module.named_modules())
        self.states = [vars(each) for _, each in self.modules]
        self.children = [list(state[CHILDREN].items()) for state in self.states]

    def is_current(self) -> bool:
        """Whether the module still has the submodules that it had."""
        cdef ChangeDetector detector = self.module_detector
        if detector is not None and detector.holds():
            return True
        detector = ChangeDetector()
        for state, children in zip(self.states, self.children):
            if list(state[CHILDREN].items()) != children:
                return False
            detector.add_entry(state, CHILDREN, state[CHILDREN])
            detector.add_table(state[CHILDREN])
        self.module_detector = detector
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
        """Bring `version`, `signature` and `unfit` up to date."""
        cdef ChangeDetector detector = self.weight_detector
        if detector is not None and detector.holds():
            return
        cdef string signature
        cdef int64_t head[3]
        cdef Py_ssize_t count = 0
        cdef bint is_nhwc, is_dense
        cdef ArrayView view
        detector, self.weight_detector, self.unfit = ChangeDetector(), None, -1
        self.version += 1
        for state in self.states:
            for table in TABLES:
                detector.add_entry(state, table, (<dict>state)[table])
                detector.add_table((<dict>state)[table])
                for key, weight in (<dict>state)[table].items():
                    if weight is None:
                        continue
                    if type(weight) is not Parameter and not is_plain(weight):
                        require_plain(weight, f"weight {self.slots()[count][0]!r}")
                    view = view_of(weight, key)
                    head[0], head[1] = hash(key), (<cnp.dtype>view.dtype).type_num
                    is_nhwc = not view.contiguous and channels_last.holds(weight)
                    head[2] = view.device * 32 + is_nhwc * 16 + view.ndim
                    signature.append(<char*>head, sizeof(head))
                    signature.append(<char*>view.sizes, view.ndim * sizeof(int64_t))
                    is_dense = view.contiguous or is_nhwc
                    if view.device != HOST and not (is_dense and view.aligned()):
                        self.unfit = count
                    detector.add_tensor(weight)
                    count += 1
            signature.push_back(2)  # the end of a module
        if self.signature != <bytes>signature:  # else keep the object, which knows its hash
            self.signature = signature
        self.weight_detector = detector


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
