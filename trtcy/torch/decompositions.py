"""Other forms for the operators that torch's ONNX exporter mistranslates, or fails on.

A function that returns `NotImplemented` leaves that call to the exporter.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from trtcy.errors import UnsupportedError

aten = torch.ops.aten

# These get torch's own decompositions.
STOCK = {
    aten.cross_entropy_loss.default,  # the exporter drops label_smoothing, and takes no soft labels
    *(aten.log_sigmoid.default, aten.logaddexp.default, aten.logaddexp2.default),  # they overflow
    *(aten.hstack.default, aten.vstack.default, aten.dstack.default),  # they become sequences
    *(aten.atleast_1d.Sequence, aten.atleast_2d.Sequence, aten.atleast_3d.Sequence),
}

_NEAR_ZERO = 1 / 32  # below it, four terms of a series are exact in float32


def _floating(dtype: Any) -> Any:
    """The type of a result in floating point, for operands of this type."""
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def _wide(x: Any) -> Any:
    """In float32 at least."""
    return x.to(torch.promote_types(_floating(x.dtype), torch.float32))


def _log1p(x: Any) -> Any:
    x, dtype = _wide(x), _floating(x.dtype)
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x / 4)))
    return _near_zero(x, series, (1 + x).log()).to(dtype)


def _expm1(x: Any) -> Any:
    x, dtype = _wide(x), _floating(x.dtype)
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24)))
    return _near_zero(x, series, x.exp() - 1).to(dtype)


def _near_zero(x: Any, series: Any, plain: Any) -> Any:
    """The plain form loses the digits of a small `x` in a sum with 1."""
    limit = _NEAR_ZERO**2 if x.dtype == torch.float64 else _NEAR_ZERO
    return torch.where(x.abs() < limit, series, plain)


def _signbit(x: Any) -> Any:
    """The exporter misses the sign of -0."""
    return (x < 0) | (1 / x < 0)


def _atan2(y: Any, x: Any) -> Any:
    """The exporter gives -π for a `y` of 0, as in the phase of a negative real number."""
    dtype = _floating(torch.result_type(y, x))
    y, x = _wide(y), _wide(x)
    slope = torch.where(y.abs() == x.abs(), y.abs().sign(), y.abs() / x.abs())
    acute = slope.atan()
    angle = torch.where(_signbit(x), math.pi - acute, acute)
    return torch.where(_signbit(y), -angle, angle).to(dtype)


def _scan(x: Any, dim: int, combine: Callable[[Any, Any], Any]) -> Any:
    """An inclusive prefix scan, in steps that double."""
    length, step = x.shape[dim] if x.ndim else 1, 1
    while step < length:
        later = combine(aten.slice(x, dim, step), aten.slice(x, dim, 0, -step))
        x, step = torch.cat([aten.slice(x, dim, 0, step), later], dim), step * 2
    return x.clone()


def _logcumsumexp(x: Any, dim: int) -> Any:
    """The exporter subtracts one maximum for the whole axis, so early sums underflow."""
    x, dtype = _wide(x), _floating(x.dtype)
    return _scan(x, dim, torch.logaddexp).to(dtype)


def _cumprod(x: Any, dim: int, *, dtype: Any = None) -> Any:
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64))
    return _scan(_wide(x) if x.is_floating_point() else x, dim, torch.mul).to(x.dtype)


def _average_pool(
    operator: Any,
    axes: int,
    x: Any,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """The exporter drops `divisor_override`."""
    if divisor_override is None:
        return NotImplemented
    kernel, steps, pads = (
        list(each) * (axes // len(each)) for each in (kernel_size, stride or kernel_size, padding)
    )
    sizes = operator(x, kernel, steps, pads, ceil_mode).shape[-axes:]
    ends = [(pad, pad + step - 1) for pad, step in zip(pads, steps, strict=True)]
    means = operator(functional.pad(x, sum(reversed(ends), ())), kernel, steps)  # of whole windows
    return means[..., *map(slice, sizes)] * (math.prod(kernel) / divisor_override)


def _antialiased(
    x: Any, size: Sequence[Any], align_corners: bool, scales_h: Any = None, scales_w: Any = None
) -> Any:
    """The exporter takes the scale from the sizes."""
    for scale, before, after in zip((scales_h, scales_w), x.shape[-2:], size, strict=True):
        if scale and not align_corners and before * scale != after:
            raise UnsupportedError(
                "an antialiased interpolation has a scale_factor that gives no whole size; "
                "pass recompute_scale_factor=True, or a size"
            )
    return NotImplemented


def _in_the_tail(x: Any) -> Any:
    raise UnsupportedError("log_ndtr and erfcx need the tail of erfc, which ONNX lacks")


def _lstm(x: Any, state: Sequence[Any], *rest: Any) -> Any:
    """The exporter takes the weights of a projection for others."""
    if state[0].shape[-1] != state[1].shape[-1]:
        raise UnsupportedError("an LSTM has a proj_size, which ONNX lacks")
    return NotImplemented


def _scatter_reduce(
    x: Any, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Any:
    """For a mean, the exporter keeps one of the values."""
    if reduce != "mean":
        return NotImplemented
    total = x.scatter_reduce(dim, index, src, "sum", include_self=include_self)
    count = torch.full_like(x, int(include_self)).scatter_add(dim, index, torch.ones_like(src))
    return total.div(count.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")


def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    """`x[mask] = value` without the mask's positions, whose number depends on the data."""
    *skipped, mask = indices
    if accumulate or mask is None or mask.dtype != torch.bool:
        return NotImplemented
    rest = x.ndim - len(skipped) - mask.ndim
    if any(each is not None for each in skipped) or values.ndim > rest:
        return NotImplemented
    return torch.where(mask[..., *[None] * rest], values, x)


def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """The exporter multiplies by a mask, so that an infinity elsewhere gives NaN."""
    planes = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = planes.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    count = torch.sym_max(torch.sym_min(rows - row, columns - column), 0)
    positions = torch.arange(count, device=x.device) * (columns + 1) + (row * columns + column)
    return planes.flatten(-2).index_select(-1, positions)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """The exporter fails on one bound that is an integer and one that is not."""
    is_mixed = {type(min), type(max)} == {int, float}
    return x.clamp(float(min), float(max)) if is_mixed else NotImplemented


def _add(x: Any, other: Any, *, alpha: Any = 1) -> Any:
    """ONNX adds no booleans."""
    are_masks = all(torch.is_tensor(each) and each.dtype == torch.bool for each in (x, other))
    return x | other if are_masks and alpha else NotImplemented


def _rsub(x: Any, other: Any, alpha: Any = 1) -> Any:
    """The exporter fails on `1.0 - mask` for a mask of integers."""
    if not x.is_floating_point() and isinstance(other, float | torch.SymFloat):
        x = x.to(torch.get_default_dtype())
    return torch.sub(other, x, alpha=alpha)


def _div(x: Any, other: Any, *, rounding_mode: str | None) -> Any:
    """The exporter fails on `torch.div` of two sizes."""
    if torch.is_tensor(x) or torch.is_tensor(other):
        return NotImplemented
    return torch.full((), x, device="cpu").div(other, rounding_mode=rounding_mode)


def _extreme(operator: Any, x: Any, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
    """The exporter needs the axes."""
    return NotImplemented if dim or not x.ndim else operator(x, list(range(x.ndim)), keepdim)


def _vector_norm(x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, **rest: Any) -> Any:
    """Over all axes, the exporter drops `keepdim`."""
    if dim or not keepdim or not x.ndim:
        return NotImplemented
    return aten.linalg_vector_norm(x, ord, list(range(x.ndim)), True, **rest)


def _squeeze(x: Any, dim: int) -> Any:
    """ONNX refuses an axis of another size than 1, which torch leaves."""
    return NotImplemented if not x.ndim or x.shape[dim] == 1 else aten.alias(x)


def _split(x: Any, split_size: Any, dim: int = 0) -> Any:
    """With sizes that vary, the exporter fails or makes a sequence."""
    if isinstance(x.shape[dim], int) and isinstance(split_size, int):
        return NotImplemented
    count = int((x.shape[dim] + split_size - 1) // split_size)
    rest = x.shape[dim] - (count - 1) * split_size
    return _split_with_sizes(x, [split_size] * (count - 1) + [rest], dim)


def _split_with_sizes(x: Any, split_sizes: Sequence[Any], dim: int = 0) -> Any:
    if all(isinstance(size, int) for size in split_sizes):
        return NotImplemented
    start, pieces = 0, []
    for size in split_sizes:
        pieces.append(aten.slice(x, dim, start, start := start + size))
    return pieces


def _quantize(x: Any, scale: float, zero: int, least: int, most: int, dtype: Any) -> Any:
    """The exporter saturates only at the ends of the type."""
    if dtype.is_floating_point or (least, most) == ((ends := torch.iinfo(dtype)).min, ends.max):
        return NotImplemented
    x = x.clamp(float((least - zero) * scale), float((most - zero) * scale))
    return torch.ops.quantized_decomposed.quantize_per_tensor(
        x, scale, zero, ends.min, ends.max, dtype
    )


def own() -> dict[Any, Callable[..., Any]]:
    """By operator. Those of quantization exist only once a program has imported them."""
    quantize = getattr(torch.ops.quantized_decomposed, "quantize_per_tensor", None)
    return _OWN | ({quantize.default: _quantize} if quantize else {})


_OWN: dict[Any, Callable[..., Any]] = {
    aten.log1p.default: _log1p,
    aten.expm1.default: _expm1,
    aten.signbit.default: _signbit,
    aten.atan2.default: _atan2,
    aten.logcumsumexp.default: _logcumsumexp,
    aten.cumprod.default: _cumprod,
    aten.avg_pool2d.default: partial(_average_pool, aten.avg_pool2d.default, 2),
    aten.avg_pool3d.default: partial(_average_pool, aten.avg_pool3d.default, 3),
    aten._upsample_bilinear2d_aa.default: _antialiased,
    aten._upsample_bicubic2d_aa.default: _antialiased,
    aten.special_log_ndtr.default: _in_the_tail,
    aten.special_erfcx.default: _in_the_tail,
    aten.lstm.input: _lstm,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.index_put.default: _index_put,
    aten.diagonal.default: _diagonal,
    aten.diagonal_copy.default: _diagonal,
    aten.clamp.default: _clamp,
    aten.add.Tensor: _add,
    aten.rsub.Scalar: _rsub,
    aten.div.Tensor_mode: _div,
    aten.amax.default: partial(_extreme, aten.amax.default),
    aten.amin.default: partial(_extreme, aten.amin.default),
    aten.linalg_vector_norm.default: _vector_norm,
    aten.squeeze.dim: _squeeze,
    aten.split.Tensor: _split,
    aten.split_with_sizes.default: _split_with_sizes,
}
