"""The raw addresses that scripts pass."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy

from trtcy.arrays._view import register
from trtcy.driver import foreign
from trtcy.enums import TensorLocation
from trtcy.errors import ArgumentError
from trtcy.values import Shape, TensorInfo

_ALIGNMENT = 256


@dataclass(frozen=True)
class RawBytes:
    """Memory on a GPU that its owner vouches for, where a context takes only arrays."""

    address: int
    size: int
    ordinal: int


class _RawArrays:
    """As the classes in `trtcy.arrays.libraries`."""

    def describe(self, array: RawBytes) -> tuple[int, int, numpy.dtype[Any], Shape, Shape]:
        return array.address, array.ordinal, numpy.dtype("uint8"), (array.size,), (1,)

    def current_stream(self, device: int) -> int:
        return 0


register(RawBytes, _RawArrays())


def admit(memory: Any, tensor: TensorInfo, ordinal: int) -> Any:
    """An address as an `int`, unless it is of a kind that would crash. An array stays one."""
    if hasattr(memory, "shape") and not isinstance(memory, numbers.Integral):
        return memory
    try:
        address = 0 if memory is None else int(memory)  # PyCUDA's and cuda-python's are objects
    except (TypeError, ValueError):
        raise ArgumentError(f"{memory!r} is not an address for {tensor.name!r}") from None
    if tensor.location is not TensorLocation.HOST:
        if address % _ALIGNMENT:
            raise ArgumentError(
                f"the address for {tensor.name!r} is not aligned to {_ALIGNMENT} bytes, "
                "which would be a fault on the GPU; copy the array first"
            )
    elif address > 0 and foreign.is_on_gpu(address, ordinal):
        raise ArgumentError(
            f"{tensor.name!r} is a shape tensor, so it must be on the host; "
            "give its values to set_shape_input, or the address of a NumPy array"
        )
    return address
