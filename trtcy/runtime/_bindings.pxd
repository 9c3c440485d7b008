from cuda cimport CUstream, OwnedEvent, OwnedStream, Timeline
from libcpp.vector cimport vector
from NvInferRuntime cimport Dims, IExecutionContext

from trtcy.arrays._view cimport ArrayView
from trtcy.driver._device cimport Device
from trtcy.driver._stream cimport Event
from trtcy.runtime._full_order cimport FullOrderRunner
from trtcy.runtime._handle cimport EngineHandle


cdef ArrayView usable_view(object array, str name, size_t alignment, bint written)
cdef int require_reachable(ArrayView view, str name, Device device) except -1


cdef class ContextBinding:
    cdef EngineHandle engine
    cdef Py_ssize_t position  # -1 for the scratch memory
    cdef str name
    cdef bytes key  # the name, for TensorRT
    cdef object tensor  # its TensorInfo; None for the scratch memory
    cdef bint is_input, on_host
    # In the active profile:
    cdef int profile
    cdef object format
    cdef Dims low, high
    # What the user has set:
    cdef Dims dims
    cdef bint has_shape
    cdef object array  # None for a raw address
    cdef object pin  # keeps a host array pinned
    cdef char* address
    cdef size_t nbytes  # of the array, when it was bound
    cdef bint used  # by a run, since it was bound

    cdef int enter_profile(self, int profile) except -1
    cdef bint is_fixed(self) noexcept
    cdef tuple shape(self)
    cdef int read_shape(self, object shape) except -1
    cdef int bind(self, object memory) except -1
    cdef ArrayView view(self, object array)
    cdef ArrayView current(self)
    cdef int check_fit(self, ArrayView view, tuple shape) except -1
    cdef int check_values(self, ArrayView view) except -1


cdef ContextBinding new_binding(EngineHandle engine, Py_ssize_t position)


cdef class ContextQueue:
    cdef IExecutionContext native
    cdef EngineHandle engine
    cdef FullOrderRunner full_order  # made on demand
    cdef Timeline timeline
    cdef object token  # the owner of its leases
    # TensorRT keeps these handles, so the holds keep them valid even if their owners close.
    cdef tuple aux_streams
    cdef vector[CUstream] aux_handles
    cdef vector[OwnedStream] aux_holds
    cdef Event event
    cdef OwnedEvent event_hold
    cdef bint aux_used, event_used  # by a run, since they were set

    cdef int retire(self, object held, str kind) except -1
    cdef int set_aux_streams(self, object streams) except -1
    cdef int check_aux_streams(self) except -1
    cdef int refuse_aux_stream(self, CUstream stream) except -1
    cdef int set_event(self, object event) except -1
    cdef int switch_profile(self, int profile, CUstream stream) except -1
    cdef int submit(self, list views, CUstream stream, bint detour) except -1
    cdef int submit_in_full_order(
        self, list views, int profile, const vector[void*]& addresses, CUstream stream
    ) except -1
    cdef int execute(self, list views, const vector[void*]& addresses) except -1
    cdef int begin(self, list views, CUstream stream) except -1


cdef ContextQueue new_queue(EngineHandle engine, IExecutionContext native)


cdef class ContextBindings:
    cdef IExecutionContext native
    cdef EngineHandle engine
    cdef ContextQueue queue
    cdef list bindings  # by position
    cdef ContextBinding scratch  # None unless the scratch memory is the user's
    cdef int profile

    cdef ContextBinding find(self, object name)
    cdef int enter_profile(self, int profile) except -1
    cdef int set_shape(self, ContextBinding binding, object shape) except -1
    cdef int set_memory(self, ContextBinding binding, object memory) except -1
    cdef int set_scratch(self, object memory) except -1
    cdef int release(self, ContextBinding binding) except -1
    cdef list unspecified(self)
    cdef int infer(self) except -1
    cdef bint infer_if_specified(self) except -1
    cdef tuple shape(self, ContextBinding binding, bint inferred)
    cdef object io_info(self, ContextBinding binding, bint inferred)
    cdef int note_run(self) except -1


cdef ContextBindings new_tensors(
    EngineHandle engine, IExecutionContext native, ContextQueue queue, bint user_managed
)
