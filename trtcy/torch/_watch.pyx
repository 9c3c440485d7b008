"""Tells in nanoseconds apiece that some dict entries and tensors are as they were.

Tensors are read through torch's stable C interface, which is several times as fast as DLPack's.
"""

cimport cython
from cpython.dict cimport PyDict_Check, PyDict_Next
from libc.stdint cimport int32_t, uintptr_t

from trtcy.arrays._view cimport MAX_RANK

import ctypes

import torch


cdef extern from "Python.h":
    Py_ssize_t PyDict_GET_SIZE(PyObject*)
    int next_entry "PyDict_Next"(PyObject*, Py_ssize_t*, PyObject**, PyObject**)


ctypedef int32_t (*Getter)(void* tensor, void* answer) noexcept

cdef enum:
    STAMP_ROOM = 3 + 2 * MAX_RANK


cdef Getter _find(str fact) except NULL:
    function = getattr(ctypes.CDLL(torch._C.__file__), f"aoti_torch_get_{fact}")
    return <Getter><uintptr_t>ctypes.cast(function, ctypes.c_void_p).value


cdef Getter get_address = _find("data_ptr"), get_dtype = _find("dtype"), get_rank = _find("dim")
cdef Getter get_sizes = _find("sizes"), get_strides = _find("strides")


cdef inline void* _handle(PyObject* tensor) noexcept:
    """A tensor's C++ object follows its Python header. `add_tensor` checks that."""
    return <char*>tensor + sizeof(PyObject)


cdef inline int _stamp(PyObject* tensor, int64_t* stamp) noexcept:
    """Write where a tensor's elements are and what they are, and count the words; 0 on failure."""
    cdef void* handle = _handle(tensor)
    cdef int64_t* sizes = NULL
    cdef int64_t* strides = NULL
    cdef int32_t dtype = 0
    cdef int axis
    if get_rank(handle, &stamp[0]) or stamp[0] > MAX_RANK or get_address(handle, &stamp[1]):
        return 0
    if get_dtype(handle, &dtype) or get_sizes(handle, &sizes) or get_strides(handle, &strides):
        return 0
    stamp[2] = dtype
    for axis in range(stamp[0]):
        stamp[3 + 2 * axis], stamp[4 + 2 * axis] = sizes[axis], strides[axis]
    return 3 + 2 * stamp[0]


@cython.final
cdef class Watch:
    """It may see a change where there is none, but misses none. It keeps no tensor alive."""

    def __cinit__(self):
        self.held = []

    cdef int add_entry(self, object table, str key) except -1:
        """Watch which object a key has. The caller keeps that object alive."""
        cdef Entry entry = Entry(<PyObject*>table, 0, NULL, NULL)
        cdef Py_ssize_t position = 0
        while PyDict_Next(table, &position, &entry.key, &entry.value):
            if <object>entry.key == key:
                self.entries.push_back(entry)
                self.held += table, <object>entry.key
                return 0
            entry.position = position
        self.blind = True
        return 0

    cdef int add_table(self, object table) except -1:
        """Watch all of a dict. The caller keeps its values alive, or adds them as tensors."""
        cdef Entry entry = Entry(<PyObject*>table, 0, NULL, NULL)
        cdef Py_ssize_t position = 0
        self.held.append(table)
        if not PyDict_Check(table):
            self.blind = True
            return 0
        self.sizes.push_back(Size(<PyObject*>table, len(table)))
        while PyDict_Next(table, &position, &entry.key, &entry.value):
            self.entries.push_back(entry)
            self.held.append(<object>entry.key)
            entry.position = position
        return 0

    cdef int add_tensor(self, object tensor) except -1:
        """Watch a tensor that is a value of one of the tables."""
        cdef int64_t stamp[STAMP_ROOM]
        cdef int index, words = 0
        if (<uintptr_t*>_handle(<PyObject*>tensor))[0] == tensor._cdata:
            words = _stamp(<PyObject*>tensor, stamp)
        self.blind |= not words
        self.tensors.push_back(<PyObject*>tensor)
        self.stamps.push_back(<uintptr_t>(<PyObject*>tensor).ob_type)
        for index in range(words):
            self.stamps.push_back(stamp[index])
        return 0

    cdef bint holds(self) noexcept:
        cdef int64_t stamp[STAMP_ROOM]
        cdef const int64_t* known = self.stamps.data()
        cdef PyObject* key
        cdef PyObject* value
        cdef Py_ssize_t position
        cdef int index, words
        if self.blind:
            return False
        for size in self.sizes:
            if PyDict_GET_SIZE(size.table) != size.size:
                return False
        for entry in self.entries:
            position = entry.position
            if not next_entry(entry.table, &position, &key, &value):
                return False
            if key != entry.key or value != entry.value:
                return False
        # Each is alive, as its table has it, but it may be another object at the old address.
        for tensor in self.tensors:
            if known[0] != <int64_t><uintptr_t>tensor.ob_type:
                return False
            words = _stamp(tensor, stamp)
            if not words:
                return False
            for index in range(words):  # the rank is first, so this stays within the old stamp
                if stamp[index] != known[1 + index]:
                    return False
            known += 1 + words
        return True
