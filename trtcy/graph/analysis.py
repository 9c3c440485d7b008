"""What can be known of a graph's nodes and values without running it."""

import enum
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from trtcy.arrays.borrow import Array
from trtcy.graph.blame import NodeOutline

STANDARD_DOMAINS = ("", "ai.onnx")
PRODUCTS = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
RECURRENCES = ("GRU", "LSTM", "RNN")
# These give all of their first input's values, and no others.
RESHAPES = frozenset(
    {"Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
# These give some of their operands' values, and no others.
MOVES = RESHAPES | {
    "Concat", "DepthToSpace", "Gather", "Pad", "Slice", "SpaceToDepth", "Split", "Where",
}  # fmt: skip


class Origin(enum.IntEnum):
    """What a value can depend on. Each includes the ones before it."""

    CONSTANTS = 0
    SHAPES = 1
    DATA = 2


def opset_of(model: ir.Model) -> int:
    """The version of ONNX's own operators; for any that onnx does not know yet, the next one."""
    version = max(model.opset_imports.get(domain, 0) for domain in STANDARD_DOMAINS)
    return int(min(version, onnx.defs.onnx_opset_version() + 1))


def infer_types(model: ir.Model) -> None:
    """Give each value the type and the shape that can be inferred for it."""
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)


def operator(node: ir.Node | None) -> str | None:
    """The node's operator, if it is one of ONNX's own."""
    return node.op_type if node is not None and node.domain in STANDARD_DOMAINS else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """The value of one of a node's attributes."""
    return node.attributes[name].value if name in node.attributes else default


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    """The graphs directly inside a node."""
    for each in node.attributes.values():
        if each.type == ir.AttributeType.GRAPH:
            yield each.as_graph()
        elif each.type == ir.AttributeType.GRAPHS:
            yield from each.as_graphs()


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """Its inputs, and those of the graphs inside it."""
    yield from (each for each in node.inputs if each is not None)
    for graph in subgraphs(node):
        yield from (each for inner in graph for each in reads(inner))
        yield from graph.outputs


def is_read(value: ir.Value) -> bool:
    """Whether a node or the graph's caller reads it."""
    return bool(value.uses()) or value.is_graph_output()


def is_constant(value: ir.Value) -> bool:
    """Whether it is a weight or the result of a Constant."""
    return value.const_value is not None or operator(value.producer()) == "Constant"


def constant(value: ir.Value | None) -> Array | None:
    """The values of a weight or a Constant, unless they are external data."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None or isinstance(tensor, ir.ExternalTensor) else tensor.numpy()


def known_values(value: ir.Value | None) -> Array | None:
    """The values of a constant, which may be cast or transposed."""
    node = value.producer() if value else None
    if node is None or operator(node) not in ("Cast", "Identity", "Transpose"):
        return constant(value)
    if (values := known_values(node.inputs[0])) is None or not (dtype := node.outputs[0].dtype):
        return None
    if node.op_type == "Transpose":
        return values.transpose(attribute(node, "perm"))
    return values.astype(dtype.numpy())


def before_casts(value: ir.Value, casts: tuple[str, ...] = ("Cast", "Identity")) -> ir.Value:
    """What a value is a cast of, or the value itself."""
    while operator(node := value.producer()) in casts:
        value = node.inputs[0]
    return value


def is_plain_product(node: ir.Node) -> bool:
    """Whether it is a `MatMul`, or a `Gemm` with no factor and its first operand as it is."""
    defaults = {"alpha": 1, "beta": 1, "transA": 0}
    return operator(node) in ("Gemm", "MatMul") and all(
        attribute(node, name, usual) == usual for name, usual in defaults.items()
    )


def static_shape(value: ir.Value) -> list[int]:
    """With 0 for an unknown size. It is empty for an unknown rank."""
    return [size if isinstance(size, int) else 0 for size in value.shape or ()]


def has_fixed_inputs(graph: ir.Graph) -> bool:
    """Whether no input has a size that varies."""
    return all(all(static_shape(each)) for each in graph.inputs)


def origins(graph: ir.Graph) -> dict[ir.Value, Origin]:
    """The origin of every value that a node reads or gives, in subgraphs too."""
    found: dict[ir.Value, Origin] = {}
    for node in graph.all_nodes():
        inputs = [each for each in node.inputs if each is not None]
        for value in inputs:
            found.setdefault(value, Origin.CONSTANTS if is_constant(value) else Origin.DATA)
        if operator(node) in ("Shape", "Size"):
            origin = Origin.SHAPES
        elif any(True for _ in subgraphs(node)):
            origin = Origin.DATA
        else:
            origin = max((found[each] for each in inputs), default=Origin.CONSTANTS)
        found |= dict.fromkeys(node.outputs, origin)
    return found


def result_name(node: ir.Node) -> str:
    """The name of its first output, by which it is known even if it has no name itself."""
    return next((each.name for each in node.outputs if each.name), "")


def describe(node: ir.Node) -> str:
    """What to call a node in a message. Many have no name."""
    outputs = tuple(each.name or "" for each in node.outputs)
    return str(NodeOutline(node.name or "", node.op_type, (), outputs))
