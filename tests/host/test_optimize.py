"""The forms that make an engine faster compute the same."""

import hypothesis
import numpy
import onnx
import pytest
from hypothesis import strategies as st

import trtcy
from tests import attention, models
from tests.lowerings import run_on_cpu
from trtcy.builder.source import OnnxModel
from trtcy.graph.legalize import legalize
from trtcy.values import Workarounds


def convolution(channels, sizes, kernel, dtype="float16", **attributes):
    weights = {
        "w": models.values(8, channels, *kernel, dtype=dtype),
        "b": models.values(8, dtype=dtype),
    }
    ports = {"x": ["batch", channels, *sizes]}, {"y": None}
    model = models.graph([("Conv", "x", "w", "b", "y")], *ports, weights, dtype)
    attributes = map(onnx.helper.make_attribute, attributes, attributes.values())
    model.graph.node[0].attribute.extend(attributes)
    return model, [models.values(2, channels, *sizes, dtype=dtype)]


def optimized(model, precision=None):
    copy = onnx.load_from_string(model.SerializeToString())
    data = legalize(copy, {}, "it", precision, Workarounds(optimize=True)).data
    return onnx.load_from_string(data)


def has_stride(model):
    return any(each.name == "strides" for node in model.graph.node for each in node.attribute)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@hypothesis.settings(max_examples=100)
@hypothesis.given(st.integers(1, 5), pairs(7, 12), pairs(4, 7), pairs(0, 3), pairs(0, 3))
def test_any_convolution_with_a_stride_keeps_its_result(channels, sizes, kernel, before, after):
    model, inputs = convolution(channels, sizes, kernel, strides=[2, 2], pads=before + after)
    numpy.testing.assert_array_equal(
        run_on_cpu(optimized(model), inputs), run_on_cpu(model, inputs)
    )


@pytest.mark.parametrize(
    ("kernel", "strides", "pads"),
    [((7, 7), (2, 2), [3] * 4), ((5, 5), (2, 2), [2] * 4), ((5, 5), (2, 2), [1, 1, 2, 2]),
     ((8, 16), (8, 16), [0] * 4)],
)  # fmt: skip
def test_the_first_convolutions_of_vision_networks_are_rewritten(kernel, strides, pads):
    model, inputs = convolution(3, (32, 48), kernel, strides=strides, pads=pads)
    faster = optimized(model)
    assert not has_stride(faster)
    numpy.testing.assert_array_equal(run_on_cpu(faster, inputs), run_on_cpu(model, inputs))
    wide, _ = convolution(3, (32, 48), kernel, "float32", strides=strides, pads=pads)
    assert has_stride(optimized(wide)) and not has_stride(optimized(wide, "fp16"))
    assert trtcy.build(wide, dims={"batch": (1, 2, 4)}, precision="fp16").line == "rtx"


def test_a_small_filter_is_left_alone():
    assert has_stride(optimized(convolution(3, (32, 48), (3, 3), strides=[2, 2], pads=[1] * 4)[0]))


def operators(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("bias", [[], ["b"]])
def test_a_live_batch_norm_goes_into_its_convolution(bias):
    shapes = {"x": [2, 8, 5, 5], "w": [4, 8, 3, 3], **{name: [4] for name in [*bias, *"gomv"]}}
    nodes = [("Conv", "x", "w", *bias, "c"), ("BatchNormalization", *"cgomv", "y")]
    model = models.graph(nodes, shapes, {"y": None}, dtype="float16")
    inputs = [models.values(*shape, dtype="float16") for shape in shapes.values()]
    inputs[-1] = abs(inputs[-1]) + 1
    folded = optimized(model)
    assert operators(folded).count("Conv") == 1 and "BatchNormalization" not in operators(folded)
    numpy.testing.assert_allclose(run_on_cpu(folded, inputs), run_on_cpu(model, inputs), atol=0.5)
    model.graph.output.add(name="c")
    assert "BatchNormalization" in operators(optimized(model))


@pytest.mark.parametrize("rows", [[1, 1], [1, 2], [1, "length"]])
def test_a_single_row_reads_a_live_weight_as_it_is(rows):
    nodes = [("Transpose", "w", "t"), ("MatMul", "x", "t", "y")]
    model = models.graph(nodes, {"x": [*rows, 8], "w": [4, 8]}, {"y": None}, dtype="float16")
    inputs = [models.values(*each, dtype="float16") for each in ([1, 1 + (2 in rows), 8], [4, 8])]
    faster = optimized(model)
    assert ("Transpose" in operators(faster)) == (rows != [1, 1])
    numpy.testing.assert_array_equal(run_on_cpu(faster, inputs), run_on_cpu(model, inputs))


def test_a_constant_batch_norm_goes_into_its_convolution():
    shapes = {"w": [4, 8, 3, 3], **{name: [4] for name in "bgomv"}}
    weights = {name: models.values(*shape, dtype="float16") for name, shape in shapes.items()}
    weights["v"] = abs(weights["v"]) + 1
    nodes = [("Conv", "x", "w", "b", "c"), ("BatchNormalization", *"cgomv", "y")]
    model = models.graph(nodes, {"x": [2, 8, 5, 5]}, {"y": None}, weights, "float16")
    folded, inputs = optimized(model), [models.values(2, 8, 5, 5, dtype="float16")]
    assert set(operators(folded)) == {"Constant", "Conv"}
    numpy.testing.assert_allclose(run_on_cpu(folded, inputs), run_on_cpu(model, inputs), atol=0.5)


def is_separated(model):
    return operators(model).count("Concat") == 1 and "Mul" not in operators(model)


@pytest.mark.parametrize(("dtype", "precision"), [("float16", None), ("float32", "fp16")])
@pytest.mark.parametrize("spelling", attention.SPELLINGS)
def test_attention_gets_a_plain_product_for_each_operand(spelling, dtype, precision):
    model, inputs = attention.block(spelling, dtype)
    faster = optimized(model, precision)
    assert is_separated(faster)
    numpy.testing.assert_allclose(run_on_cpu(faster, inputs), run_on_cpu(model, inputs), atol=1e-2)
    assert trtcy.build(model, precision=precision, isolate=False).line == "rtx"


def test_other_attention_is_left_alone():
    cached, _ = attention.block("split")
    cached.graph.output.add(name=next(x for x in cached.graph.node if len(x.output) > 1).output[1])
    mixed, _ = attention.block("mixed")
    wide, _ = attention.block("separate", "float32")
    dynamic, _ = attention.block("separate", batch="batch")
    for model in cached, mixed, wide, dynamic:
        assert "Concat" not in operators(optimized(model))


def test_external_weights_are_rewritten_too(tmp_path):
    onnx.save(attention.block("permuted")[0], tmp_path / "m.onnx", save_as_external_data=True)
    decoded = OnnxModel.open(tmp_path / "m.onnx").decode()
    data = decoded.legalize({}, None, Workarounds(optimize=True)).data
    assert is_separated(onnx.load_from_string(data))
