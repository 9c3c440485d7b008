from cuda cimport CUstream, OwnedEvent

from trtcy.driver._device cimport Device


cdef int lease(OwnedEvent until, object held, object owner, str kind) except -1
cdef int hand_over(OwnedEvent until, object held) except -1
cdef object count_leases(object owner)
cpdef sweep()


cdef int hold_for_graph(Device device, CUstream stream, object held) except -1
