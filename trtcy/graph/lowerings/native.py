"""Tells which quantizers TensorRT computes itself, and which nodes must be emulated."""

import onnx_ir as ir

from trtcy.abi._library import get_library
from trtcy.graph import analysis

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_INT8 = ir.DataType.INT8


def stored_type(node: ir.Node) -> ir.DataType | None:
    """The type of a quantizer's integers."""
    if node.op_type == "DequantizeLinear":
        return node.inputs[0].dtype
    if zero := zero_point(node):
        return zero.dtype
    return ir.DataType(analysis.attribute(node, "output_dtype") or ir.DataType.UINT8)


def zero_point(node: ir.Node) -> ir.Value | None:
    """Of a quantizer."""
    return [*node.inputs, None, None][2]


def dequantizer(value: ir.Value | None) -> ir.Node | None:
    """The DequantizeLinear that gives the value, if it does so from 8-bit integers."""
    node = value and value.producer()
    if node is None or node.op_type != "DequantizeLinear":
        return None
    return node if stored_type(node) in (_INT8, ir.DataType.UINT8) else None


def is_emulated(node: ir.Node, with_int8: bool) -> bool:
    """Of a quantizer or an integer product. TensorRT would take uint8 for int8 without a word."""
    if node.op_type not in QUANTIZERS:
        return True
    if (dtype := stored_type(node)) is None or not dtype.is_integer():
        return False
    if dtype not in (_INT8, ir.DataType.INT4) or (with_int8 and dtype == _INT8):
        return True
    zero = zero_point(node)
    zero = zero and analysis.before_casts(zero)
    if (values := analysis.constant(zero)) is not None:
        return bool(values.astype("int8").any())
    # The parser is the judge of one that is external data, or is computed from constants.
    return zero is not None and zero.is_graph_input() and not analysis.is_constant(zero)


def rules_out_int8(node: ir.Node) -> bool:
    """Whether the model's int8 must be emulated, as TensorRT cannot mix its own with this node.

    A bias in int32 or a weight of 4 bits does no harm. TensorRT-RTX has no int8 convolution.
    """
    if node.op_type in QUANTIZERS:
        dtype = stored_type(node)
        return dtype is not None and dtype.bitwidth in (8, 16) and is_emulated(node, False)
    if node.op_type in ("Conv", "ConvTranspose") and all(map(dequantizer, node.inputs[:2])):
        return get_library().table.quirks.lacks_int8_convolutions
    if node.op_type in ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"):
        return True
    # Of ONNX's operators, TensorRT lets only the quantizers read int8 weights.
    if analysis.operator(node) in (None, "Shape") or _gives_zero_point(node):
        return False
    read = node.inputs[:1] if node.op_type in ("CastLike", "Pad") else node.inputs
    return any(each and each.dtype == _INT8 and analysis.is_constant(each) for each in read)


def _gives_zero_point(node: ir.Node) -> bool:
    """torch's exporter passes them through casts and copies, which the parser folds."""
    if any(value.is_graph_output() or value.dtype != _INT8 for value in node.outputs):
        return False
    return all(
        index == 2 if reader.op_type in QUANTIZERS else _gives_zero_point(reader)
        for value in node.outputs
        for reader, index in value.uses()
    )
