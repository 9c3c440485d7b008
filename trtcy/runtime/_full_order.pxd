from cuda cimport CUstream, Memory, Timeline
from libcpp.vector cimport vector
from NvInferRuntime cimport IExecutionContext
from trtcy_execution cimport Graph

from trtcy.runtime._handle cimport EngineHandle


cdef class FullOrderRunner:
    cdef EngineHandle engine
    cdef IExecutionContext native
    cdef int profile
    cdef unsigned long long generation  # of the engine, at that run
    cdef Memory scratch
    cdef Graph graph
    cdef tuple shapes, key  # what the context last ran, and what the graph is for

    cdef int run(
        self, const IExecutionContext& source, int profile, const vector[void*]& addresses,
        Timeline* timeline, CUstream stream,
    ) except -1
    cdef int capture(
        self, const IExecutionContext& source, tuple shapes, const vector[void*]& addresses,
        Timeline* timeline, CUstream stream,
    ) except -1
