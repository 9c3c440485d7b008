from cuda cimport CUstream, Memory, OwnedEvent
from libcpp.vector cimport vector

from trtcy.driver._device cimport Device
from trtcy.driver._device_pool cimport DevicePool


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
