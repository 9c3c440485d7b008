"""Buckets, a batcher and sessions on a GPU."""

import time

import numpy
import pytest

import trtcy
from tests import models, serving
from tests.device.tensors import on_gpu, on_host
from tests.pipelines import pooled


@pytest.fixture
def load():
    return trtcy.load


@pytest.fixture(params=[numpy.array, on_host, on_gpu, lambda x: pooled(x).to_device()])
def make(request):
    return request.param


class TestBuckets(serving.Buckets):
    def test_a_plan_has_no_names_for_them(self, mlp_plan):
        with pytest.raises(trtcy.ArgumentError, match="load its ONNX model"):
            trtcy.load(mlp_plan, buckets={"batch": [4]})


class TestBatchers(serving.Batchers):
    def test_it_takes_only_host_arrays(self, model):
        with trtcy.Batcher(model, max_batch=4) as batcher:
            x = models.values(1, 8)
            assert "joins host arrays" in str(batcher.submit(on_gpu(x)).exception())
            assert type(batcher.submit(on_host(x)).result()) is type(on_host(x))


class TestSessions(serving.Sessions):
    def test_a_fixed_state_stays_on_the_gpu_and_replays_two_graphs(self, model):
        session, x = model.session({"next": "h"}), models.values(2, 8)
        for _ in range(40):
            session(x)
        assert isinstance(session._executor._state["h"], trtcy.DeviceTensorData)
        assert model.report().graphs == 2 and model.report().replayed >= 32


@pytest.mark.standins_only
def test_the_graphs_of_a_warm_up_are_not_captured_again():
    with trtcy.load(models.mlp(), buckets={"batch": [2, 4]}) as model:
        model.warm_up()
        before, x = model.report().captures, models.values(3, 8)
        time.sleep(1.1)  # past the age at which a graph would look for newer kernels
        for _ in range(70):
            numpy.testing.assert_array_equal(model(x), models.mlp_result(x))
        assert model.report().captures == before
