"""Watches host and device memory over 100,000 calls of each of several kinds.

Fails if the peak of either grows by more than 1 MiB, which is about 10 bytes a call. An argument
chooses the kinds whose names contain it.
"""

import contextlib
import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterator

import numpy
import psutil
import torch

import trtcy
from benchmarks import common
from trtcy import SharedArrayTensorData as Shared

CALLS, WARM_UP_SECONDS, TOLERANCE = 100_000, 6, 1 << 20


def peak(call: Callable[[object], object], inputs: list, calls: int) -> numpy.ndarray:
    """The most host and device memory in use during that many calls."""
    process, samples = psutil.Process(), []
    for index in range(calls):
        y = call(x := inputs[index % len(inputs)])
        if index % 250 == 0 or index == calls - 1:
            free, total = torch.cuda.mem_get_info()
            samples.append((process.memory_info().rss, total - free))
    common.check(*(torch.from_dlpack(each).cpu().numpy() for each in (x, y)))
    return numpy.max(samples, axis=0)


def growth(call: Callable[[object], object], inputs: list) -> numpy.ndarray:
    deadline = time.monotonic() + WARM_UP_SECONDS
    before = peak(call, inputs, 20_000)
    while time.monotonic() < deadline:
        before = peak(call, inputs, 20_000)
    return peak(call, inputs, CALLS) - before


@contextlib.contextmanager
def rebinding(plan: trtcy.Plan) -> Iterator[Callable[[torch.Tensor], torch.Tensor]]:
    def call(x: torch.Tensor) -> torch.Tensor:
        context.set_tensor_address("x", x)
        context.set_tensor_address("y", y := torch.empty_like(x))
        context.enqueue(torch.cuda.current_stream())
        return y

    with trtcy.Engine(plan).create_context() as context:
        context.set_input_shape("x", (common.BATCH, common.WIDTH))
        yield call


@contextlib.contextmanager
def mapping(plan: trtcy.Plan, batches: list) -> Iterator[Callable[[object], object]]:
    """One endless `map`, which keeps in step with `peak`'s own cycle of the batches."""
    with trtcy.load(plan) as model:
        results = model.map(itertools.cycle(batches))
        yield lambda x: next(results)


@contextlib.contextmanager
def round_trips(plan: trtcy.Plan) -> Iterator[Callable[[Shared], Shared]]:
    def call(x: Shared) -> Shared:
        y = Shared.empty(x.shape, x.dtype)
        y.request_readback(bool, model(x.to_device()))
        y.synchronize()
        return y

    with trtcy.load(plan) as model:
        yield call


def main(only: str = "") -> int:
    plan = common.small_plan()
    mixed = [torch.randn(batch, common.WIDTH, device="cuda") for batch in (1, 3, 8, 20)]
    scattered = [torch.randn_like(mixed[2]) for _ in range(20_000)]
    roomy = common.small_plan(256)
    pageable = [torch.randn(batch, common.WIDTH).numpy() for batch in (8, 200, 256, 3)]
    pinned = [Shared(x.shape, x).to_aligned() for x in pageable]
    plain = functools.partial(trtcy.load, graphs=False)
    workloads = {
        "torch, mixed batches": (trtcy.load, mixed),
        "torch, new addresses": (trtcy.load, scattered),
        "NumPy, mixed batches": (trtcy.load, [x.cpu().numpy() for x in mixed]),
        "torch, graphs=False": (plain, mixed[:1]),
        "torch, graphs=False, mixed batches": (plain, mixed),
        "a context, rebound for each run": (rebinding, scattered),
        "map, pageable batches": (lambda _: mapping(roomy, pageable), pageable),
        "map, pinned batches": (lambda _: mapping(roomy, pinned), pinned),
        "to_device, a call and a readback": (lambda _: round_trips(roomy), pinned),
    }
    print(common.machine())
    flat = True
    for name, (load, inputs) in workloads.items():
        if only not in name:
            continue
        with load(plan) as call:
            host, device = growth(call, inputs)
        print(f"{name}: host {host / 1024:+.0f} KiB, device {device / 1024:+.0f} KiB")
        flat &= max(host, device) <= TOLERANCE
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
