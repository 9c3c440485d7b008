import numpy
import pytest
from numpy.testing import assert_array_equal

import trtcy
from tests import models
from tests.frameworks.common import needs_gpu, torch

cupy = pytest.importorskip("cupy")
pytestmark = needs_gpu


def stall():
    """Keep CuPy's current stream busy."""
    with torch.cuda.stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr)):
        torch.cuda._sleep(400_000_000)


@pytest.fixture(scope="module")
def mlp():
    return trtcy.load(models.mlp(), dims={"batch": (0, 4, 64)})


@pytest.mark.parametrize(
    "cut", [lambda x: x, lambda x: x[1:], lambda x: x.T, lambda x: x[::-1], lambda x: x[:0]]
)
def test_cupy_in_and_cupy_out(mlp, cut):
    x = models.values(8, 8)
    result = mlp(cut(cupy.asarray(x)))
    assert isinstance(result, cupy.ndarray)
    assert_array_equal(result.get(), models.mlp_result(cut(x)), strict=True)
    out = cupy.empty(result.shape[::-1], "float32").T
    assert mlp(cut(cupy.asarray(x)), out=out) is out
    assert_array_equal(out.get(), result.get())


def test_it_is_ordered_on_cupys_stream_and_does_not_wait(mlp):
    x = models.values(4, 8)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        given = cupy.asarray(x)
        for _ in range(6):
            mlp(-given) + 1
        stall()
        result = mlp(-given) + 1
        assert not stream.done
        assert_array_equal(result.get(), models.mlp_result(-x) + 1)


@pytest.mark.parametrize("late", ["cupy", "torch"])
def test_two_libraries_in_one_call(late):
    model, x, b = trtcy.load(models.pair()), models.values(4, 8), models.values(4, 8)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        first, second = torch.from_numpy(x).cuda(), cupy.asarray(b)
        for _ in range(2):  # the first turn loads the kernels
            stall() if late == "cupy" else torch.cuda._sleep(400_000_000)
            total, _ = model(-first, negated := -second)
            negated.fill(99)
            assert_array_equal(total.cpu().numpy(), -x - b)


def test_contexts_readbacks_and_other_formats(mlp):
    x = models.values(4, 8)
    given, result = cupy.asarray(x), cupy.empty((4, 8), "float32")
    with mlp.engine.create_context() as context:
        context.set_input_shape("x", x.shape)
        context.set_tensor_address("x", given)
        context.set_tensor_address("y", result)
        context.execute()
    host = trtcy.SharedArrayTensorData((4, 8), numpy.empty(32, "float32"))
    host.request_readback(source=result)
    assert_array_equal(numpy.asarray(host), models.mlp_result(x))

    shape = [2, 3, 4, 4]
    graph = models.graph([("Neg", "x", "y")], {"x": shape}, {"y": shape}, dtype="float16")
    x = models.values(*shape, dtype="float16")
    packed = trtcy.load(graph, formats={"x": "hwc8", "y": "hwc8"})
    assert_array_equal(packed(cupy.asarray(x)).get(), -x)
