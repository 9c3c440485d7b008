from cuda cimport CUfunction, CUmemoryPool, CUstream, Memory, NativeDevice, OwnedEvent, OwnedStream
from libcpp.vector cimport vector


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


cdef class DevicePool:
    cdef Device device
    cdef CUmemoryPool handle
    cdef OwnedStream release  # memory is freed after the work on this stream
    cdef vector[OwnedStream] spares
    cdef size_t turn

    cdef Memory allocate(self, size_t size, CUstream stream) except *
    cdef CUstream spare_stream(self) except NULL


cdef DevicePool pool_of(Device device)


cdef int await_event(OwnedEvent event) except -1
