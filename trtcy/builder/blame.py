"""Finds what TensorRT has refused, where its own words do not say. This imports onnx."""

import re

from trtcy import dtypes
from trtcy.builder import graph
from trtcy.builder.source import OnnxModel
from trtcy.builder.splice import describe, graphs

_SHOWN = 3
# The parser names a layer after its node, else after that node's output, and may add to the name.
_ADDED = r"^(node_of_|import)|_\d+$|(_then|_else)?_(In|Out)putLayer.*|/trtcy/.*"
_SCOPES = ("If", "Loop", "Scan")


def explain(model: OnnxModel, text: str) -> str:
    """TensorRT's `text`, after the model's types that it lacks and the nodes that it hints at."""
    lacking = (each for each in model.inputs + model.outputs if not dtypes.is_known(each.dtype))
    causes = [f"TensorRT has no {each.dtype}, the type of {each.name!r}" for each in lacking]
    # The parser names a node itself, but that may be one of a rewrite's.
    if not causes and ("/trtcy/" in text or not re.match(r"node \d+ ", text)):
        causes = _suspects(model, text)
    return "; ".join([*causes[:_SHOWN], text])


def _suspects(model: OnnxModel, text: str) -> list[str]:
    proto = graph.decode(model.content.data, model.label)
    nodes = [node for each in graphs(proto.graph) for node in each.node if node.output]
    words = {word.rstrip(".,:") for word in re.findall(r"[^\s\[\](){}'\"]+", text)}
    words |= {re.sub(_ADDED, "", word) for word in words}
    named = [node for node in nodes if words & {node.name, *node.output} - {""}]
    of_kind = [node for node in nodes if node.op_type in words]
    both = [node for node in named if node.op_type in words]
    readers = [node for node in nodes if len(nodes) == 1 or words & {*filter(None, node.input)}]
    scopes = [node for node in nodes if "graphScope" in text and node.op_type in _SCOPES]
    if suspects := both or named or of_kind or readers or scopes:
        return [f"see {describe(node)}" for node in suspects[:_SHOWN]]
    return [f"it does not say which of {sorted({node.op_type for node in nodes})} is the cause"]
