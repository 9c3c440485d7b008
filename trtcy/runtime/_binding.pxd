from NvInferRuntime cimport Dims

from trtcy.arrays._view cimport View
from trtcy.runtime._core cimport Core


cdef class Binding:
    cdef Core core
    cdef Py_ssize_t position  # -1 for the scratch memory
    cdef str name
    cdef bytes key  # the name, for TensorRT
    cdef object tensor  # its TensorInfo; None for the scratch memory
    cdef bint is_input, on_host
    # In the active profile:
    cdef int profile
    cdef object format
    cdef Dims low, high
    # What the user has set:
    cdef Dims dims
    cdef bint has_shape
    cdef object array  # None for a raw address
    cdef object pin  # keeps a host array pinned
    cdef char* address
    cdef size_t nbytes  # of the array, when it was bound
    cdef bint used  # by a run, since it was bound

    cdef int enter_profile(self, int profile) except -1
    cdef bint is_fixed(self) noexcept
    cdef tuple shape(self)
    cdef int read_shape(self, object shape) except -1
    cdef int bind(self, object memory) except -1
    cdef View view(self, object array)
    cdef View current(self)
    cdef int check_fit(self, View view, tuple shape) except -1
    cdef int check_values(self, View view) except -1


cdef Binding new_binding(Core core, Py_ssize_t position)
