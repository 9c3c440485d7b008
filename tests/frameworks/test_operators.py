"""The operators that torch's ONNX exporter would mistranslate or refuse by itself."""

import math

import onnx
import pytest

import trtcy
from tests.frameworks.common import (
    DEVICE,
    Function,
    assert_close,
    assert_matches,
    randn,
    refused,
    torch,
)

F = torch.nn.functional
SHAPES = (2, 9, 8), (3, 12, 8), (4, 14, 8)


def labels(x):
    return x.argmax(-1)


def assigned(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def assert_builds(compiled, shape):
    *_, model = compiled._dispatcher.models.values()
    exported = onnx.load_from_string(bytes(model.content.data))
    plan = trtcy.build(exported, shapes={"args[0]": shape}, isolate=False, verify=False)
    assert plan.line == "rtx"


MISTRANSLATED = {
    "an epsilon": lambda x: (x.relu() / (x.relu() + 1e-8), (x.relu() + 1e-12).log()),
    "a factor near one": lambda x: (x.sign() * 1.000005 - x.sign()) * 1e3,
    "clips that cross": lambda x: x.clamp(-2, -1).relu(),
    "a phase": lambda x: (torch.atan2(x.round(), x.flip(1).round()), x.round().signbit()),
    "a norm of all": lambda x: torch.linalg.vector_norm(x, keepdim=True),
    "bounds that add axes": lambda x: x.maximum(x.new_tensor([[[[0.0]]]])).minimum(
        x.new_tensor(1.0)
    ),
    "logsigmoid": lambda x: F.logsigmoid(x * 100),
    "logits in a loss": lambda x: F.binary_cross_entropy_with_logits(x * 100, x.flip(1).sigmoid()),
    "logaddexp": lambda x: torch.logaddexp(x * 100, x.flip(1) * 100),
    "logcumsumexp": lambda x: (x * 100).logcumsumexp(1),
    "log1p": lambda x: ((x * 1e-9).log1p() * 1e9, x.abs().log1p()),
    "expm1": lambda x: ((x * 1e-9).expm1() * 1e9, x.expm1()),
    "label smoothing": lambda x: F.cross_entropy(x.mT, labels(x), label_smoothing=0.3),
    "a divisor": lambda x: F.avg_pool2d(x[:, None], 3, 2, 1, True, divisor_override=2),
    "a diagonal": lambda x: x.masked_fill(x > 1, -math.inf).diagonal(1, 1, 2),
}
REFUSED = {
    "a float less integers": lambda x: 1.0 - labels(x),
    "a sum of masks": lambda x: (x > 1) + (x < 0),
    "mixed bounds": lambda x: x.clamp(0.5, 1),
    "a masked write": lambda x: (assigned(x, x > 0, 2.0), assigned(x, x[..., 0] > 0, x[0, 0])),
    "chunks": lambda x: (x.chunk(2, 1), x.split([1, x.shape[1] - 1], 1)),
    "a squeeze of nothing": lambda x: x.squeeze(1) * 2,
    "stacks": lambda x: (torch.hstack([x, x]), torch.vstack([x, x]), torch.dstack([x, x])),
    "extremes of all": lambda x: x.amax() - x.amin(),
    "a quotient of sizes": lambda x: x * torch.div(x.shape[1], 2, rounding_mode="floor"),
    "cumprod": lambda x: x.cumprod(1),
}
CASES = MISTRANSLATED | REFUSED


@pytest.mark.parametrize("name", CASES)
def test_it_matches_torch_as_one_engine(name):
    function = CASES[name]
    compiled = trtcy.torch.compile(Function(lambda self, x: function(x)), fallback=False)
    for shape in SHAPES:
        x = randn(*shape)
        with torch.no_grad():
            assert_close(compiled(x), function(x), 1e-3)
    assert compiled.report().exports == 2
    assert_builds(compiled, SHAPES[-1])


COMPARISONS = {
    "extremes": lambda x: (x.max(), x.min(), x.amax(1), x.amin((0, 2), True), x.norm(math.inf, 2)),
    "positions": lambda x: (x.argmax(), x.argmin(1, True), x[0, 0].argmax(0), *x.max(2), *x.min(0)),
    "bounds": lambda x: (x.clamp(-1, 1), x.clamp(min=0), x.clamp(x.flip(0)), F.relu6(x), x.relu()),
    "pairs": lambda x: (x.maximum(x.flip(0)), x.minimum(x.flip(0)), F.hardsigmoid(x), x.sign()),
    "orders": lambda x: (x.topk(2)[0], x.topk(3, 1, False)[0], x.sort()[0], x.sort(1, True)[0]),
    "pools": lambda x: (F.max_pool2d(x[None], 3, 2, 1), F.max_pool1d(x, 2)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("name", COMPARISONS)
def test_a_comparison_keeps_a_later_nan(name, dtype):
    function, x = COMPARISONS[name], randn(3, 9, 8, dtype=dtype)
    compiled = trtcy.torch.compile(Function(lambda self, x: function(x)), (x,), fallback=False)
    x[0, 0, 3] = x[1, 8, 0] = x[1, 8, 7] = x[2, 4, 4] = math.nan
    x[1, 8, 6], x[2, 0, 1] = math.inf, -math.inf
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), function(x), equal_nan=True, atol=1e-3, rtol=1e-3)
    assert not compiled.report().repairs
    assert_builds(compiled, x.shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_pool_tells_the_extremes_apart(dtype):
    source, x = Function(lambda self, x: F.max_pool2d(x, 2)), randn(2, 3, 8, 8, dtype=dtype)
    compiled, most = trtcy.torch.compile(source, (x,), fallback=False), torch.finfo(dtype).max
    x[0, 0, 0, 0], x[0, 0, 0, 2], x[0, 0, 0, 4] = math.inf, math.nan, most
    x[0, 1, :2, :2], x[0, 1, :2, 2:4] = -most, -math.inf
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), source(x), equal_nan=True)


def test_soft_labels():
    source = Function(lambda self, x: F.cross_entropy(x, x.flip(0).softmax(-1)))
    assert_matches(trtcy.torch.compile(source), source, randn(6, 8))


def test_a_quantizer_keeps_to_its_range():
    pytest.importorskip("torch.ao.quantization.fx._decomposed")
    operators, levels = torch.ops.quantized_decomposed, (0.125, 0, -8, 7, torch.int8)

    def quantized(self, x):
        return operators.dequantize_per_tensor(operators.quantize_per_tensor(x, *levels), *levels)

    source = Function(quantized)
    assert_matches(trtcy.torch.compile(source, verify=False), source, randn(6, 8) * 2)


def test_reshapes_around_a_product_stay():
    source = Function(lambda self, a, b: (a.view(4, 2, 4) @ b.view(4, 4, 2)).view(1, 4, 4))
    assert_matches(trtcy.torch.compile(source), source, randn(1, 4, 8), randn(1, 8, 4))


@pytest.mark.parametrize("include_self", [True, False])
def test_a_scattered_mean(include_self, fresh_dynamo):
    def pool(self, x):
        index = torch.arange(8, device=DEVICE).expand_as(x) // 3
        return x.scatter_reduce(1, index, x * 2, "mean", include_self=include_self)

    source, x = Function(pool), randn(4, 8)
    with torch.no_grad():
        assert_close(trtcy.torch.compile(source)(x), source(x))


def test_a_sum_into_every_row_is_no_copy(fresh_dynamo):
    rows = [0, 1, 2, 3]
    source = Function(lambda self, x: x[0].index_add(0, torch.tensor(rows).to(DEVICE), x[0].sin()))
    x = randn(1, 4, 8)
    with torch.no_grad():
        assert_close(trtcy.torch.compile(source)(x), source(x))


def test_what_onnx_cannot_compute_is_refused():
    def shrink(self, x):
        return F.interpolate(x[None, None], scale_factor=0.7, mode="bilinear", antialias=True)

    refused(Function(shrink), "scale_factor that gives no whole size")
    refused(Function(lambda self, x: torch.special.log_ndtr(x)), "the tail of erfc")
    refused(torch.nn.LSTM(8, 6, proj_size=2, device=DEVICE), "proj_size")
