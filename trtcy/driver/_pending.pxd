from cuda cimport CUstream, OwnedEvent


cdef class PendingOp:
    cdef OwnedEvent event
    cdef list after
    cdef object finish
    cdef object held  # until it has finished
    cdef public object notify
    cdef readonly object error
    cdef readonly bint finished, completed
    cdef bint finishing, tracks
    cdef object waiting, notifying  # locks
    cdef int process_id

    cdef void track_range(self, const char* low, const char* high, bint writes) noexcept
    cdef void untrack(self) noexcept
    cdef bint is_only_an_event(self) noexcept
    cdef PendingOp blocker(self)
    cpdef bint ready(self) except -1
    cpdef wait(self)
    cpdef complete(self, bint wait=*)


cdef list hazards(const char* low, const char* high, bint writes)
cdef int await_memory(const char* low, const char* high, bint writes) except -1
cdef int follow_memory(const char* low, const char* high, bint writes, CUstream stream) except -1


cpdef watch(PendingOp work)
