"""The check's judgement and its samples, with NumPy functions in the place of an engine."""

import contextlib
import itertools

import ml_dtypes
import numpy
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtcy
from tests import graphs, models, operators
from trtcy import profiles
from trtcy.builder.source import OnnxModel
from trtcy.graph.legalize import legalize
from trtcy.graph.repairs import Sites, find_sites
from trtcy.values import NO_REPAIR, Repair, Workarounds
from trtcy.verify.check import Check
from trtcy.verify.reference import OnnxReference
from trtcy.verify.repair import TRIAL_LIMIT, find_repair
from trtcy.verify.samples import Samples

normal = operators.normal


def samples_of(model, dims=None):
    inputs = profiles.with_ranges(model.inputs, profiles.resolve(model.inputs, None, dims))
    return Samples(inputs, [0] * len(inputs))


def mismatch(proto, arrays, *engines, dims=None, precision=None):
    """Each of `engines` stands for one kind of kernels."""
    model = OnnxModel.open(proto)
    probes = [
        lambda each=each: contextlib.nullcontext(lambda given: [numpy.asarray(each(*given))])
        for each in engines
    ]
    samples = samples_of(model, dims).around(arrays, thorough=True)
    with Check(OnnxReference(model, {}, precision), samples, [model.outputs[0].name]) as check:
        return check.first_mismatch(probes)


def rounded(x, dtype="float16"):
    return x.astype(dtype).astype("float32")


def off_when(condition):
    calls = itertools.count()
    return lambda x: models.mlp_result(x) * (1.2 if condition(len(x), next(calls)) else 1)


@pytest.mark.parametrize(
    "condition",
    [
        lambda batch, call: batch == 1,
        lambda batch, call: batch == 40,
        lambda batch, call: batch > 1 and batch % 2,
        lambda batch, call: batch == 4 and call > 0,
        lambda batch, call: call == 5,
    ],
    ids=["least", "largest", "odd", "the first again", "its replay"],
)
def test_a_fault_is_found_wherever_it_lies(condition):
    arguments = models.mlp(), [normal(4, 8)]
    options = {"dims": {"batch": (1, 4, 40)}}
    assert mismatch(*arguments, models.mlp_result, models.mlp_result, **options) is None
    assert mismatch(*arguments, off_when(condition), models.mlp_result, **options)


def test_a_fault_of_the_specialized_kernels_is_found():
    wrong = off_when(lambda batch, call: True)
    assert mismatch(models.mlp(4), [normal(4, 8)], models.mlp_result, wrong)


def test_rows_that_change_places_are_found_from_a_single_row():
    def engine(x):
        return models.mlp_result(x)[::-1]

    assert mismatch(models.mlp(), [normal(1, 8)], engine, dims={"batch": (1, 1, 8)})


DECISIONS = {
    "ArgMax": ("int64[20000] y", "ArgMax<axis=1, keepdims=0>(s)", lambda s: s.argmax(1)),
    "threshold": ("bool[20000, 16] y", "Greater(s, zero)", lambda s: s > 0),
    "step": ("float[20000, 16] y", "Floor(s)", numpy.floor),
}


@pytest.mark.parametrize("name", DECISIONS)
def test_near_ties_are_no_fault_but_other_decisions_are(name):
    output, node, decide = DECISIONS[name]
    x, w = normal(20000, 32), normal(32, 16)
    text = f"(float[20000, 32] x) => ({output}) {{ s = MatMul(x, w)  y = {node} }}"
    model = operators.written(name, text, w=w, zero=numpy.float32(0)).model
    assert (decide(rounded(x) @ rounded(w)) != decide(x @ w)).any()
    assert mismatch(model, [x], lambda x: decide(rounded(x) @ rounded(w))) is None
    assert mismatch(model, [x], lambda x: decide(x @ (w + normal(32, 16, scale=0.05))))


def test_exact_ties_may_come_in_any_order():
    text = "(float[4, 50] x) => (int64[4, 40] y) { r = Relu(x)  v, y = TopK(r, k) }"
    model = operators.written("", text, k=numpy.array([40])).model

    def engine(x):
        return numpy.maximum(x, 0).argsort(kind="stable")[:, :-41:-1]

    assert mismatch(model, [normal(4, 50)], engine) is None


def test_cancellation_is_no_fault():
    x, w = normal(8, 64) + 300, normal(64, 16)
    w -= w.mean(0)
    model = operators.case("MatMul", x, w).model
    assert abs(rounded(x) @ rounded(w) - x @ w).max() > 0.02 * abs(x @ w).max()
    assert mismatch(model, [x], lambda x: rounded(x) @ rounded(w)) is None


def test_the_precision_in_use_sets_what_is_allowed():
    x, w = normal(8, 64) + 30, normal(64, 16)
    w -= w.mean(0)
    model = operators.case("MatMul", x, w).model

    def engine(x):
        return rounded(x, ml_dtypes.bfloat16) @ rounded(w, ml_dtypes.bfloat16) * 1.05

    assert mismatch(model, [x], engine, precision="bf16") is None
    assert mismatch(model, [x], engine)


def test_a_nan_is_a_fault_only_where_the_reference_has_none():
    x = normal(4, 8)
    model = operators.case("Sqrt", x).model
    with numpy.errstate(invalid="ignore"):
        assert mismatch(model, [x], numpy.sqrt) is None
        assert "NaN" in str(mismatch(model, [x], lambda x: numpy.sqrt(x - 0.5)))


def test_scores_are_not_hidden_by_the_boxes_beside_them():
    x = abs(normal(2, 100)) * numpy.array([[600], [0.3]], "float32")
    model = operators.case("Abs", x).model
    assert mismatch(model, [x], lambda x: x * numpy.array([[1], [0.5]], "float32"))


def test_a_bfloat16_model_has_a_reference():
    x, w = (normal(8, 8).astype(ml_dtypes.bfloat16) for _ in range(2))
    model = operators.case("MatMul", x, w).model
    assert mismatch(model, [x], lambda x: (x @ w).astype(x.dtype)) is None
    assert mismatch(model, [x], lambda x: (x @ w.T).astype(x.dtype))


def test_a_vast_profile_is_tried_only_as_far_as_is_cheap():
    sizes = []

    def engine(x):
        sizes.append(len(x))
        return models.mlp_result(x)

    assert mismatch(models.mlp(), [normal(4, 8)], engine, dims={"batch": (1, 4, 2**30)}) is None
    assert 1000 < max(sizes) <= 2**21


def test_a_mask_keeps_its_form_and_indices_their_values():
    ports = {"ids": ("int64", ["b", "n"]), "mask": ("int64", ["b", "n"])}
    model = OnnxModel.open(models.graph([("Mul", "ids", "mask", "y")], ports, {"y": ports["ids"]}))
    first = [numpy.array([[7, 8, 9, 0]]), numpy.array([[1, 1, 1, 0]])]
    around = samples_of(model, {"b": (1, 1, 4), "n": (2, 4, 6)}).around(first, thorough=True)
    made = [sample(100) for sample in around]
    assert [ids.shape for ids, _ in made] == [(1, 4), (3, 4), (1, 2), (3, 5), (4, 6)]
    assert all(mask[:, 0].all() and set(ids.flat) <= {0, 7, 8, 9} for ids, mask in made)


@given(st.sets(st.integers(0, 199), min_size=1, max_size=12))
def test_the_search_ends_soon_with_a_repair_that_works(faults):
    kinds = {f"t{at}": "Odd" if at in faults else f"Op{at % 9}" for at in range(200)}
    tried = []

    def works(repair):
        tried.append(repair)
        return {f"t{at}" for at in faults} <= set(repair.barriers)

    found = find_repair(Sites(kinds, {}), NO_REPAIR, works, [])
    assert len(tried) <= 1 + 2 * TRIAL_LIMIT
    assert set(found.barriers) == {f"t{at}" for at in faults}


@pytest.mark.parametrize("case", graphs.draw(6), ids=str)
def test_a_repair_of_every_site_means_the_same_and_builds(case):
    def legalized(repair):
        copy = onnx.load_from_string(case.model.SerializeToString())
        return legalize(copy, {}, "", "fp16", Workarounds(repair=repair)).data

    sites = find_sites(legalized(NO_REPAIR))
    repaired = legalized(Repair(tuple(sites.barriers), tuple(sites.float32)))
    x = case.inputs()[0]
    expected = trtcy.load(case.model, device="cpu", cache=False)(x)
    results = trtcy.load(repaired, device="cpu", cache=False).run({"x": x})
    assert len(results) == 1 + len(sites.barriers)
    result = results[case.model.graph.output[0].name]
    assert abs(result - expected).max() < 5e-3 * abs(expected).max()
    assert trtcy.build(repaired, dims=case.options["dims"], isolate=False, verify=False).line


def test_the_command_says_when_it_could_not_check(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.mlp(4), "m.onnx")
    has_gpu = trtcy.load("m.onnx", device="auto", cache=False).device != "cpu"
    assert ("were not checked (no GPU" in command.text("build m.onnx")) != has_gpu


@pytest.mark.parametrize("error", [0, 0.2])
def test_a_quantized_model_may_differ_by_whole_steps(error):
    layer = """p{0} = MatMul(x{0}, w)  q{0}, s{0}, z{0} = DynamicQuantizeLinear(p{0})
        x{1} = DequantizeLinear(q{0}, s{0}, z{0})"""
    layers = "\n".join(layer.format(at, at + 1) for at in range(12))
    text = f"(float[256, 64] x0) => (float[256, 64] x12) {{ {layers} }}"
    x, w = normal(256, 64), numpy.linalg.qr(normal(64, 64))[0]
    engine = trtcy.load(
        operators.written("", text, w=rounded(w) + normal(64, 64, scale=error / 8)).model,
        device="cpu",
    )
    assert bool(mismatch(operators.written("", text, w=w).model, [x], engine)) == bool(error)


@pytest.mark.parametrize("gain", [1, 3])
def test_an_output_whose_phase_rounding_moves_is_still_held_to_its_size(gain):
    text = "(float[2000, 32] x) => (float[2000, 16] y) { s = MatMul(x, w)  y = Sin(s) }"
    x, w = normal(2000, 32), normal(32, 16, scale=2000)

    def engine(x):
        return gain * numpy.sin(rounded(x) @ rounded(w))

    assert bool(mismatch(operators.written("", text, w=w).model, [x], engine)) == (gain > 1)


def test_a_kernel_that_does_not_compile_is_a_fault_to_repair_and_another_failure_is_not():
    def failing(text):
        def engine(x):
            raise trtcy.LibraryError(text)

        return engine

    arguments = models.mlp(4), [normal(4, 8)], models.mlp_result
    assert mismatch(*arguments, failing("cuDNN graph compilation failed")).is_specialized
    with pytest.raises(trtcy.LibraryError, match="something else"):
        mismatch(*arguments, failing("something else"))


def test_an_input_that_is_empty_at_first_gets_samples():
    bounds = trtcy.ShapeRange((0, 0), (0, 4), (8, 4))
    tensor = trtcy.TensorInfo("x", numpy.dtype("float32"), (-1, -1), ranges=(bounds,))
    samples = Samples([tensor], [0]).around([numpy.zeros((0, 4), "float32")], thorough=True)
    assert {(0, 4), (1, 0), (8, 4)} <= {sample(100)[0].shape for sample in samples}
