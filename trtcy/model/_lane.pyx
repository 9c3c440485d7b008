"""A lane: the contexts, scratch memory, staging and graphs that serve one stream at a time.

Graphs that share scratch memory would spoil each other on two streams, so all of a lane's work is
kept in one order. One thread holds the lane for the whole of a call.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cuda cimport CUfunction, NativeDevice, query
from libc.string cimport memcpy
from trtcy_execution cimport enqueue, select_profile

from trtcy.abi._dims cimport to_shape
from trtcy.arrays._view cimport View
from trtcy.driver._leases cimport hand_over, sweep
from trtcy.driver._patience cimport in_enqueue
from trtcy.model._form cimport GROWN, IN_PLACE, RELAY_BYTES, VALUES, Slot
from trtcy.runtime._hooks cimport new_hooks

import logging
import time

from trtcy.enums import TensorFormat
from trtcy.errors import LibraryError, ShapeError, UnsupportedError
from trtcy.model.layouts import Layout
from trtcy.runtime import hopper
from trtcy.runtime._engine import engine_of
from trtcy.runtime.callbacks import GrowingAllocator

# The calls without a graph that it takes to capture one:
cdef Py_ssize_t CALLS_FOR_GRAPH = 2  # with the same addresses
cdef Py_ssize_t CALLS_FOR_RELAY = 4  # with the same form
cdef Py_ssize_t CALLS_TO_BYPASS_RELAY = 16  # with the same addresses; this saves only two copies
# An enqueue after a change of shape costs several ordinary ones. It counts as three towards a
# relay, and a bypass that needs one takes this many calls.
cdef Py_ssize_t COST_OF_CHANGE = 3
cdef Py_ssize_t CALLS_TO_BYPASS_WITH_CHANGE = 256
# A context of TensorRT-RTX 1.6 keeps host memory for every change of shape (93 KiB with MiniLM)
# until it is destroyed, so it is replaced after this many, beyond those that its graphs took.
cdef size_t SHAPE_CHANGE_LIMIT = 1024
cdef size_t CHANGES_PER_GRAPH = 3
cdef double POLL_SECONDS = 0.001

logger = logging.getLogger("trtcy")


@cython.final
@cython.no_gc
cdef class LaneContext:
    pass


@cython.final
@cython.no_gc  # so that the collector cannot free its parts before `__dealloc__` has waited
cdef class Lane:
    """Lane(core, counters, graphs, profiler). It allocates nothing until its first use."""

    def __cinit__(self, Core core not None, Counters counters not None, bint graphs, profiler):
        self.core = core
        self.profiler = profiler
        self.counters = counters
        self.contexts = [None, None] * len(core.scratch_sizes)
        self.staging = Staging(core.device, False)
        self.scratch = Scratch(core.device, max(core.scratch_sizes))
        self.addresses.resize(len(core.tensors) + 1)
        self.weight_names = ()
        # Full TensorRT ties a graph to the shapes and addresses that its context last had, and
        # TensorRT-RTX to the memory that it takes anew for each change of a shape tensor's values.
        self.context_per_graph = core.library.line != "rtx" or any(
            [tensor.is_shape_tensor for tensor in core.tensors]
        )
        graphs = graphs and profiler is None
        if core.races and profiler is not None:
            hopper.warn("under a profiler")
        self.replays = Replays(
            graphs, core.specializes, self.context_per_graph, core.device.gpu.memory
        )
        self.timeline.open(core.device.native)
        if graphs:  # CUDA may wait for the whole GPU to load it, which a call must not
            core.device.copy_kernel()

    def __dealloc__(self) -> None:
        self.timeline.close()

    cdef int close(self) except -1:
        self.timeline.close()
        self.replays = self.contexts = self.active = self.staging = self.core = None
        self.profiler = self.allocator = self.scratch = None
        self.relay_memory.reset()
        sweep()
        return 0

    cdef LaneContext context(self, int profile, bint generic):
        if self.contexts[2 * profile + generic] is None:
            self.contexts[2 * profile + generic] = self.new_context(profile, generic)
        return self.contexts[2 * profile + generic]

    cdef int renew(self, int profile) except -1:
        """Replace the active context."""
        cdef LaneContext old = self.active
        self.active = self.new_context(profile, old.generic)
        self.contexts[2 * profile + old.generic] = self.active
        return hand_over(self.timeline.pending(), (old, self.replays.expire(old)))

    cdef LaneContext new_context(self, int profile, bint generic):
        cdef LaneContext context = LaneContext.__new__(LaneContext)
        # TensorRT-RTX captures a dynamic engine only if the scratch memory is the caller's.
        context.native = self.core.create_context("user_managed", generic)
        context.generic = generic
        if profile:
            with nogil:
                self.timeline.enter(self.timeline.side())
                select_profile(context.native, profile, self.timeline, self.timeline.side())
        if self.profiler is not None:
            context.hooks = new_hooks(self.core, context.native)
            context.hooks.set_profiler(self.profiler, True)
        return context

    cdef int set_shapes(self, LaneContext context, Form form) except -1:
        cdef Slot* slot
        cdef size_t index
        if context.form is form:
            return 0
        context.form = None
        context.shape_changes += 1
        for index in range(form.input_count):
            slot = &form.slots[index]
            name = <bytes>self.core.names[slot.position]
            context.native.setInputShape(name, slot.dims)
            if slot.place == VALUES:
                context.native.setTensorAddress(name, slot.values)
        context.form = form
        return 0

    cdef int set_addresses(self, LaneContext context, Form form, bint relay) except -1:
        cdef Slot* slot
        cdef char* address
        cdef size_t index
        if context.scratch != self.scratch.data:
            context.native.setDeviceMemoryV2(self.scratch.data, self.scratch.size)
            context.scratch = self.scratch.data
        for index in range(form.slots.size()):
            slot = &form.slots[index]
            if slot.place != VALUES and slot.place != GROWN:
                address = self.addresses[index]
                if relay and slot.size:
                    address = self.relay_memory.data() + slot.relay_offset
                context.native.setTensorAddress(<bytes>self.core.names[slot.position], address)
        for index in range(<size_t>len(self.weight_names)):
            address = self.addresses[form.slots.size() + 1 + index]
            if address == NULL:
                address = self.core.placeholder.data()
            context.native.setTensorAddress(<bytes>self.weight_names[index], address)
        return 0

    cdef int set_allocators(self, LaneContext context, Form form) except -1:
        cdef Slot* slot
        cdef size_t index
        if context.hooks is None:
            context.hooks = new_hooks(self.core, context.native)
        if form.grows and self.allocator is None:
            self.allocator = GrowingAllocator(engine_of(self.core))
        for index in range(form.input_count, form.slots.size()):
            slot = &form.slots[index]
            allocator = self.allocator if slot.place == GROWN else None
            context.hooks.set_output_allocator(slot.position, allocator)
        return 0

    cdef int resolve(self, Form form) except -1:
        """Give a form the shapes of its outputs, and the layouts of the tensors that need one."""
        cdef LaneContext context = self.context(form.profile, form.generic)
        cdef size_t index
        try:
            self.set_shapes(context, form)
            context.native.inferShapes()
        except LibraryError as error:
            raise ShapeError(f"the model cannot run these input shapes: {error}") from None
        form.output_shapes, form.layouts = [], {}
        for index in range(form.slots.size()):
            position = form.slots[index].position
            name = <bytes>self.core.names[position]
            if index < form.input_count:
                shape = to_shape(form.slots[index].dims)
            else:
                shape = self.core.output_shape(context.native, position)
                form.output_shapes.append(shape)
            if self.core.format(name, form.profile) is TensorFormat.LINEAR:
                continue
            if -1 in shape:
                raise UnsupportedError(
                    f"a Model cannot run this engine, as {self.core.tensors[position].name!r} is "
                    "not linear and its size depends on the data; use an ExecutionContext"
                )
            strides = to_shape(context.native.getTensorStrides(name))
            form.layouts[index] = Layout(shape, self.core.io_info(position, form.profile, strides))
        return 0

    cdef int run(
        self, Form form, list views, Resident resident, CUstream stream, Seat seat
    ) except -1:
        """Queue one call. `views` follows the slots.

        A `seat` carries the host arrays. Without one the lane does, and waits for host outputs.
        """
        cdef size_t changes = SHAPE_CHANGE_LIMIT + CHANGES_PER_GRAPH * len(self.replays.graphs)
        self.active = self.context(form.profile, form.generic)
        self.core.gate.enter()
        try:
            if self.generation != self.core.gate.generation:  # it has been refitted
                hand_over(self.timeline.pending(), self.replays.clear())
                self.generation = self.core.gate.generation
            if self.active.shape_changes >= changes and self.core.specializes:
                self.renew(form.profile)
            self.scratch.provide(self.lender, stream)
            self.aim(form, views, resident)
            return self.carry(form, views, stream, seat)
        finally:
            self.core.gate.leave()

    cdef int aim(self, Form form, list views, Resident resident) except -1:
        """Note the addresses of the arrays that the engine works on in place."""
        cdef size_t index
        cdef View view
        for index in range(form.slots.size()):
            view = views[index]
            if form.slots[index].place == IN_PLACE and view.nbytes:
                self.addresses[index] = view.data
            else:
                self.addresses[index] = self.core.placeholder.data()
        self.addresses[form.slots.size()] = self.scratch.data
        if resident is not None:
            self.weight_names, self.weight_addresses = resident.names, resident.addresses
            memcpy(
                &self.addresses[form.slots.size() + 1],
                PyBytes_AS_STRING(resident.addresses),
                len(resident.addresses),
            )
        return 0

    cdef int carry(self, Form form, list views, CUstream stream, Seat seat) except -1:
        """Queue the engine's work, between the copies of the host arrays."""
        cdef bint stages = form.pinned_bytes or form.staged_bytes
        if stages and seat is None:
            self.staging.reserve(form, &self.timeline)
        self.timeline.enter(stream)
        try:
            if seat is not None:
                seat.staging.aim(form, self.addresses.data())
                if form.uploads:
                    seat.uploaded.precede(stream)
            elif stages:
                self.staging.aim(form, self.addresses.data())
                self.staging.send(form, views, stream)
            if form.grows or not self.replays.enabled:  # a graph cannot wait for the sizes
                self.serve(self.active, form, stream)
            else:
                self.submit(form, stream)
            if form.downloads and seat is None:
                self.staging.fetch(form, views, stream)
        finally:
            if form.waits and seat is None:  # after a failure too, as copies may be queued
                with nogil:
                    self.timeline.drain()
            elif not self.permanent_stream:
                self.timeline.mark()
        if form.delivers and seat is None:
            self.staging.deliver(form, views)
        return 0

    cdef object key_of(self, Form form, bint relay):
        """The form, and the addresses that its graph or its relay keeps."""
        cdef size_t first = form.slots.size() if relay else 0
        cdef Py_ssize_t head = len(form.key), tail = (form.slots.size() + 1 - first) * sizeof(char*)
        cdef bytes key = PyBytes_FromStringAndSize(NULL, 1 + head + tail)
        cdef char* data = PyBytes_AS_STRING(key)
        data[0] = relay
        memcpy(data + 1, PyBytes_AS_STRING(form.key), head)
        memcpy(data + 1 + head, &self.addresses[first], tail)
        return key if self.weight_addresses is None else (key, self.weight_addresses)

    cdef int submit(self, Form form, CUstream stream) except -1:
        """Launch the graph for these addresses, else the form's relay, else enqueue plainly."""
        cdef Replays replays = self.replays
        key = self.key_of(form, False)
        replays.count_call()

        cdef Replay replay = replays.find(key)
        if replay is not None:
            if replays.is_stale(replay, self.active.generic) and not self.would_wait(form, stream):
                return self.capture(form, False, stream)
            with nogil:
                replay.graph.launch(stream)
            self.counters.replayed += 1
            return 0

        cdef bint changes = self.active.form is not form
        replay = replays.find(self.key_of(form, True)) if form.relayable else None
        cdef Py_ssize_t needed, sightings = replays.sight(key, replay is not None)
        if replay is not None:
            needed = CALLS_TO_BYPASS_WITH_CHANGE if changes else CALLS_TO_BYPASS_RELAY
            if sightings >= needed and replays.may_capture() and not self.would_wait(form, stream):
                return self.capture(form, False, stream)
            if replays.is_stale(replay, self.active.generic) and not self.would_wait(form, stream):
                return self.capture(form, True, stream)
            self.plan_copies(form)
            with nogil:
                replay.graph.aim(self.before, self.after)
                replay.graph.launch(stream)
            self.counters.relayed += 1
            return 0

        # With shape tensors the relay comes first, so that new addresses need no plain enqueue.
        cdef bint relay_first = form.relayable and len(form.values) > 0
        if sightings >= CALLS_FOR_GRAPH and not relay_first and replays.may_capture():
            return self.capture(form, False, stream)
        form.misses += COST_OF_CHANGE if changes else 1
        needed = CALLS_FOR_GRAPH if relay_first else CALLS_FOR_RELAY
        if form.relayable and form.misses >= needed and replays.may_capture():
            form.misses = 0
            return self.capture(form, True, stream)
        return self.serve(self.active, form, stream)

    cdef bint would_wait(self, Form form, CUstream stream) except -1:
        """TensorRT's enqueue waits for its stream when a shape tensor's values have changed."""
        if not form.values:
            return False
        unchanged = not self.context_per_graph and self.active.form is form
        return not (unchanged or query(self.core.device.native, stream))

    cdef int issue(self, LaneContext context, Form form, CUstream stream) except -1:
        """Enqueue on a context that has the form's shapes."""
        self.set_addresses(context, form, False)
        with self.core.turn, nogil:
            enqueue(context.native, self.timeline, stream)
        return 0

    cdef int run_plainly(self, LaneContext context, Form form, CUstream stream) except -1:
        self.set_shapes(context, form)
        if form.grows or context.hooks is not None:
            self.set_allocators(context, form)
            context.hooks.begin([])
        try:
            self.issue(context, form, stream)
        finally:
            if context.hooks is not None:
                context.hooks.finish(self.timeline.end(), None)
                self.timeline.enter(stream)
        self.counters.enqueued += 1
        self.core.library.flush_log()
        return 0

    cdef int serve(self, LaneContext context, Form form, CUstream stream) except -1:
        """Enqueue plainly. An engine that `races` then runs again, as a graph for this call alone.
        """
        cdef Replay once
        self.run_plainly(context, form, stream)
        if not self.core.races or context.hooks is not None:
            return 0
        once = Replay.__new__(Replay)
        while (outcome := self.record(once, context, form, False)) == PUT_OFF:
            time.sleep(POLL_SECONDS)
        if outcome == REFUSED:
            hopper.warn("in this call, which could not be captured")
            return 0
        with nogil:
            once.graph.launch(stream)
        return 0

    cdef int capture(self, Form form, bint relay, CUstream stream) except -1:
        """Serve this call with a plain enqueue, and capture a graph for the later ones.

        The enqueue also does the updates that TensorRT puts off after a change of shape, which
        must not end up in the graph.
        """
        cdef Replay replay = Replay.__new__(Replay)
        cdef LaneContext context = self.active
        cdef object dropped = replay
        try:
            if self.context_per_graph:
                context = self.new_context(form.profile, context.generic)
                self.timeline.enter(stream)
            replay.context, replay.form, replay.generic = context, form, context.generic
            self.serve(context, form, stream)
            if self.record(replay, context, form, relay) == CAPTURED:
                self.counters.captures += 1
                dropped = self.replays.store(self.key_of(form, relay), replay)
        finally:
            if dropped is replay:
                self.replays.note_failure()
            if dropped:  # it may be all that holds a context with work queued
                hand_over(self.timeline.pending(), dropped)
                self.timeline.enter(stream)
        return 0

    cdef Recording record(
        self, Replay replay, LaneContext context, Form form, bint relay
    ) except FAILED:
        """Make the graph of what `context` has just enqueued."""
        cdef const NativeDevice* device = self.core.device.native
        cdef CUfunction kernel = NULL
        if in_enqueue():  # no capture can have a turn there
            return REFUSED
        self.before.clear()
        self.after.clear()
        if relay:
            kernel = self.core.device.copy_kernel()
            if kernel == NULL:
                form.relayable = False
                return REFUSED
            if self.relay_memory.data() == NULL:
                with nogil:
                    self.relay_memory = Memory.on_device(device, RELAY_BYTES)
            self.set_addresses(context, form, True)
            self.plan_copies(form)
        if not self.core.turn.begin_capture():
            return PUT_OFF
        try:
            # CUDA refuses a device-wide wait during any capture. Holding the GIL keeps the other
            # Python threads from beginning one.
            if self.core.device.waits:
                return PUT_OFF
            if not replay.graph.capture(
                device, context.native, self.timeline, kernel, self.before, self.after
            ):
                logger.info("the engine could not be captured, so the call was enqueued plainly")
                return REFUSED
            if self.core.races:
                self.core.device.order_fully(replay.graph.handle())
            with nogil:
                replay.nodes = replay.graph.instantiate()
        finally:
            self.core.turn.end_capture()
        return CAPTURED

    cdef int plan_copies(self, Form form) except -1:
        """The copies between the call's addresses and the relay's own."""
        cdef Slot* slot
        cdef size_t index
        self.before.clear()
        self.after.clear()
        for index in range(form.slots.size()):
            slot = &form.slots[index]
            own = self.relay_memory.data() + slot.relay_offset
            if index < form.input_count:
                self.before.add(own, self.addresses[index], slot.size)
            else:
                self.after.add(self.addresses[index], own, slot.size)
        return 0
