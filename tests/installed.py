"""Tries an installed trtcy, with nothing of the checkout on the path. `.ci/packages` runs it."""

import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import onnx

import trtcy

CHECKOUT, PACKAGE = Path(__file__).parents[1], Path(trtcy.__file__).parent
MODEL = """
<ir_version: 10, opset_import: ["" : 20]>
double (float[batch, 8] x) => (float[batch, 8] y) { y = Add(x, x) }
"""


def check_files():
    assert PACKAGE.is_relative_to(sys.prefix)
    for source, target in (
        (CHECKOUT / "trtcy", PACKAGE),
        (CHECKOUT / "include", trtcy.get_include()),
    ):
        names = [path.relative_to(source) for path in source.rglob("*.*")]
        names = [name for name in names if name.suffix not in (".pyc", ".pyx", ".so")]
        missing = [name for name in names if not (target / name).exists()]
        assert names and not missing, missing


def check_commands(folder):
    def command(line):
        script = Path(sys.prefix, "bin", "trtcy")
        return subprocess.check_output([script, *line.split()], cwd=folder)

    onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
    numpy.save(folder / "x.npy", x := numpy.arange(16, dtype="float32").reshape(2, 8))
    command("run model.onnx --input x.npy --output y.npz")
    assert (numpy.load(folder / "y.npz")["y"] == 2 * x).all()
    command("build model.onnx --dims 1:2:4 --fp16")
    assert json.loads(command("inspect model.plan --json"))["facts"]["kind"] == "plan"
    if importlib.util.find_spec("pygraphviz"):
        command("inspect model.onnx --html page.html")
        assert "<svg" in (folder / "page.html").read_text()


def check_extension(folder):
    sys.path.append(str(CHECKOUT))  # trtcy is imported already
    importlib.import_module("tests.extension").build(folder)
    subprocess.run([sys.executable, "-c", "from client import repeat"], cwd=folder, check=True)


if __name__ == "__main__":
    check_files()
    with tempfile.TemporaryDirectory() as name:
        check_commands(Path(name))
        check_extension(Path(name))
