"""Forms that spare TensorRT the kernels in which it prepares or applies weights."""

from typing import Any

import numpy
import onnx_ir as ir

from trtcy.arrays.borrow import Array
from trtcy.graph import analysis
from trtcy.graph.lowerings.lowering import Lowering, Results


def fold_batch_norm(new: Lowering) -> Results:
    """Into the convolution before it, which then takes in a sum and an activation.

    A live weight has to be rearranged at each call anyway, so that makes one kernel of five.
    """
    x, *statistics = new.inputs
    convolution = x.producer()
    if (
        analysis.operator(convolution) != "Conv"
        or len(x.uses()) + x.is_graph_output() + len(new.node.outputs) > 2
        or not x.shape
        or new.get("training_mode")
        or not new.get("spatial", 1)
    ):
        return None
    new.take("momentum")
    source, weight, *bias = filter(None, convolution.inputs)
    known: list[Any] = [analysis.constant(each) for each in (weight, *statistics, *bias)]
    if all(each is not None for each in known):
        folded = _folded(new.get("epsilon", 1e-5), *(each.astype("float32") for each in known))
        operands = source, *(new.constant(each, x.dtype.numpy()) for each in folded)
    elif all(map(_is_live, statistics)):
        operands = source, *_folded_at_each_call(new, weight, *bias)
    else:
        return None
    return [new.add("Conv", *operands, **convolution.attributes)]


def _folded(epsilon: float, weight: Array, *statistics: Array) -> tuple[Array, Array]:
    gain, offset, mean, variance, *bias = statistics
    scale = gain / numpy.sqrt(variance + epsilon)
    return (weight.T * scale).T, offset - (mean - sum(bias)) * scale


def _folded_at_each_call(new: Lowering, weight: ir.Value, *bias: ir.Value) -> list[ir.Value]:
    x, *statistics = new.inputs
    gain, offset, mean, variance = map(new.float32, statistics)
    epsilon = new.constant(new.get("epsilon", 1e-5), "float32")
    scale = new.add("Div", gain, new.add("Sqrt", new.add("Add", variance, epsilon)))
    mean = new.add("Sub", mean, new.float32(*bias)) if bias else mean
    shift = new.add("Sub", offset, new.add("Mul", mean, scale))
    by_filter = new.reshape(new.cast_like(scale, x), -1, *[1] * (len(x.shape) - 1))
    return [new.add("Mul", weight, by_filter), new.cast_like(shift, x)]


def single_row(new: Lowering) -> Results:
    """For one row with more than two axes, as in decoding, it would copy the transposed weight."""
    x, matrix = new.inputs
    *rows, inner = analysis.static_shape(x) or [0]
    if (
        len(rows) < 2
        or set(rows) != {1}
        or analysis.operator(turn := matrix.producer()) != "Transpose"
    ):
        return None
    weight, order = turn.inputs[0], list(analysis.attribute(turn, "perm", (1, 0)))
    if not (inner and _is_live(weight) and len(weight.shape or ()) == 2 and order == [1, 0]):
        return None
    return [new.reshape(new.add("Gemm", new.reshape(x, 1, inner), weight, transB=1), *rows, -1)]


def _is_live(value: ir.Value) -> bool:
    return value.is_graph_input() and not analysis.is_constant(value)
