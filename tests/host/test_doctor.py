"""A machine that lacks something: the errors, and `trtcy doctor`."""

import json

import pytest

import trtcy
from tests import models, processes
from trtcy.cache import Cache, entry_name


def findings(*arguments, prelude="", **environment):
    script = f"{prelude}\nfrom trtcy.cli import main; sys.exit(main())"
    status, out, err = processes.run(script, "doctor", "--json", *arguments, **environment)
    problems = {e["subject"]: e["text"] for e in json.loads(out) if e["state"] == "problem"}
    assert (status, err.count("\n")) == (bool(problems),) * 2
    return problems, out


def test_it_shows_every_problem_at_once(tmp_path):  # F7
    (tmp_path / "file").touch()
    problems, _ = findings(
        CUDA_VISIBLE_DEVICES="", TRTCY_LIBRARY="/absent", TRTCY_CACHE_DIR=str(tmp_path / "file")
    )
    assert problems["GPU"].startswith("no GPU: the NVIDIA driver")
    assert "could not open /absent (from TRTCY_LIBRARY)" in problems["TensorRT"]
    assert "set TRTCY_CACHE_DIR" in problems["cache"]


def test_too_old_a_driver():  # F7
    old = """
from cuda.bindings import driver
driver.cuInit = lambda flags: (0,)
driver.cuDriverGetVersion = lambda: (0, 11080)
"""
    assert "supports CUDA 11.8, and trtcy needs 12.0; update it" in findings(prelude=old)[0]["GPU"]


def test_no_library():  # F7
    problems, _ = findings(prelude="sys.modules['tensorrt_rtx_libs'] = None")
    assert "TensorRT was not found. Install tensorrt-rtx-cu12-libs" in problems["TensorRT"]


def test_another_packages_library_came_first(tmp_path):  # F7
    name = "libtensorrt_rtx.so.1"
    rival = processes.compile_cpp("", tmp_path / name, "-shared", f"-Wl,-soname,{name}")
    prelude = f"import ctypes; ctypes.CDLL({str(rival)!r})\n"
    message = f"another package has loaded {rival}, so this process cannot use /"
    assert message in findings(prelude=prelude)[0]["TensorRT"]
    assert message in processes.run(prelude + "trtcy.build(models.mlp(2))")[2]
    assert "TensorRT" not in findings(prelude="import tensorrt_rtx_libs")[0]


def test_it_counts_and_clears_the_cache(tmp_path):
    Cache.choose(tmp_path).put(entry_name("plan"), bytes(3 << 20))
    (tmp_path / "notes.txt").touch()
    assert "has 1 entries, 3 of 10240 MiB" in findings(TRTCY_CACHE_DIR=str(tmp_path))[1]
    assert "has 0 entries" in findings("--clear-cache", TRTCY_CACHE_DIR=str(tmp_path))[1]
    assert (tmp_path / "notes.txt").exists()
    assert "TensorRT-RTX 1.6" in processes.command("doctor")[1]


def test_unusable_plugins(tmp_path):  # F5
    (text := tmp_path / "notes.so").write_text("no library")
    for plugins, error, message in (
        ([tmp_path / "absent.so"], FileNotFoundError, r"absent\.so"),
        ([text], trtcy.LibraryError, r"could not open .*notes\.so"),
        ([3], trtcy.ArgumentError, "plugins is a list of paths"),
    ):
        with pytest.raises(error, match=message):
            trtcy.build(models.mlp(2), plugins=plugins)
    source = 'extern "C" void setLoggerFinder(void*) {}'
    hollow = processes.compile_cpp(source, tmp_path / "hollow.so", "-shared", "-fPIC")
    err = processes.run("trtcy.build(models.mlp(2), plugins=sys.argv[1])", hollow)[2]
    assert f"LibraryError: cannot load the plugins of {hollow}: loadLibrary failed" in err


def test_an_operator_that_needs_a_plugin():  # F5
    model = models.graph([("Twist", "x", "y")], {"x": [2]}, {"y": [2]})
    with pytest.raises(trtcy.BuildError, match=r"node 0 'twist0' \(Twist\)"):
        trtcy.Network.from_onnx(model)
    model.graph.node[0].op_type, model.graph.node[0].domain = "Relu", "com.example"
    with pytest.raises(trtcy.UnsupportedError, match=r"'twist0' .* domain 'com\.example'"):
        trtcy.Network.from_onnx(model)
