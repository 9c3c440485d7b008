"""Plain Python can implement the `Executor` interface, and a `Model` takes it like any other."""

import numpy
import pytest

import trtcy
from tests import models
from trtcy.model._call import Executor, caller_of


class Doubler(Executor):
    """Serves batches up to a limit, which grows."""

    def __init__(self, like, limit):
        super().__init__(like.inputs, like.outputs, like.ordinal, like.counters)
        self.limit = limit

    def run(self, inputs, targets, result_like):
        (x,) = inputs
        return [2 * x.array] if x.shape[0] <= self.limit else None

    def widen(self, shapes):
        return Doubler(self, shapes[0][0])


@pytest.fixture
def model():
    with trtcy.load(models.mlp(), device="cpu") as model:
        caller_of(model).replace(lambda executor: Doubler(executor, 2))
        yield model


def test_run_alone_serves_every_kind_of_call(model):
    x = models.values(2, 8)
    results = model(x), model.run({"x": x})["y"], model.submit(x).result(), next(model.map([x]))
    numpy.testing.assert_array_equal(results, [2 * x] * 4)
    assert caller_of(model).infer([(2, 8)], ["float32"]) == [(2, 8)]
    assert (model.device, model.engine, model.report().lanes) == ("cpu", None, 0)


def test_it_is_given_only_checked_arrays(model):
    with pytest.raises(trtcy.DTypeError, match="takes float32"):
        model(numpy.zeros((2, 8), "int32"))


def test_it_is_widened_when_it_declines(model):
    x = models.values(5, 8)
    numpy.testing.assert_array_equal(model(x), 2 * x)
    assert caller_of(model).executor.limit == 5
