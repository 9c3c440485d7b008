"""Work that is under way, and its claims on host memory.

A claim is a range of addresses, so every tensor and view over that memory meets it. Whichever
thread needs a result first finishes the work, so none depends on another thread's progress.
"""

cimport cython
from libcpp.vector cimport vector
from posix.unistd cimport getpid

from trtcy.abi._process cimport process
from trtcy.driver._patience cimport in_enqueue
from trtcy.driver._wait cimport await_event

import logging
import threading

from trtcy.errors import ConcurrencyError, CudaError

logger = logging.getLogger("trtcy")


cdef struct Claim:
    const char* low
    const char* high
    bint writes
    void* work  # borrowed

cdef vector[Claim]* _claims = new vector[Claim]()  # the oldest first; under the GIL
cdef list _notifiers = []  # the threads that are in a callback


@cython.final
@cython.no_gc_clear  # what it holds must outlast the wait in `__dealloc__`
cdef class Work:
    """Work(finish=None, after=())

    It has *settled* once its event has happened, the work in `after` has settled, and `finish()`
    has run. It is *complete* once `notify(error)` has been called too. Work with a `finish` and
    no event is never `ready`: its creator gives it a thread.
    """

    def __cinit__(self, finish=None, after=()):
        self.finish = finish
        self.after = list(after)
        self.settling, self.notifying = threading.RLock(), threading.Lock()
        self.process_id = getpid()

    def __dealloc__(self) -> None:
        self.drop_claims()
        if process().alive() and not self.event.ended():  # as after an interrupt
            self.event.settle()
        # Destroying the event releases the GIL, and with no claim left nobody would wait for this.
        self.held = None

    cdef void claim(self, const char* low, const char* high, bint writes) noexcept:
        """The work must already be ordered after its `rivals`."""
        cdef size_t kept = 0
        if low == high:
            return
        if writes:  # it stands for the claims that it covers, or a loop would pile them up
            for old in _claims[0]:
                covered = low <= old.low and old.high <= high
                if not (covered and (<Work>old.work).is_only_an_event()):
                    _claims[0][kept] = old
                    kept += 1
            _claims.resize(kept)
        _claims.push_back(Claim(low, high, writes, <void*>self))
        self.claims = True

    cdef void drop_claims(self) noexcept:
        cdef size_t kept = 0
        if self.claims:
            for claim in _claims[0]:
                if claim.work != <void*>self:
                    _claims[0][kept] = claim
                    kept += 1
            _claims.resize(kept)
            self.claims = False

    cdef bint is_only_an_event(self) noexcept:
        return self.finish is None and not self.after and self.event.get() != NULL

    cdef Work blocker(self):
        """The work, this or an earlier one, that `settle` would wait for first; else `None`."""
        cdef Work earlier, found
        if self.settled:
            return None
        if not self.event.ended() or (self.finish is not None and not self.event):
            return self
        for earlier in self.after:
            if (found := earlier.blocker()) is not None:
                return found
        return None

    cpdef bint ready(self) except -1:
        """Whether `settle` would wait for nothing."""
        return self.blocker() is None

    cpdef settle(self):
        """Wait for the work and finish it. A failure is kept in `error`."""
        cdef OwnedEvent event = self.event
        cdef Work earlier
        if self.settled:
            return
        if self.process_id != getpid():
            raise ConcurrencyError(
                "this work was under way when the process was forked, and ends only in the "
                "parent; wait for it before the fork, or use the 'spawn' method"
            )
        error = None
        if event:
            try:
                await_event(event)
            except CudaError as failure:
                error = failure
        for earlier in self.after:
            earlier.settle()
            if error is None and not event:  # it only follows them
                error = earlier.error
        with self.settling:
            if self.finishing:
                return
            self.finishing = True
            if self.error is None:
                self.error = error
            try:
                if self.finish is not None and self.error is None:
                    self.finish()
            except BaseException as failure:
                self.error = failure
                if not isinstance(failure, Exception):
                    raise
            finally:
                self.drop_claims()
                self.settled = True
                self.finish, self.after, self.held = None, [], None
                self.event.reset()

    cpdef complete(self, bint wait=True):
        """Settle, and notify. If another thread is notifying, `wait` says whether to await it.

        A callback never waits for another, which might be waiting for it.
        """
        thread = threading.get_ident()
        self.settle()
        if self.process_id != getpid():  # the parent notifies, and may have held the lock
            return
        wait = wait and thread not in _notifiers and not in_enqueue()
        if not self.settled or not self.notifying.acquire(wait):
            return
        _notifiers.append(thread)
        try:
            notify, self.notify = self.notify, None
            if notify is not None:
                notify(self.error)
        except Exception:
            logger.exception("a callback raised an exception")
        finally:
            _notifiers.remove(thread)
            self.completed = True
            self.notifying.release()


cdef list rivals(const char* low, const char* high, bint writes):
    """The work that an access to this memory must follow, the oldest first."""
    cdef list found = []
    for claim in _claims[0]:
        if claim.low < high and low < claim.high and low != high and (writes or claim.writes):
            found.append(<Work>claim.work)
    return found


cdef int await_memory(const char* low, const char* high, bint writes) except -1:
    """Wait until the host may access this memory. A read raises if its writer fails."""
    cdef Work work
    if _claims.empty():
        return 0
    for work in rivals(low, high, writes):
        work.settle()
        if work.error is not None and not writes:
            raise work.error
    return 0


cdef int follow_memory(const char* low, const char* high, bint writes, CUstream stream) except -1:
    """As `await_memory`, for later work on `stream`. The host waits only for work of its own."""
    cdef Work work
    for work in rivals(low, high, writes):
        if work.is_only_an_event():
            work.event.precede(stream)
            continue
        work.settle()
        if work.error is not None and not writes:
            raise work.error
    return 0
