from cuda cimport CUstream, Memory

from trtcy.driver._device cimport Device


cdef void copy_host(char* to, const char* source, size_t size) noexcept


cdef class PinnedBlock:
    cdef Memory memory


cdef PinnedBlock take_pinned(Device device, size_t size)
cdef int download(Device device, char* to, const void* source, size_t size, CUstream on) except -1


cdef class HostRegion:
    cdef char* data
    cdef size_t size
    cdef object owner  # of the memory
    cdef Memory registration
    cdef bint pooled  # trtcy allocated it
    cdef bint born_pinned
    cdef Py_ssize_t tensors  # the open ones over it

    cdef bint pinned(self) noexcept


cdef HostRegion new_region(size_t size, Device device)
cdef HostRegion find_region(const char* data, size_t size)
cdef object find_pin(Device device, const char* data, size_t size)
cdef HostRegion pin_in_place(Device device, char* data, size_t size, object owner, bint writable)
