"""What a compiled module does with its arguments, their shapes and the modes around it."""

import onnx
import pytest

import trtcy
from tests.frameworks.common import (
    DEVICE,
    Function,
    assert_close,
    assert_matches,
    bert,
    mlp,
    needs_gpu,
    nn,
    padded_batch,
    randn,
    torch,
)


def test_a_smaller_last_batch_needs_no_rebuild(tmp_path):
    source = mlp()
    compiled = trtcy.torch.compile(source, cache=tmp_path)
    for rows in 64, 17, 1, 64:
        assert_matches(compiled, source, randn(rows, 8))
    assert (compiled.report().exports, compiled.report().builds) == (1, DEVICE == "cuda")
    assert_matches(compiled, source, randn(200, 8))
    with torch.no_grad():
        assert compiled(randn(0, 8)).shape == (0, 4)
    assert compiled.report().exports == 1


def test_a_first_batch_of_one_does_not_fix_the_batch():
    source = mlp()
    compiled = trtcy.torch.compile(source, (randn(1, 8),))
    for rows in 5, 1, 3:
        assert_matches(compiled, source, randn(rows, 8))
    assert compiled.report().exports == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: self.layer(x) * (2 if x.shape[0] > 4 else -1),
        lambda self, x: self.layer(x) * (2 if x.shape[0] % 2 else -1),
        lambda self, x: self.layer(x) * (2 if x.shape[0] == 1 else -1),
        lambda self, x: self.layer(x).squeeze(),
        lambda self, x: sum(self.layer(x)),
    ],
    ids=["larger", "odd", "one", "squeeze", "loop"],
)
def test_a_branch_on_a_size_is_not_reused(function):
    source = Function(function)
    compiled = trtcy.torch.compile(source)
    for rows in 6, 3, 1, 6:
        assert_matches(compiled, source, randn(rows, 8))


def test_declared_shapes():
    source = Function(lambda self, x, extra: self.layer(x) + extra["shift"])
    rows, length = torch.export.Dim("rows", max=8), torch.export.Dim("length", min=2, max=20)
    shapes = {"args[0]": {0: rows, 1: length}, "extra": {"shift": [None, length, None]}}

    def call(rows, length):
        return (randn(rows, length, 8),), {"extra": {"shift": randn(1, length, 8)}}

    compiled = trtcy.torch.compile(source, *call(1, 3), dynamic_shapes=shapes)
    for args, kwargs in call(8, 20), call(1, 2), call(3, 7):
        assert_matches(compiled, source, *args, **kwargs)
    assert compiled.report().exports == 1 and compiled.report().builds <= 1
    args, kwargs = call(9, 3)
    with torch.no_grad(), pytest.raises(trtcy.ShapeError, match=r"\[9, 3, 8\].* outside"):
        compiled(*args, **kwargs)
    with pytest.raises(trtcy.ArgumentError, match="does not fit argument 'input'"):
        trtcy.torch.compile(mlp(), (randn(4, 8),), dynamic_shapes=({2: rows},))


def test_a_traced_value_is_never_reused():
    def forward(self, x, scale=1, bias=None, **extra):
        y = self.layer(x) * scale
        return {"y": y if bias is None else y + bias, "rest": (None, len(extra), [x, y, y])}

    source, x = Function(forward), randn(6, 8)
    compiled = trtcy.torch.compile(source)
    calls = [{}, {"scale": 2}, {"scale": 2.5}, {"bias": randn(8)}, {"bias": None, "other": "a"}]
    for kwargs in calls + calls:
        assert_matches(compiled, source, x, **kwargs)
    assert compiled.report().exports == len(calls)


def test_a_branch_on_training_mode_is_followed():
    source, x = Function(lambda self, x: self.layer(x) + self.training), randn(6, 8)
    compiled = trtcy.torch.compile(source)
    for mode in True, False, True:
        assert_matches(compiled.train(mode), source, x)


def test_a_hugging_face_model():
    source = bert()
    compiled = trtcy.torch.compile(source, kwargs=padded_batch(4, 12))
    assert compiled.config is source.config
    batch = padded_batch(3, 12)
    assert_matches(compiled, source, **dict(reversed(batch.items())))
    assert_matches(compiled, source, **padded_batch(1, 12))
    assert compiled.report().exports == 1
    with torch.no_grad():
        assert type(compiled(**batch)) is type(source(**batch))
        assert compiled(**batch).hidden_states is None
    assert_matches(compiled, source, **batch, output_hidden_states=True)
    assert_matches(compiled, source, batch["input_ids"], attention_mask=None)


@pytest.mark.parametrize("batch_first", [True, False])
def test_the_stock_encoder(batch_first):
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=batch_first)
    source = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to(DEVICE).eval()
    compiled = trtcy.torch.compile(source)
    for rows in 6, 3, 1:
        x = randn(rows, 10, 32) if batch_first else randn(10, rows, 32)
        padding = (randn(rows, 10) > 0.5) & (torch.arange(10, device=DEVICE) > 0)
        assert_matches(compiled, source, x, src_key_padding_mask=padding)
    assert compiled.report().exports == 1


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_recurrent_layer_and_its_state(batch_first):
    source = nn.GRU(8, 16, batch_first=batch_first).to(DEVICE)
    compiled = trtcy.torch.compile(source)
    for rows, length in (4, 5), (3, 5), (4, 6):  # the conversion to ONNX fixes the length
        x = randn(rows, length, 8) if batch_first else randn(length, rows, 8)
        assert_matches(compiled, source, x, randn(1, rows, 16))
        source.weight_hh_l0.data.neg_()
    assert compiled.report().exports == 2


def test_each_kind_of_attention():
    attend = nn.functional.scaled_dot_product_attention

    def forward(self, q, k, mask):
        x, memory = q.flatten(0, 1), k[..., :6].repeat(1, 2, 1, 1).flatten(0, 1)
        future = torch.ones(5, 5, dtype=torch.bool, device=DEVICE).triu(1)
        return (
            attend(q, k, -k, enable_gqa=True),
            attend(q[:, 0], k[:, 0], k[:, 1], is_causal=True, scale=0.5),
            attend(q[:, :2], k, -k, mask),
            attend(q[:, :2], k, -k, torch.where(mask, q[0, 0, :, :1], -torch.inf)),
            self.cross(x, memory, memory, need_weights=False)[0],
            self.own(x, x, x, need_weights=False, attn_mask=future, is_causal=True)[0],
            self.own(x, x, x, need_weights=False, attn_mask=x[:1, :, :5].repeat(16, 1, 1))[0],
            self.own(x, x, x),
        )

    source = Function(forward)
    source.cross = nn.MultiheadAttention(8, 2, bias=False, kdim=6, vdim=6, batch_first=True)
    source.own = nn.MultiheadAttention(8, 2, batch_first=True)
    mask = randn(5, 7) > 0
    mask[2] = False  # for which torch gives zeros
    compiled = trtcy.torch.compile(source.to(DEVICE), dynamic_shapes={})
    assert_matches(compiled, source, randn(2, 4, 5, 8), randn(2, 2, 7, 8), mask)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-2), (torch.bfloat16, 5e-2)])
def test_autocast_at_the_call_decides_the_precision(dtype, tolerance):
    def forward(self, x):
        y = self.layer(x)
        with torch.autocast(DEVICE, enabled=False):
            exact = self.layer(x)
        return y, y.softmax(-1), y + x, exact

    source, x = Function(forward), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    with torch.autocast(DEVICE, dtype), torch.no_grad():
        assert compiled(x)[0].dtype == dtype
        assert_matches(compiled, source, x, tolerance=tolerance)
    assert_matches(compiled, source, x)
    assert source.layer.weight.dtype == torch.float32 and compiled.report().exports == 2


@pytest.mark.parametrize(
    ("autocast", "weights", "bias"),
    [(False, "live", True), (True, "live", True), (False, "frozen", True), (False, "live", False)],
)
def test_a_long_narrow_layer_is_split_after_a_live_bias(autocast, weights, bias, monkeypatch):
    monkeypatch.setattr("trtcy.torch.dense.count_processors", lambda device: 100)
    dtype = torch.float32 if autocast else torch.float16
    source = nn.Sequential(nn.Linear(8, 1024, bias), nn.ReLU(), nn.Linear(1024, 16))
    compiled = trtcy.torch.compile(source.to(DEVICE, dtype), weights=weights)
    with torch.autocast(DEVICE, torch.float16, enabled=autocast):
        for rows in 8, 3, 1:
            assert_matches(compiled, source, randn(rows, 40, 8, dtype=dtype))
    assert compiled.report().exports == 1
    (model,) = compiled._dispatcher.models.values()
    operators = [node.op_type for node in onnx.load_from_string(model.content.data).graph.node]
    assert ("Slice" in operators) == (weights == "live" and bias)


@needs_gpu
@pytest.mark.parametrize("biased", ["none", "feed.0", "feed.2", "all"])
def test_a_feed_forward_block_after_fused_attention(biased):
    """TensorRT keeps the rows in attention's order for as long as it can."""
    from benchmarks.networks import Block  # which needs torch

    source = Block(384, 12, fused=False).to(DEVICE).half()
    source.first = source.second = nn.LayerNorm(384, elementwise_affine=False)
    for name, layer in source.named_modules():
        if isinstance(layer, nn.Linear) and biased not in (name, "all"):
            layer.bias = None
    assert_matches(trtcy.torch.compile(source), source, randn(8, 128, 384, dtype=torch.float16))


def test_a_gradient_is_never_dropped(caplog):
    source, x = mlp(), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    for _ in range(2):
        gradients = torch.autograd.grad(compiled(x).sum(), list(compiled.parameters()))
        assert_close(gradients, torch.autograd.grad(source(x).sum(), list(source.parameters())), 0)
    source.requires_grad_(False)
    assert not compiled(x).requires_grad
    assert compiled(x.clone().requires_grad_()).requires_grad
    assert_close(torch.func.jvp(compiled, (x,), (x,)), torch.func.jvp(source, (x,), (x,)), 0)
    assert compiled.report().in_torch == 4
    assert caplog.text.count("needs a gradient") == 1


def test_inference_mode():
    source = mlp()
    with torch.inference_mode():
        assert_matches(trtcy.torch.compile(source), source, randn(6, 8))


def test_check_notices_a_difference():
    source, x = mlp(), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,), weights="frozen", check=True)
    source[2].bias.data.add_(1)
    with torch.no_grad(), pytest.raises(trtcy.MismatchError, match="result is up to"):
        compiled(x)


def test_the_environment_turns_it_off(monkeypatch):
    monkeypatch.setenv("TRTCY_EAGER", "1")
    source, x = mlp(nn.Dropout()), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,), mode="eval")
    with torch.no_grad():
        result = compiled(x)
        assert source.training
        assert_close(result, source.eval()(x), 0)
    report = compiled.report()
    assert (report.calls, report.in_torch, report.exports) == (1, 1, 0)


def test_inside_other_compilers():
    source, x = mlp(), randn(6, 8)
    parent = nn.Sequential(inner := trtcy.torch.compile(source), nn.ReLU())
    with torch.no_grad():
        assert_close(torch.compile(parent, backend="eager")(x), source(x).relu())
    assert (inner.report().calls, inner.report().in_torch) == (1, 0)
    assert_matches(trtcy.torch.compile(parent), parent, x)


def test_a_container_that_is_registered_without_keys_is_exported():
    class Output:
        def __init__(self, sample):
            self.sample = sample

    torch.utils._pytree.register_pytree_node(
        Output, lambda output: ([output.sample], None), lambda values, _: Output(*values)
    )
    source = Function(lambda self, given: Output(self.layer(given.sample)))
    given = Output(randn(3, 8))
    with torch.no_grad():
        result = trtcy.torch.compile(source, fallback=False)(given)
        assert_close(result.sample, source(given).sample)
