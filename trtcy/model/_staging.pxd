from cuda cimport CUstream, Memory, OwnedEvent, Timeline

from trtcy.driver._device cimport Device
from trtcy.driver._pinned cimport PinnedBlock
from trtcy.model._form cimport Form


cdef class Upload:
    cdef PinnedBlock block
    cdef OwnedEvent read


cdef class Staging:
    cdef Device device
    cdef bint exclusive
    cdef Memory memory  # on the device
    cdef PinnedBlock block  # for the calls that are waited for before the next one begins
    cdef list uploads  # for the others, the oldest first

    cdef int reserve(self, Form form, Timeline* timeline) except -1
    cdef void aim(self, Form form, char** addresses) noexcept
    cdef int send(self, Form form, list views, CUstream stream) except -1
    cdef int fetch(self, Form form, list views, CUstream stream) except -1
    cpdef deliver(self, Form form, list views)
    cdef Upload next_upload(self, size_t size)
    cdef size_t pinned_bytes(self) noexcept
