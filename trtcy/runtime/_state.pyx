"""The parts of an open context, a run, which needs them all, and snapshots of them."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport monotonic
from cuda cimport OwnedEvent
from libc.stdint cimport uintptr_t
from libcpp.vector cimport vector
from NvInferRuntime cimport Interface
from posix.unistd cimport usleep

from trtcy.abi._process cimport process
from trtcy.arrays._transfers cimport note_use
from trtcy.arrays._view cimport ArrayView, find_overlap
from trtcy.driver._leases cimport count_leases
from trtcy.driver._locks cimport callback_timeout, give_up, in_enqueue
from trtcy.driver._stream cimport borrow_stream, refuse_capture
from trtcy.runtime._bindings cimport ContextBinding, new_queue, new_tensors
from trtcy.runtime._callbacks cimport new_debug_state, new_hooks

import logging

from trtcy.enums import TensorIOMode
from trtcy.errors import (
    ArgumentError,
    ClosedError,
    ConcurrencyError,
    DTypeError,
    LibraryError,
    ShapeError,
    UnsupportedError,
)
from trtcy.runtime import snapshots
from trtcy.runtime.snapshots import Problem, Readiness

_MISTAKES = (ArgumentError, ClosedError, DTypeError, ShapeError, UnsupportedError)

logger = logging.getLogger("trtcy")


@cython.final
cdef class ContextState:
    """Everything that an open `ExecutionContext` owns."""

    cdef list check(self, bint infer, list problems):
        """Add all that would stop a run to `problems`, and return the views of the arrays.

        Without `infer`, whatever depends on the outputs' shapes goes unchecked.
        """
        cdef ContextBinding binding, scratch = self.tensors.scratch
        cdef list read = [], written = [], subjects = [], written_subjects = []
        cdef list views = [_check_input(binding, problems) for binding in self.tensors.bindings]
        cdef bint inferred = False
        if infer and not _lack_of_shapes(self.tensors, problems):
            try:
                inferred = self.tensors.infer_if_specified()
            except _MISTAKES as error:
                _add(problems, "shapes", error)
        for binding, view in zip(self.tensors.bindings, views):
            if not binding.is_input:
                view = _check_output(self, binding, inferred, problems)
            if view is not None:
                shares = binding.is_input or binding.position in self.engine.aliased
                (read if shares else written).append(view)
                (subjects if shares else written_subjects).append(binding.name)
        if scratch is not None and (view := _check_scratch(self, inferred, problems)) is not None:
            written.append(view)
            written_subjects.append(scratch.name)
        if overlap := find_overlap(read, written):
            first, second = [(subjects + written_subjects)[index] for index in overlap]
            text = f"the arrays for {first!r} and {second!r} overlap"
            problems.append((second, ArgumentError, text))
        _check_attachments(self, problems)
        return read + written

    cdef object readiness(self, bint infer):
        cdef list problems = []
        self.check(infer, problems)
        return _as_readiness(problems, infer)

    cdef CUstream accept(self, object stream, OwnedStream* hold) except? NULL:
        """The handle of a stream that a run may use."""
        cdef CUstream handle = borrow_stream(stream, self.engine.device, hold)
        refuse_capture(self.engine.device, handle)
        self.queue.refuse_aux_stream(handle)
        return handle

    cdef list prepare(self):
        """Raise unless a run is possible. The views that it returns go to `finish` afterwards."""
        cdef ContextBinding scratch = self.tensors.scratch
        cdef list problems = []
        cdef list views = self.check(True, problems)
        if problems:
            raise problems[0][1](str(_as_readiness(problems, True)))
        if scratch is not None:
            size = 0 if scratch.array is None else scratch.current().nbytes
            if self.engine.weight_streaming_budget is not None:  # its buffers go at the very end
                size = min(size, max(self.engine.scratch_sizes))
            self.native.setDeviceMemoryV2(scratch.address if size else NULL, size)
        self.unreported = False
        self.tensors.note_run()
        self.hooks.begin(views)
        return views

    cdef int run(self, object stream, bint synchronous) except -1:
        cdef OwnedStream hold
        cdef CUstream handle = NULL
        cdef vector[void*] addresses
        cdef ContextBinding binding
        if not synchronous:
            handle = self.accept(stream, &hold)
        # `report` uses the stream of the run, so that must be one of our own, which stays.
        cdef bint deferred = self.hooks.profiler is not None and not self.hooks.emits_profile
        cdef list views = self.prepare()
        try:
            if synchronous:
                # TensorRT may look for a profile's addresses after those of the earlier profiles.
                for binding in self.tensors.bindings * len(self.engine.scratch_sizes):
                    addresses.push_back(binding.address)
                self.queue.execute(views, addresses)
                handle = self.queue.timeline.side()
            elif self.hooks.has_callbacks() or not self.engine.needs_full_order:
                self.queue.submit(views, handle, deferred)
            if self.engine.needs_full_order:
                addresses.clear()
                for binding in self.tensors.bindings:
                    addresses.push_back(<void*>address_of(self, binding))
                self.queue.submit_in_full_order(views, self.tensors.profile, addresses, handle)
                if synchronous:
                    with nogil:
                        self.queue.timeline.drain()
        finally:
            self.finish(views)
        self.unreported = deferred
        if self.hooks.debug_listener is not None and not (self.hooks.tensors_heard or self.warned):
            self.warned = True
            logger.warning(
                "the debug listener heard of no tensor; that needs both a plan built with "
                "debug_tensors and a debug state that is on"
            )
        return 0

    cdef int report(self) except -1:
        if self.hooks.profiler is None:
            raise ArgumentError("the context has no profiler")
        if self.hooks.emits_profile:
            return 0
        if not self.unreported:
            raise ArgumentError("there has been no profiled run since the last report")
        self.unreported = False
        self.hooks.begin([])
        try:
            with nogil:
                self.queue.timeline.drain()
                self.native.reportToProfiler()
        finally:
            self.finish([])
        return 0

    cdef int set_output_allocator(self, Py_ssize_t position, object allocator) except -1:
        self.hooks.set_output_allocator(position, allocator)
        if allocator is not None:
            self.tensors.release(self.tensors.bindings[position])
        return self.finish([])

    cdef int set_debug_listener(self, object listener) except -1:
        if listener is None and self.debug.is_on():  # or every run would fail
            self.debug.set_all(False)
        return self.hooks.set_debug_listener(listener)

    cdef int finish(self, list views) except -1:
        cdef OwnedEvent done
        try:
            done = self.queue.timeline.end()
            note_use(views, done)
            self.engine.library.flush_log()
        finally:
            self.hooks.finish(done, self.queue.token)
        return 0


cdef int _add(list problems, str subject, object error) except -1:
    problems.append((subject, type(error), str(error)))
    return 0


cdef object _as_readiness(list problems, bint infer):
    listed = tuple([Problem(subject, text) for subject, _, text in problems])
    return Readiness(not problems, infer, listed)


cdef bint _lack_of_shapes(ContextBindings tensors, list problems) except -1:
    """Whether a shape tensor is among the problems, so that inference would only repeat it."""
    return any([tensors.find(problem[0]).tensor.is_shape_tensor for problem in problems])


cdef ArrayView _check_input(ContextBinding binding, list problems):
    cdef ArrayView view
    if not binding.is_input:
        return None
    name = binding.name
    if not binding.has_shape:
        text = f"input {binding.tensor} needs a shape from set_input_shape"
        problems.append((name, ShapeError, text))
    if binding.address == NULL:
        what = "its values" if binding.tensor.is_shape_tensor else "an array"
        text = f"input {name!r} needs {what} from set_tensor_address"
        problems.append((name, ArgumentError, text))
    try:
        view = binding.current()
        if binding.tensor.is_shape_tensor:
            binding.check_values(view)
        elif view is not None and binding.has_shape:
            binding.check_fit(view, binding.shape())
        return view
    except _MISTAKES as error:
        _add(problems, name, error)


cdef ArrayView _check_output(
    ContextState state, ContextBinding binding, bint inferred, list problems
):
    cdef ArrayView view
    name = binding.name
    if binding.position in state.hooks.output_allocators:
        return None
    shape = state.tensors.shape(binding, inferred)
    if inferred and -1 in shape:
        text = f"the size of output {name!r} depends on the data, so it needs set_output_allocator"
        problems.append((name, ArgumentError, text))
        return None
    if binding.address == NULL:
        text = f"output {name!r} needs an array from set_tensor_address, or an allocator"
        problems.append((name, ArgumentError, text))
    try:
        view = binding.current()
        if view is not None and -1 not in shape:
            binding.check_fit(view, shape)
        return view
    except _MISTAKES as error:
        _add(problems, name, error)


cdef ArrayView _check_scratch(ContextState state, bint inferred, list problems):
    cdef ArrayView view
    try:
        view = state.tensors.scratch.current()
        given = 0 if view is None else view.nbytes
        if inferred and given < (needed := state.native.updateDeviceMemorySizeForShapes()):
            raise ShapeError(
                f"these shapes need {needed} bytes of scratch memory, but device_memory has {given}"
            )
        if not inferred and view is None and state.engine.scratch_sizes[state.tensors.profile]:
            raise ShapeError('a "user_managed" context needs scratch memory in device_memory')
        return view
    except _MISTAKES as error:
        _add(problems, "device_memory", error)


cdef int _check_attachments(ContextState state, list problems) except -1:
    try:
        state.queue.check_aux_streams()
    except _MISTAKES as error:
        problems.append(("aux_streams", type(error), f"an auxiliary stream is unusable: {error}"))
    if state.queue.event is not None and not state.queue.event._event:
        problems.append(("input_consumed_event", ClosedError, "the input-consumed event is closed"))
    if state.hooks.debug_listener is None and state.debug.is_on():
        text = "a debug state is on, so the context needs a debug_listener"
        problems.append(("debug_listener", ArgumentError, text))
    return 0


cdef ContextState new_state(EngineHandle engine, str strategy):
    cdef ContextState state = ContextState.__new__(ContextState)
    state.engine = engine
    state.strategy = strategy
    state.native = engine.create_context(strategy, None)
    state.recorder = ErrorCollector(engine.library)
    state.native.setErrorRecorder(state.recorder.native)
    state.queue = new_queue(engine, state.native)
    state.tensors = new_tensors(engine, state.native, state.queue, strategy == "user_managed")
    state.hooks = new_hooks(engine, state.native)
    state.hooks.set_debug_listener(None)  # for `crashes_on_unset_listener`
    state.debug = new_debug_state(engine, state.native)
    return state


cdef size_t address_of(ContextState state, ContextBinding binding) except? 0:
    """Where a tensor is bound, or where its allocator last put it."""
    cdef ArrayView lent = state.hooks.outputs.get(binding.position)
    return <uintptr_t>(binding.address if lent is None else lent.data)


cdef bint try_inference(ContextState state) except -1:
    """Whether the outputs' shapes are known. The readiness tells why not."""
    try:
        return state.tensors.infer_if_specified()
    except (ArgumentError, DTypeError, ShapeError):
        return False


cdef object snapshot_callbacks(ContextState state):
    cdef ContextBinding binding
    allocators = state.hooks.output_allocators
    return snapshots.Callbacks(
        profiler=_callback(state, "IProfiler", state.hooks.profiler, None),
        temporary_allocator=_callback(
            state, "IGpuAllocator", state.hooks.temporary_allocator, None
        ),
        debug_listener=_callback(state, "IDebugListener", state.hooks.debug_listener, None),
        error_recorder=_callback(state, "IErrorRecorder", state.recorder.user, None),
        output_allocators=tuple([
            (
                binding.name,
                _callback(state, "IOutputAllocator", allocators.get(binding.position), binding.key),
            )
            for binding in state.tensors.bindings
            if not binding.is_input
        ]),
    )


cdef object _callback(ContextState state, str interface, object user, bytes output):
    cdef void* pointer
    cdef Interface described
    table, held, reported = state.engine.library.table, user is not None, None
    try:
        if interface == "IProfiler":
            pointer = state.native.getProfiler()
        elif interface == "IGpuAllocator":
            pointer = state.native.getTemporaryStorageAllocator()
        elif interface == "IDebugListener":
            pointer = state.native.getDebugListener()
        elif interface == "IErrorRecorder":
            pointer = state.native.getErrorRecorder()
        else:
            pointer = state.native.getOutputAllocator(output)
        if not (reported := pointer != NULL):
            return snapshots.CallbackState(held, False)
        if f"{interface}.getInterfaceInfo" not in table.methods:
            raise UnsupportedError(f"the {interface} of {table} has no version")
        described = state.native.describe(pointer)
        return snapshots.CallbackState(
            held,
            True,
            described.kind.decode("utf-8", "replace"),
            (described.major, described.minor),
            table.word("APILanguage", described.language),
        )
    except (LibraryError, UnsupportedError) as error:
        return snapshots.CallbackState(held, reported, error=str(error))


cdef object _leases(ContextState state):
    cdef ContextBinding binding, scratch = state.tensors.scratch
    retired = count_leases(state.queue.token)
    arrays = sum([binding.array is not None for binding in state.tensors.bindings])
    has_scratch = scratch is not None and scratch.array is not None
    allocations = len(state.hooks.outputs) + len(state.hooks.temporaries)
    callbacks = [
        state.hooks.profiler,
        state.hooks.temporary_allocator,
        state.hooks.debug_listener,
        state.recorder.user,
        *state.hooks.output_allocators.values(),
    ]
    return snapshots.Leases(
        arrays=retired["arrays"] + arrays,
        device_memory=retired["device_memory"] + has_scratch,
        allocations=retired["allocations"] + allocations,
        streams=retired["streams"] + len(state.queue.aux_streams),
        events=retired["events"] + (state.queue.event is not None),
        callbacks=sum([callback is not None for callback in callbacks]),
    )


cdef object snapshot_diagnostics(ContextState state):
    cdef ContextBinding scratch = state.tensors.scratch
    table = state.engine.library.table
    return snapshots.Diagnostics(
        name=state.native.getName().decode("utf-8", "replace"),
        profile=state.tensors.profile,
        allocation_strategy=state.strategy,
        debug_sync=state.native.getDebugSync(),
        enqueue_emits_profile=state.hooks.emits_profile,
        persistent_cache_limit=state.native.getPersistentCacheLimit(),
        nvtx_verbosity=table.word("ProfilingVerbosity", state.native.getNvtxVerbosity()),
        unfused_tensors_debug_state=state.native.getUnfusedTensorsDebugState(),
        input_consumed_event=<uintptr_t>state.queue.event_hold.get(),
        device_memory_size=state.engine.scratch_sizes[state.tensors.profile],
        device_memory_bytes=0 if scratch is None else scratch.nbytes,
        leases=_leases(state),
        aux_streams=snapshots.AuxStreams(
            state.engine.native.getNbAuxStreams(),
            tuple([<uintptr_t>handle for handle in state.queue.aux_handles]),
        ),
        callbacks=snapshot_callbacks(state),
        errors=state.recorder.errors(),
    )


cdef object snapshot_deployment(ContextState state):
    cdef ContextBinding binding
    readiness = state.readiness(True)
    cdef bint inferred = try_inference(state)
    tensors = [
        snapshots.TensorState(
            name=binding.name,
            mode=TensorIOMode.INPUT if binding.is_input else TensorIOMode.OUTPUT,
            dtype=binding.tensor.dtype,
            shape=state.tensors.shape(binding, inferred),
            format=binding.format,
            io_info=state.tensors.io_info(binding, inferred),
            location=binding.tensor.location,
            address=address_of(state, binding),
        )
        for binding in state.tensors.bindings
    ]
    return snapshots.Deployment(
        line=state.engine.library.line,
        version=state.engine.library.version,
        device=str(state.engine.device),
        gpu=state.engine.device.gpu.name,
        engine_name=state.engine.note.name,
        num_layers=state.engine.native.getNbLayers(),
        num_optimization_profiles=len(state.engine.scratch_sizes),
        device_memory_size=max(state.engine.scratch_sizes),
        profile=state.tensors.profile,
        tensors=tuple(tensors),
        readiness=readiness,
    )


cdef int POLL_MICROSECONDS = 100
_ONE_THREAD = "A context serves one thread at a time: create one for each, or use trtcy.load"


@cython.final
cdef class ContextLock:
    """Surrounds each call of a context: as a `with` block, or through `enter` and `leave`."""

    cdef int open(self, ErrorCollector recorder, list settings) except -1:
        self.recorder = recorder
        self.settings = settings
        self.setters.resize(len(settings))
        self.overwritten = {}
        self.is_open = True
        return 0

    cdef int enter(self) except -1:
        process().require_unforked()
        if self.user:
            self.refuse_callback()
            raise ConcurrencyError(f"another thread is using this context. {_ONE_THREAD}")
        self.user = PyThread_get_thread_ident()
        if not self.mutex.try_lock():
            with nogil:
                self.mutex.lock()
        if not self.is_open:
            self.user = 0
            self.mutex.unlock()
            raise ClosedError("the execution context is closed")
        return 0

    cdef int leave(self) except -1:
        self.user = 0
        self.mutex.unlock()
        return self.recorder.flush()

    cdef int refuse_callback(self) except -1:
        if self.user == <unsigned long>PyThread_get_thread_ident():
            raise ConcurrencyError("a callback cannot use the context that is calling it")
        return 0

    cdef int wait(self) except -1:
        """Take the lock once the call in progress has ended. The caller unlocks it."""
        self.refuse_callback()
        if not in_enqueue():
            with nogil:
                self.mutex.lock()
            return 0
        cdef double deadline = monotonic() + callback_timeout()
        with nogil:
            while monotonic() < deadline:
                if self.mutex.try_lock():
                    return 0
                usleep(POLL_MICROSECONDS)
        return give_up()

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, *exception) -> None:
        self.leave()

    cdef int note_change(self, Py_ssize_t setting) except -1:
        """Track whose settings are in place, so that no thread runs with another's."""
        cdef unsigned long previous = self.setters[setting]
        self.setters[setting] = self.user
        if previous and previous != self.user:
            self.overwritten.setdefault(previous, set()).add(setting)
        if self.overwritten and self.user in self.overwritten:
            self.overwritten[self.user].discard(setting)
        return 0

    cdef int require_own_settings(self) except -1:
        if lost := self.overwritten.pop(self.user, None):
            raise ConcurrencyError(
                f"another thread changed the {self.settings[min(lost)]} after this one set it. "
                f"{_ONE_THREAD}"
            )
        return 0

    cdef void forget_setters(self) noexcept:
        self.setters.assign(self.setters.size(), 0)
