from cuda cimport CUstream, Memory, Timeline

from trtcy.driver._device cimport Device


cdef class Scratch:
    cdef Device device
    cdef size_t size
    cdef char* data  # null while it is released
    cdef Memory own
    cdef bint borrows
    cdef object loan  # an array of the caller's library
    cdef CUstream loan_stream

    cdef int provide(self, object library, CUstream stream) except -1
    cdef int release(self, Timeline* timeline) except -1
