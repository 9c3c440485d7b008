"""Takes a context's snapshots. It calls no user code."""

from libc.stdint cimport uintptr_t
from NvInferRuntime cimport Interface

from trtcy.arrays._view cimport View
from trtcy.driver._leases cimport count_leases

from trtcy.enums import TensorIOMode
from trtcy.errors import ArgumentError, DTypeError, LibraryError, ShapeError, UnsupportedError
from trtcy.runtime import snapshots


cdef size_t address_of(State state, Binding binding) except? 0:
    """Where a tensor is bound, or where its allocator last put it."""
    cdef View lent = state.hooks.outputs.get(binding.position)
    return <uintptr_t>(binding.address if lent is None else lent.data)


cdef bint try_inference(State state) except -1:
    """Whether the outputs' shapes are known. The readiness tells why not."""
    try:
        return state.tensors.infer_if_specified()
    except (ArgumentError, DTypeError, ShapeError):
        return False


cdef object survey_callbacks(State state):
    cdef Binding binding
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


cdef object _callback(State state, str interface, object user, bytes output):
    cdef void* pointer
    cdef Interface described
    table, held, reported = state.core.library.table, user is not None, None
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


cdef object _leases(State state):
    cdef Binding binding, scratch = state.tensors.scratch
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


cdef object survey_diagnostics(State state):
    cdef Binding scratch = state.tensors.scratch
    table = state.core.library.table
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
        device_memory_size=state.core.scratch_sizes[state.tensors.profile],
        device_memory_bytes=0 if scratch is None else scratch.nbytes,
        leases=_leases(state),
        aux_streams=snapshots.AuxStreams(
            state.core.engine.getNbAuxStreams(),
            tuple([<uintptr_t>handle for handle in state.queue.aux_handles]),
        ),
        callbacks=survey_callbacks(state),
        errors=state.recorder.errors(),
    )


cdef object survey_deployment(State state):
    cdef Binding binding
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
        line=state.core.library.line,
        version=state.core.library.version,
        device=str(state.core.device),
        gpu=state.core.device.gpu.name,
        engine_name=state.core.note.name,
        num_layers=state.core.engine.getNbLayers(),
        num_optimization_profiles=len(state.core.scratch_sizes),
        device_memory_size=max(state.core.scratch_sizes),
        profile=state.tensors.profile,
        tensors=tuple(tensors),
        readiness=readiness,
    )
