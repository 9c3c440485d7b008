from cuda cimport CUstream, Memory, Timeline
from libcpp.vector cimport vector
from NvInferRuntime cimport IExecutionContext
from trtcy_execution cimport Copies

from trtcy.model._form cimport Form
from trtcy.model._replays cimport Replay, Replays
from trtcy.model._resident cimport Resident
from trtcy.model._runner cimport Counters
from trtcy.model._scratch cimport Scratch
from trtcy.model._seat cimport Seat
from trtcy.model._staging cimport Staging
from trtcy.runtime._core cimport Core
from trtcy.runtime._hooks cimport Hooks


cdef enum Recording:
    FAILED = -1  # with an exception
    CAPTURED
    PUT_OFF  # by another thread's work
    REFUSED


cdef class LaneContext:
    cdef IExecutionContext native
    cdef Hooks hooks  # None until it needs a callback
    cdef bint generic  # as `Form.generic`
    cdef Form form  # whose shapes it is set to
    cdef char* scratch  # that it is set to
    cdef size_t shape_changes


cdef class Lane:
    cdef Core core
    cdef Counters counters
    cdef object profiler
    cdef object allocator  # for the outputs whose size depends on the data, once there are any
    cdef Timeline timeline
    cdef Scratch scratch
    cdef Memory relay_memory
    cdef list contexts  # for each profile, an ordinary and a generic one, made on demand
    cdef Staging staging
    cdef Replays replays
    cdef unsigned long long generation  # of the engine, when the graphs were captured
    cdef bint context_per_graph
    # Of the call in progress:
    cdef LaneContext active
    cdef vector[char*] addresses  # its slots', the scratch memory's, then its weights'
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
    cdef LaneContext new_context(self, int profile, bint generic)
    cdef int set_shapes(self, LaneContext context, Form form) except -1
    cdef int set_addresses(self, LaneContext context, Form form, bint relay) except -1
    cdef int set_allocators(self, LaneContext context, Form form) except -1
    cdef int resolve(self, Form form) except -1
    cdef int run(
        self, Form form, list views, Resident resident, CUstream stream, Seat seat
    ) except -1
    cdef int aim(self, Form form, list views, Resident resident) except -1
    cdef int carry(self, Form form, list views, CUstream stream, Seat seat) except -1
    cdef object key_of(self, Form form, bint relay)
    cdef int submit(self, Form form, CUstream stream) except -1
    cdef bint would_wait(self, Form form, CUstream stream) except -1
    cdef int issue(self, LaneContext context, Form form, CUstream stream) except -1
    cdef int run_plainly(self, LaneContext context, Form form, CUstream stream) except -1
    cdef int serve(self, LaneContext context, Form form, CUstream stream) except -1
    cdef int capture(self, Form form, bint relay, CUstream stream) except -1
    cdef Recording record(
        self, Replay replay, LaneContext context, Form form, bint relay
    ) except FAILED
    cdef int plan_copies(self, Form form) except -1
    cdef int close(self) except -1
