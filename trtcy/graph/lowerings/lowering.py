"""Puts plain operators in the place of one that TensorRT lacks, and leaves nothing of it out."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import onnx_ir as ir

from trtcy.errors import UnsupportedError
from trtcy.graph import analysis
from trtcy.graph.replacement import Operand, Replacement, naming_errors

Results: TypeAlias = Sequence[Operand] | None  # `None` leaves the node as it is
Sizes: TypeAlias = int | ir.Value  # a value has one axis


class Lowering(Replacement):
    """It notes which attributes have been read, so that `apply` can refuse any other."""

    def __init__(self, node: ir.Node, model: ir.Model) -> None:
        super().__init__(node, model)
        self.unread = set(node.attributes)

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute of the node."""
        self.unread.discard(name)
        return super().get(name, default)

    def take(self, *names: str) -> dict[str, Any]:
        """Those of the attributes that the node has, for a new node."""
        return {name: self.get(name) for name in names if name in self.node.attributes}

    def expect(self, **defaults: Any) -> None:
        """Accept these attributes only with these values."""
        for name, default in defaults.items():
            if (value := self.get(name, default)) != default:
                raise refusal(f"{name}={value!r}")

    def operands(self, count: int) -> list[Any]:
        """The node's first inputs. Any further one is refused."""
        self.forbid(*self.inputs[count:])
        return super().operands(count)

    def forbid(self, *operands: Operand) -> None:
        """Refuse optional inputs."""
        for value in filter(None, operands):
            raise refusal(f"the optional input {value.name!r}")

    def wants(self, index: int) -> bool:
        """Whether anything reads this output."""
        return index < len(self.node.outputs) and analysis.is_read(self.node.outputs[index])

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        """A Cast."""
        return self.add("Cast", x, to=dtype)

    def plus(self, x: ir.Value, *terms: Operand) -> ir.Value:
        """The sum with those terms that are present."""
        for term in filter(None, terms):
            x = self.add("Add", x, term)
        return x

    def sizes(self, *parts: Sizes) -> ir.Value:
        """A shape, from numbers and parts of other shapes."""
        if all(isinstance(each, int) for each in parts):
            return self.constant(parts)
        values = (self.constant([each]) if isinstance(each, int) else each for each in parts)
        return self.add("Concat", *values, axis=0)

    def extent(self, x: ir.Value, axis: int) -> ir.Value:
        """The size of an axis, as a shape."""
        return self.add("Gather", self.add("Shape", x), self.constant([axis]))

    def reshape(self, x: ir.Value, *shape: Sizes) -> ir.Value:
        """A 0 keeps the size of that axis."""
        return self.add("Reshape", x, self.sizes(*shape))

    def unsqueeze(self, x: ir.Value, *axes: int) -> ir.Value:
        """With new axes of size 1."""
        if self.opset < 13:
            return self.add("Unsqueeze", x, axes=list(axes))
        return self.add("Unsqueeze", x, self.constant(axes))

    def transpose(self, x: ir.Value, *order: int) -> ir.Value:
        """A Transpose."""
        return self.add("Transpose", x, perm=list(order))

    def positions(self, count: ir.Value) -> ir.Value:
        """The whole numbers from 0 to before a scalar."""
        return self.add("Range", self.constant(0), count, self.constant(1))

    def _name(self, operator: str) -> str:
        # So that the constants of a later rewrite keep the names by which a refit finds them.
        return super()._name(f"{self.node.op_type}/{operator}")


Form: TypeAlias = Callable[[Lowering], Results]


def apply(node: ir.Node, form: Form, model: ir.Model, label: str) -> list[ir.Node] | None:
    """Replace a node, and return the nodes in its place. A form may omit unread outputs."""
    with naming_errors(node, label):
        if (results := form(new := Lowering(node, model))) is None:
            return None
        if new.unread:
            raise refusal(f"the attribute {min(new.unread)!r}")
        given = {old: result for old, result in zip(node.outputs, results, strict=False) if result}
        for value in node.outputs:
            if value not in given and analysis.is_read(value):
                raise refusal(f"the optional output {value.name!r}")
        new.commit({old: result for old, result in given.items() if old.name})
    return new.nodes


def refusal(what: str) -> UnsupportedError:
    """For something that the node has."""
    return UnsupportedError(
        f"has {what}, for which TensorRT has no equal form; export the model without that"
    )


def rank(value: ir.Value) -> int:
    """For a form that depends on it."""
    if value.shape is None:
        raise _unknown("rank", value)
    return len(value.shape)


def fixed_size(value: ir.Value, axis: int) -> int:
    """For a form that depends on it."""
    if not (rank(value) and (size := analysis.static_shape(value)[axis])):
        raise _unknown(f"size along axis {axis}", value)
    return size


def element_type(value: ir.Value) -> ir.DataType:
    """For a form that depends on it."""
    if value.dtype is None:
        raise _unknown("type", value)
    return value.dtype


def _unknown(what: str, value: ir.Value) -> UnsupportedError:
    return UnsupportedError(
        f"reads {value.name!r}, whose {what} is not known; declare it in the model"
    )
