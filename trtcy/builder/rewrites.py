"""Equal forms for the operators that TensorRT gets wrong. Like `graph`, this imports onnx.

docs/operators.md lists them. A rewrite returns its outputs, or `None` to leave the node alone.
"""

from collections.abc import Callable

import numpy
import onnx
from numpy.typing import ArrayLike

from trtcy.arrays.borrow import Array
from trtcy.builder.splice import Splice
from trtcy.errors import UnsupportedError

Outputs = list[str] | None

_LEAST_SAFE_HIDDEN_SIZE = 8
_FLOAT: int = onnx.TensorProto.FLOAT
_BESIDE_THE_SUM = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}


def _trilu(splice: Splice) -> Outputs:
    """The parser's default is the lower triangle."""
    return splice.again(splice.inputs, upper=1) if splice.get("upper") is None else None


def _global_lp_pool(splice: Splice) -> Outputs:
    """The parser leaves out the absolute value."""
    return splice.again([splice.add("Abs", *splice.inputs)]) if splice.get("p", 2) % 2 else None


def _log_softmax(splice: Splice) -> Outputs:
    """The parser takes the logarithm of a softmax, which is -inf once that has underflowed."""
    (x,) = splice.inputs
    values, axis = splice.add("Cast", x, to=_FLOAT), splice.get("axis", -1)
    if splice.opset < 13:  # where the axis stands for all from it on
        values, axis = splice.add("Flatten", values, axis=splice.get("axis", 1)), 1
    shifted = splice.add("Sub", values, splice.reduce("ReduceMax", values, axis))
    total = splice.reduce("ReduceSum", splice.add("Exp", shifted), axis)
    result = splice.add("Sub", shifted, splice.add("Log", total))
    if splice.opset < 13:
        result = splice.add("Reshape", result, splice.add("Shape", x))
    return [splice.add("CastLike", result, x)]


def _log_sum_exp(splice: Splice) -> Outputs:
    """The parser takes the exponential of the input as it is, which overflows."""
    x, *axes = splice.inputs
    values, limit = splice.add("Cast", x, to=_FLOAT), numpy.finfo("float32").max
    (top,) = splice.again([values, *axes], "ReduceMax", keepdims=1)
    top = splice.add("Min", top, splice.constant(limit, "float32"))  # as inf - inf is NaN
    top = splice.add("Max", top, splice.constant(-limit, "float32"))
    (rest,) = splice.again([splice.add("Sub", values, top), *axes])
    (top,) = splice.again([top, *axes], "ReduceMax")
    return [splice.add("CastLike", splice.add("Add", rest, top), x)]


def _lp_normalization(splice: Splice) -> Outputs:
    """In float16, the parser's sum of squares overflows."""
    (x,) = splice.inputs
    return [splice.add("CastLike", *splice.again([splice.add("Cast", x, to=_FLOAT)]), x)]


def _reduce(splice: Splice) -> Outputs:
    """Over no axes, the parser leaves out the step before or after the sum as well."""
    x, axes = [*splice.inputs, ""][:2]
    is_empty = not axes or getattr(splice.facts.values(axes), "size", None) == 0
    if not (splice.get("noop_with_empty_axes") and is_empty):
        return None
    if operator := _BESIDE_THE_SUM.get(splice.node.op_type):
        return [splice.add(operator, x)]
    return [splice.add("Mul", x, x)]


def _clip(splice: Splice) -> Outputs:
    """With constant bounds, `min` wins over `max` in TensorRT, and int8 ones are misread."""
    low, high = map(splice.facts.values, [*splice.inputs, "", ""][1:3])
    if any(each is not None and each.dtype == "int8" for each in (low, high)):
        raise UnsupportedError("has constant int8 bounds, which TensorRT gets wrong; use int32")
    if low is None or high is None or not (low > high).any():
        return None
    x, _, upper = splice.inputs
    return splice.again([x, upper, upper])


def _conv_transpose(splice: Splice) -> Outputs:
    """For an `output_shape`, the parser crops an odd element at the end, and ONNX at the start."""
    if splice.get("output_shape") is None or splice.get("auto_pad", b"NOTSET") != b"NOTSET":
        return None
    sizes, kernel = (numpy.array(splice.facts.shape(each)[2:]) for each in splice.inputs[:2])
    if not (len(sizes) == len(kernel) > 0 and sizes.all() and kernel.all()):
        raise UnsupportedError("has an output_shape for unknown sizes; give it pads instead")
    total = (sizes - 1) * splice.get("strides", 1) + splice.get("output_padding", 0)
    total += _reach(splice, kernel) - splice.get("output_shape")[-len(sizes) :]
    if not (total.clip(0) % 2).any():
        return None
    extra, total = splice.get("output_padding", 0) - total.clip(max=0), total.clip(0)
    pads = [*(total - total // 2).tolist(), *(total // 2).tolist()]
    return splice.again(splice.inputs, output_shape=None, pads=pads, output_padding=extra.tolist())


def _pool(splice: Splice) -> Outputs:
    """With `ceil_mode`, TensorRT keeps a last window that starts beyond the input.

    With `count_include_pad` too, it counts what a window has beyond the padding.
    """
    if not splice.get("ceil_mode") or splice.get("auto_pad", b"NOTSET") != b"NOTSET":
        return None
    (x,), rank = splice.inputs, len(kernel := splice.get("kernel_shape"))
    strides, pads = splice.get("strides", [1] * rank), splice.get("pads", [0] * 2 * rank)
    may_overrun = any(numpy.add(pads[rank:], strides) > _reach(splice, kernel))
    if splice.get("count_include_pad"):
        padded = splice.pad(x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]]) if any(pads) else x
        outputs = splice.again([padded], pads=None, count_include_pad=0)
    else:
        outputs = splice.again([x]) if may_overrun else []
    if not may_overrun:
        return outputs or None
    axes = splice.constant(range(2, 2 + rank))
    sizes = splice.add("Gather", splice.add("Shape", x), axes)
    sizes = splice.add("Add", sizes, splice.constant(numpy.add(pads[:rank], strides) - 1))
    bounds = splice.constant([0] * rank), splice.add("Div", sizes, splice.constant(strides)), axes
    return [each and splice.add("Slice", each, *bounds) for each in outputs]


def _reach(splice: Splice, kernel: ArrayLike) -> Array:
    """How far a dilated kernel reaches."""
    return numpy.asarray(numpy.subtract(kernel, 1) * splice.get("dilations", 1) + 1)


def _pad(splice: Splice) -> Outputs:
    """ONNX crops by the negative pads before it wraps around, and TensorRT afterwards."""
    if splice.get("mode") != b"wrap":
        return None
    (x, pads, *rest), zero = splice.inputs, splice.constant([0])
    cropped = splice.add("Pad", x, splice.add("Min", pads, zero), *rest)
    return splice.again([cropped, splice.add("Max", pads, zero), *rest])


def _resize(splice: Splice) -> Outputs:
    """With `align_corners`, ONNX's reference divides by the scaled size before it is rounded.

    TensorRT rounds first, and so does torch, whose exports therefore mean that.
    """
    x, _, scales = [*splice.inputs, "", ""][:3]
    aligns = splice.get("coordinate_transformation_mode") == b"align_corners"
    if not aligns or splice.facts.producer == "pytorch":
        return None
    factors = splice.facts.values(scales)
    if factors is None or not factors.size or not (shape := splice.facts.shape(x)):
        return None
    sizes = numpy.take(shape, splice.get("axes", range(len(shape)))).astype("float32") * factors
    if not numpy.allclose(sizes, sizes.round(), rtol=1e-6, atol=0):
        raise UnsupportedError(
            "aligns the corners of a size that its scales make fractional, on which ONNX and "
            "TensorRT differ; give it sizes instead"
        )
    return None


def _recurrent(splice: Splice) -> Outputs:
    """The parser ignores `layout`, and at batch 1 a tiny GRU takes minutes to compile."""
    batch_first = splice.get("layout")
    is_tiny = splice.get("hidden_size", _LEAST_SAFE_HIDDEN_SIZE) < _LEAST_SAFE_HIDDEN_SIZE
    widens = is_tiny and splice.node.op_type != "RNN"
    if not (batch_first or widens):
        return None
    inputs = splice.inputs
    for index, axis in ((0, 1), (4, 0), (5, 1), (6, 1)):  # X, the lengths, and the first states
        if not any(inputs[index : index + 1]):
            continue
        if batch_first and axis:
            inputs[index] = splice.add("Transpose", inputs[index], perm=[1, 0, 2])
        if widens:  # by a copy of the first sequence
            extra = splice.head(inputs[index], axis, 1)
            inputs[index] = splice.add("Concat", inputs[index], extra, axis=axis)
    outputs = splice.again(inputs, layout=None)
    for index, order in enumerate([[2, 0, 1, 3], [1, 0, 2], [1, 0, 2]][: len(outputs)]):
        if outputs[index] and widens:
            outputs[index] = splice.head(outputs[index], order[0], -1)
        if outputs[index] and batch_first:
            outputs[index] = splice.add("Transpose", outputs[index], perm=order)
    return outputs


def _loop(splice: Splice) -> Outputs:
    """The parser renames the condition after the body's, even if it is an input of the model."""
    count, condition, *carried = splice.inputs
    if not condition:
        return None
    return splice.again([count, splice.add("Identity", condition), *carried])


REWRITES: dict[str, Callable[[Splice], Outputs]] = {
    "AveragePool": _pool,
    "Clip": _clip,
    "ConvTranspose": _conv_transpose,
    "GRU": _recurrent,
    "GlobalLpPool": _global_lp_pool,
    "LSTM": _recurrent,
    "LogSoftmax": _log_softmax,
    "Loop": _loop,
    "LpNormalization": _lp_normalization,
    "LpPool": _pool,
    "MaxPool": _pool,
    "Pad": _pad,
    "RNN": _recurrent,
    "ReduceL1": _reduce,
    "ReduceL2": _reduce,
    "ReduceLogSum": _reduce,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": _reduce,
    "Resize": _resize,
    "Trilu": _trilu,
}
