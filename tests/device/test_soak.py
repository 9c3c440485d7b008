"""A short form of `benchmarks.soak`, and what it needs of a capture."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import trtcy
from tests import models, processes, standins
from tests.device.contexts import assert_runs
from tests.device.tensors import assert_equal, stall


def test_threads_call_while_others_load_refit_and_close():
    script = """
    from benchmarks.soak import Soak
    (soak := Soak()).run(4000, lambda: None)
    print(sum(soak.calls) >= 4000 and all(soak.calls), soak.refits > 0, soak.loads > 0)
    """
    assert processes.run(script) == (0, "True True True\n", "")


def test_the_soak_notices_a_result_that_mixes_two_weights():
    from benchmarks.soak import check

    old, new = numpy.zeros((2, 8)), numpy.ones((2, 8))
    check(numpy.concatenate([old, new]), [(old, new)] * 2, True)
    for wrong, either in ([old, new], False), ([old[:1], new, new[:1]], True):
        with pytest.raises(AssertionError, match="of a burst are wrong"):
            check(numpy.concatenate(wrong), [(old, new)] * 2, either)


@pytest.mark.standins_only
def test_no_thread_captures_while_a_refit_waits_for_the_gpu():
    mlp = trtcy.load(models.mlp(2))  # with fixed shapes, no graph ages
    other, x = trtcy.load(models.mlp(2), refit=True), models.values(2, 8)
    with ThreadPoolExecutor(1) as pool:
        waits = standins.count("cuCtxSynchronize")
        stall(1)
        refit = pool.submit(other.refit, {"w1": models.W2, "w2": models.W1})
        assert processes.eventually(lambda: standins.count("cuCtxSynchronize") > waits)
        for _ in range(3):
            assert_equal(mlp(x), models.mlp_result(x))
        assert mlp.report().captures == 0
        refit.result()
    for _ in range(200):
        mlp(x)
    assert mlp.report().captures == 1


@pytest.mark.parametrize("nested", [False, True])
def test_no_capture_meets_an_enqueue_of_another_engine(nested):
    mlp = trtcy.load(models.mlp(2))  # with fixed shapes, no graph ages
    entered, resume, x = threading.Event(), threading.Event(), models.values(2, 8)

    def call_without_a_graph():
        for _ in range(3):
            assert_equal(mlp(x), models.mlp_result(x))
        assert mlp.report().captures == 0

    class Held(trtcy.LayerProfile):
        def report_layer_time(self, name, milliseconds):
            entered.set()
            call_without_a_graph() if nested else resume.wait(60)

    context = trtcy.Engine(trtcy.build(models.mlp(2))).create_context()
    context.profiler = Held()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(assert_runs, context, trtcy.Stream())
        try:
            assert entered.wait(60)
            if not nested:
                call_without_a_graph()
        finally:
            resume.set()
        run.result()
    for _ in range(600):
        mlp(x)
    assert mlp.report().captures == 1


@pytest.mark.gpu_only
def test_models_capture_and_enqueue_side_by_side():
    script = """
    from benchmarks import soak
    soak.PAUSE_SECONDS, soak.Soak.replace = 0.05, lambda self: self.start.wait(60)
    (busy := soak.Soak()).run(60_000, lambda: None)
    print(busy.models["refitted"].report().captures > 100)
    """
    assert processes.run(script) == (0, "True\n", "")
