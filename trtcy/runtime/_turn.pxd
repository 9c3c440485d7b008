cdef class Turn:
    cdef object lock

    cdef bint begin_capture(self) except -1
    cdef int end_capture(self) except -1
    cdef int release(self) except -1
