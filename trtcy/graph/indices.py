"""Keeps an index that is outside its table from giving an ordinary number.

TensorRT gathers zeros there. Its kernels cannot raise, so the graph is made to give NaN. Where the
indices are an input's own values, a call can also check them on the host.
"""

import math

import numpy
import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.analysis import Origin
from trtcy.graph.replacement import Outputs, Replacement, replace

_GATHERS = ("Gather", "GatherElements", "GatherND")
_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)


def limits(graph: ir.Graph) -> dict[str, int]:
    """For each input whose values index a table in every call, the smallest table's size."""
    found: dict[str, int] = {}
    for node in graph:
        if analysis.operator(node) not in ("Gather", "GatherElements") or None in node.inputs:
            continue
        if len(node.inputs) != 2 or not analysis.is_read(node.outputs[0]):
            continue
        table, indices = node.inputs
        while analysis.operator(source := indices.producer()) in analysis.RESHAPES or (
            analysis.operator(source) == "Cast" and indices.dtype in _INDEX_TYPES
        ):
            indices = source.inputs[0]
        shape, axis = analysis.static_shape(table), analysis.attribute(node, "axis", 0)
        size = shape[axis] if -len(shape) <= axis < len(shape) else 0
        is_input = indices.is_graph_input() and not analysis.is_constant(indices)
        if size and is_input and indices.dtype in _INDEX_TYPES:
            found[indices.name] = min(size, found.get(indices.name, size))
    return found


def guard(model: ir.Model, label: str) -> None:
    """Have each gather whose indices vary mark the results of those that are out of range."""
    origins = analysis.origins(model.graph)
    guarded = [
        node
        for node in model.graph.all_nodes()
        if analysis.operator(node) in _GATHERS and _may_stray(node, origins)
    ]
    for node in guarded:
        replace(node, _guard, model, label)


def _may_stray(node: ir.Node, origins: dict[ir.Value, Origin]) -> bool:
    """Gathers from shapes, and those of sizes from constants, are TensorRT's to check."""
    table, indices = (origins.get(each, Origin.CONSTANTS) for each in [*node.inputs, None][:2])
    dtype = node.outputs[0].dtype
    least = Origin.DATA if dtype is not None and not dtype.is_floating_point() else Origin.SHAPES
    return table != Origin.SHAPES and indices >= least


def _guard(new: Replacement) -> Outputs:
    (table, indices), (result,) = new.inputs, new.node.outputs
    if (mark := _mark(result.dtype)) is None:
        return None
    inside, valid = _range_test(new)
    if new.node.op_type != "Gather":  # which alone promises not to read outside the table
        indices = new.add("Where", inside, indices, new.cast_like(new.constant(0), indices))
    return [new.add("Where", valid, *new.again([table, indices]), new.scalar(mark, result))]


def _range_test(new: Replacement) -> tuple[ir.Value, ir.Value]:
    """Whether each index is in range, and the same in a shape that broadcasts to the result's."""
    (table, indices), operator = new.inputs, new.node.op_type
    shape, index_shape = new.add("Shape", table), new.add("Shape", indices)
    axis = new.get("axis", 0)
    if operator == "GatherND":  # the last axis of the indices has one for each axis
        first = new.constant([new.get("batch_dims", 0)])
        end = new.add("Add", first, new.slice(index_shape, 0, -1))
        sizes = new.add("Slice", shape, first, end)
    else:
        sizes = new.add("Gather", shape, new.constant(axis))
    wide = new.add("Cast", indices, to=ir.DataType.INT64)
    below = new.add("Less", new.add("Add", wide, sizes), new.constant(0))
    inside = new.add("And", new.add("Less", wide, sizes), new.add("Not", below))
    if operator == "GatherElements" or axis == -1:
        return inside, inside
    if operator == "Gather":
        valid, rest = inside, new.slice(shape, 0, axis + 1)
    else:
        least = new.reduce("ReduceMin", new.float32(inside), -1)
        valid = new.add("Cast", least, to=ir.DataType.BOOL)
        index_shape = new.slice(index_shape, 0, end=-1)
        rest = new.add("Slice", shape, end, new.constant([2**31 - 1]))
    ones = new.add("Add", new.add("Mul", rest, new.constant(0)), new.constant(1))
    return inside, new.add("Reshape", valid, new.add("Concat", index_shape, ones, axis=0))


def _mark(dtype: ir.DataType | None) -> float | None:
    """NaN, or for integers the smallest, which is out of range for any later gather."""
    if dtype in _INDEX_TYPES:
        return int(numpy.iinfo(dtype.numpy()).min)
    return math.nan if dtype is None or (dtype.is_floating_point() and dtype.bitwidth > 8) else None
