"""Gives float32 products all their digits, on a TensorRT that rounds their operands to TF32.

Each operand is split into its first 8 bits, which TF32 holds exactly, and the rest, of which TF32
keeps 11 more. Then `a * b` is `a_low * b + a_high * b_low + a_high * b_high`, in three times the
work. A small dense layer is faster as a multiplication and a sum, which TF32 spares. Neither form
adds a weight, so a refit finds the same ones.
"""

import math
from collections.abc import Collection, Mapping

import onnx_ir as ir

from trtcy.errors import UnsupportedError
from trtcy.graph import analysis
from trtcy.graph.lowerings.lowering import Lowering, Results, apply
from trtcy.graph.replacement import Outputs, Replacement, replace
from trtcy.values import Shape

_SPLITTABLE = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_MOST_SUMMED = 1 << 23  # multiplications; on an H200, three products are faster at twice as many


def split_products(
    model: ir.Model, operators: Collection[str], largest: Mapping[str, Shape], label: str
) -> None:
    """For each float32 node of these operators. `largest` has the inputs' largest shapes."""
    analysis.infer_types(model)
    bounds = {
        dimension.value: size
        for value in model.graph.inputs
        for dimension, size in zip(value.shape or (), largest.get(value.name, ()), strict=False)
        if not isinstance(dimension, int) and dimension.value
    }
    for node in list(model.graph.all_nodes()):
        if analysis.operator(node) in operators and node.inputs[0].dtype == ir.DataType.FLOAT:
            if _is_small_dense(node, bounds):
                apply(node, _summed, model, label)
            else:
                replace(node, _split, model, label)


def _is_small_dense(node: ir.Node, bounds: Mapping[str, int]) -> bool:
    if not (analysis.is_plain_product(node) and node.inputs[0].shape):
        return False
    rows = [x if isinstance(x, int) else bounds.get(x.value, 0) for x in node.inputs[0].shape[:-1]]
    matrix = analysis.static_shape(node.inputs[1])
    return len(matrix) == 2 and 0 < math.prod(rows + matrix) <= _MOST_SUMMED


def _summed(new: Lowering) -> Results:
    new.take("alpha", "beta", "transA")
    x, matrix, bias = new.operands(3)
    by_result = matrix if new.get("transB") else new.transpose(matrix, 1, 0)
    terms = new.add("Mul", new.unsqueeze(x, len(x.shape) - 1), by_result)
    return [new.plus(new.reduce("ReduceSum", terms, len(x.shape), keepdims=0), bias)]


def _split(new: Replacement) -> Outputs:
    operator = new.node.op_type
    if operator == "Einsum" and len(new.inputs) == 1:
        return None
    if operator not in _SPLITTABLE or (operator == "Einsum" and len(new.inputs) > 2):
        raise UnsupportedError(
            "would be computed in TF32, which this TensorRT cannot turn off for it; "
            "allow TF32, or set NVIDIA_TF32_OVERRIDE=0 for the whole process"
        )
    a, b, *bias = new.inputs
    (a_high, a_low), (b_high, b_low) = _halves(new, a), _halves(new, b)
    lefts, rights = (a_low, a_high, a_high), (b, b_low, b_high)
    if axes := _inner_axes(new):
        left = new.add("Concat", *lefts, axis=axes[0])
        return new.again([left, new.add("Concat", *rights, axis=axes[1]), *bias])
    first, second = (
        new.add(operator, lefts[index], rights[index], **new.node.attributes) for index in (0, 1)
    )
    (largest,) = new.again([a_high, b_high, *bias])
    return [new.add("Add", new.add("Add", first, second), largest)]


def _halves(new: Replacement, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    high = new.float32(new.add("Cast", x, to=ir.DataType.BFLOAT16))
    return high, new.add("Sub", x, high)


def _inner_axes(new: Replacement) -> tuple[int, int] | None:
    """The axis of each operand that the product sums over, so that three can be made one."""
    rank = len(analysis.static_shape(new.inputs[1]))
    match new.node.op_type:
        case "MatMul" if rank:
            return -1, -min(rank, 2)
        case "Gemm":
            return 1 - new.get("transA", 0), new.get("transB", 0)
        case "Conv" if new.get("group", 1) == 1:
            return 1, 1
    return None
