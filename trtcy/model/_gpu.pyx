"""Runs a model's calls on one engine."""

cimport cython
from cuda cimport CUstream, capture_id
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from trtcy.abi._process cimport process
from trtcy.arrays._device_data cimport DeviceTensorData, mark
from trtcy.arrays._transfers cimport (
    await_host,
    join_libraries,
    note_use,
    order_after,
    track_targets,
)
from trtcy.arrays._view cimport HOST, READ, ArrayView, find_overlap, view_of
from trtcy.driver._device cimport pool_of
from trtcy.driver._host_memory cimport find_pin
from trtcy.driver._pending cimport PendingOp
from trtcy.model._call cimport CallCounters, Executor, InflightSlot
from trtcy.model._lane cimport Lane
from trtcy.model._lane_pool cimport (
    LanePool,
    UserCapture,
    cannot_capture,
    find_capture,
    refuse_waits,
)
from trtcy.model._signature cimport (
    DIRECT,
    MAPPED_BYTES,
    BoundWeights,
    CallSignature,
    begin_signature,
    choose_kernels,
    signature_key,
)
from trtcy.model._staging cimport ScratchMemory, SlotTransfers
from trtcy.runtime._handle cimport EngineHandle

import contextlib
import logging
import weakref

from trtcy import dtypes
from trtcy.enums import TensorFormat, TensorLocation
from trtcy.errors import ArgumentError, BoundsError, MismatchError, ShapeError, UnsupportedError
from trtcy.model._call import Caller
from trtcy.model.refit import refit
from trtcy.runtime.engine import engine_of
from trtcy.values import echo_name

cdef Py_ssize_t SIGNATURE_LIMIT = 1 << 14
cdef tuple INDEX_TYPES = ("int32", "int64")

logger = logging.getLogger("trtcy")


@cython.final
cdef class GpuExecutor(Executor):
    """GpuExecutor(engine, inputs, outputs, factory, profiler, verifier, kernels, is_probe=False)

    `inputs` and `outputs` name the engine's tensors, in the order that calls use; any other output
    stays hidden. `factory` is the `EngineFactory` that made it, and `verifier` is `None` if the
    engine is never to be checked. `kernels` is as for `probe`, or `None` to choose for each shape.
    """

    cdef readonly EngineHandle handle
    cdef readonly object factory, verifier
    cdef readonly str kernels
    cdef bint is_probe
    cdef LanePool pool
    cdef dict signatures
    cdef unsigned long long generation  # of the engine's weights, for which those were admitted
    cdef object user_captures  # by capture and stream
    cdef vector[Py_ssize_t] positions
    cdef tuple hidden
    cdef dict states  # as `CallSignature.states`
    cdef vector[char] by_value
    cdef vector[int64_t] index_limits  # for each input, or 0

    def __init__(
        self, EngineHandle engine not None, inputs, outputs, factory, profiler, verifier,
        str kernels, bint is_probe=False,
    ) -> None:
        self.is_probe, counters = is_probe, CallCounters() if is_probe else factory.counters
        super().__init__(inputs, outputs, engine.device.ordinal, counters)
        taken = set(self.input_names)
        given = [echo_name(name) if name in taken else name for name in self.output_names]
        for name, tensor in zip([*self.input_names, *given], inputs + outputs):
            self.positions.push_back(engine.position(name))
            self.by_value.push_back(tensor.location is TensorLocation.HOST)
            if reason := _unsupported(engine, self.positions.back()):
                raise UnsupportedError(
                    f"a Model cannot run this engine, as {tensor.name!r} {reason}; "
                    "use an ExecutionContext"
                )
        self.hidden = tuple(
            [engine.position(tensor.name) for tensor in engine.outputs if tensor.name not in given]
        )
        order = list(self.positions)
        self.states = {order.index(at): order.index(of) for at, of in engine.aliased.items()}
        limits = engine.note.index_limits
        by_name = {tensor.name: limits.get(index, 0) for index, tensor in enumerate(engine.inputs)}
        for tensor in inputs:
            self.index_limits.push_back(by_name[tensor.name] if tensor.dtype in INDEX_TYPES else 0)
        self.handle, self.factory, self.verifier, self.kernels = engine, factory, verifier, kernels
        self.signatures = {}
        self.user_captures = weakref.WeakValueDictionary()
        at_once = kernels == "specialized" and engine.specializes
        self.pool = LanePool(engine, counters, bool(factory.options.graphs), profiler, at_once)

    @property
    def engine(self):
        return engine_of(self.handle)

    @property
    def profiler(self):
        return self.pool.profiler

    @property
    def weights(self):
        return self.handle.weights

    def bind_weights(self, weights: dict) -> BoundWeights:
        return BoundWeights(self.handle, weights)

    @property
    def table_sizes(self) -> list:
        return self.index_limits

    @property
    def in_place(self) -> dict:
        names = self.input_names + self.output_names
        return {names[index]: names[source] for index, source in self.states.items()}

    def probe(self, str kernels not None) -> GpuExecutor:
        """An executor of the engine for a check, with contexts, graphs and counts of its own.

        It runs every shape on "generic" kernels, or on those that are "specialized" for it.
        """
        return GpuExecutor(
            self.handle, self.inputs, self.outputs, self.factory, None, None, kernels, True
        )

    def prepare(self, call) -> Executor:
        if self.factory.may_widen(self.inputs, call.shapes):
            return Executor.prepare(self, call)
        try:
            return self.verifier.verify(self, call)
        except MismatchError:
            self.signatures.clear()  # so that every call comes here
            raise

    def widen(self, shapes) -> Executor:
        logger.log(
            logging.INFO if self.factory.options.is_part else logging.WARNING,
            "the shapes %s are outside the engine's range, so %s gets a wider engine; "
            "dims, shapes or dynamic_shapes would set the range at the start",
            list(shapes),
            self.factory.unsized.label,
        )
        self.factory.save_kernels(self.handle)
        return self.factory.widen(self, shapes)

    def compile_for(self, arrays) -> None:
        if self.handle.specializes and self.kernels is None:  # they go into the shared cache
            with contextlib.closing(Caller(self.probe("specialized"))) as caller:
                caller(*arrays)

    def settle(self) -> None:
        cdef Lane lane
        for lane in [] if self.pool.closed else self.pool.lanes:
            lane.graph_cache.settle()

    def refit(self, weights, partial) -> Executor:
        refit(self.handle, weights, partial)
        return self

    def with_profiler(self, profiler) -> Executor:
        """Its contexts and graphs are its own."""
        return GpuExecutor(
            self.handle, self.inputs, self.outputs, self.factory, profiler, self.verifier,
            self.kernels,
        )

    cpdef list run(self, list inputs, list targets, ArrayView result_like):
        return self.call(inputs, targets, result_like, None, None)

    cpdef list run_bound(self, list inputs, object weights):
        return self.call(inputs, None, (<BoundWeights?>weights).result_like, weights, None)

    cpdef list start(self, list inputs, list targets, ArrayView result_like, InflightSlot slot):
        return self.call(inputs, targets, result_like, None, slot)

    cpdef list infer(self, list inputs):
        for tensor in self.inputs:
            if tensor.is_shape_tensor:
                raise UnsupportedError(
                    f"the values of input {tensor.name!r} set a shape, so a call cannot be traced"
                )
        cdef CallSignature signature = self.new_signature(b"", inputs)
        if signature is None:
            return None
        self.resolve(signature, self.pool.take_any())
        for name, shape in zip(self.output_names, signature.output_shapes):
            if -1 in shape:
                raise UnsupportedError(
                    f"the size of output {name!r} depends on the data, so a call cannot be traced"
                )
        return signature.output_shapes

    cdef CallSignature new_signature(self, bytes key, list inputs):
        """`None` if the inputs need a wider engine."""
        cdef CallSignature signature
        try:
            signature = begin_signature(key, self, self.positions, self.by_value, inputs)
        except ShapeError:
            shapes = [view.shape for view in inputs]
            if not self.is_probe and self.factory.may_widen(self.inputs, shapes):
                return None
            raise
        signature.hidden, signature.states = self.hidden, self.states
        return signature

    cdef list call(
        self,
        list inputs,
        list targets,
        ArrayView result_like,
        BoundWeights weights,
        InflightSlot slot,
    ):
        """Every kind of call: plain, with bound weights, or submitted to a slot."""
        cdef CUstream stream = NULL
        cdef Py_ssize_t index
        cdef ArrayView view = _stream_owner(inputs, targets, result_like)
        cdef object library = None
        cdef UserCapture capture = None
        if view is not None:
            library = view.kind.library
            stream = view.kind.current_stream(view.device)
            if stream != NULL and capture_id(self.handle.device.native, stream):
                refuse_waits(self, inputs + (targets or []), self.by_value, library)
                if slot is not None or self.pool.profiler is not None:
                    raise cannot_capture("has a profiler" if slot is None else "is submitted")
                capture = find_capture(self.user_captures, self.handle, stream)

        # A device copy is made on the caller's stream, whose allocator then keeps it from being
        # reused too early. The same goes for every other device array of the call.
        cdef list views = inputs.copy()
        for index in range(len(views)):
            view = views[index]
            if not _is_direct(view):
                views[index] = _fresh(view.kind.library.compact(view.array))
            else:
                self.look_for_pin(view)
            if view.device == HOST and self.index_limits[index]:
                _check_indices(views[index], self.index_limits[index], self.input_names[index])
        if targets is not None:
            for view in targets:
                if view is not None and view.contiguous:
                    self.look_for_pin(view)
        if self.states:
            self.check_states(views, targets)

        cdef bytes key = signature_key(views, self.by_value, targets, result_like)
        if self.generation != self.handle.refit_lock.generation and self.verifier is not None:
            self.generation = self.handle.refit_lock.generation
            self.signatures.clear()
        cdef CallSignature signature = self.signatures.get(key)
        if signature is None:
            signature = self.new_signature(key, views)
            if signature is None:
                return None
            if self.kernels is not None:
                signature.generic = self.kernels == "generic" and self.handle.specializes
            elif self.handle.specializes:
                choose_kernels(signature, self.handle.runtime_cache, capture is not None)
            if capture is None:
                self.resolve(signature, self.pool.take(stream, library))
            else:
                capture.resolve(signature)
            signature.lay_out(self, views, targets, result_like)
            if targets is not None:
                self.check_output_shapes(targets, signature.output_shapes)
            if self.verifier is not None and not signature.empty:
                if self.verifier.is_due(signature.extents, capture is not None):
                    return None
            if len(self.signatures) >= SIGNATURE_LIMIT:
                self.signatures.clear()  # their graphs stay, under the same keys
            self.signatures[key] = signature
        elif signature.generic and self.kernels is None:
            choose_kernels(signature, self.handle.runtime_cache, capture is not None)
        if targets is not None:
            self.check_output_shapes(targets, signature.output_shapes)

        # `start` runs a call to its end if a library, or TensorRT, has to see the outputs.
        cdef bint deferred = slot is not None
        deferred &= not (signature.empty or signature.grows or signature.unpacks)
        cdef list results = []
        for index in range(len(signature.allocators)):
            view = None if targets is None else targets[index]
            if self.states and (state := self.state_on_device(views)) is not None:
                view = state
            elif view is None:
                view = _fresh(signature.allocators[index]())
            elif not _is_direct(view):
                view = _fresh(view.kind.library.allocator(view.shape, view.dtype, view.device)())
                deferred = False
            views.append(view)
            results.append(view.array)

        cdef bint packs = signature.layouts and not signature.empty
        cdef list packed = signature.pack(views) if packs else views
        cdef PendingOp work = None
        cdef bint mixed = join_libraries(packed, library, stream, self.handle.device, True)
        if deferred:
            work = self.defer(signature, packed, stream, library, transfers_of(slot))
        elif capture is not None and not signature.empty:
            capture.record(signature, packed, weights, stream)
            self.counters.enqueued += 1
        elif not signature.empty:
            self.launch(signature, packed, weights, results, result_like, stream, library)
        if mixed:
            join_libraries(packed, library, stream, self.handle.device, False)
        if packed is not views:
            signature.unpack(packed, views)
        if targets is not None:
            _deliver(results, targets)
        if deferred:
            track_targets(work, targets)
            slot.work = work
        elif slot is not None:
            slot.work = self.follow(signature, views, results, stream, library)
        return results

    cdef int check_states(self, list inputs, list targets) except -1:
        """Refuse an array of `out` for a state, and a state that shares memory with an input."""
        cdef ArrayView view
        cdef list read = inputs.copy(), written = [None] * len(inputs)
        for index, source in self.states.items():
            if targets is not None and targets[index - len(inputs)] is not None:
                raise ArgumentError(
                    f"output {self.output_names[index - len(inputs)]!r} is written into the array "
                    f"of input {self.input_names[source]!r}, so leave it out of out"
                )
            view = inputs[source]
            if view.device != HOST:
                read[source], written[source] = None, view
        if overlap := find_overlap(read, written):
            first, second = [self.input_names[index % len(inputs)] for index in overlap]
            raise ArgumentError(
                f"the arrays for {first!r} and {second!r} overlap, and {second!r} is updated in "
                "place; give each its own"
            )
        return 0

    cdef ArrayView state_on_device(self, list views):
        """The array of the output that comes after `views`, if that is one of theirs."""
        source = self.states.get(len(views))
        cdef ArrayView view = None if source is None else views[source]
        if view is None or view.device == HOST:
            return None
        view.kind.library.note_write(view.array)
        return view_of(view.array, "a result")

    cdef inline int look_for_pin(self, ArrayView view) except -1:
        if view.device == HOST and view.nbytes > MAPPED_BYTES:
            view.pin = find_pin(self.handle.device, view.data, view.nbytes)
        return 0

    cdef int launch(
        self,
        CallSignature signature,
        list views,
        BoundWeights weights,
        list results,
        ArrayView result_like,
        CUstream stream,
        object library,
    ) except -1:
        """Queue a call, and wait for it if it has host outputs."""
        cdef list own = None
        cdef Lane lane = self.pool.take(stream, library)
        try:
            if library is None:
                stream = lane.timeline.side()
            if signature.pools or (signature.borrows and not signature.waits):
                own = _own_arrays(signature, views, not signature.waits)
                order_after(own, stream, self.handle.device)
            lane.run(signature, views, weights, stream, None)
            if signature.grows:
                self.collect(signature, lane.allocator, results, result_like, stream)
        finally:
            self.leave(lane, own, stream)
        return 0

    cdef PendingOp defer(
        self, CallSignature signature, list views, CUstream stream, object library,
        SlotTransfers transfers,
    ):
        """Queue a call with its copies on the slot's streams, and return its work."""
        cdef list own = _own_arrays(signature, views, False) if signature.pools else None
        cdef Lane lane = None
        cdef PendingOp work
        try:
            transfers.send(self.handle.device, signature, views)
            lane = self.pool.take(stream, library)
            if library is None:
                stream = lane.timeline.side()
            if own is not None:
                order_after(own, stream, self.handle.device)
            lane.run(signature, views, None, stream, transfers)
            work = transfers.receive(signature, views, stream)
        except BaseException:
            transfers.abandon(stream if lane is not None else transfers.up.get())
            raise
        finally:
            if lane is not None:
                self.leave(lane, own, stream)
        work.held = self, transfers.staging, views[signature.input_count:]
        if signature.borrows:  # so that the caller may overwrite any input at once
            transfers.uploaded.synchronize_quietly()
        return work

    cdef inline int leave(self, Lane lane, list own, CUstream stream) except -1:
        try:
            if own is not None:
                note_use(own, mark(self.handle.device, stream))
        finally:
            self.pool.give_back(lane)
        return 0

    cdef PendingOp follow(
        self, CallSignature signature, list views, list results, CUstream stream, object library
    ):
        """The work of a call that `start` could not defer."""
        cdef PendingOp work = PendingOp()
        cdef list own = _own_arrays(signature, views, False)
        if library is None and own:
            own += [view_of(result, "a result") for result in results]
            stream = pool_of(self.handle.device).spare_stream()
            order_after([view for view in own if view.device != HOST], stream, self.handle.device)
        if library is not None or own:
            work.event = mark(self.handle.device, stream)
        if signature.borrows:
            for view in views[:signature.input_count]:
                if view.device == HOST:
                    await_host(view, True)
        return work

    cdef int collect(
        self, CallSignature signature, object allocator, list results, ArrayView result_like,
        CUstream stream,
    ) except -1:
        """Copy the outputs whose size depends on the data out of a lane's allocator."""
        cdef DeviceTensorData grown
        cdef ArrayView copy
        library = result_like.kind.library
        for index, shape in enumerate(signature.output_shapes):
            if -1 not in shape:
                continue
            grown = allocator[self.output_names[index]]
            if result_like.device == HOST:
                results[index] = library.from_numpy(grown.to_numpy())
            else:
                results[index] = library.allocator(grown.shape, grown.dtype, result_like.device)()
                copy = _fresh(results[index])
                own = [copy] if copy.kind.is_own else []
                order_after(own, stream, self.handle.device)
                grown.copy_to(copy.data, stream)
                if own:
                    note_use(own, mark(self.handle.device, stream))
        return 0

    cdef int resolve(self, CallSignature signature, Lane lane) except -1:
        try:
            return lane.resolve(signature)
        finally:
            self.pool.give_back(lane)

    def memory(self) -> tuple[int, int, int, int]:
        cdef Lane lane
        cdef size_t graphs = 0, on_device = 0, pinned = 0
        lanes = [(<UserCapture>each).lane for each in self.user_captures.values()]
        lanes += [] if self.pool.closed else self.pool.lanes
        for lane in lanes:
            graphs += len(lane.graph_cache.graphs)
            on_device += 0 if lane.scratch.data == NULL else lane.scratch.size
            on_device += lane.relay_memory.size() + lane.staging.memory.size()
            on_device += 0 if lane.allocator is None else lane.allocator.nbytes
            on_device += sum([(<ScratchMemory>block).size for block in lane.hidden_memory])
            pinned += lane.staging.pinned_bytes()
        return len(lanes), graphs, on_device, pinned

    def release_scratch(self) -> None:
        self.pool.release_scratch()

    def close(self) -> None:
        if process().alive():
            self.pool.close()
            if not self.is_probe:
                self.factory.save_kernels(self.handle)


cdef SlotTransfers transfers_of(InflightSlot slot):
    if slot.transfers is None:
        slot.transfers = SlotTransfers(None if slot.first is None else transfers_of(slot.first))
    return slot.transfers


cdef inline ArrayView _stream_owner(list inputs, list targets, ArrayView result_like):
    """The first device array of another library, whose current stream the call runs on."""
    cdef ArrayView view
    if result_like.device == HOST:
        return None
    if not result_like.kind.is_own:
        return result_like
    for view in inputs + (targets or []):
        if view is not None and view.device != HOST and not view.kind.is_own:
            return view
    return None


cdef list _own_arrays(CallSignature signature, list views, bint borrowed):
    """The views of `DeviceTensorData`; with `borrowed`, also of the inputs that are read in place.
    """
    cdef list own = []
    cdef ArrayView view
    for index, view in enumerate(views):
        if view.device != HOST and view.kind.is_own:
            own.append(view)
        elif borrowed and signature.bindings[index].placement == DIRECT:
            view.access = READ
            own.append(view)
    return own


cdef inline bint _is_direct(ArrayView view) noexcept:
    """Whether the array can be used as it is. A host array only needs to be copied from or to."""
    return view.contiguous and (view.device == HOST or view.aligned())


cdef int _check_indices(ArrayView view, int64_t limit, str name) except -1:
    """Refuse a host array with an index outside its table. A negative one counts from the end."""
    cdef size_t at, width = view.dtype.itemsize
    cdef int32_t narrow
    cdef int64_t index
    for at in range(view.nbytes // width):
        if width == sizeof(index):
            memcpy(&index, view.data + at * width, sizeof(index))  # it may be misaligned
        else:
            memcpy(&narrow, view.data + at * width, sizeof(narrow))
            index = narrow
        if not -limit <= index < limit:
            raise BoundsError(
                f"input {name!r} holds the index {index}, but the table that it looks into has "
                f"{limit} entries; token ids must come from the model's own tokenizer"
            )
    return 0


cdef ArrayView _fresh(object array):
    cdef ArrayView view = view_of(array, "a result")
    if not _is_direct(view):
        raise ArgumentError("the array library's allocator must align its arrays to 256 bytes")
    return view


cdef int _deliver(list results, list targets) except -1:
    """Put the caller's own arrays among the results, filling those that had a stand-in."""
    cdef ArrayView target
    for index, target in enumerate(targets):
        if target is None:
            continue
        if results[index] is target.array:
            target.kind.library.note_write(target.array)
        else:
            target.kind.library.assign(target.array, results[index])
            results[index] = target.array
    return 0


cdef str _unsupported(EngineHandle engine, Py_ssize_t position):
    tensor = engine.tensors[position]
    if dtypes.is_packed(tensor.dtype):
        return f"is of the packed type {tensor.dtype}"
    if position in engine.aliased and tensor.format is not TensorFormat.LINEAR:
        return "shares an input's memory, and is not linear"
    on_host = tensor.location is TensorLocation.HOST
    if not engine.is_input[position]:
        return "is an output on the host" if on_host else None
    return "is a shape tensor on the device" if tensor.is_shape_tensor and not on_host else None
