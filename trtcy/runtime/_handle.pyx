"""A loaded engine with its locks and its runtime cache, shared by all that run it."""

cimport cython
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport int64_t
from libcpp.string cimport string
from NvInferRuntime cimport IHostMemory
from posix.unistd cimport usleep
from trtcy_execution cimport enqueue as enqueue_on

from trtcy.abi._dims cimport to_shape
from trtcy.abi._library cimport get_library
from trtcy.abi._process cimport process
from trtcy.driver._locks cimport SharedMutex, callback_timeout, count_enqueues, give_up, in_enqueue

import contextlib
import logging
import math
import operator
import threading
import time
import typing
import weakref

from trtcy import dtypes
from trtcy.abi import gpus, streaming
from trtcy.abi.quirks import quirks_of
from trtcy.driver._locks import BoundedLock
from trtcy.enums import Strategy, TensorFormat, TensorLocation
from trtcy.errors import (
    ArgumentError,
    ConcurrencyError,
    LibraryError,
    OutOfMemoryError,
    PlanError,
    UnsupportedError,
)
from trtcy.plan import describe_version
from trtcy.runtime import hopper
from trtcy.values import AlgorithmIOInfo, ShapeRange, TensorInfo
from trtcy.weight_note import WeightNote

logger = logging.getLogger("trtcy")


# A cache keeps about 1 MiB for each shape that a context has run, even on generic kernels, until it
# is destroyed. So generic contexts move on to a copy of it after so many, and then to the next.
cdef Py_ssize_t FIRST_GENERIC_SHAPES = 64, SHAPES_PER_SPARE = 640


@cython.final
cdef class RuntimeCache:
    """The kernels that TensorRT-RTX compiles for a plan, which its engines may share."""

    def __cinit__(self):
        self.lock = BoundedLock(threading.RLock())  # a callback may use another context
        self.extents = set()

    def load(self, bytes saved not None) -> bool:
        """Take in what `save` gave, before any use. False if it does not suit this machine."""
        cdef const char* data = saved
        cdef size_t size = len(saved)
        if not self.native:
            return False
        try:
            with nogil:
                self.native.deserialize(data, size)
        except LibraryError:
            return False
        return True

    def save(self) -> bytes | None:
        """The kernels compiled so far; `None` on the lines whose plans hold them already."""
        cdef IHostMemory saved
        if not self.native:
            return None
        with self.lock, nogil:
            saved = self.native.serialize()
        return saved.data()[:saved.size()]


cdef double GRACE_POLL_SECONDS = 0.001
cdef int GRACE_POLLS = 200  # CUDA reports the end of a graph a little late


@cython.final
cdef class RefitLock(SharedMutex):
    """An engine's runs `enter` it. A refit, in a `with` statement, has the engine alone."""

    def __cinit__(self):
        self.user_captures = weakref.WeakSet()

    cdef int enter(self) except -1:
        SharedMutex.enter(self)
        if self.obstacle is not None:
            self.leave()
            raise PlanError(self.obstacle)
        return 0

    def __enter__(self) -> None:
        if self.is_inside():
            raise ConcurrencyError("a callback cannot refit the engine that is calling it")
        if not self.clear(callback_timeout()):
            give_up()
        try:
            for _ in range(GRACE_POLLS):
                if not self.user_captures:
                    self.generation += 1
                    return
                time.sleep(GRACE_POLL_SECONDS)
            raise UnsupportedError(
                "a CUDA graph of yours holds a call of this engine, and would read freed memory "
                "after a refit; delete that graph first"
            )
        except BaseException:
            self.reopen()
            raise

    def __exit__(self, *exception) -> None:
        self.reopen()


cdef double CAPTURE_WAIT_SECONDS = 0.02  # every other enqueue waits meanwhile
cdef double CAPTURE_POLL_SECONDS = 0.001
cdef unsigned CAPTURE_DELAY_MICROSECONDS = 200
cdef SharedMutex _enqueues = SharedMutex()


@cython.final
cdef class EnqueueLock:
    """EnqueueLock(refit_lock, cache_lock)

    Takes all the locks that an enqueue needs, in their order, in a `with` statement. `cache_lock`
    keeps two contexts from meeting a new shape at once. The last lock is the whole process's: with
    TensorRT-RTX 1.6, an enqueue of any engine crashes if another thread ends a capture just then.
    """

    def __cinit__(self, RefitLock refit_lock not None, cache_lock):
        self.refit_lock, self.cache_lock = refit_lock, cache_lock

    def __enter__(self) -> None:
        self.acquire()
        try:
            _enqueues.enter()
        except BaseException:
            self.release()
            raise
        count_enqueues(1)

    def __exit__(self, *exception) -> None:
        count_enqueues(-1)
        _enqueues.leave()
        self.release()

    cdef bint begin_capture(self) except -1:
        """Have no enqueue run until `end_capture`. False if one does not end soon."""
        cdef bint cleared = False
        self.acquire()
        try:
            cleared = _enqueues.clear(CAPTURE_WAIT_SECONDS)
        finally:
            if not cleared:
                self.release()
        return cleared

    cdef int end_capture(self) except -1:
        _enqueues.reopen()
        return self.release()

    cdef int acquire(self) except -1:
        self.refit_lock.enter()
        try:
            self.cache_lock.__enter__()
        except BaseException:
            self.refit_lock.leave()
            raise
        return 0

    cdef int release(self) except -1:
        self.refit_lock.leave()
        self.cache_lock.__exit__(None, None, None)
        return 0


cdef extern from "<malloc.h>" nogil:
    int malloc_trim(size_t pad)

_STRATEGIES = typing.get_args(Strategy)


@cython.final
cdef class EngineHandle:
    """EngineHandle(plan, device, runtime_cache=None, budget=None)

    An engine on a GPU. `runtime_cache` is that of another engine of the plan on that GPU. With a
    `budget`, it streams its weights.
    """

    def __cinit__(
        self, plan, Device device not None, RuntimeCache runtime_cache=None, budget=None
    ):
        cdef object body = plan._body
        cdef const Py_buffer* blob = PyMemoryView_GET_BUFFER(body)
        cdef bytes name
        cdef const char* source
        self.device = device
        self.refit_lock = RefitLock()
        self.library = get_library(plan.line)
        self.quirks = quirks_of(self.library.line, self.library.version, device.gpu.capability)
        if plan.line != self.library.line and "rtx" in (plan.line, self.library.line):
            raise _refusal(self, plan, "each reads only its own plans")
        if self.quirks.accepts_any_plan_version and plan.version[:2] != self.library.version[:2]:
            raise _refusal(self, plan, "the versions differ")
        gpus.tell_how_to_choose(self.library.table, device.gpu.name, device.gpu.capability)
        with nogil:
            # First, so that a broken CUDA context is not taken for a bad plan.
            self.placeholder = Memory.on_device(device.native, 256)
            self.runtime = IRuntime.createInferRuntime(self.library.native, device.native)
        if not self.quirks.lacks_version_compatibility:  # such a plan brings its own runtime
            self.runtime.setEngineHostCodeAllowed(True)
        try:
            with nogil:
                self.native = self.runtime.deserializeCudaEngine(blob.buf, blob.len)
        except LibraryError as error:
            raise _out_of_memory(error) or _refusal(self, plan, error) from None
        finally:
            self.library.flush_log()
        if budget is not None:  # before any context, and before the scratch memory is sized
            self.stream_weights(budget)
        if runtime_cache is None:
            runtime_cache = RuntimeCache()
            with nogil:
                runtime_cache.native = self.native.createRuntimeCache(self.runtime)
        self.runtime_cache, self.commit_lock = runtime_cache, threading.RLock()

        profiles = self.native.getNbOptimizationProfiles()
        input_mode = self.library.table.value("TensorIOMode", "kINPUT")
        self.names = tuple(
            [<bytes>self.native.getIOTensorName(i) for i in range(self.native.getNbIOTensors())]
        )
        self.is_input = tuple(
            [self.native.getTensorIOMode(<bytes>name) == input_mode for name in self.names]
        )
        tensors, self.aliased = [], {}
        for position, name in enumerate(self.names):
            tensors.append(self.describe(name, self.is_input[position], profiles))
            if self.is_input[position]:
                continue
            source = self.native.getAliasedInputTensor(name)
            if source != NULL:
                self.aliased[position] = self.names.index(<bytes>source)
        self.tensors = tuple(tensors)
        self.positions = {tensor.name: index for index, tensor in enumerate(self.tensors)}
        self.scratch_sizes = tuple(
            [self.native.getDeviceMemorySizeForProfileV2(profile) for profile in range(profiles)]
        )
        self.verbosity = self.library.table.word(
            "ProfilingVerbosity", self.native.getProfilingVerbosity()
        )
        is_dynamic = any([tensor.is_shape_tensor or -1 in tensor.shape for tensor in self.tensors])
        self.specializes = is_dynamic and self.quirks.compiles_for_each_shape
        takes_turns = is_dynamic and self.quirks.crashes_on_two_new_shapes
        self.enqueue_lock = EnqueueLock(
            self.refit_lock, runtime_cache.lock if takes_turns else contextlib.nullcontext()
        )
        if self.quirks.starts_convolutions_early:
            self.needs_full_order = hopper.has_float32_convolution(self.report(), self.verbosity)
        if self.needs_full_order:
            hopper.require_driver(device.gpu.driver_version)
        self.note = WeightNote(self.native.getName().decode("utf-8", "replace"))
        self.refittable = self.native.isRefittable()
        self.refitter_lock = BoundedLock(threading.RLock())
        if self.refittable and self.is_stripped():  # TensorRT would run it without a word
            self.refit_lock.obstacle = (
                f"{plan._content.label} was built without its weights; refit it"
            )

    def __dealloc__(self) -> None:
        # Compiling leaves tens of MiB free in the heap of each of TensorRT's threads. Those of the
        # next engine get other heaps, so a process that replaces models would grow by gigabytes.
        cdef bint compiles = self.runtime_cache is not None and <bint>self.runtime_cache.native
        self.runtime_cache = None
        if compiles and process().alive():
            with nogil:
                malloc_trim(0)

    cdef int stream_weights(self, object budget) except -1:
        cdef int64_t size
        streaming.require_support(self.library.table)
        self.streamable_weights_size = self.native.getStreamableWeightsSize()
        if not self.streamable_weights_size:
            return 0
        if budget == "auto":
            budget = self.native.getWeightStreamingAutomaticBudget()
        size = min(budget, self.streamable_weights_size)
        try:
            with nogil:
                self.native.setWeightStreamingBudgetV2(size)
        except LibraryError as error:
            raise _out_of_memory(error) or error from None
        finally:
            self.library.flush_log()
        self.weight_streaming_budget = size
        return 0

    cdef str report(self):
        cdef int format = self.library.table.number("LayerInformationFormat", "json")
        cdef string text
        if self.verbosity == "detailed":
            with nogil:
                text = self.native.createEngineInspector().getEngineInformation(format)
        return text.decode("utf-8", "replace")

    cdef bint is_stripped(self) except -1:
        table = self.library.table
        if "VCudaEngine.getEngineStat" not in table.methods:
            return self.note.stripped
        return self.native.getEngineStat(table.value("EngineStat", "kSTRIPPED_WEIGHTS_SIZE")) > 0

    cdef object describe(self, const char* name, bint is_input, int profiles):
        table = self.library.table
        shape = to_shape(self.native.getTensorShape(name))
        is_shape_tensor = self.native.isShapeInferenceIO(name)
        selectors = [table.value("OptProfileSelector", each) for each in ("kMIN", "kOPT", "kMAX")]
        ranges = []
        for profile in range(profiles if is_input else 0):
            if is_shape_tensor:
                bounds = [
                    tuple(self.native.getProfileTensorValuesV2(name, profile, s, math.prod(shape)))
                    for s in selectors
                ]
            elif -1 in shape:
                bounds = [
                    to_shape(self.native.getProfileShape(name, profile, s)) for s in selectors
                ]
            else:
                bounds = [shape] * 3
            ranges.append(ShapeRange(*bounds))
        return TensorInfo(
            name.decode("utf-8", "replace"),
            dtypes.from_tensorrt(table.member("DataType", self.native.getTensorDataType(name))),
            shape,
            ranges=tuple(ranges),
            is_shape_tensor=is_shape_tensor,
            location=TensorLocation[
                table.member("TensorLocation", self.native.getTensorLocation(name))[1:]
            ],
            format=self.format(name, 0),
        )

    def format(self, bytes name not None, int profile):
        """The tensor's `TensorFormat` in a profile."""
        number = self.native.getTensorFormat(name, profile)
        return TensorFormat[self.library.table.member("TensorFormat", number)[1:]]

    @property
    def inputs(self) -> tuple:
        return tuple([tensor for tensor, is_input in zip(self.tensors, self.is_input) if is_input])

    @property
    def outputs(self) -> tuple:
        return tuple(
            [tensor for tensor, is_input in zip(self.tensors, self.is_input) if not is_input]
        )

    @property
    def num_layers(self) -> int:
        return self.native.getNbLayers()

    @property
    def num_aux_streams(self) -> int:
        return self.native.getNbAuxStreams()

    cpdef Py_ssize_t position(self, object name) except -1:
        position = self.positions.get(name) if isinstance(name, str) else None
        if position is None:
            raise ArgumentError(f"the engine has no tensor {name!r}; it has {list(self.positions)}")
        return position

    cpdef int check_profile(self, object profile) except -1:
        if not 0 <= operator.index(profile) < len(self.scratch_sizes):
            raise IndexError(f"no profile {profile}: the engine has {len(self.scratch_sizes)}")
        return profile

    cdef int count_generic_shape(self) except -1:
        """Count a shape that is new to the generic contexts. It may start another epoch."""
        cdef RuntimeCache cache = self.runtime_cache
        cdef IRuntimeCache fresh, old
        cdef IHostMemory saved
        cache.generic_shapes += 1
        if cache.generic_shapes <= (SHAPES_PER_SPARE if cache.epoch else FIRST_GENERIC_SHAPES):
            return 0
        cache.generic_shapes = 1
        with cache.lock:
            with nogil:
                saved = cache.spare.serialize() if cache.epoch else cache.native.serialize()
                fresh = self.native.createRuntimeCache(self.runtime)
                fresh.deserialize(saved.data(), saved.size())
            old = cache.spare  # which may take seconds to free, and so must outlast the lock
            cache.spare = fresh
            cache.epoch += 1
        old.reset()
        return 0

    cdef IExecutionContext create_context(self, str strategy, str kernels) except *:
        """`kernels` says when it compiles those for a shape, if the engine `specializes`.

        That is "none", "eager" for before the first run, or `None` for in the background.
        """
        cdef IExecutionContext context
        cdef IRuntimeCache cache
        cdef int specialization = -1
        if strategy not in _STRATEGIES:
            raise ArgumentError(f"strategy is one of {_STRATEGIES}, not {strategy!r}")
        table = self.library.table
        cdef int number = table.number("ExecutionContextAllocationStrategy", strategy)
        if kernels is not None:
            specialization = table.number("DynamicShapesKernelSpecializationStrategy", kernels)
        try:
            with self.runtime_cache.lock, self.commit_lock:
                cache = self.runtime_cache.native
                if kernels == "none" and self.runtime_cache.epoch:
                    cache = self.runtime_cache.spare
                with nogil:
                    context = self.native.createExecutionContext(number, cache, specialization)
        except LibraryError as error:
            raise _out_of_memory(error) or error from None
        finally:
            self.library.flush_log()
        return context

    cdef int enqueue(
        self, const IExecutionContext& context, const Timeline& line, CUstream stream, bint detour
    ) except -1:
        """Queue one run of a context. With `detour`, it runs on the timeline's own stream."""
        with self.enqueue_lock, nogil:
            enqueue_on(context, line, stream, detour)
        return 0

    cdef CaptureResult capture(
        self, Graph* graph, const IExecutionContext& context, const Timeline& line,
        CUfunction copy_kernel, const Copies& before, const Copies& after,
    ) except FAILED:
        """Make the graph of one run, with any copies at its ends. Nothing runs.

        The context must have run these shapes, as TensorRT puts off some updates until then.
        """
        if in_enqueue():  # this thread holds the enqueue lock
            return REFUSED
        if not self.enqueue_lock.begin_capture():
            return PUT_OFF
        try:
            # CUDA refuses a device-wide wait that begins during any capture. Holding the GIL keeps
            # the other Python threads from starting one, and the sleep lets one that has just
            # released the GIL reach the driver first.
            if self.device.waits:
                return PUT_OFF
            if threading.active_count() > 1:
                usleep(CAPTURE_DELAY_MICROSECONDS)
            if not graph.capture(self.device.native, context, line, copy_kernel, before, after):
                logger.info("the engine could not be captured")
                return REFUSED
            if self.needs_full_order:
                self.device.order_fully(graph.handle())
        finally:
            self.enqueue_lock.end_capture()
        return CAPTURED

    cdef bint capture_now(
        self, Graph* graph, const IExecutionContext& context, const Timeline& line
    ) except -1:
        """As `capture`, but it waits until it may. False if the run cannot be captured."""
        cdef Copies none
        while (outcome := self.capture(graph, context, line, NULL, none, none)) == PUT_OFF:
            time.sleep(CAPTURE_POLL_SECONDS)
        return outcome == CAPTURED

    cdef tuple output_shape(self, const IExecutionContext& context, Py_ssize_t position):
        """An output's shape once the inputs are specified; -1 where it depends on the data."""
        shape = to_shape(context.getTensorShape(<bytes>self.names[position]))
        if shape is None:
            raise LibraryError(f"TensorRT gives {self.tensors[position].name!r} no shape")
        return shape

    cdef object io_info(self, Py_ssize_t position, int profile, tuple strides):
        name = <bytes>self.names[position]
        axis = self.native.getTensorVectorizedDim(name, profile)
        components = self.native.getTensorComponentsPerElement(name, profile) if axis >= 0 else 1
        return AlgorithmIOInfo(self.tensors[position].dtype, strides, axis, components)


cdef object _refusal(EngineHandle engine, plan, reason):
    major, minor = engine.device.gpu.capability
    if "plugin" in str(reason).lower():
        return PlanError(
            f"cannot load {plan._content.label}: {reason}\nGive plugins=[paths] the shared "
            "libraries of the plugins that it was built with."
        )
    remedy = "or set TRTCY_LIBRARY to the library that wrote it"
    if targets := gpus.targets_for(engine.library.table, (major, minor)):
        remedy = f"with compute_capabilities={list(targets)}, which a default plan does not cover"
    return PlanError(
        f"cannot load {plan._content.label}, a plan of {describe_version(plan.line, plan.version)},"
        f" with {engine.library} on {engine.device.gpu.name} (compute capability {major}.{minor}): "
        f"{reason}\nBuild it again here from its ONNX model, {remedy}."
    )


cdef object _out_of_memory(error):
    """The error as an `OutOfMemoryError`, if that is what TensorRT's text tells of."""
    is_memory = "outofmemory" in str(error).lower().replace(" ", "")
    return OutOfMemoryError(str(error)) if is_memory else None
