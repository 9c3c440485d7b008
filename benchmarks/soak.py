"""Makes a million checked calls from eight threads, while two more load, refit and close.

Then it loads, runs and closes a model 100 times with the collector off. Fails if a result is wrong,
or if memory grows.
"""

import argparse
import contextlib
import ctypes
import gc
import importlib.util
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy
import psutil
import torch

import trtcy
from benchmarks import common
from tests import models

CALLS, BURST, CYCLES, PAUSE_SECONDS = 1_000_000, 25, 100, 1
ROLES = ["stays"] * 4 + ["refitted"] * 2 + ["replaced"] * 2  # the model that each thread calls
THREADS = len(ROLES)
BATCHES = (1, 2, 3, 5, 8, 13, 21, 34, 55, 64)
TOLERANCE = 32 << 20  # of each memory, in either part
WEIGHTS = {"w1": models.W1, "w2": models.W2}, {"w1": models.W2, "w2": -models.W1}
Shared = trtcy.SharedArrayTensorData


class Kind(NamedTuple):
    """A way to call: how it makes an input, on which stream, and how it joins the results."""

    make: Callable[[numpy.ndarray], Any]
    join: Callable[[list], numpy.ndarray]
    stream: Callable[[], Any] = contextlib.nullcontext
    submits: bool = False


def kinds() -> Iterator[Kind]:
    """One thread's, with streams of its own."""

    def from_torch(results: list) -> numpy.ndarray:
        return torch.cat(results).cpu().numpy()

    def from_own(results: list) -> numpy.ndarray:
        return numpy.concatenate([each.to_numpy() for each in results])

    def to_gpu(x: numpy.ndarray) -> torch.Tensor:
        return torch.from_numpy(x).to("cuda")

    yield Kind(numpy.copy, numpy.concatenate)
    yield Kind(numpy.copy, numpy.concatenate, submits=True)
    yield Kind(torch.from_numpy, from_torch)
    yield Kind(lambda x: Shared(x.shape, x).to_device(), from_own)
    yield Kind(to_gpu, from_torch)
    for stream in torch.cuda.Stream(), torch.cuda.Stream():
        yield from [Kind(to_gpu, from_torch, lambda stream=stream: torch.cuda.stream(stream))] * 2
    if importlib.util.find_spec("cupy") and hasattr(torch, "version"):
        import cupy

        side = cupy.cuda.Stream(non_blocking=True)
        yield Kind(cupy.asarray, lambda results: cupy.concatenate(results).get(), lambda: side)


def build(label: str) -> trtcy.Plan:
    return trtcy.build(models.mlp(label=label), dims={"batch": (1, 8, max(BATCHES))}, refit=True)


class Soak:
    """Three models: one that stays, one that is refitted, and one that is replaced and closed."""

    def __init__(self, other_plans: bool = False) -> None:
        self.plan = build("first")
        self.replacements = [build("even"), build("odd")] if other_plans else [self.plan] * 2
        self.models = {role: trtcy.load(self.plan) for role in dict.fromkeys(ROLES)}
        self.calls = [0] * THREADS
        self.refits = self.loads = 0
        self.start, self.done = threading.Barrier(THREADS + 2), threading.Event()

    def call(self, thread: int, count: int) -> None:
        """Until all the threads together have made `count` calls."""
        draw, role, supplies = random.Random(thread), ROLES[thread], []
        for kind in kinds():
            arrays = [models.values(batch, 8) for batch in BATCHES * 2]
            expected = [[models.mlp_result(x, **each) for each in WEIGHTS] for x in arrays]
            with kind.stream():
                supplies.append((kind, list(zip(map(kind.make, arrays), expected, strict=True))))
        self.start.wait(60)
        while (sum(self.calls) < count or not self.calls[thread]) and not self.done.is_set():
            kind, supply = draw.choice(supplies)
            model, burst = self.models[role], draw.choices(supply, k=BURST)
            try:
                with kind.stream():
                    given = [x for x, _ in burst]
                    joined = kind.join(
                        list(model.map(given) if kind.submits else map(model, given))
                    )
            except trtcy.ClosedError:
                assert role == "replaced"
                continue
            check(joined, [expected for _, expected in burst], role == "refitted")
            self.calls[thread] += BURST

    def refit(self) -> None:
        self.start.wait(60)
        while not self.done.wait(PAUSE_SECONDS if self.refits else 0):
            self.refits += 1
            self.models["refitted"].refit(WEIGHTS[self.refits % 2])

    def replace(self) -> None:
        self.start.wait(60)
        while not self.done.wait(PAUSE_SECONDS if self.loads else 0):
            self.loads += 1
            new = trtcy.load(self.replacements[self.loads % 2])
            old, self.models["replaced"] = self.models["replaced"], new
            old.close()

    def run(self, calls: int, sample: Callable[[], object]) -> None:
        """Raises the first error of any thread."""
        with ThreadPoolExecutor(THREADS + 2) as pool:
            callers = [pool.submit(self.call, each, calls) for each in range(THREADS)]
            others = [pool.submit(self.refit), pool.submit(self.replace)]
            try:
                while not all(each.done() for each in callers):
                    for each in callers + others:
                        if each.done():
                            each.result()
                    sample()
                    time.sleep(0.1)
            finally:
                self.done.set()
        for each in callers + others:
            each.result()


def check(joined: numpy.ndarray, expected: list, either: bool) -> None:
    """Each result is exactly that of the first weights, or if `either`, wholly of the second."""
    starts = numpy.cumsum([0] + [len(each[0]) for each in expected[:-1]])
    right = numpy.zeros(len(expected), bool)
    for version in range(1 + either):
        rows = (joined == numpy.concatenate([each[version] for each in expected])).all(axis=1)
        right |= numpy.logical_and.reduceat(rows, starts)
    assert right.all(), f"calls {numpy.flatnonzero(~right)} of a burst are wrong"


def memory() -> tuple[int, int]:
    """The bytes in use on the host, which include the pinned ones, and on the GPU."""
    free, total = torch.cuda.mem_get_info()
    return psutil.Process().memory_info().rss, total - free


def heap() -> int:
    """The bytes that malloc has given out. It may keep more, which are free."""

    class Info(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    (mallinfo := ctypes.CDLL(None).mallinfo2).restype = Info
    counts = mallinfo().counts
    return counts[4] + counts[7]  # hblkhd and uordblks


def is_flat(label: str, before: numpy.ndarray, after: numpy.ndarray) -> bool:
    host, device = (after - before) / (1 << 20)
    print(f"{label}: host {host:+.1f} MiB, device {device:+.1f} MiB", flush=True)
    return max(after - before) <= TOLERANCE


def cycle(plan: trtcy.Plan) -> numpy.ndarray:
    x = models.values(8, 8)
    given = torch.from_numpy(x).to("cuda")
    with trtcy.load(plan) as model:
        for _ in range(4):
            for y in model(x), model(given).cpu().numpy(), model.submit(x).result():
                assert (y == models.mlp_result(x)).all()
    return numpy.array(memory())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("calls", nargs="?", type=int, default=CALLS)
    parser.add_argument(
        "--other-plans", action="store_true", help="replace with a plan that no open model has"
    )
    options = parser.parse_args()
    print(common.machine(), flush=True)
    soak, calls, samples, start = Soak(options.other_plans), options.calls, [], time.monotonic()

    def sample() -> None:
        samples.append((4 * sum(soak.calls) // calls, *memory(), heap()))
        if len(samples) % 100 == 0:
            host, device, in_heap = (each >> 20 for each in samples[-1][1:])
            used = f"MiB on the host {host}, in its heap {in_heap}, on the GPU {device}"
            print(
                f"{time.monotonic() - start:.0f} s: {sum(soak.calls):,} calls; {used}", flush=True
            )

    soak.run(calls, sample)
    print(
        f"{sum(soak.calls):,} right results in {time.monotonic() - start:.0f} s, "
        f"beside {soak.refits} refits and {soak.loads} loads"
    )
    quarters = [numpy.median([each[1:] for each in samples if each[0] == n], 0) for n in range(4)]
    print("MiB by quarter, of host, device and heap:", (numpy.array(quarters) / 2**20).round(1))
    flat = is_flat("From the second quarter to the last", quarters[1][:2], quarters[3][:2])
    for role, model in soak.models.items():
        print(role, model.report(), flush=True)
        model.close()
    gc.disable()
    used = [cycle(soak.plan) for _ in range(CYCLES)]
    return 0 if is_flat(f"From cycle 1 to {CYCLES}", used[0], used[-1]) and flat else 1


if __name__ == "__main__":
    sys.exit(main())
