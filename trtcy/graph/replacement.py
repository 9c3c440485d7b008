"""Puts other nodes in the place of one."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy
import onnx_ir as ir

from trtcy.errors import BuildError, UnsupportedError
from trtcy.graph import analysis

Operand: TypeAlias = ir.Value | None
Outputs: TypeAlias = Sequence[ir.Value] | None  # `None` leaves the node as it is
_TAKEN = "trtcy.taken"  # in a new node's `meta`: the names from the replacements that led to it


class Replacement:
    """The nodes that stand in for `node`. Each method adds some, and returns their result.

    The new nodes' names follow from their order. A refit from ONNX finds an engine's constants by
    those names, so a rewrite that has been released must keep its constants where they are.
    """

    def __init__(self, node: ir.Node, model: ir.Model) -> None:
        self.node, self.model, self.opset = node, model, analysis.opset_of(model)
        self.inputs: list[Any] = list(node.inputs)
        self.nodes: list[ir.Node] = []
        self._taken: set[str | None] = node.meta.get(_TAKEN, set())

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute of the node."""
        return analysis.attribute(self.node, name, default)

    def operands(self, count: int) -> list[Any]:
        """The node's first inputs, with `None` for the optional ones that it leaves out."""
        return [*self.inputs, *[None] * count][:count]

    def add(self, operator: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """A new node with one output."""
        name = self._name(operator)
        output = ir.Value(name=f"{name}_output_0")  # a refit knows constants by this ending
        self.nodes.append(ir.node(operator, inputs, attributes, outputs=[output], name=name))
        return output

    def several(self, operator: str, count: int, *inputs: Operand) -> list[ir.Value]:
        """A new node with more outputs."""
        name = self._name(operator)
        outputs = [ir.Value(name=f"{name}_output_{index}") for index in range(count)]
        self.nodes.append(ir.node(operator, inputs, outputs=outputs, name=name))
        return outputs

    def again(
        self,
        inputs: Sequence[Operand],
        operator: str = "",
        extra_output: int | None = None,
        **changes: Any,
    ) -> list[ir.Value]:
        """The node itself on other inputs, or another operator with its attributes.

        A change to `None` drops the attribute. An output that the node leaves out has no name.
        `extra_output` is the place for one output more.
        """
        name = self._name(operator := operator or self.node.op_type)
        outputs = [
            ir.Value(name=each.name and f"{name}_output_{index}")
            for index, each in enumerate(self.node.outputs)
        ]
        if extra_output is not None:
            outputs.insert(extra_output, ir.Value(name=f"{name}_extra_output"))
        if operator == self.node.op_type:
            name = self.node.name or name
        attributes = {**self.node.attributes, **changes}
        self.nodes.append(ir.node(operator, inputs, attributes, outputs=outputs, name=name))
        return outputs

    def constant(self, values: Any, dtype: Any = "int64") -> ir.Value:
        """A Constant."""
        return self.add("Constant", value=ir.tensor(numpy.array(values, dtype)))

    def scalar(self, number: float, like: ir.Value) -> ir.Value:
        """A number in another value's type."""
        if like.dtype is None:
            return self.cast_like(self.constant(number, "float32"), like)
        return self.constant(number, like.dtype.numpy())

    def float32(self, x: ir.Value) -> ir.Value:
        """A cast to float32."""
        return self.add("Cast", x, to=ir.DataType.FLOAT)

    def cast_like(self, x: ir.Value, like: ir.Value) -> ir.Value:
        """A cast to another value's type. TensorRT has CastLike in any opset."""
        if like.dtype is None:
            return self.add("CastLike", x, like)
        return self.add("Cast", x, to=like.dtype)

    def reduce(self, operator: str, x: ir.Value, axis: int, **attributes: Any) -> ir.Value:
        """A reduction, which by default keeps its axis."""
        if self.opset >= (13 if operator == "ReduceSum" else 18):
            return self.add(operator, x, self.constant([axis]), **attributes)
        return self.add(operator, x, axes=[axis], **attributes)

    def slice(self, x: ir.Value, axis: int, start: int = 0, end: int = 2**31 - 1) -> ir.Value:
        """`x[start:end]` along an axis."""
        if self.opset < 10:
            return self.add("Slice", x, starts=[start], ends=[end], axes=[axis])
        return self.add("Slice", x, *(self.constant([each]) for each in (start, end, axis)))

    def size(self, x: ir.Value, axis: int) -> ir.Value:
        """The size of an axis, as a scalar."""
        return self.add("Gather", self.add("Shape", x), self.constant(axis))

    def pad(self, x: ir.Value, pads: list[int]) -> ir.Value:
        """With zeros."""
        if self.opset < 11:
            return self.add("Pad", x, pads=pads)
        return self.add("Pad", x, self.constant(pads))

    def commit(self, results: Mapping[ir.Value, ir.Value]) -> None:
        """Put the new nodes in the graph. Each result takes over from an output, with its name."""
        assert self.node.graph is not None
        ir.convenience.replace_nodes_and_values(
            self.node.graph, self.node, [self.node], self.nodes, [*results], [*results.values()]
        )
        taken = self._taken | {value.name for node in self.nodes for value in node.outputs}
        for node in self.nodes:
            node.meta[_TAKEN] = taken

    def _name(self, operator: str) -> str:
        stem = max(each.name or "" for each in self.node.outputs)
        name = f"{stem}/trtcy/{operator}_{len(self.nodes)}"
        while f"{name}_output_0" in self._taken:
            name += "_"
        return name


Rewrite: TypeAlias = Callable[[Replacement], Outputs]


def replace(node: ir.Node, rewrite: Rewrite, model: ir.Model, label: str) -> None:
    """Apply a rewrite to a node. The results take over the names of the node's outputs."""
    with naming_errors(node, label):
        if (results := rewrite(new := Replacement(node, model))) is not None:
            new.commit(dict(zip(node.outputs, results, strict=True)))


@contextlib.contextmanager
def naming_errors(node: ir.Node, label: str) -> Iterator[None]:
    """Blame a node for what goes wrong while it is replaced."""
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"{analysis.describe(node)} of {label} {error}") from None
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
        raise BuildError(f"{analysis.describe(node)} of {label} is malformed: {error}") from None
