"""Keeps an execution context to one thread at a time."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport monotonic
from posix.unistd cimport usleep

from trtcy.abi._process cimport process
from trtcy.driver._patience cimport give_up, in_enqueue, patience

from trtcy.errors import ClosedError, ConcurrencyError

cdef int POLL_MICROSECONDS = 100
_ONE_THREAD = "A context serves one thread at a time: create one for each, or use trtcy.load"


@cython.final
cdef class Guard:
    """Surrounds each call of a context: as a `with` block, or through `enter` and `leave`."""

    cdef int open(self, Recorder recorder, list settings) except -1:
        self.recorder = recorder
        self.settings = settings
        self.setters.resize(len(settings))
        self.overwritten = {}
        self.is_open = True
        return 0

    cdef int enter(self) except -1:
        process().require_unforked()
        if self.user:
            self.refuse_callback()
            raise ConcurrencyError(f"another thread is using this context. {_ONE_THREAD}")
        self.user = PyThread_get_thread_ident()
        if not self.lock.try_lock():
            with nogil:
                self.lock.lock()
        if not self.is_open:
            self.user = 0
            self.lock.unlock()
            raise ClosedError("the execution context is closed")
        return 0

    cdef int leave(self) except -1:
        self.user = 0
        self.lock.unlock()
        return self.recorder.flush()

    cdef int refuse_callback(self) except -1:
        if self.user == <unsigned long>PyThread_get_thread_ident():
            raise ConcurrencyError("a callback cannot use the context that is calling it")
        return 0

    cdef int wait(self) except -1:
        """Take the lock once the call in progress has ended. The caller unlocks it."""
        self.refuse_callback()
        if not in_enqueue():
            with nogil:
                self.lock.lock()
            return 0
        cdef double deadline = monotonic() + patience()
        with nogil:
            while monotonic() < deadline:
                if self.lock.try_lock():
                    return 0
                usleep(POLL_MICROSECONDS)
        return give_up()

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, *exception) -> None:
        self.leave()

    cdef int note_change(self, Py_ssize_t setting) except -1:
        """Track whose settings are in place, so that no thread runs with another's."""
        cdef unsigned long previous = self.setters[setting]
        self.setters[setting] = self.user
        if previous and previous != self.user:
            self.overwritten.setdefault(previous, set()).add(setting)
        if self.overwritten and self.user in self.overwritten:
            self.overwritten[self.user].discard(setting)
        return 0

    cdef int require_own_settings(self) except -1:
        if lost := self.overwritten.pop(self.user, None):
            raise ConcurrencyError(
                f"another thread changed the {self.settings[min(lost)]} after this one set it. "
                f"{_ONE_THREAD}"
            )
        return 0

    cdef void forget_setters(self) noexcept:
        self.setters.assign(self.setters.size(), 0)
