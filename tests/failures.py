"""Runs a scenario on the stand-ins while its first, its second, then each later call fails.

`python -m tests.failures SCENARIO STATUS FOLDER STRIDE` forks a process for each turn, so that
it starts CUDA afresh and a crash spoils no other. It prints the number of turns.
"""

import contextlib
import faulthandler
import gc
import importlib
import itertools
import logging
import os
import sys
import tempfile
import traceback
from pathlib import Path

import numpy

import trtcy
from tests import models, processes, standins
from tests.device.tensors import assert_equal, blank, on_gpu, torch
from tests.models import W1, W2, mlp_result, values

STICKY, PAST_THE_END, HANG_SECONDS = 700, 3, 60
POOL_STREAMS = 5  # which last as long as the process
Shared = trtcy.SharedArrayTensorData


def save_plans(folder):
    sizes = {"rows": (1, 2, 4), "columns": (1, 4, 8)}, {"rows": (3, 90, 160), "columns": 128}
    for name, source, options in (
        ("mlp", models.mlp(), {"dims": {"batch": (1, 4, 64)}, "refit": True}),
        ("pair", models.pair(), {"dims": sizes}),
        ("reshape", models.reshape(), {"shapes": {"s": [(1, 1), (3, 4), (6, 12)]}}),
        ("nonzero", models.nonzero(), {}),
    ):
        trtcy.build(source, isolate=False, **options).save(folder / name)


class Trial:
    """Counts the calls that are made inside it, and fails one of them."""

    def __init__(self, folder, turn, status):
        self.folder, self.calls_left, self.status = folder, turn, status

    def __call__(self, step, *arguments, **named):
        """The step may raise once the failure has come, and must then work at the second try."""
        standins.fail_in_turn(self.calls_left, self.status)
        try:
            return step(*arguments, **named)
        except trtcy.Error as error:
            assert standins.failed_in_turn(), error
        finally:
            self.calls_left = standins.fail_in_turn(-1, 0)
        return step(*arguments, **named)

    def load(self, name):
        return trtcy.load(self.folder / name, cache=False)

    def check(self, result, expected):
        if not self.is_broken() or isinstance(result, numpy.ndarray):  # or torch would raise
            assert_equal(result, expected)
        else:
            trtcy.Stream()

    def is_broken(self):
        return self.status == STICKY and standins.failed_in_turn()


def load(trial):
    model, x = trial(trial.load, "mlp"), values(2, 8)
    trial.check(trial(model, x), mlp_result(x))
    trial(model.close)


def build(trial):
    with tempfile.TemporaryDirectory() as cache:
        model = trial(trtcy.load, models.mlp(), cache=cache, isolate=False)
        for x in values(1, 8), values(5, 8):
            trial.check(trial(model, x), mlp_result(x))
        trial(model.close)


def call_with_host_arrays(trial):
    model = trial.load("pair")
    for shape in [(2, 3)] * 3 + [(160, 128)] * 2:  # mapped, then copied
        x, b = values(*shape), values(*shape)
        trial.check(trial(model, x, b)[1], x - b)


def call_with_device_arrays(trial):
    model, stream = trial.load("mlp"), trtcy.Stream()
    arrays = [values(4, 8) for _ in range(6)]
    given, outs = list(map(on_gpu, arrays)), [blank(4, 8) for _ in arrays]
    for index in 0, 0, 0, 1, 2, 3, 4:  # enqueued, captured, replayed and relayed
        trial(model, given[index], out=outs[index])
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        trial(model, arrays[5], out=outs[5])
        trial.check(outs[5], mlp_result(arrays[5]))
    trial(model.release_scratch)
    for x, y in zip(arrays[:5], outs, strict=False):
        trial.check(y, mlp_result(x))


def call_with_own_arrays(trial):
    model, x = trial.load("mlp"), values(4, 8)
    y = trial(model, trial(Shared(x.shape, x).to_device))
    target = trial(Shared.empty, x.shape, x.dtype)
    trial(lambda: (target.request_readback(bool, y), target.synchronize()))
    trial.check(target.to_numpy(), mlp_result(x))
    trial.check(trial(y.to_numpy), mlp_result(x))


def call_with_late_shapes(trial):
    reshape, nonzero, x, many = (
        trial.load("reshape"),
        trial.load("nonzero"),
        values(12),
        values(3000),
    )
    for shape in (3, 4), (2, 6):
        trial.check(trial(reshape, x, shape), -x.reshape(shape))
    trial.check(trial(nonzero, many)[0], numpy.array(many.nonzero()))


def call_in_a_capture(trial):
    model, x = trial.load("mlp"), values(4, 8)
    given, out, graph = on_gpu(x), blank(4, 8), torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, torch.cuda.ExternalStream((stream := trtcy.Stream()).handle)):
            trial(model, given, out=out)
    except RuntimeError:  # as after a failure among torch's own operators, the capture is spoiled
        assert standins.failed_in_turn()
        trial.check(model(given), mlp_result(x))
        return
    graph.replay()
    stream.close()
    trial.check(out, mlp_result(x))


def submit(trial):
    model = trial.load("pair")
    batches = [(values(160, 128), values(160, 128)) for _ in range(3)]
    results = trial(lambda: list(model.map(batches)))
    for (x, b), (total, _) in zip(batches, results, strict=True):
        trial.check(total, x + b)
    pinned = [Shared(x.shape, x).to_aligned() for x in (*batches[0], *batches[1])]
    trial(lambda: model.submit(*pinned[:2], out=pinned[2:]).result())
    trial.check(pinned[2].to_numpy(), sum(batches[0]))


def refit(trial):
    model, x = trial.load("mlp"), values(4, 8)
    given = on_gpu(x)
    before = [model(given) for _ in range(3)]
    trial(model.refit, {"w1": W2, "w2": W1})
    trial.check(model(given), mlp_result(x, W2, W1))
    trial(model.refit, models.mlp(w1=-W1))
    trial.check(model(given), mlp_result(x, -W1))
    trial.check(before[-1], mlp_result(x))


def close(trial):
    model, x = trial.load("mlp"), values(4, 8)
    given, out = on_gpu(x), blank(4, 8)
    for _ in range(3):
        model(given, out=out)
    queued, future = model(given), model.submit(x)
    trial(model.close)
    trial.check(queued, mlp_result(x))
    if future.exception() is None:
        trial.check(future.result(), mlp_result(x))


def context(trial):
    engine, stream = trial(trtcy.Engine, trial.folder / "mlp"), trial(trtcy.Stream)
    context, x, out = trial(engine.create_context), values(2, 8), blank(2, 8)
    trial(context.set_input_shape, "x", x.shape)
    trial(context.set_tensor_address, "x", on_gpu(x))
    trial(context.set_tensor_address, "y", out)
    trial(context.enqueue, stream)
    trial(context.set_tensor_address, "x", None)
    assert trial(lambda: engine.create_inspector(context).layers)
    for step in engine.close, context.close, stream.synchronize:
        trial(step)
    trial.check(out, mlp_result(x))


SCENARIOS = {
    each.__name__: each
    for each in (
        load,
        build,
        call_with_host_arrays,
        call_with_device_arrays,
        call_with_own_arrays,
        call_with_late_shapes,
        call_in_a_capture,
        submit,
        refit,
        close,
        context,
    )
}


def assert_nothing_is_left():
    trtcy.DeviceTensorData.empty(0)
    wanted = dict.fromkeys([*standins.LIVE, "pinned_bytes"], 0) | {"streams": POOL_STREAMS}
    standins.fail("cuMemHostAlloc", 2, times=-1)

    def left():
        gc.collect()
        try:  # running out of pinned memory empties its pool
            Shared.empty(3 << 20, "uint8")
        except MemoryError:
            return standins.live() | {"pinned_bytes": standins.count("pinned_bytes")}

    assert processes.eventually(lambda: left() == wanted, 10), left()


def assert_broken(use, *arguments):
    try:
        use(*arguments)
    except trtcy.CudaError as error:
        assert "must be restarted" in str(error), error
    else:
        raise AssertionError(f"{use} did not tell of the fault")


def take_turn(scenario, trial):
    """The status for the process to exit with."""
    try:
        scenario(trial)
    except RuntimeError as error:  # torch's, or trtcy's
        if not trial.is_broken():
            raise
        assert "must be restarted" in str(error) or not isinstance(error, trtcy.Error), error
    if trial.is_broken():
        assert_broken(trial.load, "mlp")
        assert_broken(trtcy.Stream)
    else:
        assert_nothing_is_left()
    return 0 if standins.failed_in_turn() else PAST_THE_END


def import_for(scenario, folder):
    """Import once what each turn would import again, as a turn without a failure shows."""
    reading, writing = os.pipe()
    if os.fork() == 0:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        with contextlib.suppress(Exception):  # the turns report it
            take_turn(scenario, Trial(folder, -1, 0))
        with os.fdopen(writing, "w") as pipe:
            print(*sys.modules, file=pipe)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        names = pipe.read().split()
    os.wait()
    for name in names:
        with contextlib.suppress(ImportError):  # an extension may add modules that have no file
            importlib.import_module(name)


def main(name, status, folder, stride):
    logging.disable()
    import_for(SCENARIOS[name], Path(folder))
    gc.freeze()
    failed = 0
    for turn in itertools.count(0, int(stride)):
        if os.fork() == 0:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            try:
                code = take_turn(SCENARIOS[name], Trial(Path(folder), turn, int(status)))
            except Exception:
                print(f"{standins.failed_in_turn()} failed:", traceback.format_exc(), flush=True)
                code = 1
            # A real exit is slow, and matters only after a fault.
            (sys.exit if int(status) == STICKY else os._exit)(code)
        code = os.waitstatus_to_exitcode(os.wait()[1])
        if code == PAST_THE_END or failed == 5:
            print(turn)
            return failed
        if code:
            failed += 1
            print(f"turn {turn} ended with status {code}", flush=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
