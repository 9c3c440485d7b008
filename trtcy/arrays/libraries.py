"""What trtcy needs from each array library, beyond a view of its memory.

A device is a GPU's ordinal, or `HOST`.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy

from trtcy import dtypes
from trtcy.values import Shape

HOST = -1
DType = numpy.dtype[Any]


def _dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(max(size, 1) for size in shape[at + 1 :]) for at in range(len(shape)))


def device_name(device: int) -> str:
    """`"cpu"`, or such as `"cuda:0"`."""
    return "cpu" if device == HOST else f"cuda:{device}"


class NumPy:
    """NumPy arrays, which are always on the host."""

    def allocator(self, shape: Shape, dtype: DType, device: int) -> Callable[[], Any]:
        """A function that makes an uninitialized, contiguous array."""
        return functools.partial(numpy.empty, shape, dtype)

    def compact(self, array: Any) -> Any:
        """A contiguous copy in a new allocation."""
        return numpy.array(array, order="C")

    def assign(self, target: Any, source: Any) -> None:
        """Copy between two arrays of one shape."""
        numpy.copyto(target, source)

    def zero(self, array: Any) -> None:
        """Fill an array with zeros."""
        array.fill(0)

    def strided(self, array: Any, shape: Shape, strides: Shape, offset: int) -> Any:
        """A view into a contiguous array. `strides` and `offset` count its elements."""
        in_bytes = [stride * array.itemsize for stride in strides]
        whole = numpy.asarray(array).reshape(-1).view("uint8")  # ml_dtypes has no buffer format
        return numpy.ndarray(shape, array.dtype, whole, offset * array.itemsize, in_bytes)

    def note_write(self, array: Any) -> None:
        """Tell the library that the array was written behind its back."""

    def to_numpy(self, array: Any, dtype: DType) -> Any:
        """A host array as a NumPy array."""
        return numpy.asarray(array)

    def from_numpy(self, array: Any) -> Any:
        """A contiguous NumPy array as one of this library's."""
        return array


class Torch:
    """torch tensors. The methods that `NumPy` has too are described there."""

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        self.is_grad_enabled = self.torch.is_grad_enabled
        # What torch's compiled code allocates with. It is private, so a later torch may lack it.
        self._empty_strided = getattr(self.torch._C._dynamo.guards, "_empty_strided_cuda", None)

    def allocator(self, shape: Shape, dtype: DType, device: int) -> Callable[[], Any]:
        # Not DLPack's allocator: its tensors ignore record_stream and cannot be resized.
        # `new_empty` with separate sizes parses its arguments fastest.
        like = self.torch.empty(
            0, dtype=getattr(self.torch, dtype.name), device=device_name(device)
        )
        anywhere = functools.partial(like.new_empty, *(shape or [()]))
        if device == HOST or self._empty_strided is None:
            return anywhere
        # This skips torch's dispatcher, which is most of the cost, but takes no device.
        here = functools.partial(self._empty_strided, shape, _dense_strides(shape), like.dtype)
        current_device = self.torch._C._cuda_getDevice
        return lambda: here() if current_device() == device else anywhere()

    def compact(self, array: Any) -> Any:
        return array.detach().clone(memory_format=self.torch.contiguous_format)

    def assign(self, target: Any, source: Any) -> None:
        target.copy_(source)

    def zero(self, array: Any) -> None:
        array.zero_()

    def strided(self, array: Any, shape: Shape, strides: Shape, offset: int) -> Any:
        return array.as_strided(shape, strides, array.storage_offset() + offset)

    def note_write(self, array: Any) -> None:
        self.torch.autograd.graph.increment_version(array)

    def to_numpy(self, array: Any, dtype: DType) -> Any:
        # Through integers, as torch does not hand bfloat16 or float8 to NumPy.
        integers = getattr(self.torch, f"int{8 * dtype.itemsize}")
        return array.detach().resolve_neg().view(integers).numpy().view(dtype)

    def from_numpy(self, array: Any) -> Any:
        integers = self.torch.from_numpy(array.view(f"int{8 * array.itemsize}"))
        return integers.view(getattr(self.torch, array.dtype.name))

    def describe(self, array: Any) -> tuple[int, int, DType, Shape, Shape]:
        """Address, device, dtype, shape and strides in bytes, where there is no exchange table."""
        if array.device.type not in ("cpu", "cuda"):
            raise BufferError(f"it is on {array.device}")
        device = array.device.index if array.device.type == "cuda" else HOST
        dtype = dtypes.named(str(array.dtype).removeprefix("torch."))
        strides = tuple(stride * dtype.itemsize for stride in array.stride())
        return array.data_ptr(), device, dtype, tuple(array.shape), strides

    def current_stream(self, device: int) -> int:
        """The handle of this thread's stream, where torch has no DLPack exchange table."""
        return int(self.torch.cuda.current_stream(device).cuda_stream)

    def stream_is_permanent(self, device: int) -> bool:
        """Whether the current stream is torch's own, which it never destroys."""
        stream = self.torch.cuda.current_stream(device)
        return not stream.cuda_stream or stream.stream_id != stream.cuda_stream


class CuPy:
    """CuPy arrays, which are always on a GPU. `NumPy` and `Torch` describe the methods."""

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def allocator(self, shape: Shape, dtype: DType, device: int) -> Callable[[], Any]:
        def allocate() -> Any:
            with self.cupy.cuda.Device(device):
                return self.cupy.empty(shape, dtype)

        return allocate

    def compact(self, array: Any) -> Any:
        with array.device:
            return array.copy(order="C")

    def assign(self, target: Any, source: Any) -> None:
        with target.device:
            self.cupy.copyto(target, source)

    def zero(self, array: Any) -> None:
        with array.device:
            array.fill(0)

    def strided(self, array: Any, shape: Shape, strides: Shape, offset: int) -> Any:
        in_bytes = tuple(stride * array.itemsize for stride in strides)
        with array.device:
            start = array.data + offset * array.itemsize
            return self.cupy.ndarray(shape, array.dtype, start, in_bytes)

    def note_write(self, array: Any) -> None:
        pass

    def describe(self, array: Any) -> tuple[int, int, DType, Shape, Shape]:
        memory = array.data
        return memory.ptr, memory.device_id, array.dtype, array.shape, array.strides

    def current_stream(self, device: int) -> int:
        return int(self.cupy.cuda.get_current_stream(device).ptr)

    def stream_is_permanent(self, device: int) -> bool:
        return not self.current_stream(device)  # CuPy destroys the others when they are dropped


class SharedArrays(NumPy):
    """`SharedArrayTensorData`. Nothing here waits, as a call has already done that."""

    def __init__(self, array_type: Any) -> None:
        self._type = array_type

    def allocator(self, shape: Shape, dtype: DType, device: int) -> Callable[[], Any]:
        return functools.partial(self._type._empty, shape, dtype)

    def assign(self, target: Any, source: Any) -> None:
        numpy.copyto(self.to_numpy(target, target.dtype), self.to_numpy(source, source.dtype))

    def note_write(self, array: Any) -> None:
        array._note_write()

    def zero(self, array: Any) -> None:
        array._elements().fill(0)

    def strided(self, array: Any, shape: Shape, strides: Shape, offset: int) -> Any:
        return super().strided(array._elements(), shape, strides, offset)

    def to_numpy(self, array: Any, dtype: DType) -> Any:
        return array._elements() if isinstance(array, self._type) else array

    def from_numpy(self, array: Any) -> Any:
        return self._type(array.shape, array)


class DeviceArrays:
    """`DeviceTensorData`, which is always fit for the engine, and so is never copied."""

    def __init__(self, array_type: Any) -> None:
        self._type = array_type

    def allocator(self, shape: Shape, dtype: DType, device: int) -> Callable[[], Any]:
        return functools.partial(self._type._empty, shape, dtype, device)

    def note_write(self, array: Any) -> None:
        pass


NUMPY = NumPy()
_torch, _cupy = functools.cache(Torch), functools.cache(CuPy)


def is_permanent_stream(handle: int, device: int) -> bool:
    """Whether a stream is known never to be destroyed, as torch's current one mostly is."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return False
    return _torch().current_stream(device) == handle and _torch().stream_is_permanent(device)


def library_of(array_type: type) -> NumPy | Torch | CuPy | None:
    """The library that an array type belongs to. Imports none."""
    if issubclass(array_type, numpy.ndarray):
        return NUMPY
    if issubclass(array_type, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _torch()
    if issubclass(array_type, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return _cupy()
    return None


def is_jax(array: object) -> bool:
    """Whether it is a JAX array, or stands for one in a trace. Imports nothing."""
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))
