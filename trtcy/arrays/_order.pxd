from cuda cimport CUstream, OwnedEvent

from trtcy.arrays._view cimport View
from trtcy.driver._device cimport Device
from trtcy.driver._work cimport Work


cdef int await_host(View view, bint writes) except -1
cdef int order_after(list views, CUstream stream, Device device) except -1
cdef bint join_libraries(
    list views, object library, CUstream stream, Device device, bint before
) except -1
cdef int note_use(list views, OwnedEvent done) except -1
cpdef claim_targets(Work work, list targets)
