"""Computes ONNX's quantizers and integer products on whole numbers in float32.

TensorRT's own quantization has no zero points and no unsigned types. A difference of two 8-bit
numbers is exact in TF32, so the products here are exact too.
"""

import math

import numpy
import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.lowerings import integers, native
from trtcy.graph.lowerings.fusions import CONV_ATTRIBUTES
from trtcy.graph.lowerings.lowering import (
    Lowering,
    Results,
    element_type,
    fixed_size,
    rank,
    refusal,
)
from trtcy.graph.replacement import Operand

_EXACT_SUM = 2**24  # in float32
_MOST_STEPS = 2**17  # past which any type saturates
_LEVEL, _DIGIT = 255, 16  # the largest operand, and the largest of its two digits


def quantize(new: Lowering) -> Results:
    """QuantizeLinear."""
    x, scale, zero = new.operands(3)
    dtype = native.stored_type(new.node)
    new.take("output_dtype", "saturate")  # the latter is for float8
    if new.get("precision") not in (None, 0, ir.DataType.FLOAT):
        new.expect(precision=0)
    if dtype is None or dtype.bitwidth not in (8, 16):
        raise refusal(f"a result in {dtype and dtype.numpy()}")
    is_constant = analysis.is_constant(scale)
    scale, zero = _parameters(new, x, scale, zero)
    x = new.float32(x)
    steps = new.add("Div", x, scale) if is_constant else _exact_quotient(new, x, scale)
    return [_to_levels(new, steps, zero, dtype)]


def dequantize(new: Lowering) -> Results:
    """DequantizeLinear."""
    x, scale, zero = new.operands(3)
    dtype = ir.DataType(new.get("output_dtype") or element_type(scale))
    scale, zero = _parameters(new, x, scale, zero)
    return [new.cast(new.add("Mul", _centered(new, x, zero), scale), dtype)]


def dynamic_quantize(new: Lowering) -> Results:
    """DynamicQuantizeLinear. As in ONNX Runtime, the scale of a tensor of zeros is 1."""
    (x,) = new.operands(1)
    nought, one, top = (new.constant(number, "float32") for number in (0, 1, _LEVEL))
    low = new.add("Min", new.add("ReduceMin", x, keepdims=0), nought)
    high = new.add("Max", new.add("ReduceMax", x, keepdims=0), nought)
    step = new.add("Div", new.add("Sub", high, low), top)
    scale = new.add("Where", new.add("Greater", high, low), step, one)
    zero = new.add("Min", new.add("Round", new.add("Div", new.add("Neg", low), scale)), top)
    uint8 = ir.DataType.UINT8
    levels = _to_levels(new, _exact_quotient(new, x, scale), zero, uint8)
    return [levels, scale, integers.narrow(new, zero, uint8)]


def matmul_integer(new: Lowering) -> Results:
    """MatMulInteger."""
    a, b, a_zero, b_zero = new.operands(4)
    shape = analysis.static_shape(b)
    depth = shape[-min(len(shape), 2)] if shape else 0
    left, right = _centered(new, a, a_zero and per_row(new, a_zero)), _centered(new, b, b_zero)
    return [_product(new, "MatMul", left, right, depth)]


def conv_integer(new: Lowering) -> Results:
    """ConvInteger. It pads with the zero point, which is 0 once that has been subtracted."""
    x, w, x_zero, w_zero = new.operands(4)
    depth = math.prod(analysis.static_shape(w)[1:] or [0])
    kernel = _centered(new, w, w_zero and along(new, w_zero, w, 0))
    return [_product(new, "Conv", _centered(new, x, x_zero), kernel, depth)]


def along(new: Lowering, vector: ir.Value, x: ir.Value, axis: int) -> ir.Value:
    """One number, or one for each index along an axis of `x`, in a shape that broadcasts so."""
    if is_single(vector):
        return new.reshape(vector) if rank(vector) else vector
    return new.reshape(vector, -1, *[1] * ((-axis if axis < 0 else rank(x) - axis) - 1))


def per_row(new: Lowering, parameter: ir.Value) -> ir.Value:
    """A scale or a zero point of a product's left operand."""
    return parameter if rank(parameter) > 1 else along(new, parameter, parameter, -2)


def per_block(new: Lowering, parameter: ir.Value, axis: int, block: int, size: int) -> ir.Value:
    """With each value repeated for the elements of its block."""
    blocks = new.constant(numpy.arange(size) // block)
    return new.add("Gather", parameter, blocks, axis=axis)


def is_single(value: ir.Value) -> bool:
    """Whether it is known to be one number."""
    return value.shape is not None and set(analysis.static_shape(value)) <= {1}


def _parameters(
    new: Lowering, x: ir.Value, scale: ir.Value, zero: Operand
) -> tuple[ir.Value, Operand]:
    """In float32, and in shapes that broadcast to `x`."""
    axis, block = new.get("axis", 1), new.get("block_size")

    def spread(value: ir.Value) -> ir.Value:
        if block:
            return per_block(new, _floats(new, value), axis, block, fixed_size(x, axis))
        floats = _floats(new, value)
        floats.shape = value.shape
        return along(new, floats, x, axis)

    return spread(scale), zero and spread(zero)


def _floats(new: Lowering, x: ir.Value) -> ir.Value:
    if x.dtype is None or x.dtype.bitwidth >= 8:
        return new.float32(x)
    return new.float32(new.constant(integers.stored_values(x), "float16"))


def _centered(new: Lowering, x: ir.Value, zero: Operand) -> ir.Value:
    values = _floats(new, x)
    return values if zero is None else new.add("Sub", values, new.float32(zero))


def _to_levels(new: Lowering, steps: ir.Value, zero: Operand, dtype: ir.DataType) -> ir.Value:
    limits = numpy.iinfo(dtype.numpy())
    levels = _clamp(new, new.plus(new.add("Round", steps), zero), limits.min, limits.max)
    return integers.narrow(new, levels, dtype)


def _clamp(new: Lowering, x: ir.Value, least: int, most: int) -> ir.Value:
    x = new.add("Max", x, new.constant(least, "float32"))
    return new.add("Min", x, new.constant(most, "float32"))


def _exact_quotient(new: Lowering, x: ir.Value, scale: ir.Value) -> ir.Value:
    """TensorRT multiplies by a reciprocal, which can cross a tie.

    A scale that comes from the data's own range makes such ties common. So this takes the nearest
    tie, and adds what remains of `x`, which is exact if the scale is taken in two pieces.
    """
    rough = _clamp(new, new.add("Div", x, scale), -_MOST_STEPS, _MOST_STEPS)
    tie = new.add("Add", new.add("Floor", rough), new.constant(0.5, "float32"))
    high = new.float32(new.cast(_clamp(new, scale, -(2**15), 2**15), ir.DataType.FLOAT16))
    for half in high, new.add("Sub", scale, high):
        x = new.add("Sub", x, new.add("Mul", tie, half))
    return new.add("Add", tie, new.add("Div", x, scale))


def _product(new: Lowering, operator: str, a: ir.Value, b: ir.Value, depth: int) -> ir.Value:
    """In int32. `depth` is the number of terms in each sum, or 0 if that is unknown.

    A sum past 2 ** 24 is rounded, as it would be by a cast to float32. Where anything else reads
    it, the operands are split into digits whose sums stay below that.
    """
    attributes = new.take(*CONV_ATTRIBUTES)

    def multiply(left: ir.Value, right: ir.Value) -> ir.Value:
        # Round also keeps TensorRT from folding a later scale into the weights.
        sums = new.add("Round", new.add(operator, left, right, **attributes))
        return new.cast(sums, ir.DataType.INT32)

    if _is_read_as_float(new.node.outputs[0]) or 0 < depth * _LEVEL**2 <= _EXACT_SUM:
        return multiply(a, b)
    if depth * _DIGIT**2 > _EXACT_SUM:
        raise refusal(f"int32 sums of {depth:,} terms")
    rights = [(b, 1)] if 0 < depth * _DIGIT * _LEVEL <= _EXACT_SUM else _digits(new, b)
    terms = [
        new.add("Mul", multiply(left, right), new.constant(place * other_place, "int32"))
        for left, place in _digits(new, a)
        for right, other_place in rights
    ]
    return new.plus(*terms)


def _digits(new: Lowering, x: ir.Value) -> list[tuple[ir.Value, int]]:
    base = new.constant(_DIGIT, "float32")
    high = new.add("Floor", new.add("Div", x, base))
    return [(high, _DIGIT), (new.add("Sub", x, new.add("Mul", high, base)), 1)]


def _is_read_as_float(value: ir.Value) -> bool:
    return not value.is_graph_output() and all(
        analysis.operator(node) == "Cast"
        and analysis.attribute(node, "to") in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
        for node in value.consumers()
    )
