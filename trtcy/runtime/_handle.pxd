from cuda cimport CUfunction, CUstream, Memory, Timeline
from NvInferRuntime cimport ICudaEngine, IExecutionContext, IRuntime, IRuntimeCache
from trtcy_execution cimport Copies, Graph

from trtcy.abi._library cimport Library
from trtcy.driver._device cimport Device
from trtcy.driver._locks cimport SharedMutex


cdef enum CaptureResult:
    FAILED = -1  # with an exception
    CAPTURED
    PUT_OFF  # by another thread's work
    REFUSED


cdef class RuntimeCache:
    cdef IRuntimeCache native  # empty on the lines whose plans hold their kernels
    cdef object lock  # held around all that may add to them
    cdef set extents  # the input shapes that a `Model` has given kernels of their own
    cdef IRuntimeCache spare  # for the generic contexts, from the first `epoch` on
    cdef unsigned long long epoch  # how often they have been given a new one
    cdef Py_ssize_t generic_shapes  # that they have met since
    cdef object __weakref__


cdef class RefitLock(SharedMutex):
    cdef readonly unsigned long long generation  # graphs of an earlier one read freed memory
    cdef public str obstacle  # why the engine cannot run until it is refitted
    cdef readonly object user_captures  # its runs in the callers' CUDA graphs, while those live


cdef class EnqueueLock:
    cdef RefitLock refit_lock
    cdef object cache_lock

    cdef bint begin_capture(self) except -1
    cdef int end_capture(self) except -1
    cdef int acquire(self) except -1
    cdef int release(self) except -1


cdef class EngineHandle:
    cdef IRuntime runtime
    cdef ICudaEngine native
    cdef readonly RuntimeCache runtime_cache
    cdef readonly bint specializes  # compiles kernels for each new shape, in the background
    cdef public bint needs_full_order  # as `hopper` describes
    cdef EnqueueLock enqueue_lock  # held around every enqueue and capture
    cdef readonly RefitLock refit_lock  # entered around every enqueue and launch
    cdef Memory placeholder  # the address of every empty tensor, as TensorRT refuses null
    cdef readonly Library library
    cdef readonly Device device
    cdef object quirks  # of that library on that GPU
    cdef readonly tuple tensors  # TensorInfo, in the engine's order, like the next two
    cdef readonly tuple names  # as bytes
    cdef readonly tuple is_input
    cdef dict aliased  # for each output that shares an input's memory, that input, by position
    cdef dict positions
    cdef readonly tuple scratch_sizes  # by profile
    cdef readonly object streamable_weights_size  # `None` unless it was given a budget
    cdef readonly object weight_streaming_budget  # in bytes; `None` unless that budget took effect
    cdef readonly str verbosity
    cdef readonly object note  # its name, taken apart
    cdef readonly bint refittable
    cdef readonly object refitter_lock  # keeps two refits apart, while they prepare too
    cdef object commit_lock  # keeps a refit's last step apart from the making of contexts
    cdef public object weights  # as the latest refit left them

    cdef object describe(self, const char* name, bint is_input, int profiles)
    cdef int stream_weights(self, object budget) except -1
    cdef str report(self)
    cdef bint is_stripped(self) except -1
    cpdef Py_ssize_t position(self, object name) except -1
    cpdef int check_profile(self, object profile) except -1
    cdef int count_generic_shape(self) except -1
    cdef IExecutionContext create_context(self, str strategy, str kernels) except *
    cdef int enqueue(
        self, const IExecutionContext& context, const Timeline& line, CUstream stream, bint detour
    ) except -1
    cdef CaptureResult capture(
        self, Graph* graph, const IExecutionContext& context, const Timeline& line,
        CUfunction copy_kernel, const Copies& before, const Copies& after,
    ) except FAILED
    cdef bint capture_now(
        self, Graph* graph, const IExecutionContext& context, const Timeline& line
    ) except -1
    cdef tuple output_shape(self, const IExecutionContext& context, Py_ssize_t position)
    cdef object io_info(self, Py_ssize_t position, int profile, tuple strides)
