from cuda cimport CUstream, Memory, Timeline
from libcpp.vector cimport vector
from NvInferRuntime cimport IExecutionContext
from trtcy_execution cimport Copies

from trtcy.model._call cimport CallCounters
from trtcy.model._graph_cache cimport CapturedGraph, GraphCache
from trtcy.model._signature cimport BoundWeights, CallSignature
from trtcy.model._staging cimport ScratchMemory, SlotTransfers, StagingBuffers
from trtcy.runtime._callbacks cimport Hooks
from trtcy.runtime._full_order cimport FullOrderRunner
from trtcy.runtime._handle cimport FAILED, CaptureResult, EngineHandle


cdef class LaneContext:
    cdef IExecutionContext native
    cdef Hooks hooks  # None until it needs a callback
    cdef bint generic  # as `CallSignature.generic`
    cdef CallSignature signature  # whose shapes it is set to
    cdef char* scratch  # that it is set to
    cdef size_t shape_changes


cdef class Lane:
    cdef EngineHandle engine
    cdef CallCounters counters
    cdef object profiler
    cdef object allocator  # for the outputs whose size depends on the data, once there are any
    cdef FullOrderRunner full_order  # made on demand, under a profiler
    cdef Timeline timeline
    cdef ScratchMemory scratch
    cdef Memory relay_memory
    cdef list hidden_memory  # blocks of `ScratchMemory`, the largest last
    cdef list contexts  # for each profile, an ordinary and a generic one, made on demand
    cdef StagingBuffers staging
    cdef GraphCache graph_cache
    cdef unsigned long long generation  # of the engine, when the graphs were captured
    cdef unsigned long long epoch  # of the runtime cache, when the generic contexts were made
    cdef bint context_per_graph
    cdef bint compiles_at_once  # the kernels for a new shape, instead of in the background
    # Of the call in progress:
    cdef LaneContext active
    cdef vector[char*] addresses  # its bindings', the scratch memory's, then its weights'
    cdef tuple weight_names
    cdef bytes weight_addresses
    cdef Copies before, after
    # The pool's:
    cdef bint busy, permanent_stream
    cdef CUstream home
    cdef object lender  # the library whose permanent stream that is
    cdef unsigned long long last_used

    cdef LaneContext context(self, int profile, bint generic)
    cdef int renew(self, int profile) except -1
    cdef int drop_old_generic(self) except -1
    cdef LaneContext new_context(self, int profile, bint generic)
    cdef int set_shapes(self, LaneContext context, CallSignature signature) except -1
    cdef int set_addresses(self, LaneContext context, CallSignature signature, bint relay) except -1
    cdef int spare_states(self, LaneContext context, CallSignature signature) except -1
    cdef char* room_for_hidden(self, CallSignature signature) except NULL
    cdef int set_allocators(self, LaneContext context, CallSignature signature) except -1
    cdef int resolve(self, CallSignature signature) except -1
    cdef int run(
        self, CallSignature signature, list views, BoundWeights weights, CUstream stream,
        SlotTransfers transfers,
    ) except -1
    cdef int bind_addresses(
        self, CallSignature signature, list views, BoundWeights weights
    ) except -1
    cdef int run_with_copies(
        self, CallSignature signature, list views, CUstream stream, SlotTransfers transfers
    ) except -1
    cdef object key_of(self, CallSignature signature, bint relay)
    cdef int launch_or_capture(self, CallSignature signature, CUstream stream) except -1
    cdef bint would_wait(self, CallSignature signature, CUstream stream) except -1
    cdef int enqueue_plainly(
        self, LaneContext context, CallSignature signature, CUstream stream
    ) except -1
    cdef int enqueue_and_capture(
        self, CallSignature signature, bint relay, CUstream stream
    ) except -1
    cdef int run_uncached(self, CallSignature signature, CUstream stream) except -1
    cdef int rerun_in_full_order(
        self, LaneContext context, CallSignature signature, CUstream stream
    ) except -1
    cdef CaptureResult capture_graph(
        self, CapturedGraph captured, LaneContext context, CallSignature signature, bint relay
    ) except FAILED
    cdef int plan_copies(self, CallSignature signature) except -1
    cdef int close(self) except -1
