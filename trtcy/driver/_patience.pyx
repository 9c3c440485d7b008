"""Bounds how long a callback waits for another thread.

A callback runs inside an enqueue, and so holds up refits and other enqueues. The thread that it
waits for may need one of those. Outside an enqueue locks are taken in one order, and a wait has
no bound.
"""

cimport cython
from libc.math cimport INFINITY

from trtcy.errors import ConcurrencyError

cdef extern from *:
    """
    static thread_local int enqueue_depth = 0;
    """
    int enqueue_depth

cdef double SECONDS = 2


cdef void count_enqueues(int change) noexcept:
    global enqueue_depth
    enqueue_depth += change


cdef bint in_enqueue() noexcept:
    """Whether this thread is in a callback, or inside an `Enqueuer`."""
    return enqueue_depth > 0


cdef double patience() noexcept:
    """The seconds for which this thread may wait for another."""
    return SECONDS if enqueue_depth else INFINITY


cdef int give_up() except -1:
    raise ConcurrencyError(
        f"a callback or an Enqueuer waited {SECONDS:g} s for another thread, which may be waiting "
        "for it; do this after the run instead"
    )


cdef int acquire_bounded(object lock) except -1:
    if not lock.acquire(True, SECONDS if enqueue_depth else -1):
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
