"""Every way of changing a module shows in the next call of the compiled one."""

import copy
import functools
import io
import pickle
import weakref

import pytest

import trtcy
from tests.frameworks.common import (
    DEVICE,
    Function,
    assert_close,
    assert_matches,
    mlp,
    needs_gpu,
    nn,
    randn,
    torch,
)


def test_updates_need_no_export():
    source, x = mlp(), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    optimizer = torch.optim.SGD(source.parameters(), 0.5)

    def step():
        source(x).square().mean().backward()
        optimizer.step()

    def swap_data():
        for weight in source.parameters():
            weight.data = 0.5 * weight.data + 0.3 * torch.randn_like(weight)

    def replace_parameter():
        source[0].bias = nn.Parameter(randn(16))

    updates = (
        step,
        swap_data,
        replace_parameter,
        lambda: source[0].weight.data.neg_(),
        lambda: source.load_state_dict(mlp().state_dict()),
        lambda: compiled.load_state_dict(mlp().state_dict(), assign=True),
        lambda: source.cpu().to(DEVICE)[2].bias.data.add_(1),
    )
    for update in updates:
        with torch.no_grad():
            old = [compiled(x) for _ in range(4)][-1]  # by now from a graph
        update()
        assert_matches(compiled, source, x)
        assert not torch.allclose(old, source(x), atol=1e-2)
    assert compiled.report().exports == 1


def test_another_view_of_the_same_memory_shows():
    source, x = Function(lambda self, x: x @ self.layer.weight.float()), randn(6, 8)
    compiled, weight = trtcy.torch.compile(source, (x,)), source.layer.weight
    weight.requires_grad_(False).data = randn(8, 8).half()
    views = (
        lambda at: at,
        torch.t,
        torch.t,
        lambda at: at.view(torch.bfloat16),
        lambda at: at[:, :4],
    )
    for view in views:
        address, weight.data = weight.data_ptr(), view(weight.data)
        assert weight.data_ptr() == address
        assert_matches(compiled, source, x)


def test_a_replaced_weight_is_not_kept_alive():
    source, x = mlp(), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    source[0].bias = nn.Parameter(randn(16))
    assert_matches(compiled, source, x)
    old, source[0].bias = weakref.ref(source[0].bias), nn.Parameter(randn(16))
    assert old() is None
    assert_matches(compiled, source, x)


def test_weights_that_trade_places_show():
    source, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).to(DEVICE), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    source[0].weight, source[2].weight = source[2].weight, source[0].weight
    assert_matches(compiled, source, x)
    source[0], source[2] = source[2], source[0]
    assert_matches(compiled, source, x)


def test_to_shows_in_the_next_call():
    source, x = mlp(), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    assert compiled.half() is compiled
    assert_matches(compiled, source, x.half())
    source.float().cpu()
    assert_matches(compiled, source, x.cpu())
    source.to(DEVICE)
    assert_matches(compiled, source, x)


def test_a_replaced_submodule_is_exported_again():
    source, x = mlp(), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    source[1] = nn.ReLU()
    assert_matches(compiled, source, x)
    source[2].bias = None
    assert_matches(compiled, source, x)


def test_tied_equal_and_unused_weights_and_buffers():
    def forward(self, x):
        return self.second(self.layer(x)) * self.scale + self.zero - self.nought

    source, x = Function(forward), randn(6, 8)
    source.second = nn.Linear(8, 8, device=DEVICE)
    source.second.weight = source.layer.weight
    source.register_buffer("scale", torch.ones((), device=DEVICE), persistent=False)
    source.register_buffer("unused", torch.zeros(3, dtype=torch.float64, device=DEVICE))
    source.zero, source.nought = (nn.Parameter(torch.zeros(8, device=DEVICE)) for _ in "ab")
    compiled = trtcy.torch.compile(source, (x,))
    source.layer.weight.data.mul_(2)
    source.scale.fill_(0.5)
    source.zero.data.add_(1)
    assert_matches(compiled, source, x)
    source.second.weight = nn.Parameter(randn(8, 8) / 4)
    assert_matches(compiled, source, x)
    assert compiled.report().exports == 1


def test_batch_norm_follows_its_statistics():
    source = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).to(DEVICE)
    x = randn(4, 3, 8, 8)
    compiled = trtcy.torch.compile(source.eval(), (x,))
    source.train()(3 * x + 1)
    assert_matches(compiled, source.eval(), x)


def test_the_export_leaves_the_source_as_it_was():
    source = Function(lambda self, x: self.layer(x))
    weights, state = list(source.parameters()), dict(vars(source))
    trtcy.torch.compile(source, (randn(6, 8),), mode="eval")
    assert vars(source) == state and "__getattribute__" not in vars(nn.Module)
    assert all(now is then for now, then in zip(source.parameters(), weights, strict=True))


@needs_gpu
def test_an_unfit_weight_is_copied_with_one_warning(caplog):
    source, x = mlp(), randn(6, 8)
    flat = randn(1 + 16 * 8) / 4
    source[0].weight.data = flat[1:].view(16, 8)
    source[2].weight.data = randn(16, 4).T / 4
    compiled = trtcy.torch.compile(source)
    for _ in range(5):
        flat.neg_()
        assert_matches(compiled, source, x)
    assert caplog.text.count("copied on every call") == 1


@pytest.mark.parametrize("weights", ["live", "frozen"])
def test_channels_last_is_read_in_place_and_kept(caplog, weights):
    source = nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, (3, 1))).to(DEVICE)
    x, last = randn(2, 4, 9, 7), {"memory_format": torch.channels_last}
    compiled = trtcy.torch.compile(source, weights=weights)

    def assert_same(x):
        assert_matches(compiled, source, x)
        with torch.no_grad():
            assert compiled(x).stride() == source(x).stride()

    assert_same(x)
    assert_same(x.contiguous(**last))
    source.to(**last)
    compiled = compiled if weights == "live" else trtcy.torch.compile(source, weights=weights)
    for batch in 2, 3:
        assert_same(randn(batch, 4, 9, 7))
        if weights == "live":
            source[0].weight.data.neg_()
    assert "copied" not in caplog.text


@needs_gpu
def test_a_network_in_16_bits_follows_its_batch_norms():
    layers = nn.Conv2d(3, 16, 7, 2, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 1)
    source = nn.Sequential(*layers, nn.BatchNorm2d(8)).to(DEVICE).half().eval()
    compiled, x = trtcy.torch.compile(source), randn(2, 3, 16, 16).half()
    for _ in range(3):
        for tensor in (*source[1].parameters(), source[1].running_mean, source[4].running_var):
            tensor.data.uniform_(0.5, 1.5)
        assert_matches(compiled, source, x, tolerance=1e-2)
    assert (compiled.report().builds, compiled.report().repairs) == (1, 0)


def test_a_large_module_is_first_exported_for_its_shapes_alone(monkeypatch):
    monkeypatch.setattr("trtcy.torch.specialization.MANY_WEIGHTS", 4)
    compiled = trtcy.torch.compile(source := mlp())
    for batch, exports in (6, 1), (4, 2), (5, 2), (6, 2):
        assert_matches(compiled, source, randn(batch, 8))
        assert compiled.report().exports == exports
    assert len(compiled._dispatcher.models) == 2


@needs_gpu
def test_weights_are_not_copied_even_for_inputs_at_new_addresses():
    source = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(9))).to(DEVICE).half()
    inputs = [randn(4, 2048, dtype=torch.float16) for _ in range(40)]
    compiled = trtcy.torch.compile(source, (inputs[0],))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.no_grad():
        for x in inputs:
            result = compiled(x)
        assert torch.cuda.max_memory_allocated() - before <= 2 * result.nbytes
        assert_close(result, source(x))
    report = compiled.report()
    assert report.relayed > 30
    assert report.device_bytes < sum(each.nbytes for each in source.parameters()) / 4


@pytest.mark.parametrize(
    "change",
    [
        lambda source: source[2].bias.add_(1),
        lambda source: setattr(source[2].bias, "data", randn(4)),
    ],
)
def test_frozen_weights_may_not_change(change):
    source, x = mlp(), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,), weights="frozen")
    assert_matches(compiled, source, x)
    with torch.no_grad():
        change(source)
        with pytest.raises(trtcy.MismatchError, match=r"'2\.bias' of Sequential has changed"):
            compiled(x)


class WritesData(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for weight in self.param_groups[0]["params"]:
            if weight.grad is not None:
                weight.data.sub_(weight.grad)
                weight.grad = None


@pytest.mark.parametrize("kind", [functools.partial(torch.optim.AdamW, fused=True), WritesData])
def test_frozen_weights_notice_a_step_that_torch_does_not_count(kind):
    source, student, x = mlp(), mlp(), randn(6, 8)
    optimizer = kind([*source.parameters(), *student.parameters()])
    compiled = trtcy.torch.compile(source, (x,), weights="frozen")
    student(x).sum().backward()
    optimizer.step()
    assert_matches(compiled, source, x)
    source[2](randn(16)).sum().backward()
    optimizer.step()
    with torch.no_grad(), pytest.raises(trtcy.MismatchError, match=r"'2\.\w+' .* has changed"):
        compiled(x)


def test_too_many_weights_to_freeze_are_refused_before_the_export():
    source = mlp()
    source.register_buffer("table", torch.zeros((), device=DEVICE).expand(1 << 30))
    with pytest.raises(trtcy.UnsupportedError, match="takes up to 2,000,000,000"):
        trtcy.torch.compile(source, (randn(6, 8),), weights="frozen")


def test_frozen_modules_of_one_architecture_keep_their_own_weights():
    x = randn(6, 8)
    for source in mlp(), mlp():
        compiled = trtcy.torch.compile(source, weights="frozen")
        assert_matches(compiled, source, x)
    assert_matches(compiled.half(), source, x.half())


def test_it_looks_like_its_source():
    source = mlp(nn.BatchNorm1d(16))
    source.register_buffer("own", randn(2))
    source.width = 8
    compiled = trtcy.torch.compile(source)
    assert list(compiled.state_dict()) == list(source.state_dict())
    assert dict(compiled.named_parameters()).keys() == dict(source.named_parameters()).keys()
    assert compiled.width == 8 and compiled.own is source.own
    compiled.width = 9
    assert source.width == 9
    del compiled.width
    assert not hasattr(source, "width")
    assert len(compiled) == 4 and list(compiled) == list(source) and compiled[-1] is source[3]
    assert trtcy.torch.compile(source[0])  # which has no length

    parent, other = (
        nn.ModuleDict({"teacher": compiled}),
        nn.ModuleDict({"teacher": mlp(nn.BatchNorm1d(16))}),
    )
    other.teacher.register_buffer("own", randn(2))
    parent.load_state_dict(other.state_dict())
    assert_close(source.state_dict(), other.teacher.state_dict(), 0)
    parent.eval()
    assert not (source.training or compiled.training or source[1].training)


def save_and_load(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module)), save_and_load]
)
def test_a_copy_reads_its_own_weights(duplicate):
    source, x = mlp(), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    twin, plain = duplicate(compiled), copy.deepcopy(source)
    for module in twin, plain:
        for weight in module.parameters():
            weight.data.mul_(-1.5)
    assert_matches(twin, plain, x)
    assert_matches(compiled, source, x)
    assert twin.report().builds == 0


def test_the_cache_serves_another_module_of_the_architecture(tmp_path, monkeypatch):
    x = randn(6, 8)
    first = trtcy.torch.compile(mlp(), (x,), cache=tmp_path)
    assert first.report().builds == (DEVICE == "cuda")
    monkeypatch.delattr(torch.onnx, "export")
    second = trtcy.torch.compile(source := mlp(), (x,), cache=tmp_path)
    assert second.report().builds == 0
    assert_matches(second, source, x)
