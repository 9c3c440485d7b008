from libcpp.vector cimport vector


cdef void count_enqueues(int change) noexcept
cdef bint in_enqueue() noexcept
cdef double callback_timeout() noexcept
cdef int give_up() except -1
cdef int acquire_bounded(object lock) except -1


cdef class SharedMutex:
    cdef vector[unsigned long] inside  # the threads that are queuing work
    cdef object lock  # held while it is shut
    cdef bint shut

    cdef int enter(self) except -1
    cdef void leave(self) noexcept
    cdef bint is_inside(self) noexcept
    cdef bint clear(self, double seconds) except -1
    cdef int reopen(self) except -1
