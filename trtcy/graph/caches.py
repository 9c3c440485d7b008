"""Has TensorRT update a cache in place where it can, and gives other scatters a plain form.

Its layer for TensorScatter takes only a model's own input and output, of four axes. It drops a
write that is past the end, so both forms write NaN at the end of the cache instead.
"""

import math

import onnx
import onnx_ir as ir

from trtcy.abi._library import get_library
from trtcy.errors import UnsupportedError
from trtcy.graph import analysis
from trtcy.graph.lowerings.lowering import Lowering, Results, apply, element_type, rank

OPSET = 24  # which brought the operator
_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def lower_scatters(model: ir.Model, label: str) -> None:
    """It comes last, as any node that is put around a scatter keeps that from working in place."""
    nodes = [each for each in model.graph.all_nodes() if analysis.operator(each) == "TensorScatter"]
    if nodes:
        analysis.infer_types(model)
    for node in nodes:
        apply(node, _scatter, model, label)


def keep_inputs(graph: onnx.GraphProto) -> None:
    """Keep the scatters of a part from writing into its inputs, which other parts may read."""
    for node in [each for each in graph.node if each.op_type == "TensorScatter"]:
        cache, node.input[0] = node.input[0], f"{node.output[0]}/trtcy/copy"
        copy = onnx.helper.make_node("Identity", [cache], node.input[:1])
        graph.node.insert(list(graph.node).index(node), copy)


def _scatter(new: Lowering) -> Results:
    cache, update, start = new.operands(3)
    axis, is_circular = new.get("axis", -2) % rank(cache), new.get("mode") == "circular"
    if start is None:
        start = new.add("Expand", new.constant([0]), new.extent(cache, 0))
    by_row = [-1] + [1] * (rank(cache) - 1)
    if not is_circular:
        if not element_type(cache).is_floating_point():
            raise UnsupportedError("has integers, which cannot mark a write past the end with NaN")
        last = new.add("Sub", new.extent(cache, axis), new.extent(update, axis))
        given, start = start, new.add("Max", new.add("Min", start, last), new.constant([0]))
        fits = new.reshape(new.add("Equal", given, start), *by_row)
        update = new.add("Where", fits, update, new.scalar(math.nan, cache))
        if axis == 2 and _may_work_in_place(new.node, new.model.graph):
            return new.again([cache, update, start])
    along = [-1 if each == axis else 1 for each in range(rank(cache))]
    positions = new.reshape(new.positions(length := new.size(cache, axis)), *along)
    offsets = new.add("Sub", positions, new.reshape(start, *by_row))
    if is_circular:  # twice, so that the sign of a remainder does not matter
        offsets = new.add("Mod", new.add("Add", new.add("Mod", offsets, length), length), length)
    last = new.add("Sub", new.size(update, axis), new.constant(1))
    nearest = new.add("Max", new.add("Min", offsets, last), new.constant(0))
    spread = new.add("Expand", nearest, new.add("Shape", cache))
    written = new.add("GatherElements", update, spread, axis=axis)
    return [new.add("Where", new.add("Equal", offsets, nearest), written, cache)]


def _may_work_in_place(node: ir.Node, graph: ir.Graph) -> bool:
    """Nothing else may read the old contents."""
    cache, (result,) = node.inputs[0], node.outputs
    others = [use for use in cache.uses() if (use.node, use.idx) != (node, 0)]
    return (
        get_library().table.opset >= OPSET
        and node.graph is graph
        and cache in graph.inputs
        and not analysis.is_constant(cache)
        and result.is_graph_output()
        and rank(cache) == 4
        and cache.dtype in _TYPES
        and all(analysis.operator(use.node) in ("Shape", "Size") for use in others)
    )
