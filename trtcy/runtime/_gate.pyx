"""Keeps an engine's runs and its refits apart. The GIL guards the counts."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport monotonic
from libc.math cimport INFINITY
from libcpp.algorithm cimport find

import threading
import time
import weakref

from trtcy.errors import ConcurrencyError, PlanError, UnsupportedError

cdef double CLEAR_POLL_SECONDS = 0.0001
cdef double POLL_SECONDS = 0.001
cdef int GRACE_POLLS = 200  # CUDA reports the end of a graph a little late


cdef class Passage:
    """Many threads may `enter` at once, or one may `clear` it and have it alone."""

    def __cinit__(self):
        self.lock = threading.Lock()

    cdef int enter(self) except -1:
        while self.shut and not self.is_inside():  # a callback may use another context
            with self.lock:
                pass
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
        self.lock.acquire()
        self.shut = True
        cdef double deadline = monotonic() + seconds
        try:
            while not self.inside.empty() and monotonic() < deadline:
                time.sleep(CLEAR_POLL_SECONDS)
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
        self.clear(INFINITY)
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
