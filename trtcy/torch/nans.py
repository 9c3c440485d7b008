"""Has the comparing operators of an export treat NaN as torch does.

ONNX leaves that open, and both TensorRT and ONNX Runtime would pass over it.
"""

import math

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement, replace

_ATTENTION = "scaled_dot_product_attention"  # whose own maximum only reads its mask


def propagate(model: ir.Model, label: str) -> None:
    """A reduction gets one or two more beside it. The rest get only elementwise nodes."""
    for node in list(model.graph.all_nodes()):
        rewrite = _REWRITES.get(node.op_type)
        if rewrite is None or _ATTENTION in node.metadata_props.get("namespace", ""):
            continue
        if (x := node.inputs[0]) and x.dtype is not None and x.dtype.is_floating_point():
            replace(node, rewrite, model, label)


def _unless_nan(new: Replacement, x: ir.Value, at_nan: ir.Value, otherwise: ir.Value) -> ir.Value:
    return new.add("Where", new.add("IsNaN", x), at_nan, otherwise)


def _elementwise(new: Replacement) -> Outputs:
    """By arithmetic, which TensorRT fuses into a convolution, unlike a `Where`."""
    (result,) = new.again(new.inputs)
    for x in filter(None, new.inputs):
        if not analysis.is_constant(x):
            result = new.add("Add", result, new.add("Mul", new.add("Tanh", x), new.scalar(0, x)))
    return [result]


def _sign(new: Replacement) -> Outputs:
    (x,) = new.inputs
    return [_unless_nan(new, x, new.scalar(0, x), *new.again([x]))]


def _extreme(new: Replacement) -> Outputs:
    x, *axes = new.inputs
    nan_or_zero = new.again([_unless_nan(new, x, x, new.scalar(0, x)), *axes], "ReduceSum")
    return [new.add("Sub", *new.again(new.inputs), *nan_or_zero)]


def _position(new: Replacement) -> Outputs:
    marks = new.float32(new.add("IsNaN", new.inputs[0]))
    axis, keeps = new.get("axis", 0), new.get("keepdims", 1)
    count = new.add("ReduceSum", marks, new.constant([axis]), keepdims=keeps)
    has_nan = new.add("Greater", count, new.constant(0, "float32"))
    first_nan = new.add("ArgMax", marks, axis=axis, keepdims=keeps)
    return [new.add("Where", has_nan, first_nan, *new.again(new.inputs))]


def _top(new: Replacement) -> Outputs:
    """NaN sorts as the largest, above infinity."""
    x, count = new.inputs
    finite = new.add("Min", x, new.scalar(x.dtype.max, x))
    _, indices = new.again([_unless_nan(new, x, new.scalar(math.inf, x), finite), count])
    return [new.add("GatherElements", x, indices, axis=new.get("axis", -1)), indices]


def _pool(new: Replacement) -> Outputs:
    """NaN passes through as infinity, which spares a second pool, and is then put back.

    A true infinity passes as the largest number. Halving the others makes room for that, and
    loses only the last bit of a subnormal one.
    """
    (x,) = new.inputs
    half, most, infinity, nan = (new.scalar(n, x) for n in (0.5, x.dtype.max, math.inf, math.nan))
    halved = new.add("Min", new.add("Mul", x, half), most)
    largest, *indices = new.again([_unless_nan(new, x, infinity, halved)])
    unusual = new.add("Where", new.add("Greater", largest, most), nan, infinity)
    is_usual = new.add("Less", largest, most)
    return [new.add("Where", is_usual, new.add("Add", largest, largest), unusual), *indices]


_REWRITES = {
    **dict.fromkeys(("Clip", "HardSigmoid", "Max", "Min"), _elementwise),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme),
    **dict.fromkeys(("ArgMax", "ArgMin"), _position),
    "MaxPool": _pool,
    "Sign": _sign,
    "TopK": _top,
}
