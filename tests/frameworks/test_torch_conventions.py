"""A `Model` inside torch.compile and torch's CUDA graphs, and beside a backward pass."""

import gc

import pytest

import trtcy
from tests import models
from tests.frameworks.common import (
    DEVICE,
    assert_close,
    assert_matches,
    mlp,
    needs_gpu,
    nn,
    randn,
    torch,
)


def values(*shape):
    return torch.from_numpy(models.values(*shape)).to(DEVICE)


def expected(x):
    return torch.from_numpy(models.mlp_result(x.cpu().numpy())).to(DEVICE)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def test_torch_compile_needs_no_graph_break():
    single, pair = (trtcy.load(each, device=DEVICE) for each in (models.mlp(), models.pair()))
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    @torch.compile(fullgraph=True, backend=backend)
    def function(x):
        total, difference = pair(single(x + 1), b=x)
        return total.T @ difference

    for rows in 8, 5, 7, 3:
        y = expected((x := values(rows, 8)) + 1)
        assert_close(function(x), (y + x).T @ (y - x), 0)
    assert len(graphs) == 2  # the second has a symbolic batch


def test_an_output_without_named_sizes_is_traced_for_each_shape():
    model = trtcy.load(models.triples(), device=DEVICE, dims={"n": (3, 6, 12)})
    function = torch.compile(lambda x: model(x).sum(0), fullgraph=True, backend="aot_eager")
    for size in 6, 9, 12:
        assert_close(function(x := values(size)), -x.view(-1, 3).sum(0), 0)


def test_a_mistake_under_torch_compile_is_the_models_error():
    model = trtcy.load(models.mlp(), device=DEVICE)
    function = torch.compile(lambda x: model(x) + 1, backend="aot_eager")
    with pytest.raises(trtcy.ArgumentError, match="requires a gradient"):
        function(values(4, 8).requires_grad_())


@needs_gpu
def test_inductor_and_its_cuda_graphs():
    model = trtcy.load(models.mlp(), dims={"batch": (1, 8, 8)})
    function = torch.compile(lambda x: model((x + 1).T) * 2, fullgraph=True, mode="reduce-overhead")
    for _ in range(6):
        x = values(8, 8)
        assert_close(function(x), expected((x + 1).T) * 2, 0)
    assert model.report().calls < 6  # the rest were replays of torch's graph


@needs_gpu
def test_a_captured_call_replays_beside_others_and_after_close():
    model, x = trtcy.load(models.mlp(), dims={"batch": (1, 8, 64)}), values(8, 8)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        y = model(model(x + 1)[:5].sign())
    for turn in range(40):
        if turn == 30:
            model.close()
            del model
            gc.collect()
        x.copy_(values(8, 8))
        other = values(33, 8)
        torch.cuda.synchronize()
        graph.replay()
        if turn < 30:
            with torch.cuda.stream(side):
                assert_close(model(other), expected(other), 0)
        assert_close(y, expected(expected(x + 1)[:5].sign()), 0)


@needs_gpu
def test_a_captured_module_reads_live_weights():
    source, x = mlp(), randn(6, 8)
    compiled, graph = trtcy.torch.compile(source, (x,)), torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.graph(graph):
            with pytest.raises(trtcy.UnsupportedError, match="once before the capture"):
                compiled(x[None])
            y = compiled(x)
        for _ in range(3):
            source[0].weight.add_(randn(16, 8) / 4)
            graph.replay()
            assert_close(y, source(x))


@needs_gpu
def test_released_scratch_serves_the_backward_pass_and_costs_no_graph():
    source = nn.Sequential(nn.Linear(64, 4096), nn.Tanh(), nn.Linear(4096, 64)).to(DEVICE)
    x = randn(512, 64)
    compiled = trtcy.torch.compile(source, (x,))
    size = compiled.report().device_bytes
    assert size >= 512 * 4096 * 2
    for _ in range(12):
        source[2].bias.data.add_(0.1)
        assert_matches(compiled, source, x)
        compiled.release_scratch()
        assert compiled.report().device_bytes <= 4 << 20  # the relay's
        torch.full((size // 4,), torch.nan, device=DEVICE)
    assert compiled.report().replayed >= 6


@needs_gpu
def test_a_compiled_call_is_ordered_on_the_current_stream_and_does_not_wait():
    source, x = mlp(), randn(6, 8)
    compiled, stream = trtcy.torch.compile(source, (x,)), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), torch.no_grad():
        for _ in range(5):
            compiled(x)
        source[0].weight.neg_()
        torch.cuda._sleep(2_000_000_000)
        source[0].weight.neg_()
        y = compiled(x)
        assert not stream.query()
        assert_close(y, source(x))
