"""Runs a model's calls on one engine."""

cimport cython
from cuda cimport CUstream, capture_id
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from trtcy.abi._process cimport process
from trtcy.arrays._device_data cimport DeviceTensorData
from trtcy.arrays._device_storage cimport mark
from trtcy.arrays._order cimport await_host, claim_targets, join_libraries, note_use, order_after
from trtcy.arrays._view cimport HOST, READ, View, view_of
from trtcy.driver._device_pool cimport pool_of
from trtcy.driver._regions cimport find_pin
from trtcy.driver._work cimport Work
from trtcy.model._embedding cimport Embedding, cannot_embed, find_embedding, refuse_waits
from trtcy.model._form cimport DIRECT, MAPPED_BYTES, Form, begin_form, form_key
from trtcy.model._lane cimport Lane
from trtcy.model._pool cimport Pool
from trtcy.model._resident cimport Resident
from trtcy.model._runner cimport Counters, Runner
from trtcy.model._seat cimport Seat
from trtcy.model._specialties cimport weigh
from trtcy.runtime._core cimport Core

import weakref

from trtcy import dtypes
from trtcy.enums import TensorLocation
from trtcy.errors import ArgumentError, BoundsError, UnsupportedError
from trtcy.values import echo_name

cdef Py_ssize_t FORM_LIMIT = 1 << 14
cdef tuple INDEX_TYPES = ("int32", "int64")


@cython.final
cdef class GpuRunner(Runner):
    """GpuRunner(core, inputs, outputs, counters, graphs, profiler)

    `inputs` and `outputs` name the engine's tensors, in the order that calls use.
    """

    cdef readonly Core core
    cdef Pool pool
    cdef dict forms
    cdef object embeddings  # by capture and stream
    cdef vector[Py_ssize_t] positions
    cdef vector[char] by_value
    cdef vector[int64_t] index_limits  # for each input, or 0

    def __init__(
        self, Core core not None, tuple inputs, tuple outputs, Counters counters, graphs, profiler
    ) -> None:
        super().__init__(inputs, outputs, core.device.ordinal, counters)
        taken = set(self.input_names)
        given = [echo_name(name) if name in taken else name for name in self.output_names]
        for name, tensor in zip([*self.input_names, *given], inputs + outputs):
            self.positions.push_back(core.position(name))
            self.by_value.push_back(tensor.location is TensorLocation.HOST)
            if reason := _unsupported(core, self.positions.back()):
                raise UnsupportedError(
                    f"a Model cannot run this engine, as {tensor.name!r} {reason}; "
                    "use an ExecutionContext"
                )
        limits = core.note.index_limits
        by_name = {tensor.name: limits.get(index, 0) for index, tensor in enumerate(core.inputs)}
        for tensor in inputs:
            self.index_limits.push_back(by_name[tensor.name] if tensor.dtype in INDEX_TYPES else 0)
        self.core = core
        self.forms = {}
        self.embeddings = weakref.WeakValueDictionary()
        self.pool = Pool(core, counters, graphs, profiler)

    cpdef list run(self, list inputs, list targets, View lead):
        return self.call(inputs, targets, lead, None, None)

    cdef list run_with(self, list inputs, Resident resident):
        return self.call(inputs, None, resident.lead, resident, None)

    cpdef list start(self, list inputs, list targets, View lead, Seat seat):
        return self.call(inputs, targets, lead, None, seat)

    cpdef list infer(self, list inputs):
        for tensor in self.inputs:
            if tensor.is_shape_tensor:
                raise UnsupportedError(
                    f"the values of input {tensor.name!r} set a shape, so a call cannot be traced"
                )
        cdef Form form = begin_form(b"", self, self.positions, self.by_value, inputs)
        self.resolve(form, self.pool.take_any())
        for name, shape in zip(self.output_names, form.output_shapes):
            if -1 in shape:
                raise UnsupportedError(
                    f"the size of output {name!r} depends on the data, so a call cannot be traced"
                )
        return form.output_shapes

    cdef list call(self, list inputs, list targets, View lead, Resident resident, Seat seat):
        cdef CUstream stream = NULL
        cdef Py_ssize_t index
        cdef View view = _stream_owner(inputs, targets, lead)
        cdef object library = None
        cdef Embedding embedding = None
        if view is not None:
            library = view.kind.library
            stream = view.kind.current_stream(view.device)
            if stream != NULL and capture_id(self.core.device.native, stream):
                refuse_waits(self, inputs + (targets or []), self.by_value, library)
                if seat is not None or self.pool.profiler is not None:
                    raise cannot_embed("has a profiler" if seat is None else "is submitted")
                embedding = find_embedding(self.embeddings, self.core, stream)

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

        cdef bytes key = form_key(views, self.by_value, targets, lead)
        cdef Form form = self.forms.get(key)
        if form is None:
            form = begin_form(key, self, self.positions, self.by_value, views)
            if self.core.specializes:
                weigh(form, self.core.kernels, embedding is not None)
            if embedding is None:
                self.resolve(form, self.pool.take(stream, library))
            else:
                embedding.resolve(form)
            form.lay_out(self, views, targets, lead)
            if len(self.forms) >= FORM_LIMIT:
                self.forms.clear()  # their graphs stay, under the same keys
            self.forms[key] = form
        elif form.generic:
            weigh(form, self.core.kernels, embedding is not None)
        if targets is not None:
            self.check_output_shapes(targets, form.output_shapes)

        # `start` runs a call to its end if a library, or TensorRT, has to see the outputs.
        cdef bint deferred = seat is not None and not (form.empty or form.grows or form.unpacks)
        cdef list results = []
        for index in range(len(form.allocators)):
            view = None if targets is None else targets[index]
            if view is None:
                view = _fresh(form.allocators[index]())
            elif not _is_direct(view):
                view = _fresh(view.kind.library.allocator(view.shape, view.dtype, view.device)())
                deferred = False
            views.append(view)
            results.append(view.array)

        cdef list packed = form.pack(views) if form.layouts and not form.empty else views
        cdef Work work = None
        cdef bint mixed = join_libraries(packed, library, stream, self.core.device, True)
        if deferred:
            work = self.defer(form, packed, stream, library, seat)
        elif embedding is not None and not form.empty:
            embedding.record(form, packed, resident, stream)
            self.counters.enqueued += 1
        elif not form.empty:
            self.launch(form, packed, resident, results, lead, stream, library)
        if mixed:
            join_libraries(packed, library, stream, self.core.device, False)
        if packed is not views:
            form.unpack(packed, views)
        if targets is not None:
            _deliver(results, targets)
        if deferred:
            claim_targets(work, targets)
            seat.work = work
        elif seat is not None:
            seat.work = self.follow(form, views, results, stream, library)
        return results

    cdef inline int look_for_pin(self, View view) except -1:
        if view.device == HOST and view.nbytes > MAPPED_BYTES:
            view.pin = find_pin(self.core.device, view.data, view.nbytes)
        return 0

    cdef int launch(
        self,
        Form form,
        list views,
        Resident resident,
        list results,
        View lead,
        CUstream stream,
        object library,
    ) except -1:
        """Queue a call, and wait for it if it has host outputs."""
        cdef list own = None
        cdef Lane lane = self.pool.take(stream, library)
        try:
            if library is None:
                stream = lane.timeline.side()
            if form.pools or (form.borrows and not form.waits):
                own = _own_arrays(form, views, not form.waits)
                order_after(own, stream, self.core.device)
            lane.run(form, views, resident, stream, None)
            if form.grows:
                self.collect(form, lane.allocator, results, lead, stream)
        finally:
            self.leave(lane, own, stream)
        return 0

    cdef Work defer(self, Form form, list views, CUstream stream, object library, Seat seat):
        """Queue a call with its copies on the seat's streams, and return its work."""
        cdef list own = _own_arrays(form, views, False) if form.pools else None
        cdef Lane lane = None
        cdef Work work
        try:
            seat.send(self.core.device, form, views)
            lane = self.pool.take(stream, library)
            if library is None:
                stream = lane.timeline.side()
            if own is not None:
                order_after(own, stream, self.core.device)
            lane.run(form, views, None, stream, seat)
            work = seat.receive(form, views, stream)
        except BaseException:
            seat.abandon(stream if lane is not None else seat.up.get())
            raise
        finally:
            if lane is not None:
                self.leave(lane, own, stream)
        work.held = self, seat.staging, views[form.input_count:]
        if form.borrows:  # so that the caller may overwrite any input at once
            seat.uploaded.settle()
        return work

    cdef inline int leave(self, Lane lane, list own, CUstream stream) except -1:
        try:
            if own is not None:
                note_use(own, mark(self.core.device, stream))
        finally:
            self.pool.give_back(lane)
        return 0

    cdef Work follow(self, Form form, list views, list results, CUstream stream, object library):
        """The work of a call that `start` could not defer."""
        cdef Work work = Work()
        cdef list own = _own_arrays(form, views, False)
        if library is None and own:
            own += [view_of(result, "a result") for result in results]
            stream = pool_of(self.core.device).spare_stream()
            order_after([view for view in own if view.device != HOST], stream, self.core.device)
        if library is not None or own:
            work.event = mark(self.core.device, stream)
        if form.borrows:
            for view in views[:form.input_count]:
                if view.device == HOST:
                    await_host(view, True)
        return work

    cdef int collect(
        self, Form form, object allocator, list results, View lead, CUstream stream
    ) except -1:
        """Copy the outputs whose size depends on the data out of a lane's allocator."""
        cdef DeviceTensorData grown
        cdef View copy
        library = lead.kind.library
        for index, shape in enumerate(form.output_shapes):
            if -1 not in shape:
                continue
            grown = allocator[self.output_names[index]]
            if lead.device == HOST:
                results[index] = library.from_numpy(grown.to_numpy())
            else:
                results[index] = library.allocator(grown.shape, grown.dtype, lead.device)()
                copy = _fresh(results[index])
                own = [copy] if copy.kind.is_own else []
                order_after(own, stream, self.core.device)
                grown.copy_to(copy.data, stream)
                if own:
                    note_use(own, mark(self.core.device, stream))
        return 0

    cdef int resolve(self, Form form, Lane lane) except -1:
        try:
            return lane.resolve(form)
        finally:
            self.pool.give_back(lane)

    def memory(self) -> tuple[int, int, int, int]:
        cdef Lane lane
        cdef size_t graphs = 0, on_device = 0, pinned = 0
        lanes = [(<Embedding>each).lane for each in self.embeddings.values()]
        lanes += [] if self.pool.closed else self.pool.lanes
        for lane in lanes:
            graphs += len(lane.replays.graphs)
            on_device += 0 if lane.scratch.data == NULL else lane.scratch.size
            on_device += lane.relay_memory.size() + lane.staging.memory.size()
            on_device += 0 if lane.allocator is None else lane.allocator.nbytes
            pinned += lane.staging.pinned_bytes()
        return len(lanes), graphs, on_device, pinned

    def release_scratch(self) -> None:
        self.pool.release_scratch()

    def close(self) -> None:
        if process().alive():
            self.pool.close()


cdef inline View _stream_owner(list inputs, list targets, View lead):
    """The first device array of another library, whose current stream the call runs on."""
    cdef View view
    if lead.device == HOST:
        return None
    if not lead.kind.is_own:
        return lead
    for view in inputs + (targets or []):
        if view is not None and view.device != HOST and not view.kind.is_own:
            return view
    return None


cdef list _own_arrays(Form form, list views, bint borrowed):
    """The views of `DeviceTensorData`; with `borrowed`, also of the inputs that are read in place.
    """
    cdef list own = []
    cdef View view
    for index, view in enumerate(views):
        if view.device != HOST and view.kind.is_own:
            own.append(view)
        elif borrowed and form.slots[index].place == DIRECT:
            view.access = READ
            own.append(view)
    return own


cdef inline bint _is_direct(View view) noexcept:
    """Whether the array can be used as it is. A host array only needs to be copied from or to."""
    return view.contiguous and (view.device == HOST or view.aligned())


cdef int _check_indices(View view, int64_t limit, str name) except -1:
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


cdef View _fresh(object array):
    cdef View view = view_of(array, "a result")
    if not _is_direct(view):
        raise ArgumentError("the array library's allocator must align its arrays to 256 bytes")
    return view


cdef int _deliver(list results, list targets) except -1:
    """Put the caller's own arrays among the results, filling those that had a stand-in."""
    cdef View target
    for index, target in enumerate(targets):
        if target is None:
            continue
        if results[index] is target.array:
            target.kind.library.note_write(target.array)
        else:
            target.kind.library.assign(target.array, results[index])
            results[index] = target.array
    return 0


cdef str _unsupported(Core core, Py_ssize_t position):
    tensor = core.tensors[position]
    if dtypes.is_packed(tensor.dtype):
        return f"is of the packed type {tensor.dtype}"
    if core.aliased[position]:
        return "shares an input's memory, as the result of a TensorScatter does"
    on_host = tensor.location is TensorLocation.HOST
    if not core.is_input[position]:
        return "is an output on the host" if on_host else None
    return "is a shape tensor on the device" if tensor.is_shape_tensor and not on_host else None
