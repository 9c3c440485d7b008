from cuda cimport CUstream, OwnedStream
from NvInferRuntime cimport IExecutionContext

from trtcy.runtime._core cimport Core
from trtcy.runtime._debug cimport DebugState
from trtcy.runtime._hooks cimport Hooks
from trtcy.runtime._queue cimport Queue
from trtcy.runtime._recorder cimport Recorder
from trtcy.runtime._tensors cimport Tensors


cdef class State:
    cdef IExecutionContext native
    cdef Core core
    cdef str strategy
    cdef Tensors tensors
    cdef Queue queue
    cdef Hooks hooks
    cdef DebugState debug
    cdef Recorder recorder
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


cdef State new_state(Core core, str strategy)
