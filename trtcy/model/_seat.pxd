from cuda cimport CUstream, OwnedEvent, OwnedStream

from trtcy.driver._device cimport Device
from trtcy.driver._work cimport Work
from trtcy.model._form cimport Form
from trtcy.model._staging cimport Staging


cdef class Seat:
    cdef public Work work
    cdef Seat first
    cdef Staging staging  # None until a GPU uses it
    cdef OwnedStream up, down
    cdef OwnedEvent uploaded, computed

    cdef int connect(self, Device device) except -1
    cdef int send(self, Device device, Form form, list views) except -1
    cdef Work receive(self, Form form, list views, CUstream stream)
    cdef int abandon(self, CUstream stream) except -1
