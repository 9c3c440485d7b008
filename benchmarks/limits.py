"""Times building and reading models of 1 to 24 times MiniLM's size, and notes their peak memory.

The largest is past 2 GiB. Fails unless each step's cost for a byte, at ten times the size, is
within 1.5 times that of a model of half that size. With a GPU, it also loads and checks each plan.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import onnx

import trtcy
from tests import models

# A table of 15 MB, six of which are MiniLM's 90 MB:
ROWS, WIDTH, TABLES = 9_766, 384, 6
FACTORS, GROWTH, REPEATS = (1, 5, 10, 24), 1.5, 3


def write_model(folder: Path, tables: int) -> int:
    """The sum of a row from each table, whose first column numbers the rows. Returns its size."""
    nodes = [("Gather", f"table{index}", "x", f"row{index}") for index in range(tables)]
    nodes.append(("Sum", *(node[-1] for node in nodes), "y"))
    model = models.graph(nodes, {"x": ("int64", [2])}, {"y": [2, WIDTH]})
    random = numpy.random.default_rng(0)
    with (folder / "weights").open("wb") as file:
        for index in range(tables):
            (table := random.random((ROWS, WIDTH), "float32"))[:, 0] = numpy.arange(ROWS)
            tensor = model.graph.initializer.add(
                name=f"table{index}", dims=table.shape, data_type=onnx.TensorProto.FLOAT
            )
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in ("location", "weights"), ("offset", file.tell()):
                tensor.external_data.add(key=key, value=str(value))
            file.write(table)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return file.tell()


def take_step(step: str, folder: Path, tables: int) -> None:
    """Print the seconds, and the peak bytes of this process or of its builder."""
    start = time.perf_counter()
    if step == "build":
        trtcy.build(folder / "model.onnx").save(folder / "model.plan")
    elif step == "read":
        trtcy.Plan.load(folder / "model.plan")
    else:
        y = trtcy.load(folder / "model.plan", cache=False)([7, ROWS - 1])
        assert y[:, 0].tolist() == [7 * tables, (ROWS - 1) * tables]
    seconds = time.perf_counter() - start
    # Unlike ru_maxrss, this does not carry over from the parent.
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(
        json.dumps(
            [seconds, max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) << 10]
        )
    )


def main() -> int:
    from trtcy.backend import supports_device

    steps = ["build", "read"] + ["load"] * supports_device("CUDA")
    per_byte = {}
    for factor in FACTORS:
        with tempfile.TemporaryDirectory() as folder:
            size = write_model(Path(folder), tables := TABLES * factor)
            for step in steps:
                command = [sys.executable, "-m", "benchmarks.limits", step, folder, str(tables)]
                runs = range(1 if step == "build" else REPEATS)
                costs = [json.loads(subprocess.check_output(command)) for _ in runs]
                seconds, peak = cost = numpy.median(costs, axis=0)
                print(
                    f"{size / 1e6:,.0f} MB, {step}: {seconds:.2f} s, {peak / 1e6:,.0f} MB",
                    flush=True,
                )
                per_byte[step, factor] = cost / size
    return int(any((per_byte[step, 10] > GROWTH * per_byte[step, 5]).any() for step in steps))


if __name__ == "__main__":
    if sys.argv[1:]:
        take_step(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    else:
        sys.exit(main())
