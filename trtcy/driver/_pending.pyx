"""Operations that are under way on the GPU, and what waits for their end.

A `PendingOp` tracks the ranges of host addresses that it uses, so every tensor and view over that
memory finds it. Whichever thread needs a result first finishes the operation, so none depends on
another thread's progress. One thread completes the operations that nobody waits for. It polls, as a
wait for one event would hold up all the others, and would spin on a core.
"""

cimport cython
from cuda cimport OwnedEvent
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector
from posix.unistd cimport getpid, usleep

from trtcy.abi._process cimport process
from trtcy.driver._device cimport await_event
from trtcy.driver._locks cimport in_enqueue

import logging
import queue
import threading

from trtcy.errors import ConcurrencyError, CudaError

logger = logging.getLogger("trtcy")


cdef struct TrackedRange:
    const char* low
    const char* high
    bint writes
    void* work  # borrowed

cdef vector[TrackedRange]* _ranges = new vector[TrackedRange]()  # the oldest first; under the GIL
cdef list _notifiers = []  # the threads that are in a callback


@cython.final
@cython.no_gc_clear  # what it holds must outlast the wait in `__dealloc__`
cdef class PendingOp:
    """PendingOp(finish=None, after=())

    A call or a copy that has been started. It has finished once its event has happened, the
    operations in `after` have finished, and `finish()` has run. It is complete once `notify(error)`
    has been called too. One with a `finish` and no event is never `ready`, so its creator gives it
    a thread.
    """

    def __cinit__(self, finish=None, after=()):
        self.finish = finish
        self.after = list(after)
        self.waiting, self.notifying = threading.RLock(), threading.Lock()
        self.process_id = getpid()

    def __dealloc__(self) -> None:
        self.untrack()
        if process().alive() and not self.event.ended():  # as after an interrupt
            self.event.synchronize_quietly()
        # Destroying the event releases the GIL, and with no range left nobody would wait for this.
        self.held = None

    cdef void track_range(self, const char* low, const char* high, bint writes) noexcept:
        """The work must already be ordered after its `hazards`."""
        cdef size_t kept = 0
        if low == high:
            return
        if writes:  # it stands for the ranges that it covers, or a loop would pile them up
            for old in _ranges[0]:
                covered = low <= old.low and old.high <= high
                if not (covered and (<PendingOp>old.work).is_only_an_event()):
                    _ranges[0][kept] = old
                    kept += 1
            _ranges.resize(kept)
        _ranges.push_back(TrackedRange(low, high, writes, <void*>self))
        self.tracks = True

    cdef void untrack(self) noexcept:
        cdef size_t kept = 0
        if self.tracks:
            for tracked in _ranges[0]:
                if tracked.work != <void*>self:
                    _ranges[0][kept] = tracked
                    kept += 1
            _ranges.resize(kept)
            self.tracks = False

    cdef bint is_only_an_event(self) noexcept:
        return self.finish is None and not self.after and self.event.get() != NULL

    cdef PendingOp blocker(self):
        """The work, this or an earlier one, that `wait` would wait for first; else `None`."""
        cdef PendingOp earlier, found
        if self.finished:
            return None
        if not self.event.ended() or (self.finish is not None and not self.event):
            return self
        for earlier in self.after:
            if (found := earlier.blocker()) is not None:
                return found
        return None

    cpdef bint ready(self) except -1:
        """Whether `wait` would wait for nothing."""
        return self.blocker() is None

    cpdef wait(self):
        """Wait for the work and finish it. A failure is kept in `error`."""
        cdef OwnedEvent event = self.event
        cdef PendingOp earlier
        if self.finished:
            return
        if self.process_id != getpid():
            raise ConcurrencyError(
                "this work was under way when the process was forked, and ends only in the "
                "parent; wait for it before the fork, or use the 'spawn' method"
            )
        error = None
        if event:
            try:
                await_event(event)
            except CudaError as failure:
                error = failure
        for earlier in self.after:
            earlier.wait()
            if error is None and not event:  # it only follows them
                error = earlier.error
        with self.waiting:
            if self.finishing:
                return
            self.finishing = True
            if self.error is None:
                self.error = error
            try:
                if self.finish is not None and self.error is None:
                    self.finish()
            except BaseException as failure:
                self.error = failure
                if not isinstance(failure, Exception):
                    raise
            finally:
                self.untrack()
                self.finished = True
                self.finish, self.after, self.held = None, [], None
                self.event.reset()

    cpdef complete(self, bint wait=True):
        """Finish, and notify. If another thread is notifying, `wait` says whether to await it.

        A callback never waits for another, which might be waiting for it.
        """
        thread = threading.get_ident()
        self.wait()
        if self.process_id != getpid():  # the parent notifies, and may have held the lock
            return
        wait = wait and thread not in _notifiers and not in_enqueue()
        if not self.finished or not self.notifying.acquire(wait):
            return
        _notifiers.append(thread)
        try:
            notify, self.notify = self.notify, None
            if notify is not None:
                notify(self.error)
        except Exception:
            logger.exception("a callback raised an exception")
        finally:
            _notifiers.remove(thread)
            self.completed = True
            self.notifying.release()


cdef list hazards(const char* low, const char* high, bint writes):
    """The work that an access to this memory must follow, the oldest first."""
    cdef list found = []
    for tracked in _ranges[0]:
        if tracked.low < high and low < tracked.high and low != high and (writes or tracked.writes):
            found.append(<PendingOp>tracked.work)
    return found


cdef int await_memory(const char* low, const char* high, bint writes) except -1:
    """Wait until the host may access this memory. A read raises if its writer fails."""
    cdef PendingOp work
    if _ranges.empty():
        return 0
    for work in hazards(low, high, writes):
        work.wait()
        if work.error is not None and not writes:
            raise work.error
    return 0


cdef int follow_memory(const char* low, const char* high, bint writes, CUstream stream) except -1:
    """As `await_memory`, for later work on `stream`. The host waits only for work of its own."""
    cdef PendingOp work
    for work in hazards(low, high, writes):
        if work.is_only_an_event():
            work.event.precede(stream)
            continue
        work.wait()
        if work.error is not None and not writes:
            raise work.error
    return 0


cdef unsigned SHORTEST_SLEEP = 20, LONGEST_SLEEP = 500  # microseconds
cdef int SLEEPS_PER_POLL = 20  # of the operations that have no event
cdef double IDLE_SECONDS = 0.5

cdef object _arrivals = None
cdef atomic[unsigned] _arrived
cdef int _watching = 0  # the process in which the thread runs


cpdef watch(PendingOp work):
    """Have the work completed soon after it is ready."""
    global _arrivals, _watching
    if _watching == getpid():
        _arrivals.put(work)
        _arrived.fetch_add(1)
        return
    _watching, _arrivals = getpid(), queue.SimpleQueue()
    arrivals = _arrivals
    arrivals.put(work)
    try:
        threading.Thread(target=_watch, args=[arrivals], name="trtcy-watcher", daemon=True).start()
    except RuntimeError:  # as while Python shuts down
        _watching = 0
        while not arrivals.empty():
            arrivals.get().complete()


def wait_on_thread(PendingOp work not None) -> None:
    """Wait for work that has no event on a thread of its own."""
    def wait():
        work.wait()
        _arrived.fetch_add(1)

    try:
        threading.Thread(target=wait, name="trtcy-cpu").start()
    except RuntimeError:
        wait()


def _watch(arrivals) -> None:
    global _watching
    cdef list pending = []
    cdef unsigned pause = SHORTEST_SLEEP
    cdef vector[OwnedEvent] events
    while process().alive():
        if not pending:
            try:
                pending.append(arrivals.get(timeout=IDLE_SECONDS))
            except queue.Empty:
                if arrivals.empty():
                    break
        seen = _arrived.load()
        while not arrivals.empty():
            pending.append(arrivals.get())
        count = len(pending)
        pending = _complete_ready(pending, events)
        if len(pending) < count:
            pause = SHORTEST_SLEEP
        elif pending and not _sleep(events, pause, seen):
            pause = min(2 * pause, LONGEST_SLEEP)
        events.clear()
    _watching = 0


cdef list _complete_ready(list pending, vector[OwnedEvent]& events):
    """Returns the rest, and adds the events that it waits for."""
    cdef PendingOp work, blocker
    cdef list rest = []
    for work in pending:
        if (blocker := work.blocker()) is None:
            try:
                work.complete(False)
            except BaseException:  # such as a callback's SystemExit, which must not end the thread
                pass
            continue
        rest.append(work)
        if blocker.event:
            events.push_back(blocker.event)
    return rest


cdef bint _sleep(const vector[OwnedEvent]& events, unsigned pause, unsigned seen) noexcept:
    """Sleep without the GIL. True if an event has happened, or new work has come."""
    cdef size_t index
    cdef bint woken = False
    with nogil:
        for _ in range(SLEEPS_PER_POLL):
            usleep(pause)
            woken = _arrived.load() != seen or not process().alive()
            for index in range(events.size()):
                woken = woken or events[index].ended()
            if woken:
                break
    return woken
