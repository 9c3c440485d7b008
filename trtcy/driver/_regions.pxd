from cuda cimport Memory

from trtcy.driver._device cimport Device


cdef class Region:
    cdef char* data
    cdef size_t size
    cdef object owner  # of the memory
    cdef Memory registration
    cdef bint pooled  # trtcy allocated it
    cdef bint born_pinned
    cdef Py_ssize_t tensors  # the open ones over it

    cdef bint pinned(self) noexcept


cdef Region new_region(size_t size, Device device)
cdef Region find_region(const char* data, size_t size)
cdef object find_pin(Device device, const char* data, size_t size)
cdef Region pin_in_place(Device device, char* data, size_t size, object owner, bint writable)
