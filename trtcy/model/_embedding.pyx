"""A model's calls inside a CUDA graph that the caller captures."""

cimport cython
from cuda cimport Memory, Relaxed, capture_id, zero_async
from libc.stdint cimport uintptr_t
from libcpp.memory cimport unique_ptr

from trtcy.arrays._view cimport ALIGNMENT, HOST, View
from trtcy.driver._device_pool cimport pool_of
from trtcy.driver._graph_holds cimport hold_for_graph
from trtcy.model._runner cimport Counters

from trtcy.errors import UnsupportedError
from trtcy.runtime import hopper


@cython.final
cdef class Embedding:
    """Embedding(core)

    The calls on one stream of one capture. They have a lane of their own, which that graph keeps
    alive, as it may be launched on any stream, beside other calls, and after the model is closed.
    """

    def __cinit__(self, Core core not None):
        self.lane = Lane(core, Counters(), False, None)
        self.used = set()
        if core.races:
            hopper.warn("in a CUDA graph of yours")

    cdef int resolve(self, Form form) except -1:
        cdef unique_ptr[Relaxed] relaxed
        relaxed.reset(new Relaxed(self.lane.core.device.native))
        return self.lane.resolve(form)

    cdef int record(self, Form form, list views, Resident resident, CUstream stream) except -1:
        """Add a call to the capture. All that could fail comes before the capture is touched."""
        cdef Lane lane = self.lane
        cdef LaneContext context
        cdef unique_ptr[Relaxed] relaxed
        if form.grows:
            raise cannot_embed("waits for the size of an output")
        relaxed.reset(new Relaxed(lane.core.device.native))
        lane.core.gate.enter()
        try:
            lane.scratch.provide(None, NULL)
            if lane.context_per_graph:
                context = lane.new_context(form.profile, form.generic)
            else:
                context = lane.context(form.profile, form.generic)
            if context.form is not form or (context, form) not in self.used:
                lane.aim(form, views, resident)
                self.prime(context, form, 0 if resident is None else resident.largest)
            if not self.tied:
                hold_for_graph(lane.core.device, stream, self)
                lane.core.gate.embeddings.add(self)
                self.tied = True
            self.used.add((context, form))
            lane.aim(form, views, resident)
            lane.issue(context, form, stream)
        finally:
            lane.core.gate.leave()
        return 0

    cdef int prime(self, LaneContext context, Form form, size_t largest_weight) except -1:
        """Run once on zeros, apart from the capture.

        TensorRT puts off some updates until the first enqueue of a shape, and they must not end up
        in a graph. The call's own arrays will not do, as they hold nothing yet.
        """
        cdef Lane lane = self.lane
        cdef CUstream side = lane.timeline.side()
        cdef size_t index, size = largest_weight + ALIGNMENT - largest_weight % ALIGNMENT
        cdef Memory memory
        cdef list offsets = []
        for index in range(form.slots.size()):
            room = form.slots[index].size + ALIGNMENT - form.slots[index].size % ALIGNMENT
            offsets.append(0 if index < form.input_count else size)  # the inputs share theirs
            size = max(size, room) if index < form.input_count else size + room
        lane.timeline.enter(side)
        memory = pool_of(lane.core.device).allocate(size, side)
        try:
            zero_async(lane.core.device.native, memory.data(), size, side)
            for index in range(form.slots.size()):
                lane.addresses[index] = memory.data() + <size_t>offsets[index]
            for index in range(form.slots.size() + 1, lane.addresses.size()):
                lane.addresses[index] = memory.data()
            lane.run_plainly(context, form, side)
        finally:
            with nogil:
                lane.timeline.drain()
        return 0


cdef Embedding find_embedding(object known, Core core, CUstream stream):
    """The embedding for a stream that is being captured. `known` holds them weakly."""
    key = capture_id(core.device.native, stream), <uintptr_t>stream
    embedding = known.get(key)
    if embedding is None:
        embedding = known[key] = Embedding(core)
    return embedding


cdef int refuse_waits(
    Runner runner, list views, const vector[char]& by_value, object library
) except -1:
    """Refuse the arrays that would need the host, or a stream outside the capture."""
    cdef View view
    names = runner.input_names + runner.output_names
    for index, view in enumerate(views):
        if view is None or by_value[index]:
            continue
        if view.device == HOST or view.kind.library is not library:
            place = "on the host" if view.device == HOST else "of another library"
            raise cannot_embed(f"has an array {place} for {names[index]!r}")
    return 0


cdef object cannot_embed(str obstacle):
    return UnsupportedError(
        f"the stream is being captured into a CUDA graph, and a call that {obstacle} "
        "cannot be part of one"
    )
