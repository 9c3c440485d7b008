"""Takes the caller's array or buffer as a tensor's storage, without a copy."""

import mmap
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import numpy

from trtcy.arrays import libraries, sizes
from trtcy.arrays._view import ArrayView
from trtcy.errors import ArgumentError, ClosedError, DTypeError

Array = numpy.ndarray[Any, Any]


class _Loan:
    """Gives NumPy some bytes, and keeps their lenders alive for as long as any view of them."""

    def __init__(self, octets: Array, lender: object) -> None:
        self.__array_interface__ = octets.__array_interface__
        self._held = lender, octets  # released from the last to the first


def as_numpy(data: Any, view: ArrayView | None) -> Array:
    """Any host array or buffer, in place. `view` is its view, if it has one."""
    if isinstance(data, numpy.ndarray):
        return numpy.asarray(data)
    if view is not None:
        if view.device != libraries.HOST:
            raise ArgumentError(
                f"data is on {libraries.device_name(view.device)}, not on the host; "
                "request_readback(source=...) copies from a GPU"
            )
        return numpy.asarray(view.kind.library.to_numpy(data, view.dtype))
    if isinstance(data, SharedMemory):
        if data.buf is None:
            raise ClosedError(f"the shared memory {data.name!r} is closed")
        return numpy.asarray(_Loan(numpy.frombuffer(data.buf.obj, "uint8"), data))  # type: ignore[call-overload]
    try:
        if hasattr(data, "__dlpack__"):
            return numpy.from_dlpack(data)
        return numpy.asarray(memoryview(data))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"data must be an array or a buffer on the host, which this "
            f"{type(data).__name__} is not: {error}"
        ) from None


def flatten(array: Array, dtype: Any) -> Array:
    """A private, flat view of a contiguous array. Only bytes may take on another dtype."""
    own = sizes.read_dtype(array.dtype)
    dtype = own if dtype is None else sizes.read_dtype(dtype)
    if own not in (dtype, "uint8"):
        raise DTypeError(f"the data is {own}, not {dtype}; only bytes take on another dtype")
    octets = array.reshape(-1).view("uint8")
    root: Any = array
    while isinstance(root, numpy.ndarray):
        root = root.base
    if isinstance(root, mmap.mmap | bytearray):
        # numpy.ndarray(buffer=...) lets these be closed or resized under it. A memoryview does not.
        try:
            octets = numpy.asarray(_Loan(octets, memoryview(root)))
        except ValueError:
            raise ClosedError("the memory that the data maps is closed") from None
    whole: Array = octets[: octets.size - octets.size % dtype.itemsize].view(dtype)
    return whole
