"""The backend for `torch.compile`: what runs on engines, what stays in torch, and why."""

import copy
import gc
import importlib.metadata
import math
import tomllib

import pytest

import trtcy
from tests.frameworks.common import (
    DEVICE,
    assert_all_build,
    assert_close,
    assert_same_draws,
    mlp,
    nn,
    places,
    randn,
    torch,
)
from tests.manual import ROOT
from trtcy.model.verifier import Irreparable

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


@pytest.fixture
def backend():
    with torch.no_grad():
        yield trtcy.torch.Backend()


def test_the_entry_point_names_the_backend_that_an_import_registers():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    value = project["entry-points"][group := "torch_dynamo_backends"]["trtcy"]
    assert importlib.metadata.EntryPoint("trtcy", value, group).load() is trtcy.torch.backend
    assert torch._dynamo.lookup_backend("trtcy") is trtcy.torch.backend


def test_parameters_are_live_and_are_freed_with_their_module(backend):
    call = torch.compile(lambda module, x: module(x), backend=backend)
    first, second, x = mlp(), mlp(), randn(6, 8)
    for module in first, second, first:
        assert_close(call(module, x), module(x))
        first[0].weight.neg_()
        second[2].weight.data = randn(4, 16)
    assert_close(call(first, x), first(x))
    report = backend.report()
    assert (report.calls, report.in_torch, report.exports) == (4, 0, 1)
    memory = torch.multiprocessing.reductions.StorageWeakRef(first[0].weight.untyped_storage())
    del first, module
    gc.collect()
    assert memory.expired()
    assert_close(call(second, x), second(x))


def test_sizes_and_numbers_that_vary_cost_no_export_each(backend):
    layer = nn.Linear(8, 8, device=DEVICE)

    def function(x, temperature, step):
        rows = torch.arange(x.shape[0] * 2, device=x.device)[:, None]
        return (layer(x).view(x.shape[0] * 2, 4) / temperature + rows) * step

    compiled = torch.compile(function, backend=backend, dynamic=True)
    for size in 3, 4, 5, 9, 11:
        call = randn(size, 8), size / 4, size + 20
        assert_close(compiled(*call), function(*call))
    report = backend.report()
    assert (report.calls, report.in_torch) == (5, 0) and report.exports <= 2
    assert "mul takes a number" in places(backend)[1]


def test_sizes_that_pass_through_floats_stay_on_the_engine(backend):
    layer = mlp()

    def function(x):
        return layer(x[: math.ceil(len(x) / 2)]), layer(x[: int(len(x) * 0.75)])

    compiled = torch.compile(function, backend=backend, dynamic=True)
    for rows in 9, 12:
        assert_close(compiled(x := randn(rows, 8)), function(x))
    assert places(backend)[0] == 1 and backend.report().in_torch == 0


def test_a_graph_may_return_one_of_its_inputs(backend):
    layer, x = mlp(), randn(6, 8)

    def returning_it(module, examples):
        *_, output = module.graph.nodes
        output.args = ((*output.args[0], module.graph.find_nodes(op="placeholder")[-1]),)
        module.recompile()
        run = backend(module, examples)
        return lambda *inputs: run(*inputs)[:-1]

    assert_close(torch.compile(layer, backend=returning_it)(x), layer(x))
    assert places(backend) == (1, "")


def test_a_node_without_inputs_is_not_blamed_for_its_neighbour(backend):
    layer, x = mlp(), randn(6, 8)

    def function(x):
        return layer(x * torch.arange(1.0, 9.0, device=DEVICE)).exp().lgamma()

    assert_close(torch.compile(function, backend=backend)(x), function(x))
    engines, reasons = places(backend)
    assert engines == 1 and "lgamma is refused" in reasons and "arange" not in reasons


def test_an_operator_that_only_onnx_runtime_has_stays_in_torch(backend):
    layer = nn.Linear(8, 8, device=DEVICE)

    def function(x):
        return layer(torch.linalg.det(layer(x).view(-1, 2, 2, 2)).repeat(1, 4))

    assert_same_draws(torch.compile(function, backend=backend), function, randn(6, 8))
    reason = "linalg_det is refused: in ONNX, Det is an operator that TensorRT lacks"
    assert places(backend) == (2, reason) and backend.report().calls == 2
    assert_all_build(backend)


def test_results_alias_and_have_strides_as_in_torch(backend):
    layer = nn.Linear(8, 8, device=DEVICE)

    def function(x, total):
        y = layer(x.t()).t() * 2
        head, tail = y.split(4)
        head.relu_()
        total[1:] += tail.sum()
        return y, tail, x[0], total.neg_()

    compiled, x = torch.compile(function, backend=backend), randn(6, 8).t()
    total, expected = torch.ones(3, device=DEVICE), torch.ones(3, device=DEVICE)
    results, wanted = compiled(x, total), function(x, expected)
    assert_close(results, wanted)
    assert [each.stride() for each in results] == [each.stride() for each in wanted]
    y, tail, row, same = results
    assert tail.data_ptr() == y[4].data_ptr() and row.data_ptr() == x.data_ptr() and same is total
    assert places(backend) == (1, "") and backend.report().calls == 1


def test_a_write_to_memory_that_another_input_has_is_made_in_torch(backend):
    def function(x, y):
        return x.add_(1) @ y

    ours, theirs = torch.ones(2, 4, 4, device=DEVICE).clone().unbind()
    result = torch.compile(function, backend=backend)(ours, ours.t())
    assert_close([result, ours], [function(theirs, theirs.t()), theirs], 0)
    assert places(backend) == (0, "it writes to a tensor that is strided or shares its memory")


def test_a_write_past_the_end_of_a_cache_gives_nan_and_stays_inside(backend):
    layer = nn.Linear(8, 8, device=DEVICE)
    step = torch.compile(lambda cache, at, x: cache.index_copy_(0, at, layer(x)), backend=backend)
    memory, x = torch.zeros(6, 8, device=DEVICE), randn(1, 8)
    for position in 1, 4:
        step(memory[:4], torch.tensor([position], device=DEVICE), x)
    assert_close(memory[1:2], layer(x))
    assert memory[3].isnan().all() and not memory[[0, 2, 4, 5]].any()
    assert backend.report().in_torch == 0


@pytest.mark.parametrize("reads_first", [False, True])
def test_a_step_writes_its_cache_in_place_and_advances_its_counters(
    backend, monkeypatch, reads_first
):
    monkeypatch.setattr("trtcy.torch.caches.DEVICES", [DEVICE])
    layer = nn.Linear(8, 8, device=DEVICE)

    def step(x, cache, length, calls):
        old = cache.sum(2, True) if reads_first else 0
        cache.index_copy_(2, length[None], layer(x) + old)
        length.add_(1)
        calls.add_(2)
        return layer(cache).sum(2)

    def new_state():
        counters = (torch.tensor(each, device=DEVICE) for each in (1, 5))
        return torch.ones(2, 3, 8, 8, device=DEVICE), *counters

    compiled, ours, theirs = torch.compile(step, backend=backend), new_state(), new_state()
    for x in randn(6, 2, 3, 1, 8):
        assert_close(compiled(x.clone(), *ours), step(x, *theirs))
        assert_close(ours, theirs)
    (dispatcher,), report = backend._shared.dispatchers, backend.report()
    (model,) = dispatcher.models.values()
    assert (b"TensorScatter" in bytes(model.content.data)) != reads_first
    assert bool(model.caller.executor.in_place) == (DEVICE == "cuda" and not reads_first)
    assert (report.calls, report.in_torch) == (6, 0)


def test_autocast_and_inference_mode(backend):
    source, x = mlp(), randn(6, 8)

    def function(x):
        with torch.autocast(DEVICE, torch.float16):
            y = source(x)
        return y, y.float().exp()

    with torch.inference_mode():
        assert_close(torch.compile(function, backend=backend)(x + 1), function(x + 1))
    assert places(backend)[0] == 1 and backend.report().in_torch == 0
    assert not torch.is_autocast_enabled(DEVICE)


def test_a_graph_that_needs_a_gradient_runs_in_torch():
    backend, source, x = trtcy.torch.Backend(), mlp(), randn(6, 8)
    twin = copy.deepcopy(source)
    torch.compile(source, backend=backend)(x).sum().backward()
    twin(x).sum().backward()
    assert_close(source[0].weight.grad, twin[0].weight.grad, 0)
    assert places(backend) == (0, "the graph needs a gradient") and backend.report().in_torch == 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.double() @ x.double().t(), "works on float64, which TensorRT lacks"),
        (lambda x: x.scatter(1, x.argmax(1, True), 0), "writes at indices"),
        (lambda x: (x @ x.t()).unsqueeze_(0), "changes a tensor's shape in place"),
        (lambda x: torch.vmap(torch.dot)(x, x), "gives a tensor that is not plain"),
        (lambda x: x[x[:, 0] > 0] @ x.t(), "has a size that depends on the data"),
        (lambda x: x.relu() + 1, "has no product or convolution"),
    ],
)
def test_what_stays_in_torch_is_right_and_has_its_reason(backend, function, reason):
    x = randn(6, 8)
    assert_close(torch.compile(function, backend=backend, fullgraph=True)(x), function(x), 0)
    assert reason in places(backend)[1] and backend.report().exports == 0


@pytest.mark.parametrize("has_served", [False, True])
def test_an_engine_that_cannot_be_repaired_gives_way_to_torch(backend, monkeypatch, has_served):
    def fail(*given):
        error = Irreparable("it is wrong, and nothing helps")
        error.finding, error.has_served = "it is wrong", has_served
        raise error

    monkeypatch.setattr(trtcy.torch.dispatch.Dispatcher, "__call__", fail)
    compiled, x = torch.compile(source := mlp(), backend=backend), randn(6, 8)
    if has_served:
        with pytest.raises(trtcy.MismatchError, match="nothing helps"):
            compiled(x)
    assert_close(compiled(x), source(x), 0)
    assert places(backend) == (0, "it is wrong")


def test_the_environment_turns_it_off(backend, monkeypatch):
    monkeypatch.setenv("TRTCY_EAGER", "1")
    assert_same_draws(torch.compile(source := mlp(), backend=backend), source, randn(6, 8))
    assert places(backend) == (0, "TRTCY_EAGER is set")


def test_wrong_options(backend):
    with pytest.raises(RuntimeError, match="has the options cache, check, graphs, verify, not 'x'"):
        torch.compile(mlp(), backend=backend, options={"x": 1})(randn(6, 8))
    with pytest.raises(trtcy.ArgumentError, match="call it without an argument"):
        trtcy.torch.parts(torch.compile(mlp(), backend="trtcy"))
