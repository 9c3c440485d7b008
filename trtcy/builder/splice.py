"""Puts other nodes in the place of one in an ONNX graph. Like `graph`, this imports onnx."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy
import onnx
from onnx import helper


def graphs(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Any]:
    """The graph and those inside its nodes, the inner ones first."""
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs(inner)
    yield graph


def describe(node: onnx.NodeProto) -> str:
    """What to call a node in a message. Many have no name."""
    if node.name or not node.output:
        return f"node {node.name!r} ({node.op_type})"
    return f"the {node.op_type} node that gives {node.output[0]!r}"


class Splice:
    """The nodes that stand in for `node`. Each method adds some, and names their result."""

    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        self.node, self.opset = node, opset
        self.inputs = list(node.input)
        self.nodes: list[onnx.NodeProto] = []

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute of the node."""
        found = (each for each in self.node.attribute if each.name == name)
        return next(map(helper.get_attribute_value, found), default)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """A new node with one output."""
        name = self._name(operator)
        output = f"{name}_output_0"  # as exporters have it, so that a refit knows the constants
        self.nodes.append(helper.make_node(operator, inputs, [output], name, **attributes))
        return output

    def again(self, inputs: Sequence[str], operator: str = "", **changes: Any) -> list[str]:
        """The node itself on other inputs, or another operator with its attributes."""
        name = self._name(operator := operator or self.node.op_type)
        outputs = [each and f"{name}_output_{index}" for index, each in enumerate(self.node.output)]
        if operator == self.node.op_type:
            name = self.node.name or name
        self.nodes.append(copy := helper.make_node(operator, inputs, outputs, name, **changes))
        copy.attribute.extend(each for each in self.node.attribute if each.name not in changes)
        return outputs

    def constant(self, values: Any, dtype: str = "int64") -> str:
        """A Constant."""
        return self.add("Constant", value=onnx.numpy_helper.from_array(numpy.array(values, dtype)))

    def reduce(self, operator: str, x: str, axis: int) -> str:
        """A reduction that keeps its axis."""
        if self.opset >= (13 if operator == "ReduceSum" else 18):
            return self.add(operator, x, self.constant([axis]))
        return self.add(operator, x, axes=[axis])

    def head(self, x: str, axis: int, end: int) -> str:
        """`x[:end]` along an axis."""
        if self.opset < 10:
            return self.add("Slice", x, starts=[0], ends=[end], axes=[axis])
        return self.add("Slice", x, *(self.constant([each]) for each in (0, end, axis)))

    def finish(self, results: Sequence[str]) -> list[onnx.NodeProto]:
        """All the nodes, with `results`, which none of them reads, as the node's outputs."""
        names = dict(zip(results, self.node.output, strict=True))
        for node in self.nodes:
            node.output[:] = [names.get(each, each) for each in node.output]
        return self.nodes

    def _name(self, operator: str) -> str:
        return f"{max(self.node.output)}/trtcy/{operator}_{len(self.nodes)}"
