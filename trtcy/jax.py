"""Calls a model from JAX, as a buffer callback on XLA's own stream and in XLA's own memory.

>>> encode = trtcy.jax.wrap(model)
>>> jax.jit(lambda x: encode(x).mean())(x)
"""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import numpy
from jax.experimental.buffer_callback import buffer_callback

from trtcy.arrays._transfers import copy_of
from trtcy.arrays._view import register
from trtcy.arrays.convert import to_array
from trtcy.arrays.libraries import HOST, DType, device_name
from trtcy.errors import ArgumentError, DTypeError, UnsupportedError
from trtcy.model._call import Caller, caller_of
from trtcy.values import Shape, TensorInfo

if TYPE_CHECKING:
    from trtcy import Model

__all__ = ["wrap"]

_ALIGNMENT = 256
_jitted: weakref.WeakKeyDictionary[Caller, Any] = weakref.WeakKeyDictionary()


def wrap(model: "Model") -> Callable[..., Any]:
    """A JAX function that calls `model`, for use under `jax.jit`, `jax.vmap` and `jax.lax.scan`.

    It takes the inputs as the model does, and has no gradient.
    """
    if (caller := caller_of(model)) is None:
        raise ArgumentError(f"wrap takes a model from trtcy.load, not a {type(model).__name__}")

    def function(*arrays: Any, **named: Any) -> Any:
        results = call(caller, caller.arrange(arrays, named))
        return results[0] if len(results) == 1 else tuple(results)

    return function


def call(caller: Caller, arrays: Sequence[Any]) -> list[Any]:
    """The model's results, for inputs in its order."""
    inputs = [_admit(caller, *pair) for pair in zip(caller.executor.inputs, arrays, strict=True)]
    if any(isinstance(each, jax.core.Tracer) for each in inputs):
        return _stage(caller, *inputs)
    # A split model's results may have sizes that no trace can know.
    if caller.executor.parts() or caller.executor.pads:
        like = next(each for each in inputs if isinstance(each, jax.Array))
        results = caller.call_bound(tuple(map(numpy.asarray, inputs)), None)
        return [jax.device_put(each, *like.devices()) for each in results]
    if caller not in _jitted:  # JAX's caches must not keep the model alive
        weak: Any = weakref.proxy(caller)
        _jitted[caller] = jax.jit(functools.partial(_stage, weak))
    # XLA may run the callback later, by when the model could be closed.
    return list(jax.block_until_ready(_jitted[caller](*inputs)))


def _admit(caller: Caller, tensor: TensorInfo, array: Any) -> Any:
    subject = f"input {tensor.name!r}"
    _require_dtype(tensor)
    if not isinstance(array, jax.Array | numpy.ndarray):
        if hasattr(array, "__dlpack__"):
            raise ArgumentError(
                f"{subject} is a {type(array).__name__}, and JAX arrays mix only with NumPy's; "
                "jax.dlpack.from_dlpack converts it"
            )
        array = to_array(array, tensor.dtype, subject)
    if array.dtype != tensor.dtype:  # before JAX narrows a NumPy array
        raise DTypeError(f"{subject} takes {tensor.dtype}, not {array.dtype}")
    if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
        places = sorted(device_name(_ordinal(each)) for each in array.devices())
        if places not in (["cpu"], [caller.executor.device]):
            raise ArgumentError(
                f"the array for {subject} is on {' and '.join(places)}, "
                f"but the model is on {caller.executor.device}"
            )
    return array


def _require_dtype(tensor: TensorInfo) -> None:
    if jax.dtypes.canonicalize_dtype(tensor.dtype) != tensor.dtype:
        raise DTypeError(
            f"{tensor.name!r} is {tensor.dtype}, which JAX has only after "
            'jax.config.update("jax_enable_x64", True)'
        )


def _ordinal(device: Any) -> int:
    return HOST if device.platform == "cpu" else int(device.local_hardware_id)


def _stage(caller: Caller, *inputs: Any) -> list[Any]:
    """Put the call into JAX's trace. Its shapes are checked, and its engine is built, now."""
    if caller.executor.pads and caller.executor.device != "cpu":
        raise UnsupportedError("buckets cannot pad a traced array; load the model without them")
    shapes = caller.infer([each.shape for each in inputs], [each.dtype.name for each in inputs])
    for name in caller.executor.in_place.values():
        raise UnsupportedError(
            f"the model updates input {name!r} in place, and JAX's arrays cannot be written; "
            "use model.session, with NumPy's"
        )
    results = []
    for tensor, shape in zip(caller.executor.outputs, shapes, strict=True):
        _require_dtype(tensor)
        results.append(jax.ShapeDtypeStruct(shape, tensor.dtype))

    def run(context: Any, outputs: list[Any], *buffers: Any) -> None:
        kind, ordinal = outputs[0].__dlpack_device__()
        if kind == 1:  # DLPack's number for the CPU
            caller(*map(numpy.asarray, buffers), out=[numpy.asarray(each) for each in outputs])
            return
        _LIBRARY.local.stream = context.stream
        arrays = [_Buffer.of(each, ordinal).aligned() for each in buffers]
        caller(*arrays, out=[_Buffer.of(each, ordinal) for each in outputs])

    return list(buffer_callback(run, results, vmap_method="sequential")(*inputs))


@dataclass(frozen=True, slots=True)
class _Buffer:
    """Device memory that XLA lends to a callback."""

    address: int
    device: int
    dtype: DType
    shape: Shape

    @classmethod
    def of(cls, buffer: Any, ordinal: int) -> "_Buffer":
        address = buffer.__cuda_array_interface__["data"][0]
        return cls(address, ordinal, numpy.dtype(buffer.dtype), tuple(buffer.shape))

    def aligned(self) -> Any:
        if self.address % _ALIGNMENT == 0:
            return self
        return copy_of(self.address, self.shape, self.dtype, self.device, _LIBRARY.local.stream)


class _Buffers:
    """What a call needs of an array library, as `trtcy.arrays.libraries` describes it."""

    def __init__(self) -> None:
        self.local = threading.local()

    def describe(self, array: _Buffer) -> tuple[int, int, DType, Shape, Shape]:
        return array.address, array.device, array.dtype, array.shape, ()

    def current_stream(self, device: int) -> int:
        return int(self.local.stream)

    def stream_is_permanent(self, device: int) -> bool:
        return False

    def note_write(self, array: _Buffer) -> None:
        pass

    def allocator(self, shape: Shape, dtype: DType, device: int) -> Callable[[], NoReturn]:
        def refuse() -> NoReturn:
            raise UnsupportedError("under JAX, an engine's inputs and outputs must be linear")

        return refuse


_LIBRARY = _Buffers()
register(_Buffer, _LIBRARY)
