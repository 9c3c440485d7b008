"""A convolution of a picture's few channels, in forms that fill the tensor cores."""

import math

import numpy
import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.lowerings.lowering import Lowering, Results

_FEW_CHANNELS = 4
VECTOR = 8  # tensor cores read so many channels at a time
_LEAST_PATCH = 8
_LEAST_FOLDED = 5  # a 3 x 3 filter gains nothing
_INTO_CHANNELS = (0, 1, 3, 5, 2, 4)


def first_convolution(new: Lowering) -> Results:
    """As a product, or on folded pixels."""
    if not _reads_picture(new.node):
        return None
    new.take("auto_pad", "dilations", "group", "kernel_shape")
    strides, pads = list(new.get("strides", (1, 1))), list(new.get("pads", [0] * 4))
    sizes, kernel = (analysis.static_shape(each)[2:] for each in new.inputs[:2])
    if any(size % stride for size, stride in zip(sizes, strides, strict=True)):
        return None
    if kernel == strides and not any(pads) and min(kernel) >= _LEAST_PATCH:
        return _as_product(new, strides)
    is_worth_folding = strides == [2, 2] and min(kernel) >= _LEAST_FOLDED
    return _folded(new, strides, pads) if is_worth_folding else None


def _reads_picture(node: ir.Node) -> bool:
    x, weight = node.inputs[:2]
    shape, kernel = analysis.static_shape(x), analysis.static_shape(weight)
    return (
        len(shape) == len(kernel) == 4
        and all(shape[1:] + kernel)
        and shape[1] == kernel[1] <= _FEW_CHANNELS
        and all(analysis.operator(each.producer()) != "DequantizeLinear" for each in (x, weight))
        and analysis.attribute(node, "auto_pad", "NOTSET") == "NOTSET"
        and set(analysis.attribute(node, "dilations", [1])) == {1}
    )


def _as_product(new: Lowering, patch: list[int]) -> Results:
    """Patches that do not overlap are the rows of a matrix."""
    x, weight, bias = new.operands(3)
    (_, channels, *sizes), width = analysis.static_shape(x), analysis.static_shape(weight)[0]
    rows, columns = sizes[0] // patch[0], sizes[1] // patch[1]
    blocks = new.reshape(x, 0, channels, rows, patch[0], columns, patch[1])
    inner = channels * math.prod(patch)
    patches = new.reshape(new.transpose(blocks, 0, 2, 4, 1, 3, 5), 0, rows * columns, inner)
    matrix = new.transpose(new.reshape(weight, width, inner), 1, 0)
    result = new.plus(new.add("MatMul", patches, matrix), bias)
    return [new.reshape(new.transpose(result, 0, 2, 1), 0, width, rows, columns)]


def _folded(new: Lowering, strides: list[int], pads: list[int]) -> Results:
    """With each block of `strides` pixels moved into the channels, the stride is 1."""
    x, weight, bias = new.operands(3)
    (_, channels, *sizes), kernel = analysis.static_shape(x), analysis.static_shape(weight)[2:]
    before, after, lead, trail, wider = [], [], [], [], []
    for size, length, step, first, last in zip(
        sizes, kernel, strides, pads, pads[2:], strict=False
    ):
        before.append(math.ceil(first / step))
        lead.append(-first % step)
        trail.append(-(lead[-1] + length) % step)
        wider.append(lead[-1] + length + trail[-1])
        results = (size + first + last - length) // step + 1
        after.append(results - 1 + wider[-1] // step - before[-1] - size // step)
    if min(after) < 0:
        return None
    depth = channels * math.prod(strides)

    def blocks(extents: list[int]) -> list[int]:
        return [
            channels,
            extents[0] // strides[0],
            strides[0],
            extents[1] // strides[1],
            strides[1],
        ]

    def fold(tensor: ir.Value, extents: list[int]) -> ir.Value:
        moved = new.transpose(new.reshape(tensor, 0, *blocks(extents)), *_INTO_CHANNELS)
        folded = new.reshape(moved, 0, depth, *blocks(extents)[1::2])
        return new.pad(folded, [0] * 5 + [-depth % VECTOR, 0, 0]) if depth % VECTOR else folded

    if (values := analysis.known_values(weight)) is None:
        filters = fold(new.pad(weight, [0, 0, *lead, 0, 0, *trail]), wider)
    else:  # TensorRT would fold it at each call
        values = numpy.pad(values, [(0, 0), (0, 0), *zip(lead, trail, strict=True)])
        values = values.reshape(len(values), *blocks(wider)).transpose(_INTO_CHANNELS)
        values = values.reshape(len(values), depth, *values.shape[-2:])
        values = numpy.pad(values, [(0, 0), (0, -depth % VECTOR), (0, 0), (0, 0)])
        filters = new.constant(values, values.dtype)
    operands = filter(None, (fold(x, sizes), filters, bias))
    return new.again([*operands], kernel_shape=None, strides=None, pads=before + after)
