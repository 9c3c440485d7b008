"""Ctrl-C during each kind of wait for the GPU."""

import gc
import pickle
import signal
import threading
import types

import pytest

import trtcy
from tests import models, processes, standins
from tests.device.contexts import stall_on
from tests.device.tensors import assert_equal, on_gpu, torch
from tests.models import W1, W2, mlp_result, values

SECONDS = 1.5


@pytest.fixture(scope="module")
def plan():
    return trtcy.build(models.mlp(4), refit=True)


def interrupt(wait):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            wait()
            timer.join()  # Python raises it here at the latest
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def read_back(it):
    target = trtcy.SharedArrayTensorData.empty((4, 8), "float32")
    target.request_readback(bool, it.given)
    return target


def wait_for_event(it):
    (event := trtcy.Event()).record(it.stream)
    event.synchronize()


AT_ONCE = {
    "a stream": lambda it: it.stream.synchronize(),
    "an event": wait_for_event,
    "a future": lambda it: it.model.submit(it.given).result(),
    "map": lambda it: list(it.model.map([it.given] * 6)),
    "a readback": lambda it: read_back(it).to_numpy(),
    "a device tensor": lambda it: read_back(it).to_device(stream=it.stream).synchronize(),
}
AFTERWARDS = {
    "a call": lambda it: it.model(it.given, out=values(4, 8)),
    "release_scratch": lambda it: it.model.release_scratch(),
    "a refit": lambda it: it.model.refit({"w1": W2, "w2": W1}),
    "close": lambda it: it.model.close(),
}


def go_through(name, plan):
    x = values(4, 8)
    it = types.SimpleNamespace(model=trtcy.load(plan), stream=trtcy.Stream(), given=on_gpu(x))
    with torch.cuda.stream(torch.cuda.ExternalStream(it.stream.handle)):
        for _ in range(3):
            it.model.submit(it.given).result()
        stall_on(it.stream, SECONDS)
        queued = it.model(it.given)
        interrupt(lambda: (AT_ONCE | AFTERWARDS)[name](it))
        assert it.stream.query() == (name in AFTERWARDS)
        assert_equal(queued, mlp_result(x))
        if name != "close":
            expected = mlp_result(x, *((W2, W1) if name == "a refit" else ()))
            assert_equal(it.model(it.given), expected)
            assert_equal(pickle.loads(pickle.dumps(it.model))(x), expected)


@pytest.mark.parametrize("name", AT_ONCE | AFTERWARDS)
def test_ctrl_c_leaves_all_usable_and_nothing_behind(name, plan, pytestconfig):
    counted = standins.live if pytestconfig.getoption("standins") else dict
    gc.collect()
    before = counted()
    go_through(name, plan)
    assert processes.eventually(lambda: (gc.collect(), counted())[1] == before), counted()
