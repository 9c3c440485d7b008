"""A lock that many threads share, or one has alone. The GIL guards its counts."""

from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport monotonic
from libcpp.algorithm cimport find

from trtcy.driver._patience cimport acquire_bounded

import threading
import time

cdef double POLL_SECONDS = 0.0001


cdef class Passage:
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
                time.sleep(POLL_SECONDS)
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
