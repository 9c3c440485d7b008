"""Rewrites of operators with windows and pads."""

import numpy
from numpy.typing import ArrayLike

from trtcy.arrays.borrow import Array
from trtcy.errors import UnsupportedError
from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement


def conv_transpose(new: Replacement) -> Outputs:
    """For an `output_shape`, the parser crops an odd element at the end, and ONNX at the start."""
    if new.get("output_shape") is None or new.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    sizes, kernel = (numpy.array(analysis.static_shape(each)[2:]) for each in new.inputs[:2])
    if not (len(sizes) == len(kernel) > 0 and sizes.all() and kernel.all()):
        raise UnsupportedError("has an output_shape for unknown sizes; give it pads instead")
    total = (sizes - 1) * new.get("strides", 1) + new.get("output_padding", 0)
    total += _reach(new, kernel) - new.get("output_shape")[-len(sizes) :]
    if not (total.clip(0) % 2).any():
        return None
    extra, total = new.get("output_padding", 0) - total.clip(max=0), total.clip(0)
    pads = [*(total - total // 2).tolist(), *(total // 2).tolist()]
    return new.again(new.inputs, output_shape=None, pads=pads, output_padding=extra.tolist())


def pool(new: Replacement) -> Outputs:
    """With `ceil_mode`, TensorRT keeps a last window that starts beyond the input.

    With `count_include_pad` too, it counts what a window has beyond the padding.
    """
    if not new.get("ceil_mode") or new.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    (x,), rank = new.inputs, len(kernel := new.get("kernel_shape"))
    strides, pads = new.get("strides", [1] * rank), new.get("pads", [0] * 2 * rank)
    may_overrun = any(numpy.add(pads[rank:], strides) > _reach(new, kernel))
    if new.get("count_include_pad"):
        padded = new.pad(x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]]) if any(pads) else x
        outputs = new.again([padded], pads=None, count_include_pad=0)
    else:
        outputs = new.again([x]) if may_overrun else []
    if not may_overrun:
        return outputs or None
    axes = new.constant(range(2, 2 + rank))
    sizes = new.add("Gather", new.add("Shape", x), axes)
    sizes = new.add("Add", sizes, new.constant(numpy.add(pads[:rank], strides) - 1))
    bounds = new.constant([0] * rank), new.add("Div", sizes, new.constant(strides)), axes
    return [new.add("Slice", each, *bounds) if each.name else each for each in outputs]


def pad(new: Replacement) -> Outputs:
    """ONNX crops by the negative pads before it wraps around, and TensorRT afterwards."""
    if new.get("mode") != "wrap":
        return None
    (x, pads, *rest), zero = new.inputs, new.constant([0])
    cropped = new.add("Pad", x, new.add("Min", pads, zero), *rest)
    return new.again([cropped, new.add("Max", pads, zero), *rest])


def _reach(new: Replacement, kernel: ArrayLike) -> Array:
    """How far a dilated kernel reaches."""
    return numpy.asarray(numpy.subtract(kernel, 1) * new.get("dilations", 1) + 1)
