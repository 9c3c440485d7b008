"""A dense layer on each pixel of a picture, in a form that takes in its bias and its activation."""

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.lowerings.lowering import Lowering, Results


def dense_on_pixels(new: Lowering) -> Results:
    """For the sum with its bias. TensorRT fuses nothing into a product that has four axes."""
    product, bias = sorted(new.inputs, key=lambda each: not _is_product(each))
    if not _is_product(product) or not _is_only_reader(new.node, product):
        return None
    x, matrix = product.producer().inputs
    shape, sizes = analysis.static_shape(x), analysis.static_shape(matrix)
    if not (len(shape) == 4 and len(sizes) == 2 and all(shape[1:] + sizes)):
        return None
    if analysis.static_shape(bias) != sizes[1:]:
        return None
    if any(analysis.operator(each.producer()) == "DequantizeLinear" for each in (x, matrix)):
        return None
    rows = new.add("Gemm", new.reshape(x, -1, sizes[0]), matrix, bias)
    return [new.reshape(rows, -1, *shape[1:3], sizes[1])]


def _is_product(value: ir.Value) -> bool:
    return analysis.operator(value.producer()) == "MatMul"


def _is_only_reader(node: ir.Node, value: ir.Value) -> bool:
    """A `precision` leaves casts that nothing reads."""
    others = (x for other in value.consumers() if other is not node for x in other.outputs)
    return not (value.is_graph_output() or any(map(analysis.is_read, others)))
