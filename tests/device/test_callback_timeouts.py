"""A callback that waits for a thread that waits for it gets an error, and nothing hangs."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import trtcy
from tests import models
from tests.device.contexts import assert_runs
from tests.device.tensors import assert_equal, on_gpu, stall
from tests.models import W1, W2, mlp_result, values

pytestmark = pytest.mark.timeout(120, method="thread")

X, WEIGHTS = values(2, 8), {"w1": W1, "w2": W2}
GIVES_UP = "waited 2 s for another thread"


class Once:
    """A profiler that does `action` at its first report."""

    def __init__(self, action):
        self.action = action

    def report_layer_time(self, name, milliseconds):
        action, self.action = self.action, lambda: None
        action()


def build(label):
    return trtcy.build(models.mlp(label=label), dims={"batch": (1, 4, 8)}, refit=True)


@pytest.fixture(scope="module")
def plan():
    return build("first")


@pytest.fixture
def turns(plan):
    if plan.line != "rtx":
        pytest.skip("only TensorRT-RTX's enqueues take turns")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as threads:
        yield threads


@pytest.fixture
def scene(plan, stream):
    """A `profiled` model, and an `other` of its plan whose every call is an enqueue."""
    with (
        trtcy.load(plan) as profiled,
        trtcy.load(plan, graphs=False) as other,
        other.engine.create_context() as context,
        other.engine.create_inspector(context) as inspector,
    ):
        given = on_gpu(X)
        for array in X, given:  # or a rival would stop at the making of its lane
            assert_equal(other.submit(array).result(), mlp_result(X))
        yield SimpleNamespace(
            profiled=profiled,
            other=other,
            call=lambda: assert_equal(other(given), mlp_result(X)),
            host_call=lambda: assert_equal(other(X), mlp_result(X)),
            submit=lambda: assert_equal(other.submit(X).result(), mlp_result(X)),
            refit=lambda: other.refit(WEIGHTS),
            close=other.close,
            enqueue=lambda: assert_runs(context, stream),
            close_context=context.close,
            inspect=inspector.get_engine_information,
            close_inspector=inspector.close,
            own_refit=lambda: profiled.refit(WEIGHTS),
            own_refitter=lambda: trtcy.Refitter(profiled.engine).refit(WEIGHTS),
            detach=lambda: setattr(profiled, "profiler", None),
        )


def assert_gives_up(scene, pool, rivals, action):
    def meddle():
        for name in rivals:
            jobs.append(pool.submit(getattr(scene, name)))
            time.sleep(1)  # for it to come as far as it can
        getattr(scene, action)()

    jobs = []
    scene.profiled.profiler = Once(meddle)
    with pytest.raises(trtcy.ConcurrencyError, match=GIVES_UP):
        scene.profiled(X)
    for job in jobs:
        job.result()
    assert_equal(scene.profiled(X), mlp_result(X))


@pytest.mark.parametrize("action", ["detach", "own_refitter"])
def test_beside_a_refit_of_its_own_model(scene, pool, action):
    assert_gives_up(scene, pool, ["own_refit"], action)
    getattr(scene, action)()


@pytest.mark.parametrize(
    ("rivals", "action"),
    [
        ("call", "call"),
        ("call", "refit"),
        ("call refit", "host_call"),
        ("submit", "submit"),
        ("enqueue", "close_context"),
        ("enqueue inspect", "close_inspector"),
    ],
)
def test_beside_threads_that_wait_for_their_turn(turns, scene, pool, rivals, action):
    assert_gives_up(scene, pool, rivals.split(), action)
    getattr(scene, action)()


def test_a_close_that_gives_up_leaves_the_model_open(turns, scene, pool):
    assert_gives_up(scene, pool, ["submit"], "close")
    scene.submit()
    scene.close()
    with pytest.raises(trtcy.ClosedError):
        scene.call()


def test_two_threads_whose_callbacks_call_each_others_model(turns, plan, pool):
    def crossing(model):
        return Once(lambda: (ready.wait(30), model(X)))

    ready = threading.Barrier(2)
    with trtcy.load(plan) as first, trtcy.load(build("second")) as second:
        first.profiler, second.profiler = crossing(second), crossing(first)
        errors = [job.exception() for job in [pool.submit(first, X), pool.submit(second, X)]]
        assert any(errors)
        assert all(GIVES_UP in str(error) for error in errors if error)
        for model in first, second:
            assert_equal(model(X), mlp_result(X))


def test_closing_does_not_wait_for_the_thread_in_a_futures_callback(turns, scene):
    def when_done(future):
        notified.set()
        inside.wait(30)
        scene.enqueue()
        done.set()

    notified, inside, done = threading.Event(), threading.Event(), threading.Event()
    scene.profiled.profiler = Once(lambda: (inside.set(), scene.close()))
    given = on_gpu(X)
    stall(1)
    scene.other.submit(given).add_done_callback(when_done)
    assert notified.wait(30)
    assert_equal(scene.profiled(X), mlp_result(X))
    assert done.wait(30)


def test_it_waits_for_a_thread_that_ends_soon(mlp, plan, pool):
    def call():
        jobs.append(pool.submit(mlp, given))
        assert inside.wait(30)
        assert_equal(mlp(given), mlp_result(X))

    given, inside, jobs = on_gpu(X), threading.Event(), []
    mlp.profiler = Once(lambda: (inside.set(), time.sleep(0.2)))
    with trtcy.load(plan) as model:
        model.profiler = Once(call)
        assert_equal(model(X), mlp_result(X))
    assert_equal(jobs[0].result(), mlp_result(X))
