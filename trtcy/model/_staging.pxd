from cuda cimport CUstream, Memory, OwnedEvent, OwnedStream, Timeline

from trtcy.driver._device cimport Device
from trtcy.driver._host_memory cimport PinnedBlock
from trtcy.driver._pending cimport PendingOp
from trtcy.model._signature cimport CallSignature


cdef class UploadBlock:
    cdef PinnedBlock block
    cdef OwnedEvent read


cdef class StagingBuffers:
    cdef Device device
    cdef bint exclusive
    cdef Memory memory  # on the device
    cdef PinnedBlock block  # for the calls that are waited for before the next one begins
    cdef list uploads  # for the others, the oldest first

    cdef int reserve(self, CallSignature signature, Timeline* timeline) except -1
    cdef void bind_addresses(self, CallSignature signature, char** addresses) noexcept
    cdef int send(self, CallSignature signature, list views, CUstream stream) except -1
    cdef int fetch(self, CallSignature signature, list views, CUstream stream) except -1
    cpdef deliver(self, CallSignature signature, list views)
    cdef UploadBlock next_upload(self, size_t size)
    cdef size_t pinned_bytes(self) noexcept


cdef class SlotTransfers:
    cdef SlotTransfers first
    cdef StagingBuffers staging  # None until a GPU uses it
    cdef OwnedStream up, down
    cdef OwnedEvent uploaded, computed

    cdef int connect(self, Device device) except -1
    cdef int send(self, Device device, CallSignature signature, list views) except -1
    cdef PendingOp receive(self, CallSignature signature, list views, CUstream stream)
    cdef int abandon(self, CUstream stream) except -1


cdef class ScratchMemory:
    cdef Device device
    cdef size_t size
    cdef char* data  # null while it is released
    cdef Memory own
    cdef bint borrows
    cdef object loan  # an array of the caller's library
    cdef CUstream loan_stream

    cdef int provide(self, object library, CUstream stream) except -1
    cdef int release(self, Timeline* timeline) except -1
