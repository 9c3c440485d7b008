"""A compiled module's engine is checked against its source, and so are real miscompilations."""

import contextlib

import pytest

import trtcy
from tests.frameworks.common import (
    DEVICE,
    assert_close,
    assert_matches,
    needs_gpu,
    nn,
    randn,
    torch,
)
from tests.miscompiling import with_abs_for
from trtcy.builder import plans
from trtcy.torch.arguments import Arguments
from trtcy.torch.reference import SourceReference
from trtcy.verify.check import Check
from trtcy.verify.reference import Rejected


def reference_of(source, *tensors):
    arguments = Arguments(lambda: source, tensors, {})
    places, dtypes = range(len(tensors)), {each.dtype for each in tensors}
    call = lambda args, kwargs: source(*args)  # noqa: E731
    return SourceReference(call, arguments, places, lambda shapes: True, {}, dtypes)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8)).to(DEVICE)


@pytest.mark.parametrize("error", [0, 0.05])
def test_near_ties_in_torch_are_no_fault_but_other_decisions_are(error):
    x, w = randn(20000, 32), randn(32, 16)
    reference = reference_of(lambda x: (x @ w).argmax(1), x)
    result = (x.half().float() @ (w + error * randn(32, 16)).half().float()).argmax(1)
    assert (result != (x @ w).argmax(1)).any()
    probe = lambda: contextlib.nullcontext(lambda arrays: [result.cpu().numpy()])  # noqa: E731
    state = torch.get_rng_state()
    with Check(reference, [lambda room: [x.cpu().numpy()]], ["y"]) as check:
        assert (check.first_mismatch([probe]) is not None) == bool(error)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_the_reference_runs_in_the_calls_grad_mode_and_wholly_in_torch(mode):
    inner, x = trtcy.torch.compile(source := mlp().requires_grad_(False)), randn(3, 8)
    reference = reference_of(lambda x: inner(x) + torch.is_grad_enabled(), x)
    with mode():
        (result,) = reference.run([x.cpu().numpy()])
    assert_close(torch.from_numpy(result), source(x).cpu() + (mode is torch.enable_grad))
    assert inner.report().exports == 0


def test_a_stray_index_of_a_sample_never_reaches_the_gpu():
    table, x = nn.Embedding(4, 8, device=DEVICE), randn(3, 8)
    reference = reference_of(lambda x: x + table(torch.arange(len(x), device=DEVICE)), x)
    with pytest.raises(Rejected, match="out of range"):
        reference.run([randn(5, 8).cpu().numpy()])
    assert reference.run([x.cpu().numpy()], noisy=True)[0].shape == (3, 8)


@needs_gpu
@pytest.mark.parametrize("weights", ["live", "frozen"])
@pytest.mark.parametrize("has_remedy", [True, False])
def test_a_wrong_engine_is_repaired_or_refused(monkeypatch, weights, has_remedy):
    def run_job(job, gpu_uuid):
        if not (has_remedy and job.repair.barriers):
            job = with_abs_for("Relu", job)
        return job.run(lambda *event: None)

    monkeypatch.setattr(plans, "run_job", run_job)
    compiled = trtcy.torch.compile(source := mlp(), weights=weights, cache=False, fallback=False)
    if has_remedy:
        for batch in 4, 4, 4, 3:
            assert_matches(compiled, source, randn(batch, 8))
        assert compiled.report().repairs == 1 and not compiled.report().in_torch
    else:
        with pytest.raises(trtcy.MismatchError, match=r"against torch.*\(Relu\)"), torch.no_grad():
            compiled(randn(4, 8))


@needs_gpu
def test_a_check_under_autocast_leaves_the_next_pass_its_gradients():
    compiled, x = trtcy.torch.compile(source := mlp(), cache=False), randn(4, 8)
    with torch.autocast("cuda", torch.bfloat16):
        with torch.no_grad():
            compiled(x)
        source(x).sum().backward()
    assert compiled.report().checks == 1 and source[0].weight.grad.any()


@needs_gpu
def test_a_batched_product_after_attention():
    from benchmarks.networks import ProductAfterAttention

    source, x = ProductAfterAttention().to(DEVICE).half(), randn(8, 128, 384).half()
    assert_matches(trtcy.torch.compile(source, weights="frozen"), source, x)


@needs_gpu
def test_efficientnet_is_right_at_each_batch_size(tmp_path):
    pytest.importorskip("timm")
    from benchmarks import zoo

    source, draw = zoo.prepare("efficientnet_b0")
    zoo.export(source, draw(3), tmp_path / "model.onnx")
    with trtcy.load(tmp_path / "model.onnx") as model:
        calls = [(inputs, source(*inputs), 0) for inputs in map(draw, (3, 4, 3, 1, 2))]
        assert zoo.judge("load", model, calls) == "right"
