from cuda cimport CUstream, OwnedEvent

from trtcy.arrays._device_data cimport DeviceTensorData
from trtcy.arrays._view cimport ArrayView, OwnArray
from trtcy.driver._device cimport Device
from trtcy.driver._pending cimport PendingOp


cdef int await_host(ArrayView view, bint writes) except -1
cdef int order_after(list views, CUstream stream, Device device) except -1
cdef bint join_libraries(
    list views, object library, CUstream stream, Device device, bint before
) except -1
cdef int note_use(list views, OwnedEvent done) except -1
cpdef track_targets(PendingOp work, list targets)


cdef DeviceTensorData send(ArrayView source, tuple shape, object stream, object device_name)
cdef ArrayView read_source(object source, OwnArray tensor, size_t reach)
cdef PendingOp read_back(ArrayView target, ArrayView source, object stream)
cdef PendingOp follow(ArrayView target, object stream, PendingOp latest)


cpdef object adopt(object source, str name)
