"""Calls inside a CUDA graph that the caller captures (S11)."""

import gc

import pytest

import trtcy
from tests import models, processes, standins
from tests.device.tensors import assert_equal, blank, on_gpu, stall, torch
from tests.models import W1, W2, mlp_result, values


def capture(model, *rows):
    """A graph with a call for each batch size, and a function that checks a replay of it."""
    pairs = [(blank(size, 8), blank(size, 8)) for size in rows]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for given, out in pairs:
            model(given, out=out)

    def check(meanwhile=lambda: None):
        inputs = [values(size, 8) for size in rows]
        for x, (given, _) in zip(inputs, pairs, strict=True):
            given.copy_(on_gpu(x))
        graph.replay()
        meanwhile()
        for x, (_, out) in zip(inputs, pairs, strict=True):
            assert_equal(out, mlp_result(x))

    return graph, check


def test_it_replays_beside_other_calls_and_after_close(mlp_plan):  # S11
    model = trtcy.load(mlp_plan)
    _, check = capture(model, 4, 9, 4, 0)
    assert model.report().lanes == 2

    def call_on_another_stream(model=model):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert_equal(model(on_gpu(x := values(33, 8))), mlp_result(x))

    for _ in range(4):
        check(call_on_another_stream)
    model.close()
    del model, call_on_another_stream
    gc.collect()
    check()


def test_two_graphs_share_no_scratch_memory(mlp):
    (_, first), (_, second) = capture(mlp, 4), capture(mlp, 4)

    def on_another_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            second()

    first(on_another_stream)
    assert mlp.report().lanes == 3


def test_the_capture_may_be_on_the_stream_of_the_warm_up(mlp):
    x, stream = values(4, 8), torch.cuda.Stream()
    given, out = on_gpu(x), blank(4, 8)
    with torch.cuda.stream(stream):
        for _ in range(3):
            mlp(given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        mlp(given, out=out)
    graph.replay()
    assert_equal(out, mlp_result(x))


def test_a_shape_tensor_is_captured_by_value(reshape_plan):
    x = values(12)
    given, outs = on_gpu(x), [blank(3, 4), blank(2, 6)]
    with trtcy.load(reshape_plan) as model, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for out in outs:
            model(given, list(out.shape), out=out)
    graph.replay()
    for out in outs:
        assert_equal(out, -x.reshape(out.shape))


def test_a_refit_is_refused_while_the_graph_lives():  # S11
    model = trtcy.load(models.mlp(), dims={"batch": 4}, refit=True)
    graph, check = capture(model, 4)
    with pytest.raises(trtcy.UnsupportedError, match="delete that graph first"):
        model.refit({"w1": -W1, "w2": W2})
    check()
    graph.reset()
    model.refit({"w1": -W1, "w2": W2})
    assert_equal(model(x := values(4, 8)), mlp_result(x, -W1))
    assert model.report().lanes == 1


def test_a_call_that_would_build_or_wait_leaves_the_capture_whole(mlp, pair):  # S11
    x = values(4, 8)
    given, out, own = on_gpu(x), blank(4, 8), trtcy.DeviceTensorData.empty((4, 8), "float32")
    unbuilt, profiled = trtcy.load(models.mlp()), trtcy.load(models.mlp(), dims={"batch": 4})
    profiled.profiler = trtcy.LayerProfile()
    refusals = {
        "need an engine to be built": lambda: unbuilt(given),
        "on the host for 'b'": lambda: pair(given, x),
        "on the host for 'y'": lambda: mlp(given, out=x.copy()),
        "of another library for 'b'": lambda: pair(given, own),
        "is submitted": lambda: mlp.submit(given).result(),
        "has a profiler": lambda: profiled(given),
    }
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for message, call in refusals.items():
            with pytest.raises(trtcy.UnsupportedError, match=message):
                call()
        mlp(given, out=out)
    graph.replay()
    assert_equal(out, mlp_result(x))


@pytest.mark.standins_only
def test_all_is_freed_after_the_last_launch_of_the_graph(mlp_plan):
    gc.collect()
    before = standins.count("tensorrt_objects")
    x = values(4, 8)
    given, out = on_gpu(x), blank(4, 8)
    with trtcy.load(mlp_plan) as model, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(given, out=out)
    stall()
    graph.replay()
    del model, graph
    assert_equal(out, mlp_result(x))
    assert processes.eventually(lambda: standins.count("tensorrt_objects") <= before)


def test_a_graph_may_be_alive_at_exit(mlp_plan, tmp_path):
    mlp_plan.save(tmp_path / "model.plan")
    script = """
        from tests.device.tensors import blank, torch
        model, x, y = trtcy.load(sys.argv[1]), blank(4, 8), blank(4, 8)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            model(x, out=y)
        graph.replay()
    """
    assert processes.run(script, tmp_path / "model.plan") == (0, "", "")
