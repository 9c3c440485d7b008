"""The float32 convolutions that TensorRT-RTX gets wrong on Hopper."""

import numpy
import pytest

import trtcy
from tests import models, standins
from tests.device.tensors import assert_equal, blank, on_gpu, torch
from trtcy.runtime._engine import core_of


@pytest.mark.standins_only
@pytest.mark.parametrize("graphs", [True, False])
def test_every_call_ends_with_a_graph_in_full_order(mlp_plan, graphs, caplog):
    model, x = trtcy.load(mlp_plan, graphs=graphs), models.values(4, 8)
    core_of(model.engine).races = True
    given, outs = on_gpu(x), [blank(4, 8) for _ in range(8)]
    for count, out in enumerate(outs[:1] * 3 + outs, standins.count("launches in full order") + 1):
        assert_equal(model(given, out=out), models.mlp_result(x))
        assert standins.count("launches in full order") == count
    assert (model.report().replayed > 0, model.report().relayed > 0) == (graphs, graphs)
    assert caplog.text == ""
    model.engine.create_context()
    model.profiler = trtcy.LayerProfile()
    assert "wrong in an ExecutionContext" in caplog.text
    assert "wrong under a profiler" in caplog.text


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
def test_resnet_is_right_at_every_call(options, caplog):
    source = models.resnet(224)
    x = numpy.random.default_rng(0).standard_normal((32, 3, 224, 224), "float32")
    expected, given = torch.from_numpy(trtcy.load(source, device="cpu")(x)).cuda(), on_gpu(x)
    with trtcy.load(source, **options) as model:
        assert core_of(model.engine).races == (torch.cuda.get_device_capability() == (9, 0))
        kept = [model(given) for _ in range(100)]  # each at a new address
        errors = [(y - expected).abs().max() for y in kept]
        errors += [(model(given, out=kept[0]) - expected).abs().max() for _ in range(200)]
    assert torch.stack(errors).max() < expected.abs().max() / 200
    assert "may get" not in caplog.text


@pytest.mark.gpu_only
def test_float16_keeps_its_overlap():
    plan = trtcy.build(models.resnet(dtype="float16"), dims={"batch": 2})
    assert not core_of(trtcy.Engine(plan)).races
