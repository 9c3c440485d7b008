from cuda cimport CUstream
from libcpp.vector cimport vector

from trtcy.model._call cimport CallCounters, Executor
from trtcy.model._lane cimport Lane, LaneContext
from trtcy.model._signature cimport BoundWeights, CallSignature
from trtcy.runtime._handle cimport EngineHandle


cdef class LanePool:
    cdef EngineHandle engine
    cdef CallCounters counters
    cdef object profiler
    cdef set profiling  # the threads that hold a lane, if there is a profiler
    cdef bint graphs, compiles_at_once, closed
    cdef list lanes, waiters
    cdef Py_ssize_t limit
    cdef unsigned long long calls
    cdef unsigned long long epoch  # of the runtime cache, as its idle lanes have it

    cdef Lane take(self, CUstream stream, object library)
    cdef Lane take_any(self)
    cdef Lane acquire(self, CUstream home)
    cdef Lane find(self, CUstream home)
    cdef Lane add(self)
    cdef Lane wait(self, Lane wanted)
    cdef int give_back(self, Lane lane) except -1
    cdef int drop_old_generic(self) except -1
    cdef int release_scratch(self) except -1
    cdef int close(self) except -1


cdef class UserCapture:
    cdef Lane lane
    cdef set used  # each context and signature that the graph refers to
    cdef bint tied  # to the graph
    cdef object __weakref__

    cdef int resolve(self, CallSignature signature) except -1
    cdef int record(
        self, CallSignature signature, list views, BoundWeights weights, CUstream stream
    ) except -1
    cdef int warm_up(
        self, LaneContext context, CallSignature signature, size_t largest_weight
    ) except -1


cdef UserCapture find_capture(object known, EngineHandle engine, CUstream stream)
cdef int refuse_waits(
    Executor executor, list views, const vector[char]& by_value, object library
) except -1
cdef object cannot_capture(str obstacle)
