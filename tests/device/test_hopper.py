"""The float32 convolutions that TensorRT-RTX gets wrong on Hopper."""

import numpy
import pytest

import trtcy
from tests import models, standins
from tests.device.contexts import assert_runs, bind, stall_on
from tests.device.tensors import assert_equal, blank, on_gpu, torch
from trtcy import capi
from trtcy import compat as trt
from trtcy.runtime.engine import handle_of


@pytest.fixture
def engine(mlp_plan):
    """An engine that is taken to have such a convolution."""
    with trtcy.Engine(mlp_plan) as engine:
        handle_of(engine).needs_full_order = True
        yield engine


def launches():
    return standins.count("launches in full order")


@pytest.mark.standins_only
@pytest.mark.parametrize("graphs", [True, False])
def test_every_call_ends_with_a_graph_in_full_order(mlp_plan, graphs, caplog):
    model, x = trtcy.load(mlp_plan, graphs=graphs), models.values(4, 8)
    handle_of(model.engine).needs_full_order = True
    given, outs = on_gpu(x), [blank(4, 8) for _ in range(8)]
    for count, out in enumerate(outs[:1] * 3 + outs, launches() + 1):
        assert_equal(model(given, out=out), models.mlp_result(x))
        assert launches() == count
    assert (model.report().replayed > 0, model.report().relayed > 0) == (graphs, graphs)
    model.profiler = profile = trtcy.LayerProfile()
    assert_equal(model(x), models.mlp_result(x))
    assert launches() == count + 1 and profile.layers
    assert caplog.text == ""


@pytest.mark.standins_only
@pytest.mark.parametrize("strategy", ["static", "on_profile_change"])
def test_every_run_of_a_context_ends_with_one(engine, strategy):
    context, stream = engine.create_context(strategy), trtcy.Stream()
    for count, batch in enumerate([2, 2, 5, 2], launches() + 1):
        assert_runs(context, stream, batch)
        assert launches() == count
    context.profiler = profile = trtcy.LayerProfile()
    assert_runs(context, stream)
    assert launches() == count + 1 and profile.layers
    bind(context, on_gpu(x := models.values(3, 8)), out := blank(3, 8))
    context.execute()
    assert launches() == count + 2
    assert_equal(out, models.mlp_result(x))


def test_a_context_follows_its_profile_and_its_allocator(pair_plan):
    engine, stream = trtcy.Engine(pair_plan), trtcy.Stream()
    contexts = [engine.create_context() for _ in range(2)]
    for profile, shape in (0, (2, 3)), (1, (5, 128)), (0, (2, 3)):
        inputs = {name: on_gpu(models.values(*shape)) for name in "xb"}
        results = []
        for in_full_order, context in enumerate(contexts):
            handle_of(engine).needs_full_order = in_full_order
            context.set_optimization_profile_async(profile, stream)
            allocator = trtcy.GrowingAllocator(engine)
            for name, array in inputs.items():
                context.set_input_shape(name, shape)
                context.set_tensor_address(name, array)
            for tensor in engine.outputs:
                context.set_output_allocator(tensor.name, allocator)
            context.enqueue(stream)
            stream.synchronize()
            results.append([allocator[tensor.name].to_numpy() for tensor in engine.outputs])
        numpy.testing.assert_array_equal(*results)


def test_an_input_is_consumed_only_after_the_graph(engine):
    context, stream = engine.create_context(), trtcy.Stream()
    assert_runs(context, stream)
    context.input_consumed_event = event = trtcy.Event()
    stall_on(stream)
    context.enqueue(stream)
    assert not event.query()
    stream.synchronize()
    assert event.query()


@pytest.mark.standins_only
def test_the_callers_graph_is_in_full_order(mlp_plan):
    model, x = trtcy.load(mlp_plan), models.values(4, 8)
    handle_of(model.engine).needs_full_order = True
    given, out = on_gpu(x), blank(4, 8)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(given, out=out)
    before = launches()
    graph.replay()
    assert_equal(out, models.mlp_result(x))
    assert launches() == before + 1


def test_what_cannot_be_a_graph_is_refused(engine):
    context, stream = engine.create_context(), trtcy.Stream()
    assert_runs(context, stream)
    with pytest.raises(trtcy.UnsupportedError, match=r'an Enqueuer .* precision="fp16"'):
        capi.Enqueuer(context, stream).__enter__()

    other = engine.create_context()

    class Reentrant:
        def report_layer_time(self, name, milliseconds):
            assert_runs(other, stream)

    context.profiler = Reentrant()
    with pytest.raises(trtcy.UnsupportedError, match="cannot be captured"):
        assert_runs(context, stream)


def through_a_context(plan, x, y):
    context = trtcy.Engine(plan).create_context()
    context.set_input_shape("x", x.shape)
    for tensor, array in zip(context.engine.inputs + context.engine.outputs, (x, y), strict=True):
        context.set_tensor_address(tensor.name, array)
    return lambda: context.enqueue(torch.cuda.current_stream())


def through_compat(plan, x, y):
    context = (
        trt.Runtime(trt.Logger()).deserialize_cuda_engine(bytes(plan)).create_execution_context()
    )
    context.set_input_shape("x", tuple(x.shape))
    return lambda: context.execute_v2([x.data_ptr(), y.data_ptr()])


def through_the_callers_graph(plan, x, y):
    model = trtcy.load(plan)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(x, out=y)
    return graph.replay


def under_a_profiler(plan, x, y):
    model = trtcy.load(plan)
    model.profiler = trtcy.LayerProfile()
    return lambda: model(x, out=y)


@pytest.mark.gpu_only
def test_resnet_is_right_on_every_route():
    source = models.resnet(224)
    plan, cpu = trtcy.build(source, dims={"batch": (1, 32, 32)}), trtcy.load(source, device="cpu")
    # In turns, as a read that is too early would find the right values of the run before.
    inputs = numpy.random.default_rng(0).standard_normal((2, 32, 3, 224, 224), "float32")
    pairs = [(on_gpu(each), on_gpu(cpu(each))) for each in inputs]
    x, y = (torch.empty_like(each) for each in pairs[0])
    for route in through_a_context, through_compat, through_the_callers_graph, under_a_profiler:
        run, errors = route(plan, x, y), []
        for given, expected in pairs * 100:
            x.copy_(given)
            torch.cuda.synchronize()
            run()
            errors.append((y - expected).abs().max() / expected.abs().max())
        assert torch.stack(errors).max() < 1 / 200, route


@pytest.mark.gpu_only
@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"batch": 32}},
        {"dims": {"batch": 32}, "graphs": False, "verbosity": "layer_names_only"},
        {"dims": {"batch": (1, 32, 32)}},
    ],
    ids=str,
)
def test_resnet_is_right_at_every_call(options):
    source = models.resnet(224)
    x = numpy.random.default_rng(0).standard_normal((32, 3, 224, 224), "float32")
    expected, given = torch.from_numpy(trtcy.load(source, device="cpu")(x)).cuda(), on_gpu(x)
    with trtcy.load(source, **options) as model:
        assert handle_of(model.engine).needs_full_order == (
            torch.cuda.get_device_capability() == (9, 0)
        )
        kept = [model(given) for _ in range(100)]  # each at a new address
        errors = [(y - expected).abs().max() for y in kept]
        errors += [(model(given, out=kept[0]) - expected).abs().max() for _ in range(200)]
    assert torch.stack(errors).max() < expected.abs().max() / 200


@pytest.mark.gpu_only
def test_float16_keeps_its_overlap():
    plan = trtcy.build(models.resnet(dtype="float16"), dims={"batch": 2})
    assert not handle_of(trtcy.Engine(plan)).needs_full_order
