from cuda cimport CUfunction, NativeDevice


cdef class Device:
    cdef NativeDevice* native
    cdef readonly int ordinal
    cdef readonly object gpu
    cdef int waits  # for the whole GPU, which a capture would make fail; under the GIL

    cdef int synchronize(self) except -1
    cdef int order_fully(self, void* graph) except -1
    cdef CUfunction copy_kernel(self) except? NULL


cpdef Device get_device(object name)
cdef Device device_at(int ordinal)
cdef Device pinning_device(bint start)
