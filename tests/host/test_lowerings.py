"""The lowerings of the operators and the types that TensorRT lacks, without a GPU."""

import copy
from pathlib import Path

import numpy
import onnx
import pytest

import trtcy
from tests import conformance, lowerings, models
from tests.host.test_operators import build_for, mended
from tests.lowerings import Fed, levels, node, normal, run_on_cpu, scales, standard
from trtcy.graph import caches
from trtcy.graph.legalize import legalize
from trtcy.graph.lowerings import MICROSOFT, ON_INTEGERS, STANDARD
from trtcy.graph.operators import WRITTEN_OUT

X = Fed(normal(2, 4, 16))


def operators_of(model):
    return {each.op_type for each in model.graph.node}


@pytest.mark.parametrize("case", lowerings.CASES, ids=lambda case: case.name)
def test_a_lowering_means_the_same_and_builds(case):
    lowered, expected = mended(case.model), run_on_cpu(case.model, case.inputs)
    assert {each.op_type for each in lowered.graph.node if each.domain} <= {"Gelu"}
    results = run_on_cpu(lowered, case.inputs)
    results = [each.astype(like.dtype) for each, like in zip(results, expected, strict=True)]
    tolerance = 5e-3 if expected[0].dtype == "float16" else 1e-5
    conformance.check(results, expected, tolerance, tolerance)
    assert build_for(case.model, case.inputs).line == "rtx"


def test_symmetric_int8_stays_with_tensorrt():
    copied = lowerings.quantized_product("MatMul", "int8", 0, [4, 32], [32, 16], 1).model
    copied.graph.node.insert(0, onnx.helper.make_node("Identity", ["zero"], ["copy"]))
    copied.graph.node[1].input[2] = "copy"
    biased = lowerings.quantized_product("Gemm", "int8", 0, [4, 32], [32, 16], 1, ", c").model
    for model in copied, biased:
        kinds = [each.op_type for each in mended(model).graph.node]
        assert (kinds.count("QuantizeLinear"), kinds.count("DequantizeLinear")) == (1, 2)


def test_symmetric_weights_of_4_bits_stay_packed():
    weights = levels("uint8", 512, 16, 16), scales(512, 16).astype("float16")
    x, sizes = Fed(normal(1, 512, dtype="float16")), {"K": 512, "N": 512, "block_size": 32}
    case = node("MatMulNBits", x, *weights, gives=["float16"], **sizes)
    assert len(bytes(trtcy.build(case.model, isolate=False))) < 512 * 512


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_integer_products_have_operands_that_tf32_holds(precision):
    for case in (
        lowerings.dynamic_layer(),
        lowerings.quantized_product("Conv", "uint8", 7, [1, 8, 5, 5], [8, 8, 3, 3], 0),
    ):
        model = onnx.load_from_string(legalize(copy.deepcopy(case.model), {}, "", precision).data)
        (product,) = (each for each in model.graph.node if each.op_type in ("MatMul", "Conv"))
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, product.input))
        for operand in run_on_cpu(model, case.inputs)[1:]:
            assert operand.dtype == "float32"
            numpy.testing.assert_array_equal(operand, operand.round().clip(-255, 255))


def test_a_quantized_table_is_guarded():
    model = lowerings.embedding("uint8").model
    assert legalize(copy.deepcopy(model), {}, "").index_limits == {"ids": 20}
    assert "Where" in operators_of(mended(model))


def test_integers_of_16_bits_are_int32_at_an_engines_ends():
    model = models.graph([("Neg", "x", "y")], {"x": [2]}, {"y": [2]}, dtype="int16")
    network = trtcy.Network.from_onnx(model)
    assert [each.dtype for each in network.inputs + network.outputs] == ["int32"] * 2


def test_external_weights_are_lowered_unread(tmp_path):
    weights = levels("uint8", 64, 2, 16), scales(64, 2)
    packed = node("MatMulNBits", Fed(normal(3, 64)), *weights, K=64, N=64, block_size=32)
    for number, case in enumerate([packed, lowerings.dynamic_layer()]):
        expected, path = run_on_cpu(case.model, case.inputs), tmp_path / f"{number}.onnx"
        onnx.save(case.model, path, save_as_external_data=True, location=f"{number}.data")
        lowered = mended(case.model)
        onnx.load_external_data_for_model(lowered, str(tmp_path))
        conformance.check(run_on_cpu(lowered, case.inputs), expected, 1e-5, 1e-5)
        name = case.model.graph.input[0].name
        assert trtcy.build(path, shapes={name: case.inputs[0].shape}, isolate=False).line == "rtx"


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (node("Attention", X, normal(16, 48), num_heads=2, do_rotary=1), "do_rotary=1"),
        (node("Attention", X, normal(16, 48), None, Fed(X.array[None]), num_heads=2), "4 axes"),
        (node("MultiHeadAttention", Fed(normal(2, 4, 2, 3, 8)), num_heads=2), "packed"),
        (node("MultiHeadAttention", X, X, X, *[None] * 5, [1], num_heads=2), "input 'v8'"),
        (node("SkipLayerNormalization", X, X, normal(16), gives=["float32"] * 2), "output 'y1'"),
        (node("QuickGelu", X, beta=2.0), "attribute 'beta'"),
        (node("FusedConv", X, normal(2, 4, 3), activation="Mish"), "activation='Mish'"),
        (node("RotaryEmbedding", X, [0], normal(9, 4), normal(9, 4), scale=2.0), "scale=2.0"),
        (lowerings.grouped([3], 3, None, smooth_softmax=1), "smooth_softmax=1"),
        (lowerings.grouped([3], 3, None, *[None] * 4, normal(4)), "input 'v11'"),
        (node("MatMulNBits", X, levels("uint8", 2, 1, 6), scales(2), bits=3), "bits=3"),
        (standard("CumSum", Fed(levels("uint32", 4)), 0, gives=["uint32"]), "computes in uint32"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_not_lowered_is_refused_by_node(case, cause):
    operator = case.model.graph.node[0].op_type
    with pytest.raises(trtcy.UnsupportedError, match=f"the {operator} node that .*{cause}"):
        trtcy.Network.from_onnx(case.model)


def test_sizes_that_contradict_the_weights_are_refused():
    case = node("MatMulNBits", X, levels("uint8", 2, 1, 8), scales(2), K=2**40, N=2, block_size=16)
    with pytest.raises(trtcy.BuildError, match=r"MatMulNBits node .* malformed: its 16 bytes"):
        trtcy.Network.from_onnx(case.model)


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    names = [*STANDARD, *MICROSOFT, *ON_INTEGERS, *WRITTEN_OUT]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_only_a_whole_models_own_cache_is_written_in_place():
    case = lowerings.cache_write([2, 3, 8, 16], [6, 1])
    expected = run_on_cpu(case.model, case.inputs)
    assert "TensorScatter" in operators_of(mended(case.model))
    caches.keep_inputs(case.model.graph)
    part = mended(case.model)
    assert "TensorScatter" not in operators_of(part)
    numpy.testing.assert_array_equal(run_on_cpu(part, case.inputs), expected)


@pytest.mark.parametrize("shape", [[2, 3, 8, 4], [2, 8, 4]], ids=["in place", "copied"])
def test_a_write_past_the_end_of_a_cache_gives_nan(shape):
    case = lowerings.cache_write(shape, [7, 6])
    (result,) = run_on_cpu(mended(case.model), case.inputs)
    assert numpy.isnan(result[0, ..., 6:, :]).all()
    numpy.testing.assert_array_equal(result[..., :6, :], case.inputs[0][..., :6, :])
    numpy.testing.assert_array_equal(result[1, ..., 6:, :], case.inputs[1][1])
