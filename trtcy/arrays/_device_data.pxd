from cuda cimport CUstream

from trtcy.arrays._device_storage cimport DeviceStorage
from trtcy.arrays._view cimport OwnArray


cdef class DeviceTensorData(OwnArray):
    cdef DeviceStorage storage  # None once closed
    cdef DeviceStorage lent
    cdef int ordinal

    cdef DeviceStorage open(self)
    cdef int copy_to(self, void* target, CUstream stream) except -1


cdef DeviceTensorData device_array(DeviceStorage storage, tuple shape, object dtype)
