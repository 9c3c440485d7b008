from trtcy.runtime._passage cimport Passage


cdef class Gate(Passage):
    cdef readonly unsigned long long generation  # graphs of an earlier one read freed memory
    cdef public str obstacle  # why the engine cannot run until it is refitted
    cdef readonly object embeddings  # its runs in callers' CUDA graphs, for as long as those live
