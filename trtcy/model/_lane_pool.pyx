"""Lends a model's lanes to its calls: shared ones by stream, and one to each capture by a user."""

cimport cython
from cuda cimport Memory, Relaxed, capture_id, zero_async
from libc.stdint cimport uintptr_t
from libcpp.memory cimport unique_ptr
from trtcy_execution cimport Graph

from trtcy.arrays._view cimport ALIGNMENT, HOST, ArrayView
from trtcy.driver._device cimport pool_of
from trtcy.driver._leases cimport hold_for_graph
from trtcy.driver._locks cimport acquire_bounded
from trtcy.model._call cimport CallCounters

import threading

from trtcy.errors import ClosedError, ConcurrencyError, OutOfMemoryError, UnsupportedError

cdef Py_ssize_t LANE_LIMIT = 4
# In place of a stream, as a lane's home:
cdef CUstream OWN_STREAM = <CUstream>-1  # calls with host arrays only
cdef CUstream NO_HOME = <CUstream>-2


@cython.final
cdef class _Waiter:
    """A thread that is waiting for a lane."""

    cdef object wakeup
    cdef Lane wanted, given  # any lane will do if it wants none


@cython.final
cdef class LanePool:
    """LanePool(engine, counters, graphs, profiler, compiles_at_once)

    The first lane is made at once, which compiles the kernels.
    """

    def __cinit__(
        self, EngineHandle engine not None, CallCounters counters not None, bint graphs, profiler,
        bint compiles_at_once,
    ):
        self.engine = engine
        self.compiles_at_once = compiles_at_once
        self.counters = counters
        self.graphs = graphs
        self.profiler = profiler
        self.profiling = set()
        self.lanes = []
        self.waiters = []
        self.limit = LANE_LIMIT
        self.give_back(self.add())

    cdef Lane take(self, CUstream stream, object library):
        """A lane for `library`'s current stream; without a library, one that uses its own."""
        cdef CUstream home = OWN_STREAM if library is None else stream
        if self.epoch != self.engine.runtime_cache.epoch:
            self.drop_old_generic()
        cdef Lane lane = self.acquire(home)
        self.calls += 1
        lane.last_used = self.calls
        if lane.home != home:
            try:
                lane.permanent_stream = library is None or library.stream_is_permanent(
                    self.engine.device.ordinal
                )
            except BaseException:
                self.give_back(lane)
                raise
            lane.home = home
        lane.lender = library if lane.permanent_stream else None
        return lane

    cdef Lane take_any(self):
        """A lane for what queues no work. It keeps its stream."""
        return self.acquire((<Lane>self.lanes[0]).home)

    cdef Lane acquire(self, CUstream home):
        cdef Lane lane = None
        if self.profiler is not None and threading.get_ident() in self.profiling:
            raise ConcurrencyError("a profiler cannot call the model that is calling it")
        while lane is None:
            if self.closed:
                raise ClosedError("the model is closed")
            lane = self.find(home)
            if lane is None:
                lane = self.add()
            elif lane.busy:
                lane = self.wait(lane if lane.home == home and home != OWN_STREAM else None)
            else:
                lane.busy = True
        if self.profiler is not None:
            self.profiling.add(threading.get_ident())
        return lane

    cdef Lane find(self, CUstream home):
        """The best lane, which may be busy, or `None` if a new one would be better."""
        cdef Lane lane, spare = None
        for lane in self.lanes:
            # Calls on one stream run in turn anyway, so they wait for its lane.
            if lane.home == home and not (lane.busy and home == OWN_STREAM):
                return lane
            if not lane.busy and (spare is None or lane.last_used < spare.last_used):
                spare = lane
        if spare is not None and spare.home == NO_HOME:
            return spare
        if len(self.lanes) < self.limit:
            return None
        return self.lanes[0] if spare is None else spare

    cdef Lane add(self):
        """A new, busy lane; `None` if there is no room or no memory for one."""
        cdef Lane lane = Lane(self.engine, self.counters, self.graphs, self.profiler)
        if len(self.lanes) >= self.limit:
            return None
        lane.busy = True
        lane.home = NO_HOME
        lane.compiles_at_once = self.compiles_at_once
        self.lanes.append(lane)
        try:
            lane.scratch.provide(None, NULL)
            lane.context(0, False)
        except BaseException as error:
            self.lanes.remove(lane)
            if not (self.lanes and isinstance(error, OutOfMemoryError)):
                raise
            self.limit = len(self.lanes)
            return None
        return lane

    cdef Lane wait(self, Lane wanted):
        """Queue for a lane. `None` means to look again."""
        cdef Lane lane
        cdef _Waiter waiter = _Waiter()
        waiter.wanted = wanted
        waiter.wakeup = threading.Lock()
        waiter.wakeup.acquire()
        for lane in self.lanes:  # one may have come back meanwhile
            if not lane.busy and (wanted is None or lane is wanted):
                return None
        if self.closed:
            return None
        self.waiters.append(waiter)
        try:
            acquire_bounded(waiter.wakeup)
        except BaseException:
            if waiter.given is not None:
                self.give_back(waiter.given)
            elif waiter in self.waiters:
                self.waiters.remove(waiter)
            raise
        return waiter.given

    cdef int give_back(self, Lane lane) except -1:
        cdef _Waiter waiter
        if self.profiler is not None:
            self.profiling.discard(threading.get_ident())
        if self.closed:
            return lane.close()
        for waiter in self.waiters:  # handed over directly, so that no waiter starves
            if waiter.wanted is None or waiter.wanted is lane:
                self.waiters.remove(waiter)
                waiter.given = lane
                waiter.wakeup.release()
                return 0
        lane.busy = False
        return 0

    cdef int drop_old_generic(self) except -1:
        """Keep an idle lane from holding on to an earlier epoch's runtime cache."""
        cdef Lane lane
        self.epoch = self.engine.runtime_cache.epoch
        for lane in self.lanes.copy():
            if not lane.busy:
                lane.busy = True
                try:
                    lane.drop_old_generic()
                finally:
                    self.give_back(lane)
        return 0

    cdef int release_scratch(self) except -1:
        cdef Lane lane
        for lane in self.lanes.copy():
            if not lane.busy:
                lane.busy = True
                try:
                    lane.scratch.release(&lane.timeline)
                finally:
                    self.give_back(lane)
        return 0

    cdef int close(self) except -1:
        """Close the idle lanes now, and the busy ones as they come back."""
        cdef Lane lane
        cdef _Waiter waiter
        self.closed = True
        while self.waiters:
            waiter = self.waiters.pop()
            waiter.wakeup.release()
        for lane in self.lanes:
            if not lane.busy:
                lane.busy = True
                lane.close()
        return 0


@cython.final
cdef class UserCapture:
    """UserCapture(engine)

    The calls on one stream of one capture. They have a lane of their own, which that graph keeps
    alive, as it may be launched on any stream, beside other calls, and after the model is closed.
    """

    def __cinit__(self, EngineHandle engine not None):
        self.lane = Lane(engine, CallCounters(), False, None)
        self.used = set()

    cdef int resolve(self, CallSignature signature) except -1:
        cdef unique_ptr[Relaxed] relaxed
        relaxed.reset(new Relaxed(self.lane.engine.device.native))
        return self.lane.resolve(signature)

    cdef int record(
        self, CallSignature signature, list views, BoundWeights weights, CUstream stream
    ) except -1:
        """Add a call to the capture. All that could fail comes before the capture is touched."""
        cdef Lane lane = self.lane
        cdef LaneContext context
        cdef Graph own
        cdef unique_ptr[Relaxed] relaxed
        if signature.grows:
            raise cannot_capture("waits for the size of an output")
        relaxed.reset(new Relaxed(lane.engine.device.native))
        lane.engine.refit_lock.enter()
        try:
            lane.scratch.provide(None, NULL)
            if lane.context_per_graph:
                context = lane.new_context(signature.profile, signature.generic)
            else:
                context = lane.context(signature.profile, signature.generic)
            if context.signature is not signature or (context, signature) not in self.used:
                lane.bind_addresses(signature, views, weights)
                self.warm_up(context, signature, 0 if weights is None else weights.largest)
            lane.bind_addresses(signature, views, weights)
            lane.set_addresses(context, signature, False)
            if not lane.engine.capture_now(&own, context.native, lane.timeline):
                raise cannot_capture("TensorRT cannot capture")
            if not self.tied:
                hold_for_graph(lane.engine.device, stream, self)
                lane.engine.refit_lock.user_captures.add(self)
                self.tied = True
            self.used.add((context, signature))
            if not own.add_to_capture(stream):
                raise cannot_capture("has nodes that CUDA does not allow in a child graph")
        finally:
            lane.engine.refit_lock.leave()
        return 0

    cdef int warm_up(
        self, LaneContext context, CallSignature signature, size_t largest_weight
    ) except -1:
        """Run once on zeros, apart from the capture.

        TensorRT puts off some updates until the first enqueue of a shape, and they must not end up
        in a graph. The call's own arrays will not do, as they hold nothing yet.
        """
        cdef Lane lane = self.lane
        cdef CUstream side = lane.timeline.side()
        cdef size_t index, size = largest_weight + ALIGNMENT - largest_weight % ALIGNMENT
        cdef Memory memory
        cdef list offsets = []
        for index in range(signature.bindings.size()):
            room = (signature.bindings[index].size // ALIGNMENT + 1) * ALIGNMENT
            offsets.append(0 if index < signature.input_count else size)  # the inputs share theirs
            size = max(size, room) if index < signature.input_count else size + room
        for index, source in signature.states.items():
            offsets[source] = offsets[index]
        lane.timeline.enter(side)
        memory = pool_of(lane.engine.device).allocate(size, side)
        try:
            zero_async(lane.engine.device.native, memory.data(), size, side)
            for index in range(signature.bindings.size()):
                lane.addresses[index] = memory.data() + <size_t>offsets[index]
            for index in range(signature.bindings.size() + 1, lane.addresses.size()):
                lane.addresses[index] = memory.data()
            lane.enqueue_plainly(context, signature, side)
        finally:
            with nogil:
                lane.timeline.drain()
        return 0


cdef UserCapture find_capture(object known, EngineHandle engine, CUstream stream):
    """The capture for a stream that is being captured. `known` holds them weakly."""
    key = capture_id(engine.device.native, stream), <uintptr_t>stream
    capture = known.get(key)
    if capture is None:
        capture = known[key] = UserCapture(engine)
    return capture


cdef int refuse_waits(
    Executor executor, list views, const vector[char]& by_value, object library
) except -1:
    """Refuse the arrays that would need the host, or a stream outside the capture."""
    cdef ArrayView view
    names = executor.input_names + executor.output_names
    for index, view in enumerate(views):
        if view is None or by_value[index]:
            continue
        if view.device == HOST or view.kind.library is not library:
            place = "on the host" if view.device == HOST else "of another library"
            raise cannot_capture(f"has an array {place} for {names[index]!r}")
    return 0


cdef object cannot_capture(str obstacle):
    return UnsupportedError(
        f"the stream is being captured into a CUDA graph, and a call that {obstacle} "
        "cannot be part of one"
    )
