"""Lets another Cython module run an engine without the GIL. `trtcy.get_include` has its .pxd."""

cimport cython
from cuda cimport CUstream, OwnedStream
from trtcy_execution cimport enqueue as enqueue_native

from trtcy.runtime._context cimport ExecutionContext
from trtcy.runtime._state cimport ContextState

import contextlib

from trtcy.errors import ConcurrencyError, UnsupportedError
from trtcy.runtime import hopper

cdef extern from "<pthread.h>" nogil:
    unsigned long pthread_self()


@cython.final
cdef class _Target:
    """The context and the stream of an open `Enqueuer`."""

    cdef ExecutionContext context
    cdef object stream, undo
    cdef CUstream handle
    cdef OwnedStream hold

    def open(self, undo) -> None:
        """All that `ExecutionContext.enqueue` does before the run. `undo` gets what follows it."""
        undo.enter_context(self.context.lock)
        self.context.lock.require_own_settings()
        cdef ContextState state = self.context.state
        if state.hooks.has_callbacks():
            raise UnsupportedError("a context with callbacks needs the GIL; use its own enqueue")
        if state.engine.needs_full_order:
            raise hopper.refusal("an Enqueuer uses no graph")
        undo.callback(lambda: self.hold.reset())
        self.handle = state.accept(self.stream, &self.hold)
        views = state.prepare()
        undo.callback(lambda: state.finish(views))
        state.queue.begin(views, self.handle)
        undo.enter_context(state.engine.enqueue_lock)
        self.context.lock.forget_setters()


cdef class Enqueuer:
    """Enqueuer(context, stream)

    A `with` statement checks the context as its `enqueue` does, and keeps it from changing. Inside,
    Cython code may call `enqueue()` any number of times, without the GIL.
    """

    def __cinit__(self, ExecutionContext context not None, stream):
        cdef _Target target = _Target()
        target.context, target.stream = context, stream
        self._target = target

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            self._target.open(undo)
            (<_Target>self._target).undo = undo.pop_all()
        self._thread = pthread_self()
        return self

    def __exit__(self, *exception) -> None:
        if self._thread == pthread_self():
            self._thread = 0
            (<_Target>self._target).undo.close()

    cdef int enqueue(self) except -1 nogil:
        if self._thread != pthread_self():
            with gil:
                raise ConcurrencyError("an Enqueuer works only inside its own thread's `with`")
        enqueue_native(
            (<_Target>self._target).context.state.native,
            (<_Target>self._target).context.state.queue.timeline,
            (<_Target>self._target).handle,
        )
        return 0
