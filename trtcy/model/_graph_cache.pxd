from trtcy_execution cimport Graph


cdef class CapturedGraph:
    cdef Graph graph
    cdef size_t nodes
    cdef size_t size  # the bytes that it counts for in the cache
    cdef object context, signature  # what the graph's nodes refer to
    cdef bint generic  # as its context is
    cdef bint expired  # its context has been replaced
    cdef unsigned long long launches, last_call
    cdef double born, refresh_age  # the first capture of its key, and when the next is due, or 0


cdef class GraphCache:
    cdef dict graphs, misses, relayed_misses
    cdef bint enabled, refreshes
    cdef size_t size, limit, least_size
    cdef double credit
    cdef unsigned long long calls, next_capture, window_end
    cdef int failures

    cdef void count_call(self) noexcept
    cdef CapturedGraph find(self, object key)
    cdef bint is_stale(self, CapturedGraph captured, bint generic) except -1
    cdef Py_ssize_t count_miss(self, object key, bint relayed) except -1
    cdef bint may_capture(self) noexcept
    cdef void note_failure(self) noexcept
    cdef CapturedGraph remove(self, object key)
    cdef list clear(self)
    cdef int settle(self) except -1
    cdef list drop_generic(self)
    cdef list expire(self, object context)
    cdef list store(self, object key, CapturedGraph captured)
    cdef object find_cold(self)
