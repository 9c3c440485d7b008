"""Tells TensorRT how many channels a convolution reads, where it could not work that out.

It must know that number for a `ConvTranspose`, and for a grouped `Conv` whose weights are live or
cast. It loses it at a `Reshape` to a computed shape with a -1, as in `x.view(b, n, -1, size)`. The
weights tell the number, so a `Reshape` that changes nothing can state it.
"""

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement, replace

_CONVOLUTIONS = ("Conv", "ConvTranspose")


def state_channels(model: ir.Model, label: str) -> None:
    """For each such convolution that follows a computed shape, or an input of unknown channels."""
    if analysis.has_fixed_inputs(model.graph):
        return
    shapes = {each: analysis.static_shape(each) for each in model.graph.inputs}
    unclear = {each for each, shape in shapes.items() if len(shape) > 2 and not shape[1]}
    wanting = []
    for node in model.graph.all_nodes():
        operator = analysis.operator(node)
        is_computed = operator == "Reshape" and not analysis.is_constant(node.inputs[-1])
        follows = operator not in ("Shape", "Size") and not unclear.isdisjoint(node.inputs)
        if operator in _CONVOLUTIONS:
            wanting += [node] * (node.inputs[0] in unclear and _needs_channels(node))
        elif is_computed or follows:
            unclear.update(node.outputs)
    if wanting:
        analysis.infer_types(model)
    for node in wanting:
        replace(node, _stated, model, label)


def _needs_channels(node: ir.Node) -> bool:
    x, weight = node.inputs[:2]
    if analysis.operator(x.producer()) == "DequantizeLinear":  # which must stay next to it
        return False
    is_grouped = analysis.attribute(node, "group", 1) > 1
    return node.op_type == "ConvTranspose" or (is_grouped and not analysis.is_constant(weight))


def _stated(new: Replacement) -> Outputs:
    x, weight, *bias = new.inputs
    if len(shape := analysis.static_shape(weight)) < 3 or not all(shape[:2]):
        return None
    channels = shape[1] * new.get("group") if new.node.op_type == "Conv" else shape[0]
    sizes = new.constant([0, channels] + [0] * (len(shape) - 2))
    return new.again([new.add("Reshape", x, sizes), weight, *bias])
