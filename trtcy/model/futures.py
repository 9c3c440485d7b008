"""The future of a submitted batch, and the iterator over those of `Model.map`."""

import collections
import concurrent.futures
import contextlib
import logging
import operator
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, Self

from trtcy import forking
from trtcy.driver._pending import PendingOp
from trtcy.errors import ConcurrencyError

logger = logging.getLogger("trtcy")


class _Condition(threading.Condition):
    """Its `with` runs no Python between the lock and the block, where Ctrl-C would keep it held."""

    __enter__ = property(operator.attrgetter("lock.__enter__"))
    __exit__ = property(operator.attrgetter("lock.__exit__"))

    def __init__(self) -> None:
        self.lock = threading.RLock()
        super().__init__(self.lock)


class Future(concurrent.futures.Future[Any]):
    """A batch's result, which can also be awaited.

    Cancelling drops the result; the batch itself still runs. A batch with `out` cannot be
    cancelled. An error that nobody asks for is logged.
    """

    _work: PendingOp | None = None
    _unseen: BaseException | None = None

    def __init__(self) -> None:
        super().__init__()
        self._condition = _Condition()
        forking.reset_in_child(self, Future._after_fork)

    def _after_fork(self) -> None:
        """The parent finishes the batch, runs its callbacks and reports its error."""
        self._condition, self._work, self._unseen = threading.Condition(), None, None
        if not self.done():
            super().__init__()
            self.set_exception(forking.left_in_parent("this batch"))

    def _follow(self, work: PendingOp, results: list[Any], cancellable: bool) -> None:
        def resolve(error: BaseException | None) -> None:
            self._work = None
            if cancellable and not self.set_running_or_notify_cancel():
                return
            if error is None:
                self.set_result(results[0] if len(results) == 1 else tuple(results))
            else:
                self._fail(error)

        if not cancellable:
            self.set_running_or_notify_cancel()
        self._work, work.notify = work, resolve

    def _fail(self, error: BaseException) -> None:
        self._unseen = error
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # it has been cancelled
            self.set_exception(error)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        # This thread would only wait, so it does the finishing; a callback may even have to.
        if (work := self._work) and not self.done() and (timeout is None or work.ready()):
            work.complete(False)
        error = super().exception(timeout)
        self._unseen = None
        return error

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()

    def __await__(self) -> Generator[Any, None, Any]:
        from trtcy.model.awaiting import wait_for

        return wait_for(self)

    def __del__(self) -> None:
        if self._unseen is not None:
            logger.error("nobody asked for the error of a submitted batch: %r", self._unseen)


class Results:
    """The results of `Model.map`, in order.

    A batch's error is raised in its turn, and `next` may be called again after it. An error of
    the batches' own iterator comes after the results before it, and is the end.
    """

    def __init__(
        self,
        submit: Callable[[Any], Future],
        batches: Iterator[Any],
        depth: int,
        return_exceptions: bool,
    ) -> None:
        self._submit = submit
        self._batches: Iterator[Any] | None = batches
        self._depth = depth
        self._return_exceptions = return_exceptions
        self._window: collections.deque[Future] = collections.deque()
        self._last_error: Exception | None = None
        self._busy = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._busy:
            raise ConcurrencyError("the results of map cannot be read by two threads at once")
        self._busy = True
        try:
            self._fill()
            if not self._window:
                error, self._last_error = self._last_error, None
                raise error or StopIteration
            failure = self._window[0].exception()
            future = self._window.popleft()
            return failure if failure is not None and self._return_exceptions else future.result()
        finally:
            self._busy = False

    def _fill(self) -> None:
        """Submit a batch, and more until the next result is there, as their source may be slow."""
        while self._batches is not None and len(self._window) < self._depth:
            try:
                self._window.append(self._submit(next(self._batches)))
            except StopIteration:
                self._batches = None
            except Exception as error:
                self._batches, self._last_error = None, error
            if len(self._window) > 1 and self._window[0].done():
                break

    def close(self) -> None:
        """Take no more batches, and drop the results of those in flight. So does dropping this."""
        self._batches = self._last_error = None
        while self._window:
            if not (future := self._window.popleft()).cancel():
                future._unseen = None

    __del__ = close
