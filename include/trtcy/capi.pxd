# What other Cython modules may cimport. It needs neither C++ nor any other header.

cdef class Enqueuer:
    cdef object _target
    cdef unsigned long _thread  # the one inside the `with` statement, or 0

    cdef int enqueue(self) except -1 nogil
