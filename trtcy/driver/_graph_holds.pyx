"""Keeps objects alive for as long as a CUDA graph that someone else owns.

CUDA tells of a graph's end on a thread of its own, which may call neither CUDA nor Python. So it
only writes to a pipe, and a thread of ours releases the object.
"""

from posix.unistd cimport write

from cuda cimport tie_to_capture

import os
import sys
import threading

cdef dict _held = {}  # by ticket
cdef size_t _tickets = 0
cdef int _pipe = -1


cdef int hold_for_graph(Device device, CUstream stream, object held) except -1:
    """Hold `held` until the graph that `stream` is captured into, and all its launches, are gone.
    """
    global _pipe, _tickets
    if _pipe < 0:
        reading, _pipe = os.pipe()
        threading.Thread(target=_serve, args=(reading,), name="trtcy-graphs", daemon=True).start()
    _tickets += 1
    cdef size_t ticket = _tickets
    _held[ticket] = held
    try:
        tie_to_capture(device.native, stream, _report, <void*>ticket)
    except BaseException:
        _held.pop(ticket, None)
        raise
    return 0


cdef void _report(void* ticket) noexcept nogil:
    write(_pipe, &ticket, sizeof(ticket))


def _serve(reading: int) -> None:
    while True:
        _held.pop(int.from_bytes(os.read(reading, sizeof(size_t)), sys.byteorder), None)
