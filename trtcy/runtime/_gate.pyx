"""Keeps an engine's runs and its refits apart."""

cimport cython

from trtcy.driver._patience cimport give_up, patience

import time
import weakref

from trtcy.errors import ConcurrencyError, PlanError, UnsupportedError

cdef double POLL_SECONDS = 0.001
cdef int GRACE_POLLS = 200  # CUDA reports the end of a graph a little late


@cython.final
cdef class Gate(Passage):
    """An engine's runs `enter` it. A refit, in a `with` statement, has the engine alone."""

    def __cinit__(self):
        self.embeddings = weakref.WeakSet()

    cdef int enter(self) except -1:
        Passage.enter(self)
        if self.obstacle is not None:
            self.leave()
            raise PlanError(self.obstacle)
        return 0

    def __enter__(self) -> None:
        if self.is_inside():
            raise ConcurrencyError("a callback cannot refit the engine that is calling it")
        if not self.clear(patience()):
            give_up()
        try:
            for _ in range(GRACE_POLLS):
                if not self.embeddings:
                    self.generation += 1
                    return
                time.sleep(POLL_SECONDS)
            raise UnsupportedError(
                "a CUDA graph of yours holds a call of this engine, and would read freed memory "
                "after a refit; delete that graph first"
            )
        except BaseException:
            self.reopen()
            raise

    def __exit__(self, *exception) -> None:
        self.reopen()
