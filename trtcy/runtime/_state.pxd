from cuda cimport CUstream, OwnedStream
from libcpp.mutex cimport mutex as native_mutex
from libcpp.vector cimport vector
from NvInferRuntime cimport IExecutionContext

from trtcy.runtime._bindings cimport ContextBinding, ContextBindings, ContextQueue
from trtcy.runtime._callbacks cimport DebugState, ErrorCollector, Hooks
from trtcy.runtime._handle cimport EngineHandle


cdef class ContextState:
    cdef IExecutionContext native
    cdef EngineHandle engine
    cdef str strategy
    cdef ContextBindings tensors
    cdef ContextQueue queue
    cdef Hooks hooks
    cdef DebugState debug
    cdef ErrorCollector recorder
    cdef bint unreported  # the profiler has not heard of the last run
    cdef bint warned  # that the debug listener hears nothing

    cdef list check(self, bint infer, list problems)
    cdef object readiness(self, bint infer)
    cdef CUstream accept(self, object stream, OwnedStream* hold) except? NULL
    cdef list prepare(self)
    cdef int run(self, object stream, bint synchronous) except -1
    cdef int report(self) except -1
    cdef int set_output_allocator(self, Py_ssize_t position, object allocator) except -1
    cdef int set_debug_listener(self, object listener) except -1
    cdef int finish(self, list views) except -1


cdef ContextState new_state(EngineHandle engine, str strategy)


cdef size_t address_of(ContextState state, ContextBinding binding) except? 0
cdef object snapshot_callbacks(ContextState state)
cdef object snapshot_diagnostics(ContextState state)
cdef object snapshot_deployment(ContextState state)
cdef bint try_inference(ContextState state) except -1


cdef class ContextLock:
    cdef native_mutex mutex  # held during every use of the native context, also by an inspector
    cdef bint is_open
    cdef unsigned long user  # the thread that is in a call, or 0
    cdef ErrorCollector recorder
    cdef list settings  # their descriptions
    cdef vector[unsigned long] setters  # of each setting since the last run, or 0
    cdef dict overwritten  # for each thread, its settings that another thread then changed

    cdef int open(self, ErrorCollector recorder, list settings) except -1
    cdef int enter(self) except -1
    cdef int leave(self) except -1
    cdef int refuse_callback(self) except -1
    cdef int wait(self) except -1
    cdef int note_change(self, Py_ssize_t setting) except -1
    cdef int require_own_settings(self) except -1
    cdef void forget_setters(self) noexcept
