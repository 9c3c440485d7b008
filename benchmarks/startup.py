"""Times `load` to MiniLM's first result in a new process, with an empty cache and a warm one.

Fails unless warm takes under a quarter of cold.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import common
from examples.minilm import DIMS, fetch

ROUNDS, TARGET = 3, 0.25
# The time includes starting CUDA, opening TensorRT, and trtcy's own imports.
SCRIPT = f"""
import sys, time, numpy, trtcy
ids = numpy.arange(2000, 2128).reshape(4, 32)
start = time.perf_counter()
model = trtcy.load(sys.argv[1], cache=sys.argv[2], dims={DIMS})
states = model(ids, numpy.ones_like(ids), numpy.zeros_like(ids))
print(time.perf_counter() - start)
assert numpy.isfinite(states).all() and model.report().builds == (sys.argv[3] == "cold")
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a local copy of the model")
    path = fetch(parser.parse_args().folder, "onnx/model.onnx")
    print(common.machine())
    times: dict[str, list[float]] = {"cold": [], "warm": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            for state, found in times.items():
                command = [sys.executable, "-c", SCRIPT, path, cache, state]
                found.append(float(subprocess.check_output(command)))
    for state, found in times.items():
        print(f"{state}: {statistics.median(found):.2f} s ({min(found):.2f} to {max(found):.2f})")
    ratio = statistics.median(times["warm"]) / statistics.median(times["cold"])
    print(f"warm / cold: {ratio:.2f}")
    return 0 if ratio < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
