"""Equal forms for which TensorRT makes faster engines. docs/performance.md has what each gains."""

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.lowerings import lower_node
from trtcy.graph.lowerings.lowering import Form
from trtcy.graph.optimizations import pictures, projections, weights

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_FORMS: dict[str, Form] = {  # in the order in which they are applied
    "BatchNormalization": weights.fold_batch_norm,
    "Conv": pictures.first_convolution,
    "MatMul": weights.single_row,
}


def optimize(model: ir.Model, label: str) -> None:
    """Rewrite the nodes in 16 bits that have a faster form."""
    if not any(each.dtype in _HALVES for node in model.graph for each in node.outputs):
        return
    analysis.infer_types(model)
    for operator, form in _FORMS.items():
        for node in [each for each in model.graph if analysis.operator(each) == operator]:
            if node.inputs and node.inputs[0] and node.inputs[0].dtype in _HALVES:
                lower_node(node, form, model, label)
    for node in [each for each in model.graph if analysis.operator(each) == "Softmax"]:
        projections.separate_projections(node, model, label)
