"""Moves torch's guard on a softmax, `Where(IsNaN(s), 0, s)`, to after the product that follows.

The guard makes zeros of a row that is masked whole. TensorRT's fused attention takes it in, but
fails to build if there is a cast between the guard and the product.
"""

import functools
import math

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement, replace


def move_guards(model: ir.Model, label: str, expects_casts: bool) -> None:
    """Those that a cast follows, or all of them if casts are yet to be added."""
    rewrite = functools.partial(_guarded_product, expects_casts=expects_casts)
    for node in list(model.graph.all_nodes()):
        if analysis.operator(node) == "MatMul":
            replace(node, rewrite, model, label)


def _guarded_product(new: Replacement, expects_casts: bool) -> Outputs:
    """A softmax gives NaN in whole rows, and so does the product."""
    weights, values = new.inputs
    is_cast = _before_casts(weights) is not weights
    if not (is_cast or expects_casts) or not (softmax := _guarded_softmax(weights, new.opset)):
        return None
    (product,) = new.again([new.cast_like(softmax, weights) if is_cast else softmax, values])
    if (mask := _mask(softmax.producer().inputs[0])) is not None:
        sees_any = new.add(
            "Greater", new.reduce("ReduceMax", mask, -1), new.scalar(-math.inf, mask)
        )
        return [new.add("Where", sees_any, product, new.scalar(0, values))]
    # What zeros would have given: NaN where the values are not finite.
    zeros = new.reduce("ReduceSum", new.add("Mul", values, new.scalar(0, values)), -2)
    return [new.add("Where", new.add("IsNaN", product), zeros, product)]


def _mask(scores: ir.Value) -> ir.Value | None:
    """What is added to a product. Its rows are far quicker to search than the values."""
    if analysis.operator(node := _before_casts(scores).producer()) != "Add":
        return None
    masks = [x for x in node.inputs if analysis.operator(_before_casts(x).producer()) != "MatMul"]
    return masks[0] if len(masks) == 1 and masks[0].shape else None


def _guarded_softmax(weights: ir.Value, opset: int) -> ir.Value | None:
    if analysis.operator(where := _before_casts(weights).producer()) != "Where":
        return None
    condition, zero, softmax = where.inputs
    test = condition.producer()
    if analysis.operator(test) != "IsNaN" or test.inputs[0] is not softmax or not _is_zero(zero):
        return None
    if analysis.operator(source := softmax.producer()) != "Softmax":
        return None
    last = (-1, len(softmax.shape) - 1) if softmax.shape is not None else (-1,)
    return softmax if analysis.attribute(source, "axis", -1 if opset >= 13 else 1) in last else None


def _is_zero(value: ir.Value) -> bool:
    if analysis.operator(node := (value := _before_casts(value)).producer()) == "ConstantOfShape":
        filling = analysis.attribute(node, "value")
        return filling is None or not filling.numpy().any()
    known = analysis.constant(value)
    return known is not None and known.size == 1 and not known.any()


def _before_casts(value: ir.Value) -> ir.Value:
    return analysis.before_casts(value, ("Cast", "CastLike", "Identity"))
