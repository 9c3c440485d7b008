"""Locks on which a callback waits only for a bounded time.

A callback runs inside an enqueue, and so holds up refits and other enqueues. The thread that it
waits for may need one of those. Outside an enqueue locks are taken in one order, and a wait has
no bound.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport monotonic
from libc.math cimport INFINITY
from libcpp.algorithm cimport find

import threading
import time

from trtcy.errors import ConcurrencyError

cdef extern from *:
    """
    static thread_local int enqueue_depth = 0;
    """
    int enqueue_depth

cdef double CALLBACK_SECONDS = 2


cdef void count_enqueues(int change) noexcept:
    global enqueue_depth
    enqueue_depth += change


cdef bint in_enqueue() noexcept:
    """Whether this thread is in a callback, or inside an `Enqueuer`."""
    return enqueue_depth > 0


cdef double callback_timeout() noexcept:
    """The seconds for which this thread may wait for another."""
    return CALLBACK_SECONDS if enqueue_depth else INFINITY


cdef int give_up() except -1:
    raise ConcurrencyError(
        f"a callback or an Enqueuer waited {CALLBACK_SECONDS:g} s for another thread, which may "
        "be waiting for it; do this after the run instead"
    )


cdef int acquire_bounded(object lock) except -1:
    if not lock.acquire(True, CALLBACK_SECONDS if enqueue_depth else -1):
        give_up()
    return 0


@cython.final
cdef class BoundedLock:
    """BoundedLock(lock)

    A lock of `threading`, for `with` statements, on which a callback gives up.
    """

    cdef object lock

    def __cinit__(self, lock):
        self.lock = lock

    def __enter__(self) -> None:
        acquire_bounded(self.lock)

    def __exit__(self, *exception) -> None:
        self.lock.release()


cdef double DRAIN_POLL_SECONDS = 0.0001


cdef class SharedMutex:
    """Many threads may `enter` at once, or one may `clear` it and have it alone."""

    def __cinit__(self):
        self.lock = threading.Lock()

    cdef int enter(self) except -1:
        while self.shut and not self.is_inside():  # a callback may use another context
            acquire_bounded(self.lock)
            self.lock.release()
        self.inside.push_back(PyThread_get_thread_ident())
        return 0

    cdef void leave(self) noexcept:
        cdef unsigned long thread = PyThread_get_thread_ident()
        self.inside.erase(find(self.inside.begin(), self.inside.end(), thread))

    cdef bint is_inside(self) noexcept:
        cdef unsigned long thread = PyThread_get_thread_ident()
        return find(self.inside.begin(), self.inside.end(), thread) != self.inside.end()

    cdef bint clear(self, double seconds) except -1:
        """Shut it until `reopen`. False, with it still open, if a thread stays for that long."""
        acquire_bounded(self.lock)
        self.shut = True
        cdef double deadline = monotonic() + seconds
        try:
            while not self.inside.empty() and monotonic() < deadline:
                time.sleep(DRAIN_POLL_SECONDS)
        except BaseException:
            self.reopen()
            raise
        if self.inside.empty():
            return True
        self.reopen()
        return False

    cdef int reopen(self) except -1:
        self.shut = False
        self.lock.release()
        return 0
