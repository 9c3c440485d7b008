"""The thread that completes work which nobody is waiting for, and so runs the callbacks.

It polls, as a wait for one event would hold up all the other work, and would spin on a core.
"""

from cuda cimport OwnedEvent
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector
from posix.unistd cimport getpid, usleep

from trtcy.abi._process cimport process

import queue
import threading

cdef unsigned SHORTEST_NAP = 20, LONGEST_NAP = 500  # microseconds
cdef int NAPS_PER_LOOK = 20  # at work that has no event to poll
cdef double LINGER_SECONDS = 0.5

cdef object _arrivals = None
cdef atomic[unsigned] _arrived
cdef int _watching = 0  # the process in which the thread runs


cpdef watch(Work work):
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
        threading.Thread(target=_serve, args=[arrivals], name="trtcy-watcher", daemon=True).start()
    except RuntimeError:  # as while Python shuts down
        _watching = 0
        while not arrivals.empty():
            arrivals.get().complete()


def settle_aside(Work work not None) -> None:
    """Settle work that has no event on a thread of its own."""
    def settle():
        work.settle()
        _arrived.fetch_add(1)

    try:
        threading.Thread(target=settle, name="trtcy-cpu").start()
    except RuntimeError:
        settle()


def _serve(arrivals) -> None:
    global _watching
    cdef list pending = []
    cdef unsigned nap = SHORTEST_NAP
    cdef vector[OwnedEvent] events
    while process().alive():
        if not pending:
            try:
                pending.append(arrivals.get(timeout=LINGER_SECONDS))
            except queue.Empty:
                if arrivals.empty():
                    break
        seen = _arrived.load()
        while not arrivals.empty():
            pending.append(arrivals.get())
        count = len(pending)
        pending = _complete_ready(pending, events)
        if len(pending) < count:
            nap = SHORTEST_NAP
        elif pending and not _doze(events, nap, seen):
            nap = min(2 * nap, LONGEST_NAP)
        events.clear()
    _watching = 0


cdef list _complete_ready(list pending, vector[OwnedEvent]& events):
    """Returns the rest, and adds the events that it waits for."""
    cdef Work work, blocker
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


cdef bint _doze(const vector[OwnedEvent]& events, unsigned nap, unsigned seen) noexcept:
    """Sleep without the GIL. True if an event has happened, or new work has come."""
    cdef size_t index
    cdef bint woken = False
    with nogil:
        for _ in range(NAPS_PER_LOOK):
            usleep(nap)
            woken = _arrived.load() != seen or not process().alive()
            for index in range(events.size()):
                woken = woken or events[index].ended()
            if woken:
                break
    return woken
