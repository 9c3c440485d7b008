"""Threads that share a compiled module or its source."""

import threading
from concurrent.futures import ThreadPoolExecutor

import trtcy
from tests.frameworks.common import Function, assert_close, mlp, nn, randn, torch

PATIENCE = 30  # seconds


class Pause(torch.overrides.TorchFunctionMode):
    """Stops its thread at the first `tanh`, with no state that a forward pass could see."""

    def __init__(self):
        super().__init__()
        self.reached, self.resume = threading.Event(), threading.Event()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.tanh:
            self.reached.set()
            self.was_resumed = self.resume.wait(PATIENCE)
        return function(*args, **kwargs or {})

    def start(self, pool, call, *args):
        def run():
            with self:
                return call(*args)

        future = pool.submit(run)
        assert self.reached.wait(PATIENCE)
        return future


def dropping():
    source = Function(lambda self, x: self.layer(self.drop(torch.tanh(x))))
    source.drop = nn.Dropout()
    return source


def test_threads_may_make_the_first_call_together():
    source, inputs = mlp(), [randn(6, 8) for _ in range(8)]
    compiled = trtcy.torch.compile(source)
    with ThreadPoolExecutor(4) as pool, torch.no_grad():
        results = list(pool.map(torch.no_grad()(compiled), inputs))
        assert_close(results, [source(x) for x in inputs])
    assert (compiled.report().exports, compiled.report().in_torch) == (1, 0)


def test_the_call_that_ends_first_does_not_turn_training_back_on():
    source, x = dropping(), randn(6, 8)
    compiled, pauses = trtcy.torch.compile(source, mode="eval"), (Pause(), Pause())
    with ThreadPoolExecutor(2) as pool:
        futures, results = [pause.start(pool, compiled, x) for pause in pauses], []
        for pause, future in zip(pauses, futures, strict=True):
            pause.resume.set()
            results.append(future.result())
    assert source.training and source.drop.training
    assert_close(results, [source.eval()(x)] * 2, 0)


def test_an_export_waits_for_a_call_in_torch():
    source, x = dropping(), randn(6, 8)
    compiled, learner, actor = trtcy.torch.compile(source, mode="eval"), Pause(), Pause()
    with ThreadPoolExecutor(2) as pool:
        learned = learner.start(pool, compiled, x)
        threading.Timer(0.5, learner.resume.set).start()
        acted = actor.start(pool, torch.no_grad()(compiled), x)
        try:
            assert type(learned.result(PATIENCE)) is torch.Tensor
        finally:
            actor.resume.set()
        results = [learned.result(), acted.result()]
    assert source.drop.training
    assert_close(results, [source.eval()(x)] * 2)


def test_an_export_hides_its_fake_weights_and_its_mode_from_other_threads():
    source, x = dropping(), randn(6, 8)
    weight, pause = source.layer.weight, Pause()
    other = trtcy.torch.compile(source.layer, (x,))
    compiled = trtcy.torch.compile(source, mode="eval")
    with ThreadPoolExecutor(1) as pool, torch.no_grad():
        exported = pause.start(pool, torch.no_grad()(compiled), x)
        try:
            assert source.layer.weight is weight and source.drop.training
            assert_close(other(x), source.layer(x))
            source.step = 1
        finally:
            pause.resume.set()
        assert_close(exported.result(), source.eval()(x))
    assert pause.was_resumed and source.step == 1 and other.report().in_torch == 0
