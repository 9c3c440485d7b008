"""Tells in nanoseconds apiece that some dict entries and tensors are as they were.

A tensor's address comes from torch's stable C interface. Its shape, strides and dtype are compared
where torch keeps them, once that interface has confirmed the place.
"""

cimport cython
from cpython.dict cimport PyDict_Check, PyDict_Next
from libc.stdint cimport int32_t, uint16_t, uintptr_t
from libc.string cimport memcmp, memcpy

import ctypes

import torch


cdef extern from "trtcy/dict_changes.hpp" namespace "trtcy":
    unsigned long long dict_changes
    bint count_changes_of(object table)


cdef extern from "Python.h":
    Py_ssize_t PyDict_GET_SIZE(PyObject*)
    int next_entry "PyDict_Next"(PyObject*, Py_ssize_t*, PyObject**, PyObject**)


ctypedef int32_t (*Getter)(void* tensor, void* answer) noexcept


cdef Getter _find(str fact) except NULL:
    function = getattr(ctypes.CDLL(torch._C.__file__), f"aoti_torch_get_{fact}")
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
cdef class Watch:
    """It may see a change where there is none, but misses none. It keeps no tensor alive."""

    def __cinit__(self):
        self.held = []
        self.counted, self.changes = COUNTS_ALL_CHANGES, dict_changes

    cdef int add_entry(self, object table, str key) except -1:
        """Watch which object a key has. The caller keeps that object alive."""
        cdef Entry entry = Entry(<PyObject*>table, 0, NULL, NULL)
        cdef Py_ssize_t position = 0
        while PyDict_Next(table, &position, &entry.key, &entry.value):
            if <object>entry.key == key:
                self.entries.push_back(entry)
                self.held.append(<object>entry.key)
                return self.hold(table)
            entry.position = position
        self.blind = True
        return 0

    cdef int add_table(self, object table) except -1:
        """Watch all of a dict. The caller keeps its values alive, or adds them as tensors."""
        cdef Entry entry = Entry(<PyObject*>table, 0, NULL, NULL)
        cdef Py_ssize_t position = 0
        if not PyDict_Check(table):
            self.blind = True
            return 0
        self.hold(table)
        self.sizes.push_back(Size(<PyObject*>table, len(table)))
        while PyDict_Next(table, &position, &entry.key, &entry.value):
            self.entries.push_back(entry)
            self.held.append(<object>entry.key)
            entry.position = position
        return 0

    cdef int add_tensor(self, object tensor) except -1:
        """Watch a tensor that is a value of one of the tables."""
        cdef void** handle = _handle(<PyObject*>tensor)
        cdef Stamp stamp
        stamp.tensor, stamp.body = <PyObject*>tensor, handle[0]
        stamp.kind = stamp.tensor.ob_type
        stamp.place = _locate_geometry(handle) if <uintptr_t>stamp.body == tensor._cdata else NULL
        if stamp.place == NULL or get_address(handle, &stamp.address):
            self.blind = True
        else:
            memcpy(&stamp.geometry, stamp.place, sizeof(Geometry))
            self.stamps.push_back(stamp)
        return 0

    cdef int hold(self, object table) except -1:
        self.held.append(table)
        self.counted = self.counted and count_changes_of(table)
        return 0

    cdef bint holds(self) noexcept:
        if self.blind:
            return False
        if not (self.counted and self.changes == dict_changes) and not self.entries_hold():
            return False
        self.changes = dict_changes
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

    cdef bint entries_hold(self) noexcept:
        cdef PyObject* key
        cdef PyObject* value
        cdef Py_ssize_t position
        for size in self.sizes:
            if PyDict_GET_SIZE(size.table) != size.size:
                return False
        for entry in self.entries:
            position = entry.position
            if not next_entry(entry.table, &position, &key, &value):
                return False
            if key != entry.key or value != entry.value:
                return False
        return True
