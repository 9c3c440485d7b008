"""A wait for the GPU that Ctrl-C can end."""

from cpython.exc cimport PyErr_CheckSignals

cdef extern from "<unistd.h>" nogil:
    int getpid()
    long syscall(long number)

cdef extern from "<sys/syscall.h>":
    const long SYS_gettid


cdef int await_event(OwnedEvent event) except -1:
    """Wait without the GIL. A signal's exception may come first, with the work still queued."""
    cdef bint ended = False, naps = False
    if syscall(SYS_gettid) != getpid():  # only the main thread handles signals
        with nogil:
            event.synchronize()
        return 0
    while True:
        with nogil:
            ended = event.await_briefly(naps)
        if ended:
            return 0
        naps = True
        PyErr_CheckSignals()
