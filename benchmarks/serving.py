"""Times all-MiniLM-L6-v2 as a service calls it: with buckets, and through a `Batcher`.

On a GPU, a missed target fails it. `--device cpu` only shows the figures.
"""

import argparse
import asyncio
import itertools
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import numpy

import trtcy
from benchmarks import common, timing
from examples.minilm import BUCKETS, DIMS, fetch

CLIENTS = 64
Arrays = tuple[numpy.ndarray, ...]
random = numpy.random.default_rng(0)


def sentences(rows: int) -> Arrays:
    """Their lengths are log-normal around 18 tokens."""
    lengths = random.lognormal(numpy.log(18), 0.6, (rows, 1)).astype(int).clip(3, 256)
    mask = (numpy.arange(lengths.max()) < lengths).astype("int64")
    return random.integers(2000, 20000, mask.shape) * mask, mask, numpy.zeros_like(mask)


def one_by_one(call: Callable[..., object], requests: list[Arrays]) -> numpy.ndarray:
    """The milliseconds of each."""
    moments = [time.perf_counter()]
    for request in requests:
        call(*request)
        moments.append(time.perf_counter())
    return 1e3 * numpy.diff(moments)


async def concurrently(submit: Callable[..., Awaitable], requests: list[Arrays]) -> list[float]:
    """The requests a second, and the longest stall of the event loop in milliseconds."""

    async def client(own: list[Arrays]) -> None:
        for request in own:
            await submit(*request)

    moments = [time.perf_counter()]
    clients = asyncio.gather(*(client(requests[at::CLIENTS]) for at in range(CLIENTS)))
    while not clients.done():
        await asyncio.sleep(1e-3)  # without a pause, it would keep the GIL from the batcher
        moments.append(time.perf_counter())
    await clients
    stall = max(end - start for start, end in itertools.pairwise(moments))
    return [len(requests) / (moments[-1] - moments[0]), 1e3 * stall]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, help="a local copy of MiniLM")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--requests", type=int, default=600)
    options = parser.parse_args()
    path, on_gpu = fetch(options.folder, "onnx/model.onnx"), options.device != "cpu"
    mixed = [sentences(random.integers(1, 17)) for _ in range(options.requests)]
    single = [sentences(1) for _ in range(5 * options.requests)]
    print(common.machine() if on_gpu else "The CPU path")
    with (
        trtcy.load(path, device=options.device, dims=DIMS) as plain,
        trtcy.load(path, device=options.device, buckets=BUCKETS) as model,
        trtcy.Batcher(model, max_batch=BUCKETS["batch_size"][-1]) as batcher,
    ):
        model.warm_up()
        plain(*mixed[0])
        with timing.alone():
            before, padded = model.report().captures, one_by_one(model, mixed)
            print(f"{model.report().captures - before} captures after the warm-up")
            first, _, warm = (one_by_one(plain, mixed).mean() for _ in range(3))
        futures = [batcher.submit(*request) for request in single[:CLIENTS]]
        for request, future in zip(single, futures, strict=False):
            numpy.testing.assert_allclose(future.result(), plain(*request), atol=5e-2)
        with timing.alone():
            direct = one_by_one(model, single)
            alone = one_by_one(lambda *x: batcher.submit(*x).result(), single[: options.requests])
            rate, stall = asyncio.run(concurrently(batcher.submit, single))
        print(
            f"ms a call: {padded.mean():.2f} with buckets; without, {first:.2f} and then {warm:.2f}"
        )
        print(f"ms a sentence: {direct.mean():.3f} alone, {1e3 / rate:.3f} in {batcher.report()}")
    figures = [  # each with its least and its most
        ("ms at the 99th percentile, with buckets", numpy.percentile(padded, 99), 0, 2),
        ("times the speed of a warm model without buckets", warm / padded.mean(), 1.3, numpy.inf),
        ("times that of its first pass", first / padded.mean(), 10, numpy.inf),
        (f"times the rate, for {CLIENTS} clients", rate * direct.mean() / 1e3, 5, numpy.inf),
        ("ms for the longest stall of their loop", stall, 0, 10),
        ("ms more for one client", numpy.median(alone) - numpy.median(direct), -numpy.inf, 0.2),
    ]
    missed = [on_gpu and not least <= value <= most for _, value, least, most in figures]
    for (text, value, *_), is_missed in zip(figures, missed, strict=True):
        print(f"{value:8.2f} {text}{': MISSES its target' * is_missed}")
    return any(missed)


if __name__ == "__main__":
    sys.exit(main())
