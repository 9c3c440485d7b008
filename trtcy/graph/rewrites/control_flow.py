"""Rewrites of branches and loops."""

import onnx_ir as ir

from trtcy.errors import UnsupportedError
from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement

_UNBOUNDED = 2**31 - 1  # the parser takes a count from here on for none


def branch(new: Replacement) -> Outputs:
    """The nodes after an If misread a result whose strides vary, but not a flat one."""
    likes = {
        index: _input_like(new, output)
        for index, output in enumerate(new.node.outputs)
        if _is_misread(output, output)
    }
    if not likes:
        return None
    flat = new.constant([-1])
    for name in "then_branch", "else_branch":
        graph = new.get(name)
        for index in likes:
            result = ir.val(f"{flat.name}/{name}_{index}", new.node.outputs[index].dtype)
            inputs = [graph.outputs[index], flat]
            graph.append(ir.node("Reshape", inputs, outputs=[result], name=result.name))
            graph.outputs[index] = result
    outputs = new.again(new.inputs)
    for index, like in likes.items():
        outputs[index].dtype = new.node.outputs[index].dtype
        outputs[index].shape = ir.Shape([None])
        outputs[index] = new.add("Reshape", outputs[index], new.add("Shape", like))
    return outputs


def _is_misread(result: ir.Value, like: ir.Value) -> bool:
    """Whether a node reads it, and a later axis of `like` has a size that an input names."""
    graph = result.graph
    inputs = () if graph is None else graph.inputs
    named = {dim for each in inputs for dim in each.shape or () if getattr(dim, "value", None)}
    return bool(result.uses()) and any(dim in named for dim in list(like.shape or ())[1:])


def _input_like(new: Replacement, result: ir.Value) -> ir.Value:
    for each in new.model.graph.inputs:
        if each.shape == result.shape and all(getattr(dim, "value", 1) for dim in each.shape):
            return each
    raise _refusal(result, result)


def _refusal(result: ir.Value, like: ir.Value) -> UnsupportedError:
    return UnsupportedError(
        f"gives {result.name!r} of the varying shape {like.shape}, which TensorRT would misread; "
        "export the model with fixed sizes after the first axis"
    )


def loop(new: Replacement) -> Outputs:
    """A loop that stops early gives scan outputs as long as if it had not.

    The parser also renames the condition after the body's, even if it is an input of the model.
    """
    count, condition, *carried = new.inputs
    body = new.get("body")
    for result, first in zip(new.node.outputs, carried, strict=False):
        if _is_misread(result, first):
            raise _refusal(result, first)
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
    known = analysis.constant(value := analysis.before_casts(value))
    return value is assumed or (known is not None and bool(known.all()))
