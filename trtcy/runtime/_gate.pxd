from libcpp.vector cimport vector


cdef class Gate:
    cdef vector[unsigned long] inside  # the threads that are queuing work
    cdef object lock  # held by a refit
    cdef bint shut
    cdef readonly unsigned long long generation  # graphs of an earlier one read freed memory
    cdef public str obstacle  # why the engine cannot run until it is refitted
    cdef readonly object embeddings  # its runs in callers' CUDA graphs, for as long as those live

    cdef int enter(self) except -1
    cdef void leave(self) noexcept
    cdef bint holds(self, unsigned long thread) noexcept
