"""Inlines a model's local functions, whose domains TensorRT ignores."""

import graphlib

import onnx
import onnx.inliner

from trtcy.errors import BuildError
from trtcy.files import ONNX_LIMIT
from trtcy.graph.reading import graphs

NODE_LIMIT = 1_000_000
DEPTH_LIMIT = 100

_Name = tuple[str, str, str]


def inline(model: onnx.ModelProto, label: str) -> onnx.ModelProto:
    """The model without them. A few can stand for any number of nodes, so those are counted."""
    if not model.functions:
        return model
    bodies = {(each.domain, each.name, each.overload): each for each in model.functions}
    bodies[main := ("", "", "the graph")] = model.graph
    calls = {name: _operators(body) for name, body in bodies.items()}
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        raise BuildError(f"function {error.args[1][0][1]!r} of {label} calls itself") from None
    sizes: dict[_Name, tuple[int, int, int]] = {}
    for name in filter(bodies.__contains__, order):
        callees = [sizes[each] for each in calls[name] if each in bodies]
        nodes = len(calls[name]) + sum(each[0] for each in callees)
        size = bodies[name].ByteSize() + sum(each[1] for each in callees)
        depth = (name != main) + max((each[2] for each in callees), default=0)
        sizes[name] = nodes, size, depth
        if nodes > NODE_LIMIT or size > ONNX_LIMIT or depth > DEPTH_LIMIT:
            raise BuildError(
                f"the functions of {label} are past the limit of {NODE_LIMIT:,} nodes, "
                f"2 GiB or {DEPTH_LIMIT} calls deep, once they are written out"
            )
    try:
        return onnx.inliner.inline_local_functions(model)
    except Exception as error:  # onnx's errors have no common base
        raise BuildError(f"cannot inline the functions of {label}: {error}") from None


def _operators(body: onnx.GraphProto | onnx.FunctionProto) -> list[_Name]:
    return [
        (node.domain, node.op_type, node.overload) for each in graphs(body) for node in each.node
    ]
