from cuda cimport CUfunction, NativeDevice


cdef class Device:
    cdef NativeDevice* native
    cdef readonly int ordinal
    cdef readonly object gpu

    cdef CUfunction copy_kernel(self) except? NULL


cpdef Device get_device(object name)
cdef Device device_at(int ordinal)
cdef Device pinning_device(bint start)
