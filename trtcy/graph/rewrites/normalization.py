"""Rewrites of normalizations, which compute in float32 whatever their type."""

import onnx_ir as ir

from trtcy.graph.replacement import Outputs, Replacement


def log_softmax(new: Replacement) -> Outputs:
    """The parser takes the logarithm of a softmax, which is -inf once that has underflowed."""
    (x,) = new.inputs
    values, axis = new.float32(x), new.get("axis", -1)
    if new.opset < 13:  # where the axis stands for all from it on
        values, axis = new.add("Flatten", values, axis=new.get("axis", 1)), 1
    shifted = new.add("Sub", values, new.reduce("ReduceMax", values, axis))
    total = new.reduce("ReduceSum", new.add("Exp", shifted), axis)
    result = new.add("Sub", shifted, new.add("Log", total))
    if new.opset < 13:
        result = new.add("Reshape", result, new.add("Shape", x))
    return [new.cast_like(result, x)]


def lp_normalization(new: Replacement) -> Outputs:
    """In float16, the parser's sum of squares overflows."""
    (x,) = new.inputs
    (result,) = new.again([new.float32(x)])
    return [new.cast_like(result, x)]


def instance_norm(new: Replacement) -> Outputs:
    """TensorRT can fuse it wrongly with a reshape before it, which is how torch has a GroupNorm."""
    x = new.inputs[0]
    rows = _in_groups(new, new.float32(x), new.slice(new.add("Shape", x), 0, 1, 2))
    return [_scale_and_shift(new, _standardize(new, rows))]


def group_norm(new: Replacement) -> Outputs:
    """TensorRT takes one group to mean a group for each channel."""
    if (groups := new.get("num_groups")) != 1:
        return None
    x, scale, _ = new.inputs
    rows = _standardize(new, _in_groups(new, new.float32(x), new.constant([groups])))
    # The scale has a value for each channel, or before opset 21 for each group.
    return [_scale_and_shift(new, _in_groups(new, rows, new.add("Shape", scale)))]


def _in_groups(new: Replacement, x: ir.Value, groups: ir.Value) -> ir.Value:
    """`x` as batch, groups and the rest. A -1 for the rest would not do for an empty batch."""
    shape = new.add("Shape", x)
    rest = new.add("Div", new.reduce("ReduceProd", new.slice(shape, 0, 1), 0), groups)
    return new.add(
        "Reshape", x, new.add("Concat", new.slice(shape, 0, end=1), groups, rest, axis=0)
    )


def _standardize(new: Replacement, rows: ir.Value) -> ir.Value:
    centered = new.add("Sub", rows, new.reduce("ReduceMean", rows, 2))
    variance = new.reduce("ReduceMean", new.add("Mul", centered, centered), 2)
    epsilon = new.constant(new.get("epsilon", 1e-5), "float32")
    return new.add("Div", centered, new.add("Sqrt", new.add("Add", variance, epsilon)))


def _scale_and_shift(new: Replacement, rows: ir.Value) -> ir.Value:
    """Apply the node's weights, and go back to its input's shape and type."""
    x, *weights = new.inputs
    column = new.constant([-1, 1])
    scale, bias = (new.add("Reshape", new.float32(each), column) for each in weights)
    result = new.add("Add", new.add("Mul", rows, scale), bias)
    return new.cast_like(new.add("Reshape", result, new.add("Shape", x)), x)
