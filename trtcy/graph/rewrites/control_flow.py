"""Rewrites of loops."""

import onnx_ir as ir

from trtcy.errors import UnsupportedError
from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement

_UNBOUNDED = 2**31 - 1  # the parser takes a count from here on for none


def loop(new: Replacement) -> Outputs:
    """A loop that stops early gives scan outputs as long as if it had not.

    The parser also renames the condition after the body's, even if it is an input of the model.
    """
    count, condition, *carried = new.inputs
    body = new.get("body")
    stacks = any(map(analysis.is_read, new.node.outputs[len(carried) :]))
    known = analysis.constant(count)
    if stacks and (count is None or (known is not None and (known >= _UNBOUNDED).any())):
        raise UnsupportedError(
            "has scan outputs and no trip count, so TensorRT would give them 1,024 rows; "
            "give it the most trips that it may take"
        )
    if condition is None and not body.inputs[1].uses():
        return None
    if condition is None:  # the parser would not give the body one
        condition = new.constant(True, "bool")
    inputs = [count, new.add("Identity", condition), *carried]
    if not stacks or (_is_true(condition) and _is_true(body.outputs[0], body.inputs[1])):
        return new.again(inputs)
    return _count_trips(new, inputs)


def _count_trips(new: Replacement, inputs: list[ir.Value]) -> list[ir.Value]:
    """The loop with one more carried value, which counts its trips, cut to that many rows."""
    zero, one = new.constant([0]), new.constant([1])
    body, carried = new.get("body"), len(inputs) - 2
    before, after = (
        ir.val(f"{zero.name}/{name}", ir.DataType.INT64, [1]) for name in ("before", "after")
    )
    body.append(ir.node("Add", [before, one], outputs=[after], name=after.name))
    body.inputs.append(before)
    body.outputs.insert(1 + carried, after)
    outputs = new.again([*inputs, zero], extra_output=carried)
    trips = outputs.pop(carried)
    stacked = [
        new.add("Slice", each, zero, trips, zero) if each.name else each
        for each in outputs[carried:]
    ]
    return outputs[:carried] + stacked


def _is_true(value: ir.Value, assumed: ir.Value | None = None) -> bool:
    """Whether it is always true, if `assumed` is."""
    while analysis.operator(node := value.producer()) in ("Cast", "Identity"):
        value = node.inputs[0]
    known = analysis.constant(value)
    return value is assumed or (known is not None and bool(known.all()))
