"""Plain forms for the operators and the types that TensorRT lacks. docs/operators.md lists them."""

from collections.abc import Container

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.lowerings import (
    attention,
    axes,
    bitwise,
    blockwise,
    fusions,
    grid,
    integers,
    native,
    normalization,
    qlinear,
    quantization,
    rotary,
)
from trtcy.graph.lowerings.inference import infer
from trtcy.graph.lowerings.lowering import Form, apply
from trtcy.graph.replacement import naming_errors

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Mean", "Prod", "Sum", "SumSquare")
STANDARD: dict[str, Form] = {
    **{f"Reduce{each}": axes.reduce for each in _REDUCTIONS},
    "AffineGrid": grid.affine_grid,
    "BitShift": bitwise.shift,
    "BitwiseAnd": bitwise.combine,
    "BitwiseNot": bitwise.invert,
    "BitwiseOr": bitwise.combine,
    "BitwiseXor": bitwise.combine,
    "DequantizeLinear": qlinear.dequantize_before_gather,
    "QLinearConv": qlinear.conv,
    "QLinearMatMul": qlinear.matmul,
    "ReduceMax": bitwise.reduce_extreme,
    "ReduceMin": bitwise.reduce_extreme,
    "SimplifiedLayerNormalization": normalization.rms_norm,  # ONNX Runtime's, in ONNX's domain
    "Squeeze": axes.squeeze,
    "Unsqueeze": axes.unsqueeze,
}
MICROSOFT: dict[str, Form] = {
    "Attention": attention.attention,
    "BiasGelu": fusions.bias_gelu,
    "DynamicQuantizeMatMul": qlinear.dynamic_matmul,
    "EmbedLayerNormalization": normalization.embed_layer_norm,
    "FastGelu": fusions.fast_gelu,
    "FusedConv": fusions.fused_conv,
    "FusedGemm": fusions.fused_gemm,
    "FusedMatMul": fusions.fused_matmul,
    "GatherBlockQuantized": blockwise.gather,
    "GroupQueryAttention": attention.group_query_attention,
    "MatMulIntegerToFloat": qlinear.matmul_to_float,
    "MatMulNBits": blockwise.matmul,
    "MultiHeadAttention": attention.multi_head_attention,
    "QAttention": attention.quantized_attention,
    "QEmbedLayerNormalization": normalization.quantized_embed_layer_norm,
    "QGemm": qlinear.gemm,
    "QLinearAdd": qlinear.binary,
    "QLinearAveragePool": qlinear.pool,
    "QLinearConcat": qlinear.concat,
    "QLinearConv": qlinear.conv,
    "QLinearGlobalAveragePool": qlinear.pool,
    "QLinearLeakyRelu": qlinear.unary,
    "QLinearMul": qlinear.binary,
    "QLinearSigmoid": qlinear.unary,
    "QLinearSoftmax": qlinear.softmax,
    "QLinearWhere": qlinear.where,
    "QuickGelu": fusions.quick_gelu,
    "RotaryEmbedding": rotary.rotary_embedding,
    "SkipLayerNormalization": normalization.skip_layer_norm,
    "SkipSimplifiedLayerNormalization": normalization.skip_rms_norm,
}
ON_INTEGERS: dict[str, Form] = {
    "ConvInteger": quantization.conv_integer,
    "DequantizeLinear": quantization.dequantize,
    "DynamicQuantizeLinear": quantization.dynamic_quantize,
    "MatMulInteger": quantization.matmul_integer,
    "QuantizeLinear": quantization.quantize,
}
_FORMS = {"": STANDARD, "ai.onnx": STANDARD, "com.microsoft": MICROSOFT}


def lower_operators(model: ir.Model, label: str) -> None:
    """Apply `STANDARD` and `MICROSOFT`, which may leave operators for `lower_integers`."""
    has_gaps = False  # in what onnx has inferred
    for node in list(model.graph.all_nodes()):
        form = _FORMS.get(node.domain, {}).get(node.op_type)
        is_lowered = form is not None and lower_node(node, form, model, label)
        has_gaps |= is_lowered or not analysis.operator(node)
        if has_gaps and not is_lowered:
            infer(node, analysis.opset_of(model))


def lower_integers(model: ir.Model, label: str) -> None:
    """Apply `ON_INTEGERS`, and widen. It comes last, so that the products stay in float32."""

    def nodes(operators: Container[str]) -> list[ir.Node]:
        every = model.graph.all_nodes()
        return [node for node in every if node.domain in _FORMS and node.op_type in operators]

    if with_int8 := any(map(native.rules_out_int8, model.graph.all_nodes())):
        for node in nodes(("Conv", "Gemm", "MatMul")):
            lower_node(node, qlinear.product_before_scales, model, label)
    for node in nodes(ON_INTEGERS):
        with naming_errors(node, label):
            is_emulated = native.is_emulated(node, with_int8)
        if is_emulated:
            lower_node(node, ON_INTEGERS[node.op_type], model, label)
        elif node.inputs and node.inputs[0] and node.inputs[0].shape == ():
            node.attributes["axis"] = ir.AttrInt64("axis", 0)  # the parser refuses the default
    for node in integers.lacking(model.graph, with_int8):
        lower_node(node, integers.in_wider_type, model, label)
    integers.widen_ends(model.graph)


def lower_node(node: ir.Node, form: Form, model: ir.Model, label: str) -> bool:
    """Whether the form has replaced the node."""
    operands = list(node.inputs)
    if (nodes := apply(node, form, model, label)) is None:
        return False
    for each in nodes:
        infer(each, analysis.opset_of(model))
    _remove_unread(operands)
    return True


def _remove_unread(values: list[ir.Value | None]) -> None:
    """The parser refuses a type that it lacks, even where nothing reads it."""
    while values:
        if (value := values.pop()) is None or analysis.is_read(value) or value.graph is None:
            continue
        if value.is_initializer():
            graph = value.graph
            if value.is_graph_input():
                graph.inputs.remove(value)
            del graph.initializers[value.name]
        elif (node := value.producer()) and not any(map(analysis.is_read, node.outputs)):
            values += node.inputs
            node.graph.remove(node, safe=True)
