"""Watches the host's memory over calls of ever new shapes, and counts the threads of many models.

Fails if the memory grows by 2 GB, or is still growing in the second half of the calls.
"""

import argparse
import sys
import time

import numpy
import psutil

import trtcy
from benchmarks import common
from tests import models

MOST_BYTES, MOST_LATE_GROWTH = 2e9, 1.15
ROWS, LENGTH, WIDTH, MODELS = 64, 512, 64, 30


def two_layers(weights: numpy.ndarray) -> bytes:
    nodes = [("MatMul", "x", "w1", "a"), ("Relu", "a", "b"), ("MatMul", "b", "w2", "y")]
    shape, named = ["rows", "length", WIDTH], {"w1": weights[0], "w2": weights[1]}
    return models.graph(nodes, {"x": shape}, {"y": shape}, named).SerializeToString()


def load(weights: numpy.ndarray) -> trtcy.Model:
    return trtcy.load(two_layers(weights), dims={"rows": (1, 8, ROWS), "length": (1, 64, LENGTH)})


def levels_off(calls: int) -> bool:
    random, process = numpy.random.default_rng(0), psutil.Process()
    weights, pool = models.values(2, WIDTH, WIDTH), models.values(ROWS * LENGTH, WIDTH)
    expected = numpy.maximum(pool @ weights[0], 0) @ weights[1]
    with load(weights) as model:
        model(pool[None, :8])
        start, began, growth = process.memory_info().rss, time.perf_counter(), []
        for number, (rows, length) in enumerate(
            random.integers(1, (ROWS + 1, LENGTH + 1), (calls, 2))
        ):
            y = model(pool[: rows * length].reshape(rows, length, WIDTH))
            assert (y[-1, -1] == expected[rows * length - 1]).all()
            if number % 50 == 0:
                growth.append(process.memory_info().rss - start)
            if (number + 1) % (calls // 10) == 0:
                peak = max(growth[-calls // 500 :]) / 1e9
                print(f"up to {peak:.2f} GB beyond the start, by call {number + 1:,}", flush=True)
        seconds, report = time.perf_counter() - began, model.report()
    peaks = [max(each) for each in numpy.array_split(growth, 10)]
    print(f"{calls:,} calls, {1e3 * seconds / calls:.1f} ms each; {report}")
    return max(peaks) < MOST_BYTES and max(peaks[5:]) <= MOST_LATE_GROWTH * max(peaks[:5])


def many_models() -> None:
    def open_one() -> trtcy.Model:
        (model := load(models.values(2, WIDTH, WIDTH)))(models.values(2, 8, WIDTH))
        return model

    process, opened = psutil.Process(), [open_one() for _ in range(MODELS)]
    threads, size, start = process.num_threads(), process.memory_info().rss, time.perf_counter()
    for model in opened:
        model.close()
    print(
        f"{MODELS} open models: {threads} threads and {size / 1e9:.1f} GB; they close in "
        f"{time.perf_counter() - start:.1f} s, which leaves {process.num_threads()} threads"
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=50_000)
    parser.add_argument("--only", choices=("shapes", "models"))
    options = parser.parse_args()
    print(common.machine())
    is_bounded = options.only == "models" or levels_off(options.calls)
    if options.only != "shapes":
        many_models()
    return not is_bounded


if __name__ == "__main__":
    sys.exit(main())
