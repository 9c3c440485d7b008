from cuda cimport CUstream, Memory

from trtcy.driver._device cimport Device


cdef class PinnedBlock:
    cdef Memory memory


cdef PinnedBlock take_pinned(Device device, size_t size)
cdef int download(Device device, char* to, const void* source, size_t size, CUstream on) except -1
