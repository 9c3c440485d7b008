"""Keeps objects alive until the GPU work, or the caller's CUDA graph, that uses them has ended.

Threads of our own release them, as CUDA's threads may call neither CUDA nor Python.
"""

cimport cython
from cuda cimport tie_to_capture
from posix.unistd cimport write

from trtcy.abi._process cimport process

import collections
import os
import sys
import threading
import time

cdef double POLL_SECONDS = 0.01
cdef int IDLE_POLLS = 50  # the thread lingers, so that a loop does not start one for each lease

cdef object _leases = collections.deque()
cdef bint _polling = False


@cython.final
cdef class _Lease:
    """Keeps an object alive until the GPU has reached an event."""

    cdef OwnedEvent until
    cdef object held
    cdef object owner
    cdef str kind


cdef int lease(OwnedEvent until, object held, object owner, str kind) except -1:
    """Hold `held` until the event has happened. An empty event has.

    `owner` is a token for `count_leases`.
    """
    for _ in range(len(_leases)):  # a fast loop must not outrun the thread
        if not (_leases and (<_Lease>_leases[0]).until.ended()):
            break
        _leases.popleft()
    return _add(until, held, owner, kind) if until else 0


cdef int hand_over(OwnedEvent until, object held) except -1:
    """As `lease`, for what is slow to free: it is not released during this call."""
    return _add(until, held, None, None)


cdef object count_leases(object owner):
    """How many of an owner's leases have not ended, by kind."""
    cdef _Lease entry
    sweep()
    return collections.Counter([entry.kind for entry in list(_leases) if entry.owner is owner])


cdef int _add(OwnedEvent until, object held, object owner, str kind) except -1:
    global _polling
    cdef _Lease entry = _Lease()
    entry.until = until
    entry.held, entry.owner, entry.kind = held, owner, kind
    _leases.append(entry)
    if not _polling and process().alive():
        _polling = True
        try:
            threading.Thread(target=_poll, name="trtcy-leases", daemon=True).start()
        except RuntimeError:  # as while Python shuts down; the next lease tries again
            _polling = False
    return 0


cpdef sweep():
    """Release every lease whose work has ended."""
    cdef _Lease entry
    for _ in range(len(_leases)):
        if not _leases:  # releasing can let another thread in
            break
        entry = _leases.popleft()
        if not entry.until.ended():
            _leases.append(entry)
        entry = None


def _poll() -> None:
    global _polling
    cdef int idle = 0
    while (_leases or idle < IDLE_POLLS) and process().alive():
        idle = 0 if _leases else idle + 1
        sweep()
        time.sleep(POLL_SECONDS)
    _polling = False


cdef dict _held = {}  # by ticket
cdef size_t _tickets = 0
cdef int _pipe = -1


cdef int hold_for_graph(Device device, CUstream stream, object held) except -1:
    """Hold `held` until the graph that `stream` is captured into, and all its launches, are gone.
    """
    global _pipe, _tickets
    if _pipe < 0:
        reading, _pipe = os.pipe()
        threading.Thread(
            target=_release_graph_holds, args=(reading,), name="trtcy-graphs", daemon=True
        ).start()
    _tickets += 1
    cdef size_t ticket = _tickets
    _held[ticket] = held
    try:
        tie_to_capture(device.native, stream, _report_graph_end, <void*>ticket)
    except BaseException:
        _held.pop(ticket, None)
        raise
    return 0


cdef void _report_graph_end(void* ticket) noexcept nogil:
    write(_pipe, &ticket, sizeof(ticket))


def _release_graph_holds(reading: int) -> None:
    while True:
        _held.pop(int.from_bytes(os.read(reading, sizeof(size_t)), sys.byteorder), None)
