from libcpp.vector cimport vector


cdef class Passage:
    cdef vector[unsigned long] inside  # the threads that are queuing work
    cdef object lock  # held while it is shut
    cdef bint shut

    cdef int enter(self) except -1
    cdef void leave(self) noexcept
    cdef bint is_inside(self) noexcept
    cdef bint clear(self, double seconds) except -1
    cdef int reopen(self) except -1
