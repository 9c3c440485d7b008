"""Failures of every call in turn, of the disk, and of the GPU itself."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import trtcy
from tests import failures, models, processes
from tests.device.tensors import assert_equal
from tests.models import mlp_result, values

UNKNOWN, OUT_OF_MEMORY = 999, 2


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    failures.save_plans(folder := tmp_path_factory.mktemp("plans"))
    return folder


@pytest.mark.standins_only
@pytest.mark.in_turn
@pytest.mark.timeout(900)
@pytest.mark.parametrize("status", [UNKNOWN, OUT_OF_MEMORY, failures.STICKY])
@pytest.mark.parametrize("scenario", failures.SCENARIOS)
def test_each_call_fails_in_turn(scenario, status, plans, pytestconfig):
    stride = pytestconfig.getoption("stride") * (1 if status == UNKNOWN else 5)
    command = [sys.executable, "-m", "tests.failures", scenario, status, plans, stride]
    ended = subprocess.run(
        list(map(str, command)), env=processes.environment(), capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, ""), ended.stdout
    assert int(ended.stdout) > 50


def test_each_write_fails_in_turn(tmp_path, monkeypatch, caplog):
    """A model loads and widens without the cache, whichever step of whichever write fails."""
    calls, x = [], values(3, 8)

    def failing(real):
        def method(path, *arguments, **named):
            if path.is_relative_to(folder) and "rb" not in arguments:
                calls.append(real)
                if len(calls) == turn:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(path, *arguments, **named)

        return method

    for name in "mkdir", "open", "replace":
        monkeypatch.setattr(Path, name, failing(getattr(Path, name)))
    turn = 0
    while len(calls) >= turn:
        turn, folder = turn + 1, tmp_path / str(turn)
        calls.clear()
        with trtcy.load(models.mlp(), cache=folder, isolate=False) as model:
            assert_equal(model(x), mlp_result(x))
        assert list(folder.rglob("*.part")) == []
    assert turn > 8
    assert "could not write to the cache: [Errno 28]" in caplog.text


LOAD = """
x = models.values(2, 8)
with trtcy.load(models.mlp(2), cache=sys.argv[1]) as model:
    print(model.report().builds, (model(x) == models.mlp_result(x)).all())
"""


def test_a_disk_that_fills_in_the_middle_of_a_file(tmp_path, mlp_plan):
    (old := tmp_path / "old.plan").write_bytes(b"old")
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    trtcy.build(models.mlp(2)).save(sys.argv[2])
except OSError as error:
    print(error.filename)
"""
    status, out, err = processes.run(script + LOAD, tmp_path, old, PYTHONDONTWRITEBYTECODE="1")
    assert (status, out) == (0, f"{old}\n1 True\n"), err
    assert "could not write to the cache" in err
    assert (old.read_bytes(), list(tmp_path.rglob("*.part"))) == (b"old", [])


@pytest.mark.parametrize("filled", [False, True])
def test_a_read_only_cache(tmp_path, filled):
    if filled:
        trtcy.load(models.mlp(2), cache=tmp_path).close()
    before = sorted(tmp_path.rglob("*"))
    for path in [*before, tmp_path]:
        path.chmod(0o555)
    # The superuser may write anywhere, until it gives up that right.
    script = """
import ctypes
libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)()
assert libc.capget(header, sets) == 0
sets[0] &= ~2  # CAP_DAC_OVERRIDE
assert libc.capset(header, sets) == 0
"""
    status, out, err = processes.run(script + LOAD, tmp_path)
    assert (status, out) == (0, f"{int(not filled)} True\n"), err
    assert filled or "could not write to the cache" in err
    assert sorted(tmp_path.rglob("*")) == before


def test_each_entry_is_damaged_in_turn(tmp_path):
    def load():
        with trtcy.load(models.mlp(2), cache=tmp_path, isolate=False) as model:
            assert_equal(model(x), mlp_result(x))
            return model.report().builds

    x = values(2, 8)
    assert load() == 1
    for entry in sorted(tmp_path.glob("*/[!.]*.*")):
        whole = entry.read_bytes()
        flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
        for damaged in b"", whole[: len(whole) // 2], flipped, bytes(len(whole)):
            entry.write_bytes(damaged)
            assert load() == (entry.suffix == ".plan")
            assert entry.read_bytes() != damaged


def test_after_a_fault_on_the_gpu_each_call_says_so(mlp_plan, tmp_path, pytestconfig):
    if hasattr(pytestconfig, "workerinput") and not pytestconfig.getoption("standins"):
        pytest.skip("a fault can hang the stalls of other processes on this GPU; run it without -n")
    script = """
from tests.device.tensors import blank
from tests.failures import assert_broken
model, stream, x = trtcy.load(sys.argv[1]), trtcy.Stream(), models.values(2, 8)
engine, given, out = model.engine, blank(2, 8), blank(2, 8)
context, array = engine.create_context(), trtcy.SharedArrayTensorData(x.shape, x).to_device()
for batch in range(1, 9):  # which leaves TensorRT-RTX with kernels to compile
    model(x), model(given, out=out), model(models.values(batch, 8))
context.set_input_shape("x", x.shape)
context.set_tensor_address("x", 1 << 20)
context.set_tensor_address("y", out)
assert_broken(lambda: (context.enqueue(stream), stream.synchronize()))
for use in (
    lambda: model(x),
    lambda: model(given, out=out),
    lambda: model(models.values(50, 8)),
    lambda: model.submit(x).result(),
    lambda: trtcy.load(sys.argv[1]),
    lambda: context.enqueue(stream),
    engine.create_context,
    array.to_numpy,
    stream.query,
):
    assert_broken(use)
print("told", end="")
if sys.argv[2] == "close":
    for each in context, engine, model, stream:
        each.close()
sys.exit(7)
"""
    mlp_plan.save(path := tmp_path / "mlp.plan")
    for ending in "close", "exit":
        status, out, err = processes.run(script, path, ending)
        assert (status, out) == (7, "told"), err
        assert "Traceback" not in err
