from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector


cdef struct Size:
    PyObject* table
    Py_ssize_t size


cdef struct Entry:
    PyObject* table
    Py_ssize_t position
    PyObject* key
    PyObject* value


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


cdef class Watch:
    cdef list held  # the dicts and their keys
    cdef vector[Size] sizes
    cdef vector[Entry] entries
    cdef vector[Stamp] stamps
    cdef bint counted  # Python counts the changes to its dicts, which spares a look at each
    cdef unsigned long long changes  # that count, when the entries last held
    cdef bint blind  # it was given something that it cannot watch

    cdef int add_entry(self, object table, str key) except -1
    cdef int add_table(self, object table) except -1
    cdef int add_tensor(self, object tensor) except -1
    cdef int hold(self, object table) except -1
    cdef bint holds(self) noexcept
    cdef bint entries_hold(self) noexcept
