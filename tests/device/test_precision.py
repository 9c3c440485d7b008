"""Engines that compute in 16 or 8 bits, and take and give float32."""

import numpy
import pytest

import trtcy
from tests import models, operators
from tests.device.tensors import assert_equal
from tests.models import W1, W2, mlp_result, values

BOUNDS = {"fp16": 4e-3, "bf16": 4e-2}  # of the largest value
each_precision = pytest.mark.parametrize("precision", BOUNDS)


def assert_near(model, source, x, precision):
    expected, result = trtcy.load(source, device="cpu")(x), model(x)
    assert result.dtype == "float32"
    assert abs(result - expected).max() < BOUNDS[precision] * abs(expected).max()


def test_each_precision_has_its_own_plan_in_the_cache():
    x = numpy.ones((4, 8), "float32")
    for precision, overflows in (None, False), ("fp16", True), ("bf16", False), ("fp32", False):
        with trtcy.load(models.overflowing(), precision=precision, verify=False) as model:
            assert numpy.isfinite(model(x)).all() != overflows
            assert {each.dtype.name for each in model.inputs + model.outputs} == {"float32"}


def test_a_wider_engine_keeps_the_precision():
    with trtcy.load(models.mlp(w1=abs(W1) * 2**14), precision="fp16", verify=False) as model:
        for batch in 2, 9:
            assert not numpy.isfinite(model(numpy.ones((batch, 8), "float32"))).all()


def test_a_refit_takes_the_float32_weights():
    x = values(4, 8)
    with trtcy.load(models.mlp(4), precision="fp16", refit=True) as model:
        assert_equal(model(x), mlp_result(x))
        model.refit({"w1": W2, "w2": W1})
        assert_equal(model(x), mlp_result(x, W2, W1))


@pytest.mark.gpu_only
@each_precision
def test_resnet(precision):
    source = models.resnet()
    with trtcy.load(source, dims={"batch": 4}, precision=precision) as model:
        assert_near(model, source, values(4, 3, 64, 64), precision)
        layers = model.engine.create_inspector().layers
    types = {str(each.io_info.dtype) for layer in layers for each in layer.outputs}
    assert {"fp16": "float16", "bf16": "bfloat16"}[precision] in types


@pytest.mark.gpu_only
@each_precision
@pytest.mark.parametrize("tf32", [True, False])
def test_a_batch_norm_and_its_refit_from_onnx(precision, tf32):
    first, second = map(models.normalized_convolution, (0, 1))
    with trtcy.load(first, precision=precision if tf32 else None, tf32=tf32, refit=True) as model:
        assert_near(model, first, values(2, 3, 16, 16), precision)
        model.refit(second)
        assert_near(model, second, values(2, 3, 16, 16), precision)


@pytest.mark.gpu_only
@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("case", operators.SOFTMAX_GUARDS[::2], ids=lambda case: case.name)
def test_a_guarded_softmax_and_its_refit_from_onnx(case, precision):
    with trtcy.load(case.model, precision=precision, refit=True, fallback=False) as model:
        model.refit(case.model)
        assert abs(model(*case.inputs) - operators.expected(case)[0]).max() < 5e-3
        assert not model.report().repairs


@pytest.mark.gpu_only
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_a_quantized_model_runs_as_it_is(precision):
    x = values(4, 8)
    with trtcy.load(models.quantized(), dims={"batch": 4}, precision=precision) as model:
        assert_equal(model(x + 0.1), mlp_result(x))  # the quantizer rounds the 0.1 away
