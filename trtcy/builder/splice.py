"""Puts other nodes in the place of one in an ONNX graph. Like `graph`, this imports onnx."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
import onnx
from onnx import helper

from trtcy.arrays.borrow import Array


def graphs(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Any]:
    """The graph and those inside its nodes, the inner ones first."""
    for node in graph.node:
        for each in node.attribute:
            for inner in [each.g] if each.HasField("g") else each.graphs:
                yield from graphs(inner)
    yield graph


def describe(node: onnx.NodeProto) -> str:
    """What to call a node in a message. Many have no name."""
    if node.name or not node.output:
        return f"node {node.name!r} ({node.op_type})"
    return f"the {node.op_type} node that gives {node.output[0]!r}"


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """The value of one of a node's attributes."""
    found = (each for each in node.attribute if each.name == name)
    return next(map(helper.get_attribute_value, found), default)


def with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose `value_info` has all that can be inferred, and the weights' types too."""
    typed = onnx.shape_inference.infer_shapes(model)
    for graph in graphs(typed.graph):
        graph.value_info.extend(
            helper.make_tensor_value_info(each.name, each.data_type, each.dims)
            for each in graph.initializer
        )
        graph.value_info.add(name="").type.SetInParent()  # onnx 1.23 asks for an absent input's
    return typed


class Facts:
    """What a model says of its tensors. It is worked out only if a rewrite asks."""

    def __init__(self, model: onnx.ModelProto, opset: int) -> None:
        self._model, self.opset, self.producer = model, opset, model.producer_name

    def values(self, name: str) -> Array | None:
        """Those of a weight or a Constant, unless they are in a side file."""
        tensor = self._constants.get(name)
        if tensor is None or tensor.data_location == onnx.TensorProto.EXTERNAL:
            return None
        return onnx.numpy_helper.to_array(tensor)

    def shape(self, name: str) -> list[int]:
        """With 0 for an unknown size. It is empty for an unknown rank."""
        return [dim.dim_value for dim in self._types[name].shape.dim]

    def type(self, name: str) -> int:
        """A member of `TensorProto.DataType`, which is 0 where it is unknown."""
        return int(self._types[name].elem_type)

    def is_constant(self, name: str) -> bool:
        """Whether it is a weight or a Constant."""
        return name in self._constants

    @functools.cached_property
    def _constants(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for graph in graphs(self._model.graph):
            found |= {each.name: each for each in graph.initializer}
            for node in (each for each in graph.node if each.op_type == "Constant"):
                value = helper.get_attribute_value(node.attribute[0])
                if isinstance(value, int | float | list):
                    value = onnx.numpy_helper.from_array(numpy.array(value))
                found[node.output[0]] = value if isinstance(value, onnx.TensorProto) else None
        return found

    @functools.cached_property
    def _types(self) -> dict[str, Any]:
        try:
            typed = with_types(self._model)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            typed = self._model
        known = {
            value.name: value.type.tensor_type
            for graph in graphs(typed.graph)
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        return collections.defaultdict(onnx.TypeProto.Tensor, known)


class Splice:
    """The nodes that stand in for `node`. Each method adds some, and names their result."""

    def __init__(self, node: onnx.NodeProto, facts: Facts) -> None:
        self.node, self.facts, self.opset = node, facts, facts.opset
        self.inputs = list(node.input)
        self.nodes: list[onnx.NodeProto] = []

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute of the node."""
        return attribute(self.node, name, default)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """A new node with one output."""
        name = self._name(operator)
        output = f"{name}_output_0"  # as exporters have it, so that a refit knows the constants
        self.nodes.append(helper.make_node(operator, inputs, [output], name, **attributes))
        return output

    def again(self, inputs: Sequence[str], operator: str = "", **changes: Any) -> list[str]:
        """The node itself on other inputs, or another operator with its attributes.

        A change to `None` drops the attribute.
        """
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

    def pad(self, x: str, pads: list[int]) -> str:
        """With zeros."""
        if self.opset < 11:
            return self.add("Pad", x, pads=pads)
        return self.add("Pad", x, self.constant(pads))

    def finish(self, results: Sequence[str]) -> list[onnx.NodeProto]:
        """All the nodes, with `results`, which none of them reads, as the node's outputs."""
        names = dict(zip(results, self.node.output, strict=True))
        for node in self.nodes:
            node.output[:] = [names.get(each, each) for each in node.output]
        return self.nodes

    def _name(self, operator: str) -> str:
        return f"{max(self.node.output)}/trtcy/{operator}_{len(self.nodes)}"
