"""A useful callback of each kind."""

import abc
import collections
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from trtcy import dtypes, forking, notebook, text
from trtcy.arrays._device_data import DeviceTensorData
from trtcy.enums import TensorFormat
from trtcy.errors import ArgumentError
from trtcy.runtime.snapshots import RecordedError
from trtcy.values import Shape

if TYPE_CHECKING:
    from trtcy.runtime.engine import Engine


class LayerTime(NamedTuple):
    """How often a layer ran, and its milliseconds in total."""

    calls: int
    milliseconds: float


class _Table(abc.ABC):
    """Shows as a table, in a terminal and in a notebook."""

    @abc.abstractmethod
    def _table(self) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        """The header and the rows."""

    def __repr__(self) -> str:
        return text.table(*self._table())

    def _repr_html_(self) -> str:
        return notebook.table(type(self).__name__, *self._table())


class LayerProfile(_Table):
    """A `Profiler` that adds up each layer's time, and prints as a table. Threads may share it.

    Attributes
    ----------
    layers
        A `LayerTime` by name, in the order that the layers first ran.
    """

    def __init__(self) -> None:
        self.layers: dict[str, LayerTime] = {}
        self._lock = threading.Lock()
        forking.reset_in_child(self, LayerProfile._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()

    def report_layer_time(self, name: str, milliseconds: float) -> None:
        with self._lock:
            calls, total = self.layers.get(name, (0, 0.0))
            self.layers[name] = LayerTime(calls + 1, total + milliseconds)

    def _table(self) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        with self._lock:
            layers = sorted(self.layers.items(), key=lambda item: -item[1].milliseconds)
        whole = sum(total for _, (_, total) in layers) or 1.0
        rows = (
            (f"{total / whole:6.1%}", f"{total / calls * 1e3:9.1f}", calls, name)
            for name, (calls, total) in layers
        )
        return (" share", "µs a call", "calls", "layer"), rows


class GrowingAllocator:
    """An `OutputAllocator` and `TemporaryAllocator` for one context of `engine`.

    It keeps a block for each output, which at least doubles when it is too small.
    `allocator[name]` is that output of the latest run, which the next run overwrites.
    """

    def __init__(self, engine: "Engine") -> None:
        self._device = engine.device
        self._dtypes = {tensor.name: tensor.dtype for tensor in engine.outputs}
        profiles = range(engine.num_optimization_profiles)
        self._as_bytes = {
            name
            for name, dtype in self._dtypes.items()
            if dtypes.is_packed(dtype)
            or {engine.get_tensor_format(name, each) for each in profiles} != {TensorFormat.LINEAR}
        }
        self._blocks: dict[str, DeviceTensorData] = {}
        self._sizes: dict[str, int] = {}
        self._shapes: dict[str, Shape] = {}
        self._idle: list[DeviceTensorData] = []  # temporary storage

    @property
    def nbytes(self) -> int:
        """The device memory that it holds."""
        return sum(block.nbytes for block in [*self._blocks.values(), *self._idle])

    def __getitem__(self, name: str) -> DeviceTensorData:
        """The output in its exact shape; as flat bytes if it is vectorized or of a 4-bit type."""
        if name not in self._shapes:
            raise ArgumentError(f"no run has given it output {name!r}; it has {list(self._shapes)}")
        if name in self._as_bytes:
            return self._blocks[name]._viewed_as((self._sizes[name],), "uint8")
        return self._blocks[name]._viewed_as(self._shapes[name], self._dtypes[name])

    def reallocate_output_async(
        self, name: str, current: object, size: int, alignment: int, stream: int
    ) -> DeviceTensorData:
        self._shapes.pop(name, None)
        self._sizes[name] = size
        block = self._blocks.get(name)
        if block is None or block.nbytes < size:
            block = self._blocks[name] = self._grow(block, size)
        return block

    def notify_shape(self, name: str, shape: Shape) -> None:
        self._shapes[name] = shape

    def allocate_async(self, size: int, alignment: int, stream: int) -> DeviceTensorData:
        self._idle.sort(key=lambda block: block.nbytes)
        for index, block in enumerate(self._idle):
            if block.nbytes >= size:
                return self._idle.pop(index)
        return self._grow(self._idle.pop() if self._idle else None, size)

    def deallocate_async(self, array: DeviceTensorData, stream: int) -> None:
        self._idle.append(array)

    def _grow(self, old: DeviceTensorData | None, size: int) -> DeviceTensorData:
        roomy = max(size, 2 * old.nbytes if old else 0)
        try:
            return DeviceTensorData.empty(roomy, device=self._device)
        except MemoryError:
            return DeviceTensorData.empty(size, device=self._device)


class TensorCollector(_Table):
    """A `DebugListener` that collects the tensors of a run, and finds the first NaN.

    With `keep=False` it only looks for the NaN, which suits a large model.

    Attributes
    ----------
    tensors
        The latest values of each tensor by name, in the order that they were computed.
    first_nan
        The name of the first tensor that held a NaN, or `None`. That tensor is always kept.
    """

    def __init__(self, *, keep: bool = True) -> None:
        self.tensors: dict[str, numpy.ndarray[Any, Any]] = {}
        self.first_nan: str | None = None
        self._keep = keep

    def process_debug_tensor(self, name: str, array: numpy.ndarray[Any, Any]) -> None:
        found = self.first_nan is None and numpy.isnan(array).any()
        if found:
            self.first_nan = name
        if found or self._keep:
            self.tensors[name] = array

    def _table(self) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        rows = (
            (name, array.dtype, array.shape, *_summary(array.astype("float64")))
            for name, array in self.tensors.items()
        )
        return ("tensor", "dtype", "shape", "min", "max", "NaNs"), rows


def _summary(array: numpy.ndarray[Any, Any]) -> tuple[str, str, int]:
    numbers = array[~numpy.isnan(array)]
    low, high = (numbers.min(), numbers.max()) if numbers.size else (math.nan, math.nan)
    return f"{low:.4g}", f"{high:.4g}", array.size - numbers.size


class ErrorLog:
    """An `ErrorRecorder` that keeps the latest `limit` errors of any contexts and inspectors."""

    def __init__(self, limit: int = 1000) -> None:
        self._errors: collections.deque[RecordedError] = collections.deque(maxlen=limit)

    def report_error(self, code: str, text: str) -> None:
        self._errors.append(RecordedError(code, text))

    def __len__(self) -> int:
        return len(self._errors)

    def __iter__(self) -> Iterator[RecordedError]:
        return iter(self._errors.copy())

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "no errors"
