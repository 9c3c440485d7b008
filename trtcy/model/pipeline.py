"""Bounds a model's batches in flight, by giving each a seat."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from trtcy import forking
from trtcy.abi._process import is_alive
from trtcy.driver._patience import BoundedLock
from trtcy.driver._watcher import watch
from trtcy.driver._work import Work
from trtcy.errors import ClosedError, ConcurrencyError
from trtcy.model._seat import Seat
from trtcy.model.futures import Future

DEPTH = 4  # a batch each for staging, upload, compute and download


class Pipeline:
    """The seats of one model, which outlast any one engine."""

    _inherited: tuple[object, ...] = ()

    def __init__(self) -> None:
        # Held for a whole submission. Its holder needs no other thread to free a seat.
        self._lock = BoundedLock(threading.RLock())
        self._submitting = self._closed = False
        self._seats: list[Seat] = []
        self._open: list[Work] = []  # not known to be complete, the oldest first
        forking.reset_in_child(self, Pipeline._after_fork)

    def _after_fork(self) -> None:
        """The batches in flight end only in the parent, so the child starts with free seats."""
        self._lock = BoundedLock(threading.RLock())
        # Kept for their claims, which refuse the child the arrays that they were filling.
        self._inherited = (self._inherited, self._seats, self._open)
        self._submitting, self._seats, self._open = False, [], []

    def submit(self, start: Callable[[Seat], list[Any]], cancellable: bool) -> Future:
        """Run `start` on a free seat. What it raises goes into the future."""
        future = Future()
        with self._lock:
            if self._closed:
                raise ClosedError("the model is closed")
            if self._submitting:
                raise ConcurrencyError("a profiler cannot submit to the model that is calling it")
            self._submitting = True
            try:
                seat = self._take()
                results = start(seat)
            except Exception as error:
                future._fail(error)
                return future
            finally:
                self._submitting = False
            assert seat.work is not None
            future._follow(work := seat.work, results, cancellable)
            self._open = [*(each for each in self._open if not each.completed), work]
        watch(work)
        return future

    def _take(self) -> Seat:
        """The first free seat, so that few are used where few are needed."""
        while True:
            for seat in self._seats:
                if seat.work is None or seat.work.settled:
                    return seat
            if len(self._seats) < DEPTH:
                self._seats.append(Seat(self._seats[0] if self._seats else None))
                continue
            busy = [seat.work for seat in self._seats if seat.work is not None]
            oldest = next((work for work in self._open if not work.settled), busy[0])
            next((work for work in busy if work.ready()), oldest).settle()

    def memory(self) -> tuple[int, int]:
        """The device bytes and the pinned bytes held."""
        held = [seat.memory() for seat in self._seats]
        return sum(device for device, _ in held), sum(pinned for _, pinned in held)

    def close(self) -> None:
        """Complete the batches in flight, and free the seats."""
        if not is_alive():
            return
        with self._lock:
            self._closed = True
            pending, self._open, self._seats = self._open, [], []
        for work in pending:
            work.complete()


def spread(batch: Any, input_count: int) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    """The positional and the named arguments that one of `map`'s batches stands for."""
    if isinstance(batch, Mapping):
        return (), batch
    if isinstance(batch, list):  # from a data loader, unless it is one input's numbers
        holds_arrays = len(batch) == 1 and hasattr(batch[0], "shape") and len(batch[0].shape) > 0
        return tuple(batch) if input_count != 1 or holds_arrays else (batch,), {}
    return batch if isinstance(batch, tuple) else (batch,), {}
