"""Forms of the operators that trtcy rewrites, beyond those in ONNX's own suite."""

import itertools
import types

import numpy
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests import models
from trtcy import backend

ALIGNED = {"coordinate_transformation_mode": "align_corners"}
_random = numpy.random.default_rng(0)


def normal(*shape, scale=1, dtype="float32"):
    return _random.normal(0, scale, shape).astype(dtype)


def case(operator, x, *operands, outputs=1, opset=20, free=(), **attributes):
    """One node on `x`, whose `free` axes are dynamic. `operands` are weights, or `None`."""
    names = ["" if each is None else f"w{index}" for index, each in enumerate(operands)]
    weights = {name: numpy.array(each) for name, each in zip(names, operands, strict=True) if name}
    shape = [f"n{axis}" if axis in free else size for axis, size in enumerate(x.shape)]
    results = dict.fromkeys(f"y{index}" for index in range(outputs))
    model = models.graph([], {"x": shape}, results, weights, x.dtype, opset)
    model.graph.node.append(helper.make_node(operator, ["x", *names], results, **attributes))
    name = f"{operator}-{opset} {x.dtype}{shape} {len(operands)} {attributes}"
    return types.SimpleNamespace(name=name, model=model, inputs=[x], rtol=1e-3, atol=1e-7)


def expected(case):
    """The results for the model as it is given. ONNX Runtime has no batch-first layout."""
    if helper.make_attribute("layout", 1) in case.model.graph.node[0].attribute:
        return ReferenceEvaluator(case.model).run(None, {"x": case.inputs[0]})
    return list(backend.run_model(case.model, case.inputs, "CPU", cache=False))


def _logarithms():
    for opset, axis in (11, 1), (13, 1), (18, -1):
        yield case("LogSoftmax", normal(2, 3, 5, scale=100), opset=opset, free=[0], axis=axis)
    yield case("LogSoftmax", normal(2, 100_000, scale=0.1, dtype="float16"))
    x = normal(2, 3, 5, scale=100)
    yield case("ReduceLogSumExp", x, opset=13, axes=[0, 2], keepdims=0)
    yield case("ReduceLogSumExp", x, keepdims=0)
    yield case("ReduceLogSumExp", normal(4, 9, scale=10, dtype="float16"), [1])
    yield case("ReduceLogSumExp", numpy.array([[-numpy.inf] * 2, [1, -numpy.inf]], "float32"), [1])


def _pools():
    for operator, side in itertools.product(["MaxPool", "AveragePool", "LpPool"], [5, 6]):
        window = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
        yield case(operator, normal(2, 3, side, side), free=[2], ceil_mode=1, **window)
    window = {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [1, 1, 1, 1]}
    yield case("AveragePool", normal(1, 2, 5, 8), ceil_mode=1, count_include_pad=1, **window)
    for size, pad in (3, 1), (2, 0):
        window = {"kernel_shape": [size] * 2, "strides": [2, 2], "pads": [pad] * 4}
        yield case("AveragePool", normal(2, 3, 7, 8), ceil_mode=1, count_include_pad=1, **window)
    for p in 1, 2, 3:
        yield case("GlobalLpPool", normal(2, 3, 4, 5), p=p)


def _recurrent():
    for (operator, gates), batch in itertools.product(
        [("RNN", 1), ("GRU", 3), ("LSTM", 4)], [1, 3]
    ):
        weights = [normal(2, gates * 3, size, scale=0.5) for size in (2, 3)]
        states = [normal(2, batch, 3) for _ in range(1 + (operator == "LSTM"))]
        lengths = numpy.array([2, 3, 1][:batch], "int32")
        sizes = {"outputs": 1 + len(states), "hidden_size": 3}
        x = normal(3, batch, 2)
        yield case(
            operator, x, *weights, None, lengths, *states, direction="bidirectional", **sizes
        )
        forward, sizes["outputs"] = [each[:1] for each in weights], 2
        yield case(operator, x.transpose(1, 0, 2), *forward, layout=1, **sizes)


def _others():
    for operator in "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare":
        x = abs(normal(2, 3)) if operator == "ReduceLogSum" else normal(2, 3)
        yield case(operator, x, noop_with_empty_axes=1)
    yield case("ReduceL1", normal(2, 3), numpy.array([], "int64"), noop_with_empty_axes=1)
    yield case("LpNormalization", normal(2, 50, scale=100, dtype="float16"))
    yield case("Clip", normal(9), numpy.float32(1), numpy.float32(-1))
    scales = numpy.array([1, 1, 0.6, 1.5], "float32")
    yield case("Resize", normal(1, 2, 5, 4), None, scales, mode="linear", **ALIGNED)
    x, kernel, bias = models.values(2, 4, 7, 8), models.values(4, 2, 3, 3), models.values(2)
    for shape in [14, 16], [12, 15], [16, 14]:
        yield case("ConvTranspose", x, kernel, bias, strides=[2, 2], output_shape=shape)


CASES = [
    *_others(),
    *_logarithms(),
    *_pools(),
    *_recurrent(),
    case("Trilu", normal(2, 4, 5), 1),
    case("Pad", normal(3, 6), [0, 2, 1, -2], mode="wrap"),
    case("Pad", normal(3, 6), [-1, 3], None, [1], mode="wrap"),
]
