from cuda cimport CUstream, OwnedEvent
from libcpp.memory cimport shared_ptr
from NvInferRuntime cimport IExecutionContext, NativeHooks
from trtcy_abi cimport NativeRecorder

from trtcy.abi._library cimport Library
from trtcy.arrays._view cimport ArrayView
from trtcy.runtime._handle cimport EngineHandle


cdef class Hooks:
    cdef shared_ptr[NativeHooks] shared
    cdef IExecutionContext native
    cdef EngineHandle engine
    # The user's:
    cdef object profiler, temporary_allocator, debug_listener
    cdef dict output_allocators  # by position
    cdef bint emits_profile
    # What the allocators have lent:
    cdef dict outputs  # the latest ArrayView, by position
    cdef dict temporaries  # the allocator and the ArrayView, by address
    # Of the call in progress:
    cdef list in_use  # the Views that a new allocation must not overlap
    cdef list lent, retired
    cdef Py_ssize_t tensors_heard
    cdef object error

    cdef bint has_callbacks(self) except -1
    cdef int set_profiler(self, object profiler, bint emits) except -1
    cdef int set_output_allocator(self, Py_ssize_t position, object allocator) except -1
    cdef int set_temporary_allocator(self, object allocator) except -1
    cdef int set_debug_listener(self, object listener) except -1
    cdef int begin(self, list views) except -1
    cdef int finish(self, OwnedEvent done, object owner) except -1
    cdef ArrayView admit(
        self, object array, str name, size_t size, size_t alignment, CUstream stream
    )


cdef Hooks new_hooks(EngineHandle engine, IExecutionContext native)


cdef class DebugState:
    cdef IExecutionContext native
    cdef EngineHandle engine
    cdef set names  # turned on one by one
    cdef bint everything

    cdef bint is_on(self) except -1
    cdef bint by_name(self) except -1
    cdef bytes key(self, object name)
    cdef int set_one(self, object name, bint on) except -1
    cdef int set_all(self, bint on) except -1


cdef DebugState new_debug_state(EngineHandle engine, IExecutionContext native)


cdef class ErrorCollector:
    cdef shared_ptr[NativeRecorder] native
    cdef Library library
    cdef object user

    cdef int attach(self, object user) except -1
    cdef int flush(self) except -1
    cdef object errors(self)
