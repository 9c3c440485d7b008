cdef void count_enqueues(int change) noexcept
cdef bint in_enqueue() noexcept
cdef double patience() noexcept
cdef int give_up() except -1
cdef int acquire_bounded(object lock) except -1
