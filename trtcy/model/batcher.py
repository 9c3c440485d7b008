"""`Batcher`: serves concurrent requests with few calls of a model."""

import collections
import concurrent.futures
import contextlib
import itertools
import logging
import math
import numbers
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy

from trtcy import forking
from trtcy.comparison import Tolerance, measure
from trtcy.errors import ArgumentError, ClosedError, Error, QueueFullError
from trtcy.model.futures import Future
from trtcy.model.joining import Joiner, Request, are_equal, as_returned
from trtcy.model.model import Model
from trtcy.plan import Plan
from trtcy.verify.reference import Arrays

WORKERS = 2  # one batch is joined and copied while another is computed
LATENCIES_KEPT = 10_000
_ALONE = Tolerance(0.01, None)  # between a request's results in a batch and by itself
_BESIDE = Tolerance(1e-5, None)  # and between those in two batches of one shape

logger = logging.getLogger("trtcy")


@dataclass(frozen=True, slots=True)
class BatcherReport:
    """What a `Batcher` has done.

    Attributes
    ----------
    served, failed, cancelled
        Requests that got a result, that got an error, and that were dropped.
    refused, queued
        Requests that met a full queue, and those that are waiting now.
    batch_sizes
        For each number of rows, how many batches had it.
    p50, p90, p99
        The seconds from `submit` to the result, over the latest 10,000 requests that were served.
    """

    served: int
    failed: int
    cancelled: int
    refused: int
    queued: int
    batch_sizes: dict[int, int]
    p50: float | None
    p90: float | None
    p99: float | None


class Batcher:
    """Joins concurrent requests along the first axis, and gives each its own rows of the results.

    A batch has up to `max_batch` rows. It starts at once if the model is idle, and otherwise when
    it is full or its oldest request has waited `max_wait` seconds. Up to `max_queue` requests wait.
    """

    def __init__(
        self, model: Model, *, max_batch: int, max_wait: float = 0.002, max_queue: int = 1024
    ) -> None:
        _check_limits(max_wait, max_batch=max_batch, max_queue=max_queue)
        self._max_batch: int = max_batch
        self._max_wait: float = max_wait
        self._max_queue: int = max_queue
        self._model: Model = model
        self._joiner: Joiner = self._joiner_for(model)
        self._may_join: bool | None = None  # until a first batch has shown it
        self._closed = False
        self._counts = collections.Counter[str]()
        self._batch_sizes = collections.Counter[int]()
        self._latencies = collections.deque[float](maxlen=LATENCIES_KEPT)
        self._start()
        forking.reset_in_child(self, Batcher._start)

    def _start(self) -> None:
        """Also in a forked child, whose parent serves the requests that were queued."""
        self._changed = threading.Condition()
        self._model_lock = threading.RLock()  # held until the model has taken a batch
        self._queue = collections.deque[Request]()
        self._pool = concurrent.futures.ThreadPoolExecutor(WORKERS, "trtcy-batcher")
        self._workers = self._queued_rows = 0
        self._running: set[int] = set()  # the threads that have a batch

    @property
    def model(self) -> Model:
        """The model in use. Once another is assigned, the old one may be closed."""
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        if (joiner := self._joiner_for(model)).layout != self._joiner.layout:
            raise ArgumentError(
                f"{model!r} has other tensors, or buckets for other dimensions, than the model "
                "that it would replace; give it a Batcher of its own"
            )
        with self._model_lock:
            self._model, self._joiner, self._may_join = model, joiner, None

    def submit(self, *arrays: Any, **named: Any) -> Future:
        """Queue a request of host arrays, and return a future that can also be awaited.

        It never waits, and the arrays may be overwritten at once. A mistake in them goes into the
        future. Raises `QueueFullError` if `max_queue` requests are waiting.
        """
        arrival, request = time.perf_counter(), self._read(arrays, named)
        with self._changed:
            if self._closed:
                raise ClosedError("the batcher is closed")
            if isinstance(request, Error):
                self._counts["failed"] += 1
                (future := Future())._fail(request)
                return future
            if len(self._queue) >= self._max_queue:
                self._drop_cancelled()
            if len(self._queue) >= self._max_queue:
                self._counts["refused"] += 1
                raise QueueFullError(
                    f"{self._max_queue} requests are waiting already; shed the load, or raise "
                    "max_queue"
                )
            if self._workers < WORKERS:
                self._pool.submit(self._work)
                self._workers += 1
            request.arrival = arrival
            self._queue.append(request)
            self._queued_rows += request.rows
            if self._queued_rows >= self._max_batch:  # else a worker waits only for the time
                self._changed.notify_all()
        return request.future

    def report(self) -> BatcherReport:
        """Count the requests and the batches, and give the latency."""
        with self._changed:
            counts = [self._counts[name] for name in ("served", "failed", "cancelled", "refused")]
            served, failed, cancelled, refused = counts
            queued, times = len(self._queue), list(self._latencies)
            sizes = dict(sorted(self._batch_sizes.items()))
        p50, p90, p99 = numpy.percentile(times, (50, 90, 99)).tolist() if times else [None] * 3
        return BatcherReport(served, failed, cancelled, refused, queued, sizes, p50, p90, p99)

    def close(self) -> None:
        """Take no more requests, and wait for the queued ones. The model stays open."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            is_in_callback = threading.get_ident() in self._running
        self._pool.shutdown(wait=not is_in_callback)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _joiner_for(self, model: Model) -> Joiner:
        if not isinstance(model, Model):
            raise ArgumentError(f"a Batcher takes a Model, not a {type(model).__name__}")
        joiner = Joiner(model.inputs, model.outputs, model._options.buckets)
        options, is_plan = model._options, isinstance(model._source, Plan)
        has_range = is_plan or options.dims or options.shapes or options.buckets  # or it widens
        if has_range and (most := joiner.most_rows or 0) < self._max_batch:
            raise ArgumentError(
                f"max_batch is {self._max_batch}, but the model takes at most {most} rows"
            )
        return joiner

    def _read(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> Request | Error:
        while True:
            model, joiner = self._model, self._joiner
            try:
                return joiner.request(model._caller.admit(arrays, named))
            except Error as error:
                if self._model is model:  # else it has just been replaced, and perhaps closed
                    return error

    def _drop_cancelled(self) -> None:
        for request in [each for each in self._queue if each.future.cancelled()]:
            self._take(request)

    def _take(self, request: Request) -> bool:
        """Whether the request is still wanted."""
        self._queue.remove(request)
        self._queued_rows -= request.rows
        is_wanted = request.future.set_running_or_notify_cancel()
        self._counts["cancelled"] += not is_wanted
        return is_wanted

    def _work(self) -> None:
        while requests := self._next_batch():
            self._serve(requests)

    def _next_batch(self) -> list[Request]:
        """Empty once there is nothing left to do."""
        with self._changed:
            self._running.discard(thread := threading.get_ident())
            while self._queue:
                group, is_full = self._oldest_group()
                delay = group[0].arrival + self._max_wait - time.perf_counter()
                if self._running and delay > 0 and not (is_full or self._closed):
                    self._changed.wait(delay)
                elif requests := list(filter(self._take, group)):
                    self._running.add(thread)
                    return requests
            self._workers -= 1
            return []

    def _oldest_group(self) -> tuple[list[Request], bool]:
        """The oldest request with those that can join it, and whether no more could."""
        oldest, *others = self._queue
        group, rows = [oldest], oldest.rows
        if self._may_join is False:
            return group, True
        for request in (each for each in others if each.kind == oldest.kind):
            if rows + request.rows > self._max_batch:
                return group, True
            group.append(request)
            rows += request.rows
        return group, rows >= self._max_batch

    def _serve(self, requests: list[Request]) -> None:
        """If a batch fails, each of its requests runs by itself, so that a bad one fails alone."""
        if len(requests) > 1:
            with contextlib.suppress(Exception):
                parted = self._run(requests)
                if self._may_join or self._shows_joining(requests, parted):
                    return self._deliver(requests, parted)
        for request in requests:
            try:
                self._deliver([request], self._run([request]))
            except Exception as error:
                with self._changed:
                    self._counts["failed"] += 1
                request.future._fail(error)

    def _run(self, requests: list[Request]) -> list[Arrays]:
        with self._model_lock:
            joiner = self._joiner
            if len(requests) == 1 and not self._queue:  # a call is quicker, with nothing to overlap
                results = self._model(*requests[0].arrays)
                return [[*results] if type(results) is tuple else [results]]
            future = self._model.submit(*(joined := joiner.join(requests)))
        results = future.result()
        return joiner.part(requests, joined, [*results] if type(results) is tuple else [results])

    def _shows_joining(self, requests: list[Request], parted: list[Arrays]) -> bool:
        """Whether each request has the same results by itself, and beside other neighbours."""
        alone = (result for request in requests for result in self._run([request])[0])
        pairs = zip(itertools.chain.from_iterable(parted), alone, strict=True)
        is_apart = not any(measure("", *pair, _ALONE).problem for pair in pairs)
        first, *rest = requests
        others = [self._joiner.filled_from(first, each) for each in rest]
        if is_apart and all(map(are_equal, others, rest)):
            return self._may_join is not False  # such a batch shows nothing of the next
        # With the same shapes the kernels are the same, unless new ones have just been compiled.
        if is_apart and any(
            not any(measure("", *pair, _BESIDE).problem for pair in self._twice(requests, others))
            for _ in range(3)
        ):
            self._may_join = self._may_join is not False
        elif self._may_join is not False:
            self._may_join = False
            logger.warning(
                "a request's results in a batch differ from its own, as the model mixes its rows "
                "or draws noise; so the batcher runs each request by itself"
            )
        return bool(self._may_join)

    def _twice(self, requests: list[Request], others: list[Request]) -> Iterator[tuple[Any, Any]]:
        """Each result of the first request: beside the rest, and beside `others` in their place."""
        return zip(self._run(requests)[0], self._run([requests[0], *others])[0], strict=True)

    def _deliver(self, requests: list[Request], parted: list[Arrays]) -> None:
        results = list(map(as_returned, requests, parted))
        with self._changed:
            self._counts["served"] += len(requests)
            self._batch_sizes[sum(each.rows for each in requests)] += 1
            self._latencies.extend(time.perf_counter() - each.arrival for each in requests)
        for request, result in zip(requests, results, strict=True):
            request.future.set_result(result)


def _check_limits(max_wait: object, **counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ArgumentError(f"{name} is a whole number from 1 up, not {count!r}")
    if not (isinstance(max_wait, numbers.Real) and 0 <= float(max_wait) < math.inf):
        raise ArgumentError(f"max_wait is a number of seconds from 0 up, not {max_wait!r}")
