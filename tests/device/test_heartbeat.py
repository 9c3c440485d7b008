"""Nothing that takes long holds the GIL."""

import itertools
import threading
import time

import pytest

import trtcy
from tests import models
from tests.device.tensors import on_gpu, stall


@pytest.mark.isolated
def test_another_thread_runs_during_every_long_step():  # S5
    beats, done, spans = [], threading.Event(), {}

    def beat():
        while not done.wait(0.002):
            beats.append(time.monotonic())

    def watch(name, function, *arguments, behind=None):
        if behind is not None:
            stall(1)
            behind(given)
        start = time.monotonic()
        result = function(*arguments)
        spans[name] = start, time.monotonic()
        return result

    given, weights = on_gpu(models.values(4, 8)), {"w1": models.W1, "w2": models.W2}
    (thread := threading.Thread(target=beat)).start()
    try:
        plan = watch("build", lambda: trtcy.build(models.mlp(4), refit=True))
        watch("context", watch("engine", trtcy.Engine, plan).create_context)
        model = watch("load", lambda: trtcy.load(plan, cache=False))
        watch("wait", lambda: model(given, out=models.values(4, 8)), behind=model)
        watch("release", model.release_scratch, behind=model)
        watch("refit", model.refit, weights, behind=model)
        watch("close", model.close, behind=model)
    finally:
        done.set()
        thread.join()

    long = {name: (start, end) for name, (start, end) in spans.items() if end - start > 0.6}
    assert long.keys() >= {"wait", "release", "refit", "close"}
    for name, (start, end) in long.items():
        moments = [start, *(each for each in beats if start < each < end), end]
        assert max(b - a for a, b in itertools.pairwise(moments)) < (end - start) / 2, name
