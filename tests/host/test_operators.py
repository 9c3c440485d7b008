"""The rewrites of operators, and ONNX's suite as far as it goes without a GPU."""

import random
import re
from ast import literal_eval
from pathlib import Path

import numpy
import onnx
import pytest
from onnx import helper, parser
from onnx.reference import ReferenceEvaluator

import trtcy
from tests import conformance, models, operators
from trtcy import backend, profiles
from trtcy.builder.job import Job
from trtcy.builder.options import BuildOptions
from trtcy.builder.source import OnnxModel
from trtcy.graph.legalize import legalize
from trtcy.graph.operators import RANDOM
from trtcy.graph.rewrites import REWRITES
from trtcy.values import Workarounds

SAMPLE = 120


def mended(model, **workarounds):
    copy = onnx.load_from_string(model.SerializeToString())
    return onnx.load_from_string(legalize(copy, {}, "", None, Workarounds(**workarounds)).data)


def build_for(model, inputs):
    network = trtcy.Network.from_onnx(model)
    shapes = {
        tensor.name: tuple(array.ravel().tolist()) if tensor.is_shape_tensor else array.shape
        for tensor, array in zip(network.inputs, conformance.arrays(inputs), strict=True)
    }
    return trtcy.build(network, shapes=shapes, isolate=False)


@pytest.fixture(scope="module")
def suite():
    return conformance.collect()


@pytest.mark.parametrize("case", operators.CASES, ids=lambda case: case.name)
def test_a_rewrite_means_the_same_and_builds(case):
    model, expected = mended(case.model), operators.expected(case)
    if "Range" in {node.op_type for node in model.graph.node}:  # TensorRT has it in any opset
        model.opset_import[0].version = max(model.opset_import[0].version, 11)
    for node in (node for node in model.graph.node if node.op_type == "Attention"):
        del node.attribute[-1]  # TensorRT's own
    results = backend.run_model(model, case.inputs, "CPU", cache=False)
    conformance.check(results, expected, 2e-3, 1e-5)
    assert build_for(case.model, case.inputs).line == "rtx"


@pytest.mark.parametrize("case", operators.PRODUCTS, ids=lambda case: case.name)
def test_a_product_without_tf32_means_the_same_and_builds(case):
    shapes = {"x": case.inputs[0].shape}
    model = mended(case.model, split=(case.model.graph.node[0].op_type,), largest_shapes=shapes)
    assert {"ReduceSum", "Sub"} & {node.op_type for node in model.graph.node}
    results = backend.run_model(model, case.inputs, "CPU", cache=False)
    conformance.check(results, operators.expected(case), 1e-5, 1e-4)
    assert trtcy.build(case.model, shapes=shapes, tf32=False, isolate=False).line == "rtx"


@pytest.mark.parametrize(("batches", "is_summed"), [([4], True), ([4, 4096], False)])
def test_a_dense_layer_is_summed_only_if_it_is_small_in_every_profile(batches, is_summed):
    source = OnnxModel.open(operators.PRODUCTS[0].model)
    ranges = profiles.resolve(source.inputs, [{"x": (n, 64, 256)} for n in batches], None)
    workarounds = Job(source, ranges, BuildOptions(tf32=False)).workarounds
    model = onnx.load_from_string(source.decode().legalize({}, None, workarounds).data)
    assert ("MatMul" not in [node.op_type for node in model.graph.node]) == is_summed


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("case", operators.SOFTMAX_GUARDS, ids=lambda case: case.name)
def test_the_guard_on_a_softmax_moves_only_for_a_cast(case, precision):
    copy = onnx.load_from_string(case.model.SerializeToString())
    model = onnx.load_from_string(legalize(copy, {}, "", precision).data)
    assert (model.graph.node[-1].op_type == "MatMul") == (not precision and "cast" not in case.name)
    results = backend.run_model(model, case.inputs, "CPU", cache=False)
    conformance.check(results, operators.expected(case), 1e-2, 1e-3)
    assert trtcy.build(case.model, precision=precision, isolate=False).line == "rtx"


def test_depthwise_filters_on_like_shapes_get_one_size():
    case = operators.depthwise_filters()
    copy = onnx.load_from_string(case.model.SerializeToString())
    model = onnx.load_from_string(legalize(copy, {}, "", None, Workarounds((), True)).data)
    assert [node.op_type for node in model.graph.node].count("Pad") == 2
    results = backend.run_model(model, case.inputs, "CPU", cache=False)
    conformance.check(results, operators.expected(case), 1e-5, 1e-5)
    assert trtcy.build(case.model, dims={"b": (1, 2, 4)}, isolate=False).line == "rtx"


@pytest.mark.parametrize("tf32", [True, False])
def test_several_workarounds_of_one_node_get_names_of_their_own(tf32):
    text = """(float[b, 16, 7, 7] x) => (float[b, 16, 7, 7] y) {
        sizes = Shape(x) same = Reshape(x, sizes)
        p = Conv<group=16, pads=[1, 1, 1, 1]>(same, small)
        q = Conv<group=16, pads=[2, 2, 2, 2]>(same, large) y = Add(p, q)
    }"""
    weights = {"small": operators.normal(16, 1, 3, 3), "large": operators.normal(16, 1, 5, 5)}
    case = operators.written("both", text, operators.normal(2, 16, 7, 7), **weights)
    split = () if tf32 else ("Conv",)
    model = mended(case.model, split=split, equalize_filters=True, state_channels=True)
    results = backend.run_model(model, case.inputs, "CPU", cache=False)
    conformance.check(results, operators.expected(case), 1e-5, 1e-5)
    assert trtcy.build(case.model, dims={"b": (1, 2, 4)}, tf32=tf32, isolate=False).line == "rtx"


@pytest.mark.parametrize("weights", ["constant", "live", "refittable"])
@pytest.mark.parametrize(("groups", "width", "merged"), [(13, 8, 1), (55, 8, 11), (32, 4, 4)])
def test_narrow_groups_are_merged(groups, width, merged, weights):
    case = operators.narrow_groups(groups, width)
    expected = operators.expected(case)
    if weights == "live":
        weight = case.model.graph.initializer.pop()
        case.model.graph.input.append(helper.make_tensor_value_info(weight.name, 1, weight.dims))
        case.inputs.append(onnx.numpy_helper.to_array(weight))
    assert trtcy.build(case.model, dims={"b": (1, 2, 4)}, isolate=False).line == "rtx"
    model = mended(case.model, widen_groups=True, keep_weights=weights == "refittable")
    assert any("first" in node.input for node in model.graph.node) == (weights == "refittable")
    assert {x.i for node in model.graph.node for x in node.attribute if x.name == "group"} == {
        merged
    }
    conformance.check(
        backend.run_model(model, case.inputs, "CPU", cache=False), expected, 1e-5, 1e-5
    )


def test_narrow_groups_are_merged_after_a_plugin():
    graph = (model := operators.narrow_groups().model).graph
    graph.node[0].input[0] = "untyped"
    graph.node.insert(0, helper.make_node("Unknown", ["x"], ["untyped"], domain="plugins"))
    model.opset_import.append(helper.make_opsetid("plugins", 1))
    nodes = mended(model, widen_groups=True).graph.node
    assert [x.i for node in nodes for x in node.attribute if x.name == "group"] == [1, 1]


@pytest.mark.parametrize(
    ("node", "filters"),
    [
        ("Conv<group=4>", "4, 1, 3, 1"),
        ("Conv<group=2>", "6, 2, 3, 1"),
        ("ConvTranspose", "4, 2, 3, 1"),
    ],
)
def test_a_convolution_after_a_computed_shape_builds(node, filters, caplog):
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        heads (float[b, n, 64] x, float[b, 2] k, float[{filters}] w) => (float[b, c, m, 16] y) {{
            rows = Shape<end=1>(k)
            length = Shape<start=1, end=2>(x)
            rest = Constant<value_ints=[-1, 16]>()
            sizes = Concat<axis=0>(rows, length, rest)
            heads = Reshape<allowzero=1>(x, sizes)
            planes = Transpose<perm=[0, 2, 1, 3]>(heads)
            y = {node}(planes, w)
        }}""")
    inputs = [operators.normal(*shape) for shape in [(2, 5, 64), (2, 2), literal_eval(filters)]]
    expected = backend.run_model(model, inputs, "CPU", cache=False)
    results = backend.run_model(mended(model, state_channels=True), inputs, "CPU", cache=False)
    conformance.check(results, expected, 1e-6, 1e-6)
    assert trtcy.build(model, dims={"b": (1, 2, 4), "n": (3, 5, 9)}, isolate=False).line == "rtx"
    assert not caplog.records


def test_what_cannot_be_split_is_refused_without_tf32(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    weights = operators.normal(1, 3, 2), operators.normal(1, 3, 3)
    case = operators.case("RNN", operators.normal(3, 1, 2), *weights, hidden_size=3)
    with pytest.raises(trtcy.UnsupportedError, match=r"RNN .* set NVIDIA_TF32_OVERRIDE=0"):
        trtcy.build(case.model, tf32=False, isolate=False)


def test_a_sample_of_the_suite_builds_or_is_refused_by_name(suite):
    built = 0
    for case in random.Random(0).sample(suite, SAMPLE):
        try:
            built += bool(build_for(case.model, case.data_sets[0][0]))
        except (trtcy.BuildError, trtcy.UnsupportedError) as error:
            assert conformance.names_its_cause(error, case.model), case.name
    assert built > SAMPLE // 3


def test_attributes_of_later_opsets_are_written_out(suite):
    later = [case for case in suite if re.search("crd_mode|nonpad_decode$", case.name)]
    assert later
    for case in later:
        model, ((inputs, outputs),) = mended(case.model), case.data_sets
        assert not {"SpaceToDepth", "Attention"} & {node.op_type for node in model.graph.node}
        feed = {port.name: array for port, array in zip(model.graph.input, inputs, strict=True)}
        conformance.check(ReferenceEvaluator(model).run(None, feed), outputs, 1e-3, 1e-7)


@pytest.mark.parametrize(
    ("opset", "node", "message"),
    [
        (
            6,
            "Add<broadcast=1, axis=0>(x, x)",
            "Add node that gives 'y' .* broadcasts along an axis",
        ),
        (99, "Neg<twice=1>(x)", "Neg node .* attribute 'twice', which TensorRT would ignore"),
        (20, "RandomUniformLike(x)", "RandomUniformLike node .* same values"),
        (20, "MaxPool<ceil_mode=1>(x)", "MaxPool node .* is malformed"),
    ],
)
def test_refusals_name_the_node(opset, node, message):  # M4, M7
    text = f"""<ir_version: 8, opset_import: ["": {opset}]>
        g (float[2] x) => (float[2] y) {{ y = {node} }}"""
    with pytest.raises(trtcy.Error, match=message):
        trtcy.Network.from_onnx(parser.parse_model(text))


def test_forms_that_have_no_rewrite():
    clip = operators.case("Clip", models.values(4, dtype="int8"), numpy.int8(0))
    x, kernel = operators.normal(1, 2, 4, 4), operators.normal(2, 2, 3, 3)
    grown = operators.case("ConvTranspose", x, kernel, free=[2], output_shape=[5, 5])
    weights = operators.normal(1, 32, 2), operators.normal(1, 32, 8)
    lstm = operators.case("LSTM", x[0, :, :, :2], *weights, clip=1.0, activations=["Tanh"] * 3)
    endless = operators.counting_loop(0)
    endless.model.graph.node[0].input[0] = ""
    boxes = operators.case("RoiAlign", x, numpy.ones((1, 4), "float32"), [0])
    for case, message in (
        (lstm, "LSTM node .* other activations"),
        (endless, "Loop node .* no trip count"),
        (boxes, "RoiAlign node .* plugin"),
        (clip, "Clip node .* int8 bounds"),
        (grown, "ConvTranspose node .* unknown"),
        (operators.resize_after("Loop"), "Loop node .* varying shape"),
        (operators.resize_after("If", doubled=True), "If node .* varying shape"),
    ):
        with pytest.raises(trtcy.UnsupportedError, match=message):
            trtcy.Network.from_onnx(case.model)


def test_a_refusal_inside_a_rewrite_names_the_models_node():
    model = parser.parse_model("""<ir_version: 8, opset_import: ["": 20]>
        g (float[2, 3] x, int64[1] axes) => (float[?, ?] y) {
            positive = Abs(axes) y = ReduceLogSumExp(x, positive)
        }""")
    with pytest.raises(trtcy.BuildError, match="the ReduceLogSumExp node that gives 'y'"):
        trtcy.Network.from_onnx(model)


@pytest.mark.parametrize(
    ("name", "operator"), [("test_loop11", "Loop"), ("test_affine_grid_2d_expanded", "If")]
)
def test_a_refusal_of_control_flow_names_its_node(suite, name, operator):
    case = conformance.with_weights(next(each for each in suite if each.name == name))
    with pytest.raises(trtcy.BuildError, match=f"the {operator} node"):
        build_for(case.model, case.data_sets[0][0])


def test_refusals_name_the_type():
    model = models.graph([("Abs", "x", "y")], {"x": [2]}, {"y": [2]}, dtype="uint64")
    with pytest.raises(trtcy.BuildError, match="no uint64, the type of 'x'"):
        trtcy.Network.from_onnx(model)
    with pytest.raises(trtcy.BuildError, match=r"'abs0' \(Abs\) works on uint64"):
        trtcy.build(model)


def test_a_loop_keeps_the_name_of_its_condition_and_is_rewritten_inside():  # M5
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        g (bool go, float[3, 3] x) => (float[3, 3] y) <int64 count = {2}> {
            y = Loop(count, go, x) <body = b (int64 i, bool c, float[3, 3] v) =>
                (bool d, float[3, 3] w) { d = Identity(c) w = Trilu(v) }>
        }""")
    assert [tensor.name for tensor in trtcy.Network.from_onnx(model).inputs] == ["go", "x"]
    assert "upper: int = 1" in onnx.printer.to_text(mended(model))


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    assert [name for name in [*REWRITES, *RANDOM] if f"`{name}`" not in page] == []


def test_the_backend_on_the_cpu():
    x, b = models.values(2, 3), models.values(2, 3)
    prepared = backend.prepare(models.pair(), "CPU")
    for inputs in [x, b], {"b": b, "x": x}:
        outputs = prepared.run(inputs)
        numpy.testing.assert_array_equal([outputs[0], outputs["difference"]], [x + b, x - b])
    for inputs in x, [x, b, b], {"x": x, "c": b}:
        with pytest.raises(trtcy.ArgumentError, match=r"takes the inputs \['x', 'b'\]"):
            prepared.run(inputs)
    node = helper.make_node("Mul", ["p", "q"], ["r"])
    numpy.testing.assert_array_equal(
        backend.run_node(node, [x, b], "CPU", opset_version=20), [x * b]
    )
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
