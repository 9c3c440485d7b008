"""Lends a model's lanes to its calls, each lane to the stream that used it last where possible.

The GIL guards the pool: between seeing a free lane and marking it busy, nothing here runs Python
code or allocates a Python object.
"""

cimport cython

from trtcy.driver._patience cimport acquire_bounded

import threading

from trtcy.errors import ClosedError, ConcurrencyError, OutOfMemoryError

cdef Py_ssize_t LANE_LIMIT = 4
# In place of a stream, as a lane's home:
cdef CUstream OWN_STREAM = <CUstream>-1  # calls with host arrays only
cdef CUstream NO_HOME = <CUstream>-2


@cython.final
cdef class _Waiter:
    cdef object gate
    cdef Lane wanted, given  # any lane will do if it wants none


@cython.final
cdef class Pool:
    """Pool(core, counters, graphs, profiler)

    The first lane is made at once, which compiles the kernels.
    """

    def __cinit__(self, Core core not None, Counters counters not None, bint graphs, profiler):
        self.core = core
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
        cdef Lane lane = self.acquire(home)
        self.calls += 1
        lane.last_used = self.calls
        if lane.home != home:
            try:
                lane.permanent_stream = library is None or library.stream_is_permanent(
                    self.core.device.ordinal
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
        cdef Lane lane = Lane(self.core, self.counters, self.graphs, self.profiler)
        if len(self.lanes) >= self.limit:
            return None
        lane.busy = True
        lane.home = NO_HOME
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
        waiter.gate = threading.Lock()
        waiter.gate.acquire()
        for lane in self.lanes:  # one may have come back meanwhile
            if not lane.busy and (wanted is None or lane is wanted):
                return None
        if self.closed:
            return None
        self.waiters.append(waiter)
        try:
            acquire_bounded(waiter.gate)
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
                waiter.gate.release()
                return 0
        lane.busy = False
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
            waiter.gate.release()
        for lane in self.lanes:
            if not lane.busy:
                lane.busy = True
                lane.close()
        return 0
