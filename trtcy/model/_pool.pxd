from cuda cimport CUstream

from trtcy.model._lane cimport Lane
from trtcy.model._runner cimport Counters
from trtcy.runtime._core cimport Core


cdef class Pool:
    cdef Core core
    cdef Counters counters
    cdef object profiler
    cdef set profiling  # the threads that hold a lane, if there is a profiler
    cdef bint graphs, closed
    cdef list lanes, waiters
    cdef Py_ssize_t limit
    cdef unsigned long long calls

    cdef Lane take(self, CUstream stream, object library)
    cdef Lane take_any(self)
    cdef Lane acquire(self, CUstream home)
    cdef Lane find(self, CUstream home)
    cdef Lane add(self)
    cdef Lane wait(self, Lane wanted)
    cdef int give_back(self, Lane lane) except -1
    cdef int release_scratch(self) except -1
    cdef int close(self) except -1
