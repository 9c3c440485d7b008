"""Keeps apart the enqueues and captures that TensorRT-RTX 1.6 cannot take at once.

It crashes when two contexts of an engine meet a new shape at once. An enqueue of any engine also
crashes, in cuEventRecord, if another thread ends a capture just then.
"""

cimport cython

from trtcy.driver._patience cimport count_enqueues
from trtcy.runtime._passage cimport Passage

cdef double PATIENCE_SECONDS = 0.02  # every other enqueue waits meanwhile
cdef Passage _enqueues = Passage()


@cython.final
cdef class Turn:
    """Turn(lock)

    Held around an enqueue, in a `with` statement. The lock is for kernels of dynamic shapes.
    """

    def __cinit__(self, lock):
        self.lock = lock

    def __enter__(self) -> None:
        self.lock.__enter__()
        try:
            _enqueues.enter()
        except BaseException:
            self.release()
            raise
        count_enqueues(1)

    def __exit__(self, *exception) -> None:
        count_enqueues(-1)
        _enqueues.leave()
        self.release()

    cdef bint begin_capture(self) except -1:
        """Have no enqueue run until `end_capture`. False if one does not end soon."""
        cdef bint cleared = False
        self.lock.__enter__()
        try:
            cleared = _enqueues.clear(PATIENCE_SECONDS)
        finally:
            if not cleared:
                self.release()
        return cleared

    cdef int end_capture(self) except -1:
        _enqueues.reopen()
        return self.release()

    cdef int release(self) except -1:
        self.lock.__exit__(None, None, None)
        return 0
