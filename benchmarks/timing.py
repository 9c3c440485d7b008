"""Checks and times contenders on the GPU, in interleaved rounds."""

import contextlib
import fcntl
import gc
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch

Call = Callable[..., Any]
Inputs = tuple[Any, ...]
WARM_UP_ROUNDS, WARM_UP_PAUSE = 5, 0.5  # TensorRT-RTX compiles kernels in the background


@dataclass(frozen=True)
class Row:
    """Microseconds for one call."""

    total: float  # the median round, with its final wait
    fastest: float
    slowest: float
    host: float  # the median round, without that wait
    latency: float  # the median of the calls that are each waited for
    p99: float  # of those


class Contender:
    """A call, and an endless supply of its inputs. With `streams`, a call and a thread for each."""

    def __init__(self, inputs: Iterable[Inputs], *calls: Call, streams: Sequence[Any] = ()) -> None:
        self.inputs, self.calls = iter(inputs), calls
        self.threaded, self.streams = bool(streams), [*streams] or [torch.cuda.current_stream()]

    def check(self, verify: Callable[[Inputs, Any], None]) -> None:
        for call, stream in zip(self.calls * 3, self.streams * 3, strict=True):
            with torch.cuda.stream(stream):
                verify(given := next(self.inputs), call(*given))

    def burst(self, count: int) -> tuple[float, float]:
        """Seconds for each of that many calls: with a final wait, and without."""

        def run(call: Call, batch: list[Inputs], stream: Any) -> tuple[float, float, float]:
            start = time.perf_counter()
            for given in batch:
                call(*given)
            queued = time.perf_counter()
            stream.synchronize()
            return start, queued, time.perf_counter()

        starts, queued, ends = zip(*self._in_threads(run, count), strict=True)
        count *= len(self.calls)
        return (max(ends) - min(starts)) / count, (max(queued) - min(starts)) / count

    def latencies(self, count: int) -> list[float]:
        """Seconds from each of that many calls to its result."""

        def run(call: Call, batch: list[Inputs], stream: Any) -> list[float]:
            moments = [time.perf_counter()]
            for given in batch:
                call(*given)
                stream.synchronize()
                moments.append(time.perf_counter())
            return list(numpy.diff(moments))

        return list(itertools.chain(*self._in_threads(run, count)))

    def _in_threads(self, run: Call, count: int) -> list[Any]:
        batches = [list(itertools.islice(self.inputs, count)) for _ in self.calls]
        if not self.threaded:
            return [run(self.calls[0], batches[0], self.streams[0])]
        ready = threading.Barrier(len(self.calls))

        def work(call: Call, batch: list[Inputs], stream: Any) -> Any:
            with torch.cuda.stream(stream):
                ready.wait()
                return run(call, batch, stream)

        with ThreadPoolExecutor(len(self.calls)) as pool:
            return list(pool.map(work, self.calls, batches, self.streams))


def race(
    contenders: dict[str, Contender],
    verify: Callable[[Inputs, Any], None],
    calls: int,
    rounds: int,
    warm_up: int = WARM_UP_ROUNDS,
) -> dict[str, Row]:
    """Warm each up and check it. Then each makes a burst of `calls` in every round, and a third as
    many with a wait after each."""
    for _ in range(warm_up):
        for contender in contenders.values():
            contender.burst(calls)
        time.sleep(WARM_UP_PAUSE)
    check(contenders, verify)
    gc.collect()
    gc.freeze()  # or one contender would pay for a walk over all the others' objects
    bursts, waits = ({name: [] for name in contenders} for _ in range(2))
    for _ in range(rounds):
        for name, contender in contenders.items():
            contender.latencies(2)  # untimed, as the others have emptied the CPU's caches
            bursts[name].append(contender.burst(calls))
            waits[name] += contender.latencies(calls // 3)
    gc.unfreeze()
    check(contenders, verify)
    return {name: summarize(bursts[name], waits[name]) for name in contenders}


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Benchmarks that prepare side by side take turns in such a block."""
    with Path(__file__).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def on_gpu(call: Callable[[], object], count: int, rounds: int = 5) -> float:
    """The GPU's milliseconds for a call, in the best round. All are queued before it starts."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times, cycles = [], 0
    for _ in range(1 + rounds):
        began = time.perf_counter()
        torch.cuda._sleep(cycles)
        start.record()
        for _ in range(count):
            call()
        end.record()
        cycles = int(3e9 * (time.perf_counter() - began))
        end.synchronize()
        times.append(start.elapsed_time(end) / count)
    return min(times[1:])


def check(contenders: dict[str, Contender], verify: Callable[[Inputs, Any], None]) -> None:
    for name, contender in contenders.items():
        try:
            contender.check(verify)
        except AssertionError as error:
            error.add_note(f"The contender is {name!r}.")
            raise


def summarize(bursts: Sequence[tuple[float, float]], latencies: Sequence[float]) -> Row:
    totals, hosts = zip(*bursts, strict=True)
    seconds = statistics.median(totals), min(totals), max(totals), statistics.median(hosts)
    return Row(*(1e6 * float(each) for each in (*seconds, *numpy.percentile(latencies, (50, 99)))))
