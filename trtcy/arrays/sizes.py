"""Reads the shapes, dtypes, counts and offsets that users give trtcy's own arrays."""

import math
import operator
from typing import Any

import numpy

from trtcy import dtypes
from trtcy.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from trtcy.profiles import MAX_RANK
from trtcy.values import Shape


def read_dtype(given: Any) -> numpy.dtype[Any]:
    """A numeric or boolean dtype in the machine's byte order."""
    try:
        dtype = dtypes.named(given) if isinstance(given, str) else numpy.dtype(given)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or given is None:
        raise DTypeError(f"{given!r} is not an element type")
    if not (dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes") or not dtype.isnative:
        raise DTypeError(f"a tensor cannot hold {dtype}")
    return dtype


def read_shape(given: Any, dtype: numpy.dtype[Any]) -> Shape:
    """A shape whose bytes can be counted. One number stands for one dimension."""
    try:
        shape = tuple(map(operator.index, given if numpy.iterable(given) else [given]))
    except TypeError:
        raise ShapeError(f"{given!r} is not a shape") from None
    extent = math.prod(size or 1 for size in shape) * dtype.itemsize
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or extent >= 1 << 63:
        raise ShapeError(f"a tensor cannot have the shape {shape}")
    return shape


def read_number(given: Any, name: str) -> int:
    """An index, a count or an offset."""
    try:
        number = operator.index(given)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {given!r}") from None
    if number < 0:
        raise BoundsError(f"{name} cannot be negative, but is {number}")
    return number


def read_span(count: Any, offset: Any, end: int, limit: int, subject: str) -> tuple[int, int]:
    """A count and an offset within `limit` elements. Without a count, the span runs to `end`."""
    offset = read_number(offset, "offset")
    count = max(end - offset, 0) if count is None else read_number(count, "count")
    if offset + count > limit:
        raise BoundsError(
            f"{count} element(s) from offset {offset} do not fit {subject}, which has {limit}"
        )
    return count, offset
