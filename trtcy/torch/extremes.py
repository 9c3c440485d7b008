"""Has the extremes of an export find a NaN, as torch's do. ONNX leaves that open."""

import onnx_ir as ir

from trtcy.graph.replacement import Outputs, Replacement, replace

_ATTENTION = "scaled_dot_product_attention"  # whose own maximum only reads its mask


def propagate_nan(model: ir.Model, label: str) -> None:
    """It costs one more reduction for each extreme, and two for each position of one."""
    for node in list(model.graph.all_nodes()):
        rewrite = _REWRITES.get(node.op_type)
        if rewrite is None or _ATTENTION in node.metadata_props.get("namespace", ""):
            continue
        if (x := node.inputs[0]) and x.dtype is not None and x.dtype.is_floating_point():
            replace(node, rewrite, model, label)


def _extreme(new: Replacement) -> Outputs:
    x, *axes = new.inputs
    only_nan = new.add("Where", new.add("IsNaN", x), x, new.scalar(0, x))
    nan_or_zero = new.again([only_nan, *axes], "ReduceSum")
    return [new.add("Sub", *new.again(new.inputs), *nan_or_zero)]


def _position(new: Replacement) -> Outputs:
    marks = new.float32(new.add("IsNaN", new.inputs[0]))
    axis, keeps = new.constant([new.get("axis", 0)]), new.get("keepdims", 1)
    count = new.add("ReduceSum", marks, axis, keepdims=keeps)
    has_nan = new.add("Greater", count, new.constant(0, "float32"))
    first_nan = new.add("ArgMax", marks, axis=new.get("axis", 0), keepdims=keeps)
    return [new.add("Where", has_nan, first_nan, *new.again(new.inputs))]


_REWRITES = {"ReduceMax": _extreme, "ReduceMin": _extreme, "ArgMax": _position, "ArgMin": _position}
