"""`trtcy run`, on the CPU."""

import io
import logging
import os

import numpy
import onnx
import pytest

from tests import models, processes
from tests.models import mlp_result, values
from trtcy.cli import main

X = values(3, 8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.mlp(), "mlp.onnx")
    numpy.save("x.npy", X)
    numpy.save("doubles.npy", X.astype("float64"))
    numpy.save("objects.npy", numpy.array([{}]))
    (tmp_path / "half.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-9])
    (tmp_path / "empty").touch()
    onnx.save(models.pair(), "pair.onnx")
    numpy.savez("both.npz", b=2 * X, x=X)
    numpy.savez("unnamed.npz", X, X)
    numpy.savez("objects.npz", x=numpy.array([{}]))
    (tmp_path / "half.npz").write_bytes((tmp_path / "both.npz").read_bytes()[:-99])


def test_run_chooses_the_cpu_without_a_gpu():
    arguments = "run", "mlp.onnx", "--input", "x=x.npy", "--output", "out.npz"
    status, out, err = processes.command(*arguments, CUDA_VISIBLE_DEVICES="")
    assert (status, out) == (0, "Ran on cpu\n'y': float32[3, 8]\n")
    assert err.startswith('warning: trtcy: device="auto" chose the CPU (no GPU: ')
    assert err.count("\n") == 1
    numpy.testing.assert_array_equal(numpy.load("out.npz")["y"], mlp_result(X))


@pytest.mark.parametrize("saved", [X, X.astype(">f4"), numpy.asfortranarray(X)])
def test_arrays_as_people_save_them(saved):
    numpy.save("a=b.npy", saved)
    assert (
        main(["run", "mlp.onnx", "--input", "a=b.npy", "--output", "out", "--device", "cpu"]) == 0
    )
    numpy.testing.assert_array_equal(numpy.load("out")["y"], mlp_result(X))


def test_run_reads_what_it_writes(command):
    command.text("run mlp.onnx --device cpu --input x.npy --output first.npz")
    command.text("run mlp.onnx --device cpu --input first.npz --output second.npz")
    numpy.testing.assert_array_equal(numpy.load("second.npz")["y"], mlp_result(mlp_result(X)))


def test_bfloat16_survives_an_npz(command):
    negate = models.graph([("Neg", "x", "y")], {"x": [3, 8]}, {"y": [3, 8]}, dtype="bfloat16")
    onnx.save(negate, "neg.onnx")
    numpy.save("x.npy", X.astype("bfloat16"))
    command.text("run neg.onnx --device cpu --input x.npy --output first.npz")
    command.text("run neg.onnx --device cpu --input x=first.npz --output second.npz")
    numpy.testing.assert_array_equal(numpy.load("second.npz")["y"].view("bfloat16"), X)


@pytest.mark.parametrize(
    "given", ["both.npz", "x=both.npz b=both.npz", "x=x.npy b.npz", "b=b.npz x=one.npz", "more.npz"]
)
def test_inputs_from_an_npz(command, given):
    numpy.savez_compressed("b.npz", b=numpy.asfortranarray(2 * X).astype(">f4"))
    numpy.savez("one.npz", X)
    numpy.savez("more.npz", x=X, labels=numpy.array([{}]), b=2 * X)
    command.text(f"run pair.onnx --device cpu --output out.npz --input {given}")
    numpy.testing.assert_array_equal(numpy.load("out.npz")["difference"], -X)


def test_a_warning_shows_without_verbose_and_its_names_stay_text(command):
    numpy.savez("typo.npz", **{"x": X, "B\x1b[2J": X})
    status, _, err = command("run pair.onnx --device cpu --input typo.npz b=x.npy")
    assert status == 0
    assert err.startswith("warning: trtcy: 'typo.npz' also holds ['B")
    assert "\x1b" not in err


def test_only_verbose_shows_the_rest_of_the_log(command, monkeypatch):
    def execute(options):
        logging.getLogger("trtcy").info("a step")
        logging.getLogger("trtcy.tensorrt").warning('node \x1b[2J needs precision="fp32"')

    monkeypatch.setattr("trtcy.cli.run.execute", execute)
    warning = "warning: trtcy.tensorrt: node \\x1b[2J needs --precision fp32\n"
    assert command("run mlp.onnx") == (0, "", warning)
    assert command("run mlp.onnx -v") == (0, "", f"trtcy: a step\n{warning}")


def test_outputs_that_go_to_stdout_are_not_mixed_with_the_report(tmp_path):
    os.mkfifo("pipe")
    script = """
    os.dup2(os.open("pipe", os.O_WRONLY), 1)
    from trtcy.cli import main
    sys.exit(main("run mlp.onnx --device cpu --input x.npy --output pipe".split()))
    """
    process = processes.start(script)
    written = (tmp_path / "pipe").read_bytes()
    assert processes.finish(process) == (0, "", "Ran on cpu\n'y': float32[3, 8]\n")
    assert b"Ran on" not in written
    numpy.testing.assert_array_equal(numpy.load(io.BytesIO(written))["y"], mlp_result(X))


def test_names_stay_text(capsys):
    names = "a=\x1b[2Jb", "file"
    onnx.save(models.graph([("Neg", *names)], {names[0]: [3, 8]}, {names[1]: [3, 8]}), "odd.onnx")
    command = ["run", "odd.onnx", "--device", "cpu"]
    assert main([*command, "--input", f"{names[0]}=x.npy", "--output", "out.npz"]) == 0
    numpy.testing.assert_array_equal(numpy.load("out.npz")["file"], -X)
    assert main(command) == 1
    assert "\x1b" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.onnx", "No such file"),
        ("empty", "is empty"),
        (".", "Is a directory"),
        ("mlp.onnx", "input 'x' is missing"),
        ("mlp.onnx --input z=x.npy", "is not NAME=FILE for any of 'x'"),
        ("mlp.onnx --input x=x.npy --input x=x.npy", "given twice"),
        ("mlp.onnx --input x=absent.npy", "absent.npy"),
        ("mlp.onnx --input x=doubles.npy", "takes float32, not float64"),
        ("mlp.onnx --input x=objects.npy", "not a usable .npy or .npz file"),
        ("mlp.onnx --input x=half.npy", "not a usable .npy or .npz file"),
        ("mlp.onnx --input x=empty", "not a usable .npy or .npz file"),
        ("mlp.onnx --input x=x.npy --output absent/out.npz", "absent/out.npz"),
        ("mlp.onnx --input x=x.npy --output mlp.onnx", "would replace"),
        ("mlp.onnx --input x=x.npy --output x.npy", "would replace"),
        ("mlp.onnx --input objects.npz", "not a usable .npy or .npz file"),
        ("mlp.onnx --input half.npz", "not a usable .npy or .npz file"),
        ("mlp.onnx --input both.npz --output both.npz", "would replace"),
        ("pair.onnx --input unnamed.npz", "holds ['arr_0', 'arr_1'], and none of 'x'"),
        ("pair.onnx --input both.npz b=x.npy", "'b' is given twice"),
        ("pair.onnx --input x.npy", "names no input; give NAME=x.npy"),
        ("mlp.onnx --device tpu", "device is"),
    ],
)
def test_mistake_gives_one_message(arguments, message, capsys):
    assert main(["run", "--device", "cpu", *arguments.split()]) == 1
    err = capsys.readouterr().err
    assert (err.count("\n"), message in err) == (1, True)
