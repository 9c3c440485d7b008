from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t
from libcpp cimport bool
from libcpp.vector cimport vector


cdef extern from "trtcy/dict_changes.hpp" namespace "trtcy":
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


cdef class Watch:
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

    cpdef int add_entry(self, object table, object key, object value, bint by_type=*) except -1
    cdef int add_field(self, PyObject** place, bint by_type) except -1
    cdef int add_table(self, object table) except -1
    cdef int add_tensor(self, object tensor) except -1
    cdef WatchedDict* find(self, object table, bint busy=*) except NULL
    cdef Expected expect(self, object value, bint by_type) except *
    cpdef bint holds(self) except -1
    cdef bint dicts_hold(self) noexcept
    cdef bint objects_hold(self) except -1
    cdef bint tensors_hold(self) noexcept
