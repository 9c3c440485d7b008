from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libcpp.vector cimport vector


cdef struct Size:
    PyObject* table
    Py_ssize_t size


cdef struct Entry:
    PyObject* table
    Py_ssize_t position
    PyObject* key
    PyObject* value


cdef class Watch:
    cdef list held  # the dicts and their keys
    cdef vector[Size] sizes
    cdef vector[Entry] entries
    cdef vector[PyObject*] tensors
    cdef vector[int64_t] stamps
    cdef bint blind  # it was given something that it cannot watch

    cdef int add_entry(self, object table, str key) except -1
    cdef int add_table(self, object table) except -1
    cdef int add_tensor(self, object tensor) except -1
    cdef bint holds(self) noexcept
