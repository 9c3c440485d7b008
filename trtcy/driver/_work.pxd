from cuda cimport CUstream, OwnedEvent


cdef class Work:
    cdef OwnedEvent event
    cdef list after
    cdef object finish
    cdef object held  # until it has settled
    cdef public object notify
    cdef readonly object error
    cdef readonly bint settled, completed
    cdef bint finishing, claims
    cdef object settling, notifying  # locks
    cdef int process_id

    cdef void claim(self, const char* low, const char* high, bint writes) noexcept
    cdef void drop_claims(self) noexcept
    cdef bint is_only_an_event(self) noexcept
    cdef Work blocker(self)
    cpdef bint ready(self) except -1
    cpdef settle(self)
    cpdef complete(self, bint wait=*)


cdef list rivals(const char* low, const char* high, bint writes)
cdef int await_memory(const char* low, const char* high, bint writes) except -1
cdef int follow_memory(const char* low, const char* high, bint writes, CUstream stream) except -1
