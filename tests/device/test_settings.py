"""The builder's settings, as far as they show only in an engine."""

import pickle

import numpy
import onnx
import pytest

import trtcy
from tests import manual, models, standins
from tests.device.tensors import assert_equal, blank, on_gpu
from tests.models import mlp_result, values
from trtcy.cli.selftest.models import Perceptron
from trtcy.driver._device import get_device

WIDTH = 512


@pytest.fixture(scope="module")
def net():
    return Perceptron("batch", WIDTH, layers=4)


@pytest.fixture(scope="module")
def streaming_plan(net, line, version):
    if line == "10" and version < (10, 1):
        with pytest.raises(trtcy.UnsupportedError, match=r"needs TensorRT 10\.1 or later"):
            trtcy.build(net.proto, dims={"batch": 2}, weight_streaming=True)
        pytest.skip("this version has no such budget")
    return trtcy.build(net.proto, dims={"batch": (1, 2, 4)}, weight_streaming=True, verify=False)


def assert_right(model, net):
    for batch, place in (2, on_gpu), (2, numpy.asarray), (2, numpy.asarray), (1, on_gpu):
        x = values(batch, WIDTH).clip(-2, 2)
        assert_equal(model(place(x)), net(x))


@pytest.mark.parametrize("budget", [0, 1 << 20, 1 << 40, True])
def test_a_plan_is_right_with_any_budget(streaming_plan, net, budget):
    with trtcy.load(streaming_plan, weight_streaming=budget) as model:
        size, kept = model.engine.streamable_weights_size, model.engine.weight_streaming_budget
        assert size > 1 << 20
        assert 0 <= kept <= size and (budget is True or kept == min(budget, size))
        assert_right(model, net)
        assert pickle.loads(pickle.dumps(model)).engine.streamable_weights_size == size


def test_without_a_budget_nothing_is_streamed(streaming_plan, net):
    with trtcy.load(streaming_plan) as model:
        assert model.engine.weight_streaming_budget is None
        assert_right(model, net)


def test_budgets_share_a_cached_plan(streaming_plan, net, tmp_path):
    for budget, builds in (1 << 20, 1), (0, 0), (False, 1):
        with trtcy.load(net.proto, dims={"batch": 2}, weight_streaming=budget, cache=tmp_path) as m:
            x = values(2, WIDTH).clip(-2, 2)
            assert_equal(m(x), net(x))
            assert (m.report().builds, m.report().repairs) == (builds, 0)
            assert m.engine.weight_streaming_budget == (None if budget is False else budget)


def test_a_context_has_room_for_the_streamed_weights(streaming_plan, net):
    engine, x = trtcy.Engine(streaming_plan, weight_streaming=0), values(2, WIDTH).clip(-2, 2)
    with engine.create_context("user_managed") as context:
        context.device_memory = blank(engine.device_memory_size + 1, dtype="uint8")
        context.set_input_shape("x", x.shape)
        context.set_tensor_address("x", on_gpu(x))
        context.set_tensor_address("y", out := on_gpu(numpy.zeros_like(x)))
        context.execute()
    assert_equal(out, net(x))


def test_a_budget_for_a_plan_that_cannot_stream(streaming_plan, mlp_plan, command):
    for use in trtcy.load, trtcy.Engine:
        with pytest.raises(trtcy.PlanError, match="build it with weight_streaming=True"):
            use(mlp_plan, weight_streaming=0)
    mlp_plan.save("mlp.plan")
    assert "with --weight-streaming" in command.refusal("bench mlp.plan --streaming-budget 1M")
    assert "built already" in command.refusal("bench mlp.plan --workspace 1G")


@pytest.mark.standins_only
def test_a_budget_that_the_gpu_refuses(streaming_plan):
    standins.fail("setWeightStreamingBudgetV2")
    with pytest.raises(trtcy.LibraryError, match="injected failure"):
        trtcy.load(streaming_plan, weight_streaming=0)


@pytest.mark.standins_only
@pytest.mark.parametrize("name", ["build", "run", "bench", "compare", "inspect"])
def test_trtexecs_spellings_reach_the_builder(command, monkeypatch, tmp_path, name):
    # Also with --isolate, as a child process has counts of its own.
    monkeypatch.setattr("trtcy.builder.plans.run_in_child", lambda job, hear, gpu: job.run(hear))
    monkeypatch.setenv("TRTCY_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(models.mlp(4), "mlp.onnx")
    numpy.save("x.npy", values(4, 8))
    more = {
        "run": "--input x.npy",
        "bench": "--warm-up 0 --seconds 0.01",
        "inspect": "--shapes 4x8",
    }
    before = standins.count("workspace"), standins.count("optimization levels")
    command.text(
        f"{name} mlp.onnx --memPoolSize=workspace:1.5 --builderOptimizationLevel=4",
        *more.get(name, "").split(),
    )
    assert standins.count("workspace") - before[0] == 3 << 19
    assert standins.count("optimization levels") - before[1] == 4


def test_each_setting_has_its_own_entry_in_the_cache(tmp_path):
    x = values(4, 8)
    for builds in 1, 0:
        for settings in {}, {"workspace": 1 << 30}, {"optimization_level": 0}:
            with trtcy.load(models.mlp(4), cache=tmp_path, **settings) as model:
                assert_equal(model(x), mlp_result(x))
                assert model.report().builds == builds


def test_a_version_compatible_plan(line):
    if line == "rtx":
        with pytest.raises(trtcy.UnsupportedError, match="no version-compatible plans"):
            trtcy.load(models.mlp(4), version_compatible=True)
    else:
        plan, x = trtcy.build(models.mlp(4), version_compatible=True), values(4, 8)
        assert_equal(trtcy.load(plan)(x), mlp_result(x))


def test_a_plan_for_another_gpu(line, caplog, pytestconfig):
    if line != "rtx":
        with pytest.raises(trtcy.UnsupportedError, match="builds only for the GPU that it runs on"):
            trtcy.load(models.mlp(4), compute_capabilities=["7.5"])
        return
    other = "12.0" if get_device("cuda").gpu.capability == (8, 6) else "8.6"
    plan = trtcy.build(models.mlp(4), compute_capabilities=[other])
    assert caplog.text == ""
    if pytestconfig.getoption("standins"):  # TensorRT-RTX 1.6 loads it all the same on Hopper
        with pytest.raises(trtcy.PlanError, match="Build it again here"):
            trtcy.load(plan)
    with pytest.raises(trtcy.ArgumentError, match="compute_capabilities leaves out"):
        trtcy.load(models.mlp(4), compute_capabilities=[other])


@pytest.mark.standins_only
def test_a_plan_whose_builder_gave_32_bit_values():
    standins.fail("a builder that uses setShapeValues")
    plan = trtcy.build(models.reshape(), shapes={"s": [(1, 1), (3, 4), (6, 12)]}, isolate=False)
    assert trtcy.Engine(plan).get_tensor_profile_shape("s") == ((1, 1), (3, 4), (6, 12))


def test_a_plans_metadata(mlp_plan):
    header = b'{"names": {"0": "person"}}'
    with trtcy.load(len(header).to_bytes(4, "little") + header + bytes(mlp_plan)) as model:
        model.metadata["names"].clear()
        assert model.metadata == {"names": {"0": "person"}}
    assert trtcy.load(mlp_plan).metadata == {}


@pytest.mark.standins_only
def test_the_manuals_examples(streaming_plan, command, line):
    onnx.save(models.mlp(), "model.onnx")
    for_turing, streaming = manual.examples("settings")
    names = manual.run([for_turing] * (line == "rtx") + [streaming], trtcy=trtcy)
    assert_equal(names["model"](x := values(4, 8)), mlp_result(x))
