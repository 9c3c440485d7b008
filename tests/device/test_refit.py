"""New weights for a built engine (F8, S10)."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import onnx
import pytest

import trtcy
from tests import models, processes, standins
from tests.device.tensors import assert_equal, blank, each_kind, on_gpu, stall, torch
from tests.models import W1, W2, mlp_result, values

DIMS = {"batch": (1, 4, 64)}


@pytest.fixture(scope="module")
def plan():
    return trtcy.build(models.mlp(), dims=DIMS, refit=True)


@pytest.fixture
def model(plan):
    with trtcy.load(plan) as loaded:
        yield loaded


def assert_weights(model, w1=W1, w2=W2, rows=4):
    x = values(rows, 8)
    given, out = on_gpu(x), blank(rows, 8)
    for _ in range(3):  # plain, captured, then replayed
        assert_equal(model(given, out=out), mlp_result(x, w1, w2))
        assert_equal(model(x), mlp_result(x, w1, w2))


def wide(**weights):
    weights = {"w": values(8, 16)} | weights
    nodes = [("MatMul", "x", "w", "a")]
    nodes += [("Add", "a", name, "y") for name in weights if name != "w"] or [("Neg", "a", "y")]
    return models.graph(nodes, {"x": [4, 8]}, {"y": [4, 16]}, weights)


@each_kind
def test_refit_from_any_array_drops_the_graphs(model, make):  # S10
    assert_weights(model)
    w1, w2 = values(8, 8), values(8, 8)
    given = {"w1": make(w1), "w2": make(w2.T.copy()).permute(1, 0) if make is on_gpu else make(w2)}
    model.refit(given)
    assert_weights(model, w1, w2)
    model.refit({"w2": make(-w2.ravel())}, partial=True)
    assert_weights(model, w1, -w2)


def test_refit_waits_for_queued_calls_and_for_its_own_arrays(model):
    x, w1 = values(4, 8), values(8, 8)
    given, source, late = on_gpu(x), on_gpu(w1), blank(8, 8)
    assert_weights(model)
    with torch.cuda.stream(torch.cuda.Stream()):
        model(given)
        stall(0.4)
        before = model(given)
    with torch.cuda.stream(torch.cuda.Stream()):
        stall(0.1)
        model.refit({"w1": late.copy_(source)}, partial=True)
    assert_equal(before, mlp_result(x))
    assert_weights(model, w1)


def test_a_refitter_reaches_contexts_and_the_model(model):
    assert_weights(model)
    refitter, x, w2 = trtcy.Refitter(model.engine), values(4, 8), values(8, 8)
    assert [(name, each.dtype, each.shape) for name, each in refitter.weights.items()] == [
        (name, "float32", (8, 8)) for name in ("w1", "w2")
    ]
    with model.engine.create_context() as context:
        context.set_input_shape("x", x.shape)
        context.set_tensor_address("x", on_gpu(x))
        context.set_tensor_address("y", y := blank(4, 8))
        context.execute()
        refitter.refit(models.mlp(w2=w2))
        context.execute()
    assert_equal(y, mlp_result(x, W1, w2))
    for each in model, copy.deepcopy(model):
        assert_weights(each, W1, w2)


def test_refits_beside_calls_give_old_or_new_weights_whole(model):
    x, done = values(4, 8), threading.Event()
    choices = [{"w1": values(8, 8), "w2": values(8, 8)} for _ in range(2)]
    allowed = [mlp_result(x, **each).tolist() for each in choices]
    model.refit(choices[0])

    def call():
        results = [model(x).tolist()]
        while not done.is_set():
            results.append(model(x).tolist())
        return results

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(call) for _ in range(2)]
        try:
            for turn in range(20):
                model.refit(choices[turn % 2])
        finally:
            done.set()
        assert all(result in allowed for caller in callers for result in caller.result())


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ({"w1": -W1}, trtcy.ArgumentError, "lack 'w2'; partial=True"),
        ({"w1": -W1, "w2": W2, "w3": W2}, trtcy.ArgumentError, "cannot refit 'w3'; it has 'w1'"),
        ({"w1": -W1, "w2": W2[:4]}, trtcy.ShapeError, r"'w2' has the shape \(8, 8\)"),
        ({"w1": -W1, "w2": W2.astype("float16")}, trtcy.DTypeError, "float32, not float16"),
        ({"w1": -W1, "w2": None}, trtcy.ArgumentError, "'w2' takes an array"),
        (wide(w1=values(16)), trtcy.ShapeError, r"'w1' has the shape \(8, 8\)"),
        (wide(), trtcy.ArgumentError, "does not have the graph.*'w1'"),
        (b"\x08 no model", trtcy.BuildError, "damaged"),
    ],
)
def test_a_wrong_refit_changes_nothing(model, weights, error, message):  # F8
    with pytest.raises(error, match=message):
        model.refit(weights)
    assert_weights(model)


def test_a_saved_plan_refuses_a_transposed_weight(tmp_path):  # F8
    trtcy.build(wide(), refit=True).save(tmp_path / "model.plan")
    with trtcy.load(tmp_path / "model.plan") as model:
        assert model.engine.name == "refittable"
        for weights in {"w": values(16, 8)}, wide(w=values(16, 8)):
            with pytest.raises(
                trtcy.ShapeError, match=r"\(8, 16\), but is given the shape \(16, 8\)"
            ):
                model.refit(weights)


def test_an_engine_that_was_not_built_for_it(mlp):
    with pytest.raises(trtcy.UnsupportedError, match="give refit=True"):
        mlp.refit({"w1": W1, "w2": W2})
    with pytest.raises(trtcy.UnsupportedError, match="give refit=True"):
        trtcy.Refitter(mlp.engine)


@pytest.mark.parametrize("from_onnx", [False, True])
def test_a_stripped_plan_runs_only_with_weights(tmp_path, from_onnx):
    stripped = trtcy.build(models.mlp(), dims=DIMS, strip_weights=True)
    with trtcy.load(stripped) as model:
        with pytest.raises(trtcy.PlanError, match="built without its weights"):
            model(values(4, 8))
        with pytest.raises(trtcy.ArgumentError, match="lack 'w2'"):
            model.refit({"w1": W1}, partial=True)
        onnx.save(models.mlp(w1=-W1), path := tmp_path / "model.onnx")
        model.refit(path if from_onnx else {"w1": -W1, "w2": W2})
        for each in model, pickle.loads(pickle.dumps(model)):
            assert_weights(each, -W1)


def test_new_weights_survive_widening_and_copies_but_stay_out_of_the_cache(tmp_path):
    w1, w2 = values(8, 8), values(8, 8)
    with trtcy.load(models.mlp(), refit=True, cache=tmp_path) as model:
        model.refit({"w1": (mine := w1.copy())}, partial=True)  # before there is an engine
        mine.fill(0)
        assert_weights(model, w1)
        trtcy.Refitter(model.engine).refit({"w2": w2}, partial=True)
        assert_weights(model, w1, w2, rows=40)
        twin = copy.deepcopy(model)
        assert_weights(twin, w1, w2)
        twin.refit({"w1": W1}, partial=True)
        assert_weights(model, w1, w2)
    with trtcy.load(models.mlp(), refit=True, cache=tmp_path) as model:
        assert_weights(model)
        assert model.report().builds == 0


def test_a_callback_cannot_refit(model):
    class Meddler:
        def report_layer_time(self, name, milliseconds):
            refitter.refit({"w1": W1, "w2": W2})

    refitter, model.profiler = trtcy.Refitter(model.engine), Meddler()
    with pytest.raises(trtcy.ConcurrencyError, match="cannot refit"):
        model(values(4, 8))


@pytest.mark.standins_only
def test_fused_weights_come_from_the_onnx_model_if_there_is_one():
    graph, w = wide(**{"w.fused": (bias := values(16))}), values(8, 16)
    with trtcy.load(trtcy.build(graph, refit=True)) as model:
        with pytest.raises(trtcy.ArgumentError, match=r"fused these weights with \['w\.fused'\]"):
            model.refit({"w": w}, partial=True)
        model.refit(graph)
        model.refit({"w": w}, partial=True)
        assert_equal(model(x := values(4, 8)), x @ w + bias)


@pytest.mark.standins_only
def test_a_refit_that_fails_halfway_stops_the_calls(model):
    standins.fail("refitCudaEngine")
    with pytest.raises(trtcy.LibraryError, match="injected"):
        model.refit({"w1": -W1, "w2": -W2})
    with pytest.raises(trtcy.PlanError, match="failed halfway"):
        model(values(4, 8))
    model.refit({"w1": W1, "w2": -W2})
    assert_weights(model, W1, -W2)


@pytest.mark.gpu_only
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_state_dict_with_batch_norm_into_a_plan_of_nvidias_builder(tmp_path):
    def network():
        nn = torch.nn
        made = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Linear(6, 4))
        made(3 * torch.randn(9, 3, 8, 8) + 1)
        return made.eval()

    x, path = torch.randn(2, 3, 8, 8), tmp_path / "model.onnx"
    as_is = {"do_constant_folding": False, "training": torch.onnx.TrainingMode.PRESERVE}
    torch.onnx.export(network(), (x,), path, dynamo=False, **as_is)
    script = "from tests import bindings; bindings.save_stripped(*sys.argv[1:])"
    assert processes.run(script, path, tmp_path / "model.plan")[0] == 0
    foreign = trtcy.load(tmp_path / "model.plan")
    with pytest.raises(trtcy.PlanError, match="built without its weights"):
        foreign(x)
    foreign.refit(models.save_with_external_data(onnx.load(path), tmp_path / "external"))
    for model in foreign, trtcy.load(path, refit=True):
        model.refit((trained := network().cuda()).state_dict())
        numpy.testing.assert_allclose(model(x), trained(x.cuda()).detach().cpu(), atol=5e-3)
        with pytest.raises(trtcy.ShapeError, match=r"'3\.weight' has the shape \(4, 6\)"):
            model.refit({"3.weight": torch.zeros(6, 4)}, partial=True)
