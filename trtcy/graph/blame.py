"""Finds what TensorRT has refused, where its own words do not say."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import onnx

from trtcy import dtypes
from trtcy.graph.reading import graphs
from trtcy.values import TensorInfo

_SHOWN = 3
# The parser names a layer after its node, else after that node's output, and may add to the name.
_ADDED = r"^(node_of_|import)|_\d+$|(_then|_else)?_(In|Out)putLayer.*|/trtcy/.*"
_SCOPES = ("If", "Loop", "Scan")


class NodeOutline(NamedTuple):
    """A node without its attributes, which may hold weights."""

    name: str
    op_type: str
    input: tuple[str, ...]
    output: tuple[str, ...]

    def __str__(self) -> str:
        if self.name or not self.output:
            return f"node {self.name!r} ({self.op_type})"
        return f"the {self.op_type} node that gives {self.output[0]!r}"


def outline(model: onnx.ModelProto) -> list[NodeOutline]:
    """All that `explain` needs of a model."""
    nodes = (node for graph in graphs(model.graph) for node in graph.node if node.output)
    return [NodeOutline(n.name, n.op_type, tuple(n.input), tuple(n.output)) for n in nodes]


def explain(nodes: list[NodeOutline], io_tensors: Iterable[TensorInfo], text: str) -> str:
    """TensorRT's `text`, after the model's types that it lacks and the nodes that it hints at."""
    lacking = (each for each in io_tensors if not dtypes.is_known(each.dtype))
    causes = [f"TensorRT has no {each.dtype}, the type of {each.name!r}" for each in lacking]
    # The parser names a node itself, but that may be one of a rewrite's.
    if not causes and ("/trtcy/" in text or not re.match(r"node \d+ ", text)):
        causes = _suspects(nodes, text)
    return "; ".join([*causes[:_SHOWN], text])


def _suspects(nodes: list[NodeOutline], text: str) -> list[str]:
    words = {word.rstrip(".,:") for word in re.findall(r"[^\s\[\](){}'\"]+", text)}
    words |= {re.sub(_ADDED, "", word) for word in words}
    named = [node for node in nodes if words & {node.name, *node.output} - {""}]
    of_kind = [node for node in nodes if node.op_type in words]
    both = [node for node in named if node.op_type in words]
    readers = [node for node in nodes if len(nodes) == 1 or words & {*filter(None, node.input)}]
    scopes = [node for node in nodes if "graphScope" in text and node.op_type in _SCOPES]
    if suspects := both or named or of_kind or readers or scopes:
        return [f"see {node}" for node in suspects[:_SHOWN]]
    return [f"it does not say which of {sorted({node.op_type for node in nodes})} is the cause"]
