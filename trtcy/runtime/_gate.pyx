"""Keeps an engine's runs and its refits apart. The GIL guards the counts."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libcpp.algorithm cimport find

import threading
import time
import weakref

from trtcy.errors import ConcurrencyError, PlanError, UnsupportedError

cdef double POLL_SECONDS = 0.001
cdef int GRACE_POLLS = 200  # CUDA reports the end of a graph a little late


@cython.final
cdef class Gate:
    """Many threads may `enter` at once. A refit, in a `with` statement, has the engine alone."""

    def __cinit__(self):
        self.lock = threading.Lock()
        self.embeddings = weakref.WeakSet()

    cdef int enter(self) except -1:
        cdef unsigned long thread = PyThread_get_thread_ident()
        while self.shut and not self.holds(thread):  # a callback may use another context
            with self.lock:
                pass
        if self.obstacle is not None:
            raise PlanError(self.obstacle)
        self.inside.push_back(thread)
        return 0

    cdef void leave(self) noexcept:
        cdef unsigned long thread = PyThread_get_thread_ident()
        self.inside.erase(find(self.inside.begin(), self.inside.end(), thread))

    cdef bint holds(self, unsigned long thread) noexcept:
        return find(self.inside.begin(), self.inside.end(), thread) != self.inside.end()

    def __enter__(self) -> None:
        if self.holds(PyThread_get_thread_ident()):
            raise ConcurrencyError("a callback cannot refit the engine that is calling it")
        self.lock.acquire()
        self.shut = True
        try:
            while not self.inside.empty():
                time.sleep(POLL_SECONDS)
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
            self.__exit__()
            raise

    def __exit__(self, *exception) -> None:
        self.shut = False
        self.lock.release()
