"""Rewrites or refuses the forms of Resize that TensorRT gets wrong."""

import onnx_ir as ir

from trtcy.errors import UnsupportedError
from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement

_CONTROL_FLOW = {"If", "Loop", "Scan"}


def resize(new: Replacement) -> Outputs:
    """When opset 10 shrinks by `nearest`, TensorRT rounds down where ONNX Runtime rounds up.

    Sizes that vary are refused beside control flow that TensorRT may misread. An equal form made
    of gathers is wrong there too, or faults.
    """
    x, scales, sizes = _operands(new)
    if any(map(_may_be_misread, new.model.graph)):
        before, after = map(analysis.static_shape, (x, *new.node.outputs))
        axes = _changing_axes(new, x, scales, sizes).values()
        if not (before and after and all(before[axis] and after[axis] for axis in axes)):
            raise UnsupportedError(
                "has sizes that vary beside control flow, where TensorRT resizes wrongly; "
                "export the model with fixed sizes"
            )
    if new.opset != 10 or new.get("mode", "nearest") != "nearest":
        return None
    if (known := analysis.constant(scales)) is not None and (known >= 1).all():
        return None
    result = x
    for index, axis in _changing_axes(new, x, scales, sizes).items():
        scale = new.add("Gather", scales, new.constant(index))
        result = new.add("Gather", result, _nearest(new, new.size(x, axis), scale), axis=axis)
    return [result]


def _may_be_misread(node: ir.Node) -> bool:
    """Whether it is control flow with a result whose strides are not known to be fixed."""
    return analysis.operator(node) in _CONTROL_FLOW and any(
        each.shape is None or not all(analysis.static_shape(each)[1:]) for each in node.outputs
    )


def _operands(new: Replacement) -> tuple[ir.Value, ir.Value | None, ir.Value | None]:
    """The input, and its scales or else its sizes."""
    if new.opset < 9:
        return new.inputs[0], new.constant(new.get("scales"), "float32"), None
    if new.opset < 11:
        return new.inputs[0], new.inputs[1], None
    x, _, scales, sizes = new.operands(4)
    return (x, scales, None) if sizes is None or sizes.shape == (0,) else (x, None, sizes)


def _changing_axes(
    new: Replacement, x: ir.Value, scales: ir.Value | None, sizes: ir.Value | None
) -> dict[int, int]:
    """The axes that may get another size, counted from the end, by their place in the operand."""
    given = scales if sizes is None else sizes
    shape, known = analysis.static_shape(x), analysis.constant(given)
    rank = len(shape) or (0 if new.get("axes") else sum(analysis.static_shape(given)))
    if not rank:
        raise UnsupportedError("has an input of unknown rank; export the model with its shapes")
    axes = [axis % rank - rank for axis in new.get("axes", range(rank))]
    same = [1 if sizes is None else shape[axis] if shape else 0 for axis in axes]
    return {
        index: axis
        for index, axis in enumerate(axes)
        if known is None or known[index] != same[index]
    }


def _nearest(new: Replacement, size: ir.Value, scale: ir.Value) -> ir.Value:
    """The index in the input of each element of the result, along one axis."""
    length, one = new.float32(size), new.constant(1, "float32")
    count = new.add("Cast", new.add("Floor", new.add("Mul", length, scale)), to=ir.DataType.INT64)
    steps = new.float32(new.add("Range", new.constant(0), count, new.constant(1)))
    at = new.add("Div", steps, scale)
    at = new.add("Where", new.add("Less", scale, one), new.add("Ceil", at), new.add("Floor", at))
    return new.add("Cast", new.add("Min", at, new.add("Sub", length, one)), to=ir.DataType.INT64)
