"""Measures what `import trtcy` takes beyond NumPy, and the host memory for loading a 1 GiB plan.

Fails unless the first is under 30 ms, and the second has room for just one copy of the plan.
"""

import select
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import psutil

import trtcy
from benchmarks import common
from tests import models

IMPORT_SECONDS, COPIES = 0.03, 1.25  # the quarter is for the context and its kernels
IMPORT = """
import time, numpy
start = time.perf_counter()
import trtcy
print(time.perf_counter() - start)
"""
# The small model comes first, so that CUDA and TensorRT have started.
LOAD = """
import sys, numpy, psutil, trtcy
from benchmarks import common
trtcy.load(common.small_plan())(numpy.zeros((8, 64), "float32"))
print(psutil.Process().memory_info().rss, flush=True)
model = trtcy.load(sys.argv[1], cache=False)
assert model(numpy.array([7, 200_000]))[:, 0].tolist() == [7, 200_000]
print(psutil.Process().memory_info().rss)
"""


def large_plan() -> trtcy.Plan:
    """A table of 1 GiB, whose rows start with their own numbers."""
    table = numpy.random.default_rng(0).random((1 << 18, 1 << 10), "float32")
    table[:, 0] = numpy.arange(len(table))
    ports = {"x": ("int64", [2])}, {"y": [2, table.shape[1]]}
    return trtcy.build(models.graph([("Gather", "table", "x", "y")], *ports, {"table": table}))


def watch_load(path: Path) -> tuple[int, int]:
    """The host memory that another process takes to load a plan: at the peak, and afterwards."""
    with psutil.Popen([sys.executable, "-c", LOAD, path], stdout=subprocess.PIPE) as child:
        before = peak = int(child.stdout.readline())
        while not select.select([child.stdout], [], [], 0.002)[0]:
            peak = max(peak, child.memory_info().rss)
        return peak - before, int(child.stdout.readline()) - before


def main() -> int:
    print(common.machine())
    command = [sys.executable, "-c", IMPORT]
    seconds = statistics.median(float(subprocess.check_output(command)) for _ in range(9))
    print(f"import trtcy: {seconds * 1e3:.1f} ms")
    with tempfile.TemporaryDirectory() as folder:
        large_plan().save(path := Path(folder, "large.plan"))
        peak, kept = (each / path.stat().st_size for each in watch_load(path))
    print(f"Loading 1 GiB: {peak:.2f} copies in host memory at the peak, {kept:.2f} afterwards")
    return 0 if seconds < IMPORT_SECONDS and peak <= COPIES else 1


if __name__ == "__main__":
    sys.exit(main())
