"""`ExecutionContext`: the shapes, the memory and the callbacks for running an engine."""

cimport cython
from cuda cimport CUstream, OwnedStream
from NvInferRuntime cimport IRuntimeConfig

from trtcy.abi._process cimport process
from trtcy.driver._leases cimport sweep
from trtcy.driver._stream cimport borrow_stream, refuse_capture
from trtcy.runtime._bindings cimport ContextBinding
from trtcy.runtime._state cimport (
    address_of,
    new_state,
    snapshot_callbacks,
    snapshot_deployment,
    snapshot_diagnostics,
)

import operator
import typing

from trtcy.enums import Verbosity
from trtcy.errors import ArgumentError, ClosedError, ShapeError, UnsupportedError
from trtcy.runtime.snapshots import RuntimeConfig

_VERBOSITIES = typing.get_args(Verbosity)  # the highest first

# The settings that the lock tracks. Each tensor's shape and address follow.
cdef enum:
    PROFILE
    SCRATCH
    SHAPE
    ADDRESS

cdef int EITHER = -1  # input or output


@cython.final
cdef class ExecutionContext:
    """The shapes, memory and callbacks for running an engine, from `Engine.create_context`.

    It keeps its engine and all that it is given alive, and what it lets go of stays alive until
    the queued work that uses it has ended. It may pass from thread to thread, but raises
    `ConcurrencyError` if two use it at once.
    """

    def __cinit__(self):
        self.lock = ContextLock()

    def __init__(self) -> None:
        raise TypeError("use Engine.create_context")

    def __del__(self) -> None:
        if self.state is not None:
            self.state.queue.timeline.close()  # before the collector can clear the bound arrays
            self.lock.is_open = False

    @property
    def engine(self):
        """The `Engine` that created it."""
        if not self.lock.is_open:
            raise ClosedError("the execution context is closed")
        return self._engine

    # Shapes

    @property
    def active_optimization_profile(self) -> int:
        """The profile in use, at first 0."""
        with self.lock:
            return self.state.tensors.profile

    def set_optimization_profile_async(self, index: int, stream) -> None:
        """Switch profile, in order on `stream`. The dynamic input shapes must be set again."""
        cdef OwnedStream hold
        cdef CUstream handle
        with self.lock:
            profile = self.state.engine.check_profile(index)
            handle = borrow_stream(stream, self.state.engine.device, &hold)
            refuse_capture(self.state.engine.device, handle)
            self.lock.note_change(PROFILE)
            if profile != self.state.tensors.profile:
                self.state.unreported = False
                self.state.queue.switch_profile(profile, handle)
                self.state.tensors.enter_profile(profile)

    def set_input_shape(self, name: str, shape) -> None:
        """Set an input's shape. After a `ShapeError` it has none, rather than its old one."""
        self.lock.enter()
        try:
            binding = self.state.tensors.find(name)
            if not binding.is_input:
                raise ArgumentError(f"{name!r} is an output, whose shape follows from the inputs")
            self.lock.note_change(SHAPE + 2 * binding.position)
            self.state.tensors.set_shape(binding, shape)
        finally:
            self.lock.leave()

    def get_tensor_shape(self, name: str) -> tuple[int, ...]:
        """A tensor's shape for the inputs set so far, with -1 where it is not known yet."""
        with self.lock:
            binding = self.state.tensors.find(name)
            inferred = not binding.is_input and self.state.tensors.infer_if_specified()
            return self.state.tensors.shape(binding, inferred)

    def get_tensor_strides(self, name: str) -> tuple[int, ...] | None:
        """A tensor's strides in elements, or `None` while any input is unspecified."""
        return self.get_io_info(name).strides

    def get_io_info(self, name: str):
        """How a tensor lies in memory, as an `AlgorithmIOInfo`."""
        with self.lock:
            binding = self.state.tensors.find(name)
            return self.state.tensors.io_info(binding, self.state.tensors.infer_if_specified())

    def get_max_output_size(self, name: str) -> int | None:
        """The most bytes that an output can need, or `None` while any input is unspecified."""
        with self.lock:
            binding = _output(self.state, name)
            if not self.state.tensors.infer_if_specified():
                return None
            size = self.state.native.getMaxOutputSize(binding.key)
            return size if size >= 0 else None

    @property
    def all_input_dimensions_specified(self) -> bool:
        """Whether every input has a shape."""
        cdef ContextBinding binding
        with self.lock:
            return all([binding.has_shape for binding in self.state.tensors.unspecified()])

    @property
    def all_input_shapes_specified(self) -> bool:
        """Whether every input that is a shape tensor has its values."""
        cdef ContextBinding binding
        with self.lock:
            unspecified = self.state.tensors.unspecified()
            return not any([binding.tensor.is_shape_tensor for binding in unspecified])

    def infer_shapes(self) -> list[str]:
        """The inputs that are still unspecified. If none are, checks that their shapes fit."""
        cdef ContextBinding binding
        with self.lock:
            self.state.tensors.infer_if_specified()
            return [binding.name for binding in self.state.tensors.unspecified()]

    # Memory

    def set_tensor_address(self, name: str, memory) -> None:
        """Bind a tensor to an array, to a raw address (which is unchecked), or to `None`.

        The array must have the tensor's dtype, be contiguous and aligned to 256 bytes, and be on
        the engine's GPU or in pinned memory; a shape tensor's is on the host. After a refusal the
        tensor is unbound, so that a later `enqueue` cannot use the old array.
        """
        self._bind(name, memory, EITHER)

    def set_input_tensor_address(self, name: str, memory) -> None:
        """As `set_tensor_address`, for an input only."""
        self._bind(name, memory, True)

    def set_output_tensor_address(self, name: str, memory) -> None:
        """As `set_tensor_address`, for an output only."""
        self._bind(name, memory, False)

    cdef int _bind(self, object name, object memory, int is_input) except -1:
        self.lock.enter()
        try:
            binding = self.state.tensors.find(name)
            if is_input != EITHER and is_input != binding.is_input:
                raise ArgumentError(f"{name!r} is an {'output' if is_input else 'input'}")
            allocators = self.state.hooks.output_allocators
            is_null = memory is None or (type(memory) is int and not memory)
            if allocators and binding.position in allocators and not is_null:
                raise ArgumentError(
                    f"output {name!r} goes where its allocator says; "
                    f"first call set_output_allocator({name!r}, None)"
                )
            self.lock.note_change(ADDRESS + 2 * binding.position)
            self.state.tensors.set_memory(binding, memory)
        finally:
            self.lock.leave()
        return 0

    def get_tensor_address(self, name: str) -> int:
        """The address that a tensor is bound to, or that its allocator last gave; else 0."""
        with self.lock:
            return address_of(self.state, self.state.tensors.find(name))

    @property
    def device_memory_size(self) -> int:
        """The bytes of scratch memory that suffice for every shape of the active profile."""
        with self.lock:
            return self.state.engine.scratch_sizes[self.state.tensors.profile]

    def update_device_memory_size_for_shapes(self) -> int:
        """The bytes of scratch memory that a `"user_managed"` context needs for its shapes."""
        cdef ContextBinding binding
        with self.lock:
            _require_user_managed(self.state)
            if not self.state.tensors.infer_if_specified():
                names = [binding.name for binding in self.state.tensors.unspecified()]
                raise ShapeError(f"the inputs {names} are not specified yet")
            return self.state.native.updateDeviceMemorySizeForShapes()

    @property
    def device_memory(self):
        """A `"user_managed"` context's scratch memory: a device array of any dtype, or `None`.

        Nothing else may use it while this context's work is queued.
        """
        with self.lock:
            scratch = self.state.tensors.scratch
            return None if scratch is None else scratch.array

    @device_memory.setter
    def device_memory(self, memory) -> None:
        with self.lock:
            _require_user_managed(self.state)
            self.lock.note_change(SCRATCH)
            self.state.tensors.set_scratch(memory)

    # Running

    def enqueue(self, stream) -> None:
        """Queue one run on `stream`, without the GIL and without waiting for it.

        Every bound array is checked again first; if anything is amiss, the error has the text of
        `readiness`. The run is ordered after this context's earlier runs, and after the work on
        torch's current stream if torch tensors are bound. Wait for `stream` before reading the
        outputs from anywhere else.
        """
        self._run(stream, False)

    def execute(self) -> None:
        """As `enqueue`, on a stream of TensorRT's, and wait for the run."""
        self._run(None, True)

    cdef int _run(self, object stream, bint synchronous) except -1:
        self.lock.enter()
        try:
            self.lock.require_own_settings()
            self.state.run(stream, synchronous)
            self.lock.forget_setters()
        finally:
            self.lock.leave()
        return 0

    def set_aux_streams(self, streams) -> None:
        """Give the streams for the engine's parallel branches. TensorRT makes any that it lacks.

        They must differ from each other, from the default stream and from the stream of a run.
        """
        with self.lock:
            self.state.queue.set_aux_streams(streams)

    @property
    def input_consumed_event(self):
        """An `Event` that each run records once it has read its inputs, or `None`."""
        with self.lock:
            return self.state.queue.event

    @input_consumed_event.setter
    def input_consumed_event(self, event) -> None:
        with self.lock:
            self.state.queue.set_event(event)

    # Settings

    @property
    def name(self) -> str:
        """A label of your choice."""
        with self.lock:
            return self.state.native.getName().decode("utf-8", "replace")

    @name.setter
    def name(self, name) -> None:
        with self.lock:
            encoded = name.encode("utf-8", "replace") if isinstance(name, str) else b"\0"
            if b"\0" in encoded or len(encoded) >= 4096:
                raise ArgumentError("a name is a string of under 4096 bytes, with no null in it")
            self.state.native.setName(encoded)

    @property
    def debug_sync(self) -> bool:
        """Whether `execute` waits for each kernel and logs its success."""
        with self.lock:
            return self.state.native.getDebugSync()

    @debug_sync.setter
    def debug_sync(self, bint on) -> None:
        with self.lock:
            self.state.native.setDebugSync(on)

    @property
    def nvtx_verbosity(self) -> str:
        """How much a run's NVTX markers tell. It cannot exceed the plan's `verbosity`."""
        with self.lock:
            number = self.state.native.getNvtxVerbosity()
            return self.state.engine.library.table.word("ProfilingVerbosity", number)

    @nvtx_verbosity.setter
    def nvtx_verbosity(self, verbosity) -> None:
        with self.lock:
            allowed = _VERBOSITIES[_VERBOSITIES.index(self.state.engine.verbosity):]
            if verbosity not in allowed:
                raise ArgumentError(
                    f"with this plan, nvtx_verbosity is one of {allowed}, not {verbosity!r}"
                )
            number = self.state.engine.library.table.number("ProfilingVerbosity", verbosity)
            self.state.native.setNvtxVerbosity(number)

    @property
    def persistent_cache_limit(self) -> int:
        """The bytes of L2 cache that activations may keep. TensorRT-RTX allows only 0."""
        with self.lock:
            return self.state.native.getPersistentCacheLimit()

    @persistent_cache_limit.setter
    def persistent_cache_limit(self, size) -> None:
        with self.lock:
            library = self.state.engine.library
            if not 0 <= operator.index(size) < 1 << 63:
                raise ArgumentError(f"{size} is not a number of bytes")
            if not self.state.engine.quirks.lacks_persistent_cache:
                self.state.native.setPersistentCacheLimit(operator.index(size))
            elif size:
                raise UnsupportedError(f"{library.table} has no persistent cache")

    @property
    def runtime_config(self):
        """What it was created with, or `None` before TensorRT 10.11."""
        cdef IRuntimeConfig config
        with self.lock:
            config = self.state.native.getRuntimeConfig()
            if not config:
                return None
            number = config.getExecutionContextAllocationStrategy()
            table = self.state.engine.library.table
            return RuntimeConfig(table.word("ExecutionContextAllocationStrategy", number))

    # Callbacks

    @property
    def profiler(self):
        """A `Profiler`, or `None`. While `enqueue_emits_profile`, it makes `enqueue` wait."""
        with self.lock:
            return self.state.hooks.profiler

    @profiler.setter
    def profiler(self, profiler) -> None:
        with self.lock:
            self.state.hooks.set_profiler(profiler, self.state.hooks.emits_profile)

    @property
    def enqueue_emits_profile(self) -> bool:
        """Whether each run reports to the profiler by itself, as it does at first."""
        with self.lock:
            return self.state.hooks.emits_profile

    @enqueue_emits_profile.setter
    def enqueue_emits_profile(self, bint emits) -> None:
        with self.lock:
            self.state.hooks.set_profiler(self.state.hooks.profiler, emits)

    def report_to_profiler(self) -> None:
        """Wait for the last run and report it, unless `enqueue_emits_profile` has done so."""
        with self.lock:
            self.state.report()

    def set_output_allocator(self, name: str, allocator) -> None:
        """Have an `OutputAllocator` provide an output's memory, in place of a bound array."""
        with self.lock:
            binding = _output(self.state, name)
            self.lock.note_change(ADDRESS + 2 * binding.position)
            self.state.set_output_allocator(binding.position, allocator)

    def get_output_allocator(self, name: str):
        """An output's allocator, or `None`."""
        with self.lock:
            return self.state.hooks.output_allocators.get(_output(self.state, name).position)

    @property
    def temporary_allocator(self):
        """A `TemporaryAllocator` for the memory whose size a run cannot foresee, or `None`."""
        with self.lock:
            return self.state.hooks.temporary_allocator

    @temporary_allocator.setter
    def temporary_allocator(self, allocator) -> None:
        with self.lock:
            self.state.hooks.set_temporary_allocator(allocator)

    @property
    def debug_listener(self):
        """A `DebugListener`, or `None`, which also turns every debug state off."""
        with self.lock:
            return self.state.hooks.debug_listener

    @debug_listener.setter
    def debug_listener(self, listener) -> None:
        with self.lock:
            self.state.set_debug_listener(listener)

    @property
    def supports_tensor_debug_state(self) -> bool:
        """Whether tensors can be chosen by name. TensorRT-RTX reports only the unfused ones."""
        with self.lock:
            return self.state.debug.by_name()

    def get_debug_state(self, name: str) -> bool:
        """Whether the listener hears of a tensor that was named in `debug_tensors`."""
        with self.lock:
            return self.state.native.getDebugState(self.state.debug.key(name))

    def set_tensor_debug_state(self, name: str, bint on) -> None:
        """Choose whether the listener hears of a tensor that was named in `debug_tensors`."""
        with self.lock:
            self.state.debug.set_one(name, on)

    def set_all_tensors_debug_state(self, bint on) -> None:
        """Choose whether the listener hears of all that the plan can report."""
        with self.lock:
            self.state.debug.set_all(on)

    @property
    def unfused_tensors_debug_state(self) -> bool:
        """Whether the listener hears of the tensors from `debug_tensors="unfused"`."""
        with self.lock:
            return self.state.native.getUnfusedTensorsDebugState()

    @unfused_tensors_debug_state.setter
    def unfused_tensors_debug_state(self, bint on) -> None:
        with self.lock:
            if on != self.state.native.getUnfusedTensorsDebugState():
                self.state.native.setUnfusedTensorsDebugState(on)

    @property
    def error_recorder(self):
        """An `ErrorRecorder`, or `None`. The errors are raised as well."""
        with self.lock:
            return self.state.recorder.user

    @error_recorder.setter
    def error_recorder(self, recorder) -> None:
        with self.lock:
            self.state.recorder.attach(recorder)

    def clear_callbacks(self):
        """Detach the allocators and the debug listener, and return `callbacks()`."""
        with self.lock:
            for position in list(self.state.hooks.output_allocators):
                self.state.set_output_allocator(position, None)
            self.state.hooks.set_temporary_allocator(None)
            self.state.set_debug_listener(None)
            return snapshot_callbacks(self.state)

    # Snapshots

    def readiness(self, bint infer_shapes=False):
        """What is still missing before a run. `infer_shapes` checks all that `enqueue` does."""
        with self.lock:
            return self.state.readiness(infer_shapes)

    def deployment(self):
        """The library, the GPU, the engine, each tensor and the readiness."""
        with self.lock:
            return snapshot_deployment(self.state)

    def diagnostics(self):
        """The settings, the scratch memory, the leases, the streams, callbacks and errors."""
        with self.lock:
            return snapshot_diagnostics(self.state)

    def callbacks(self):
        """For each callback, whether it is attached, and its interface."""
        with self.lock:
            return snapshot_callbacks(self.state)

    def errors(self):
        """The latest errors that TensorRT has reported for this context."""
        with self.lock:
            return self.state.recorder.errors()

    def close(self) -> None:
        """Wait for its queued work, then free the context and let go of all that it holds."""
        if not self.lock.is_open:
            return
        if not process().alive():  # its lock may have been held at the fork
            self.lock.is_open = False
            return
        self.lock.wait()
        state, self.state = self.state, None
        self.lock.is_open = False
        if state is not None:
            state.queue.timeline.close()
        self.lock.mutex.unlock()
        self._engine = self.lock.recorder.user = state = None
        sweep()

    def __enter__(self):
        return self

    def __exit__(self, *exception) -> None:
        self.close()

    def __repr__(self) -> str:
        if not self.lock.is_open:
            return "<ExecutionContext, closed>"
        device, profile = self.state.engine.device, self.state.tensors.profile
        return f"<ExecutionContext on {device}, profile {profile}>"


cdef ContextBinding _output(ContextState state, object name):
    cdef ContextBinding binding = state.tensors.find(name)
    if binding.is_input:
        raise ArgumentError(f"{name!r} is an input")
    return binding


cdef int _require_user_managed(ContextState state) except -1:
    if state.tensors.scratch is None:
        raise ArgumentError(
            'this context owns its scratch memory; create one with strategy="user_managed"'
        )
    return 0


cpdef ExecutionContext new_context(object owner, EngineHandle engine, object strategy):
    cdef ExecutionContext context = ExecutionContext.__new__(ExecutionContext)
    context.state = new_state(engine, str(strategy))
    context._engine = owner
    settings = ["profile", "scratch memory"]
    for tensor in engine.tensors:
        settings += [f"shape of {tensor.name!r}", f"address of {tensor.name!r}"]
    context.lock.open(context.state.recorder, settings)
    return context
