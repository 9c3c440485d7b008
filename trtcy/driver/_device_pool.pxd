from cuda cimport CUmemoryPool, CUstream, Memory, OwnedStream
from libcpp.vector cimport vector

from trtcy.driver._device cimport Device


cdef class DevicePool:
    cdef Device device
    cdef CUmemoryPool handle
    cdef OwnedStream release  # memory is freed after the work on this stream
    cdef vector[OwnedStream] spares
    cdef size_t turn

    cdef Memory allocate(self, size_t size, CUstream stream) except *
    cdef CUstream spare_stream(self) except NULL


cdef DevicePool pool_of(Device device)
