"""What `precision` makes of a graph, and that the real builder takes it."""

import numpy
import onnx
import onnxruntime
import pytest
from onnx import helper

import trtcy
from tests import models
from tests.models import W1, values
from trtcy.graph.legalize import legalize


def lower(model):
    copy = onnx.load_from_string(model.SerializeToString())
    lowered = onnx.load_from_string(legalize(copy, {}, "", "fp16").data)
    onnx.checker.check_model(lowered, full_check=True)
    assert (lowered.graph.input, lowered.graph.output) == (model.graph.input, model.graph.output)
    assert lowered.graph.initializer == model.graph.initializer
    return lowered


def in_16_bits(nodes):
    return [each.name for each in nodes if each.op_type != "Cast" and "/fp16" in each.output[0]]


def run(model, **feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def after_a_product(*nodes, **weights):
    arrays = {name: numpy.array(each, "float32") for name, each in {"w": W1, **weights}.items()}
    return models.graph([("MatMul", "x", "w", "a"), *nodes], {"x": [8, 8]}, {"y": [8, 8]}, arrays)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (after_a_product(("Add", "a", "c", "b"), ("Relu", "b", "y"), c=2), "matmul0 add1 relu2"),
        (after_a_product(("Add", "a", "x", "b"), ("Relu", "b", "y")), "matmul0"),
        (after_a_product(("Add", "a", "c", "y"), c=-3e38), "matmul0"),
        (after_a_product(("Add", "a", "c", "y"), c=1e-12), "matmul0"),
        (after_a_product(("Max", "a", "c", "y"), c=-numpy.inf), "matmul0 max1"),
        (after_a_product(("Pow", "a", "c", "b"), ("Neg", "b", "y"), c=2), "matmul0"),
        (after_a_product(("Identity", "c", "d"), ("Mul", "a", "d", "y"), c=2), "matmul0 mul2"),
        (after_a_product(("Identity", "c", "d"), ("Mul", "a", "d", "y"), c=1e9), "matmul0"),
        (after_a_product(("Shape", "a", "s"), ("Reshape", "a", "s", "y")), "matmul0 reshape2"),
        (
            after_a_product(("Less", "a", "x", "m"), ("Where", "m", "a", "c", "y"), c=0),
            "matmul0 where2",
        ),
        (after_a_product(("Neg", "a", "y"), w=W1 * 2**20), ""),
    ],
)
def test_what_is_lowered(model, expected):
    lowered, x = lower(model), values(8, 8)
    assert in_16_bits(lowered.graph.node) == expected.split()
    numpy.testing.assert_array_equal(run(lowered, x=x), run(model, x=x), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_other_types_are_left_alone(dtype):
    model = models.graph([("MatMul", "x", "x", "y")], {"x": [8, 8]}, {"y": [8, 8]}, dtype=dtype)
    assert lower(model) == model


def test_a_branch_reads_the_outer_tensors():
    def branch(operator):
        node = helper.make_node(operator, ["a", "w"], [operator], operator)
        result = helper.make_tensor_value_info(operator, onnx.TensorProto.FLOAT, [8, 8])
        return helper.make_graph([node], operator, [], [result])

    model = after_a_product()
    model.graph.input.append(helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, []))
    branches = {"then_branch": branch("MatMul"), "else_branch": branch("Add")}
    model.graph.node.append(helper.make_node("If", ["c"], ["y"], **branches))
    lowered, x = lower(model), values(8, 8)
    assert [in_16_bits(each.g.node) for each in lowered.graph.node[-1].attribute] == [
        [],
        ["MatMul"],
    ]
    for c in numpy.array(True), numpy.array(False):
        numpy.testing.assert_array_equal(run(lowered, x=x, c=c), run(model, x=x, c=c))
    assert trtcy.build(model, precision="fp16").line == "rtx"


def test_a_quantized_product_stays_as_it_is():
    assert in_16_bits(lower(models.quantized()).graph.node) == ["matmul2"]
    for precision in None, "fp16":
        assert trtcy.build(models.quantized(), dims={"batch": 4}, precision=precision).line == "rtx"


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_plan_holds_external_weights_in_half_the_room(precision, tmp_path):
    weights = {"w": values(1024, 1024)}
    model = models.graph([("MatMul", "x", "w", "y")], {"x": [4, 1024]}, {"y": [4, 1024]}, weights)
    plan = trtcy.build(models.save_with_external_data(model, tmp_path), precision=precision)
    assert 2 << 20 < len(bytes(plan)) < 2.2 * 2**20
    assert trtcy.build(models.normalized_convolution(), precision=precision).line == "rtx"


def test_refusals():
    with pytest.raises(trtcy.ArgumentError, match="precision is one of"):
        trtcy.build(models.mlp(4), precision="int8")
    with pytest.raises(trtcy.ArgumentError, match="built already"):
        trtcy.load(trtcy.build(models.mlp(4)), precision="fp16")
