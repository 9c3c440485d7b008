"""Forms that spare TensorRT the kernels in which it prepares weights that are inputs."""

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.lowerings.lowering import Lowering, Results


def fold_batch_norm(new: Lowering) -> Results:
    """Into the convolution before it, whose weight has to be rearranged at each call anyway.

    That makes one kernel of five, and the convolution then takes in a sum and an activation.
    """
    x, *statistics = new.inputs
    convolution = x.producer()
    if (
        analysis.operator(convolution) != "Conv"
        or len(x.uses()) + x.is_graph_output() + len(new.node.outputs) > 2
        or not all(map(_is_live, statistics))
        or not x.shape
        or new.get("training_mode")
        or not new.get("spatial", 1)
    ):
        return None
    new.take("momentum")
    source, weight, *bias = filter(None, convolution.inputs)
    gain, offset, mean, variance = map(new.float32, statistics)
    epsilon = new.constant(new.get("epsilon", 1e-5), "float32")
    scale = new.add("Div", gain, new.add("Sqrt", new.add("Add", variance, epsilon)))
    mean = new.add("Sub", mean, new.float32(*bias)) if bias else mean
    shift = new.add("Sub", offset, new.add("Mul", mean, scale))
    by_filter = new.reshape(new.cast_like(scale, x), -1, *[1] * (len(x.shape) - 1))
    operands = source, new.add("Mul", weight, by_filter), new.cast_like(shift, x)
    return [new.add("Conv", *operands, **convolution.attributes)]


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
