"""Times what the check of a new engine adds to a start, and what a repair costs.

Fails if the check adds over half to a cold start, or over a tenth to a warm start or a steady call.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import trtcy
from benchmarks import common, networks, timing, zoo
from examples.minilm import DIMS, REPOSITORY, fetch

TARGETS = {"cold": 1.5, "warm": 1.1, "call": 1.1}  # the tenth is for the noise of timing
# A start includes starting CUDA, opening TensorRT, and trtcy's own imports.
SCRIPT = """
import json, sys, time, numpy, trtcy
path, dims, cache, verify = json.loads(sys.argv[1])
if "batch" in dims:
    inputs = [numpy.random.default_rng(0).standard_normal((4, 3, 224, 224), "float32")]
else:
    ids = numpy.arange(2000, 2128).reshape(4, 32)
    inputs = [ids, numpy.ones_like(ids), numpy.zeros_like(ids)]
start = time.perf_counter()
model = trtcy.load(path, cache=cache, dims=dims, verify=verify)
model(*inputs)
first, calls, report = time.perf_counter() - start, [], model.report()
assert report.checks == (verify and report.builds) and not report.repairs
while not report.builds and time.perf_counter() - start < first + 1.5:
    before = time.perf_counter()
    model(*inputs)
    calls.append(time.perf_counter() - before)
model.close()
print(json.dumps([first, numpy.median(calls[len(calls) // 2 :] or [0])]))
"""


def starts(path: Path, dims: dict[str, tuple[int, ...]], rounds: int) -> bool:
    """Each start is a new process."""
    times: dict[tuple[str, bool], list[float]] = {}
    for verify in [False, True] * rounds:
        with tempfile.TemporaryDirectory() as cache:
            for state in "cold", "warm":
                command = [
                    sys.executable,
                    "-c",
                    SCRIPT,
                    json.dumps([str(path), dims, cache, verify]),
                ]
                first, call = json.loads(subprocess.check_output(command))
                times.setdefault((state, verify), []).append(first)
            times.setdefault(("call", verify), []).append(call)
    met = True
    for state, target in TARGETS.items():
        without, checked = (statistics.median(times[state, each]) for each in (False, True))
        print(
            f"  {state}: {without:.4g} s, {checked:.4g} s with the check ({checked / without:.2f})"
        )
        met &= checked / without <= target
    return met


def repair() -> None:
    """Of a model that TensorRT-RTX 1.6 miscompiles on Hopper."""
    source, x = (
        networks.ProductAfterAttention().cuda().half(),
        torch.randn(8, 128, 384).cuda().half(),
    )
    ways, seconds = {}, {}
    for name, verify in ("unchecked", False), ("checked", True):
        start = time.perf_counter()
        ways[name] = trtcy.torch.compile(source, (x,), weights="frozen", cache=False, verify=verify)
        seconds[name] = time.perf_counter() - start
    contenders = {name: timing.Contender(iter(lambda: (x,), None), ways[name]) for name in ways}
    with timing.alone():
        rows = timing.race(contenders, lambda given, y: None, 200, 7)
    for name, row in rows.items():
        with torch.no_grad():
            error = float((ways[name](x) - source(x)).abs().max() / source(x).abs().max())
        report = ways[name].report()
        print(
            f"  {name}: ready in {seconds[name]:.0f} s, with {report.builds} builds and "
            f"{report.repairs} repairs; {row.total:.0f} µs a call; off by {error:.2g}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("minilm", type=Path, nargs="?", help=f"a copy of {REPOSITORY}")
    parser.add_argument("--folder", type=Path, help="with copies of the hub's repositories")
    parser.add_argument("--rounds", type=int, default=3, help="how many times to start each")
    parser.add_argument("--only", choices=("starts", "repair"))
    options, met = parser.parse_args(), True
    print(common.machine())
    torch.set_grad_enabled(False)
    if options.only != "repair":
        minilm = fetch(options.minilm, "onnx/model.onnx")
        with tempfile.TemporaryDirectory() as folder:
            resnet50 = networks.trained_resnet50(options.folder)
            zoo.export(resnet50, zoo.images(2), path := Path(folder, "model.onnx"))
            with timing.alone():
                print("MiniLM")
                met &= starts(minilm, DIMS, options.rounds)
                print("ResNet-50")
                met &= starts(path, {"batch": (1, 8, 32)}, options.rounds)
    if options.only != "starts":
        print("A batched product after attention")
        repair()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
