from cuda cimport CUstream, Memory, OwnedEvent
from libcpp.vector cimport vector

from trtcy.arrays._view cimport OwnArray
from trtcy.driver._device cimport Device, DevicePool


cdef class DeviceStorage:
    cdef DevicePool pool
    cdef Memory memory
    cdef OwnedEvent last_use
    cdef unsigned long long uses
    # Of the libraries that it was handed to:
    cdef vector[CUstream] borrowers  # their streams, where those outlive it
    cdef bint untraced  # whether any may use another stream

    cdef int begin_use(self, CUstream stream) except -1
    cdef int note_use(self, OwnedEvent done, unsigned long long followed) except -1
    cdef int synchronize(self) except -1
    cdef int lend(self, CUstream stream, bint lasting) except -1
    cdef int prepare_release(self) except -1


cdef DeviceStorage new_storage(Device device, size_t size, CUstream stream)
cdef OwnedEvent mark(Device device, CUstream stream) except *


cdef class DeviceTensorData(OwnArray):
    cdef DeviceStorage storage  # None once closed
    cdef DeviceStorage lent
    cdef int ordinal

    cdef DeviceStorage open(self)
    cdef int copy_to(self, void* target, CUstream stream) except -1


cdef DeviceTensorData device_array(DeviceStorage storage, tuple shape, object dtype)
