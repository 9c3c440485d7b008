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


cdef class Gate(Passage):
    cdef readonly unsigned long long generation  # graphs of an earlier one read freed memory
    cdef public str obstacle  # why the engine cannot run until it is refitted
    cdef readonly object embeddings  # its runs in callers' CUDA graphs, for as long as those live
