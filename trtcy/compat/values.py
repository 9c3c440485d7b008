"""Shapes and enumerations, as NVIDIA's bindings have them."""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy

from trtcy import dtypes
from trtcy.errors import DTypeError


class Dims(list[int]):
    """A shape that can be changed. It equals a tuple of its sizes, and its slices are tuples."""

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(tuple(self))


class Dims4(Dims):
    """It also takes its sizes one by one."""

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes)


Dims2 = Dims3 = Dims4


class DataType(enum.IntEnum):
    """An element type, with TensorRT's name and number."""

    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4, FP4, E8M0 = range(12)

    @classmethod
    def of(cls, dtype: numpy.dtype[Any]) -> Self:
        """The reverse of `nptype`."""
        return next(each for each in cls if dtypes.from_tensorrt(f"k{each.name}") == dtype)

    @property
    def itemsize(self) -> float:
        """The bytes of an element."""
        dtype = dtypes.from_tensorrt(f"k{self.name}")
        return 0.5 if dtypes.is_packed(dtype) else dtype.itemsize

    def __str__(self) -> str:
        return f"DataType.{self.name}"


class ExecutionContextAllocationStrategy(enum.StrEnum):
    """Who provides a context's scratch memory."""

    STATIC = "static"
    ON_PROFILE_CHANGE = "on_profile_change"
    USER_MANAGED = "user_managed"


class LayerInformationFormat(enum.StrEnum):
    """The form of an inspector's text."""

    ONELINE = "oneline"
    JSON = "json"


class NetworkDefinitionCreationFlag(enum.IntEnum):
    """Of no use without a builder, but many scripts read it as they are imported."""

    EXPLICIT_BATCH = 0


def nptype(trt_type: DataType) -> type[numpy.generic]:
    """The scalar type of NumPy, or of ml_dtypes."""
    if not isinstance(trt_type, DataType):
        raise DTypeError(f"nptype takes a DataType, not {trt_type!r}")
    scalar: type[numpy.generic] = dtypes.from_tensorrt(f"k{trt_type.name}").type
    return scalar


def volume(iterable: Iterable[int]) -> int:
    """The product of the sizes, which is negative while one is -1."""
    return math.prod(iterable)
