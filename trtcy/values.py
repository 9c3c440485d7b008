"""Plain values that describe tensors. They hold no native pointer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy

from trtcy.enums import TensorFormat, TensorLocation

Shape = tuple[int, ...]
IO_COLUMNS = ("", "name", "dtype", "shape", "range")


def echo_name(name: str) -> str:
    """What an engine calls an output that is also an input, as its tensors' names must differ."""
    return f"{name} (output)"


class ShapeRange(NamedTuple):
    """The smallest, the tuned-for and the largest shape of an input in one profile."""

    min: Shape
    opt: Shape
    max: Shape

    def holds(self, shape: Shape) -> bool:
        """Whether `shape` lies within the range."""
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )

    def __str__(self) -> str:
        return str(self.min) if self.min == self.max else f"{self.min} to {self.max}"


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """An input or an output.

    Attributes
    ----------
    shape
        -1 marks a dynamic dimension. `None` when an ONNX model does not give the rank.
    dimension_names
        The ONNX model's name for each dimension, or an empty string. A plan records none.
    ranges
        An input's range in each optimization profile. For a shape tensor these bound its values.
    """

    name: str
    dtype: numpy.dtype[Any]
    shape: Shape | None
    dimension_names: tuple[str, ...] = ()
    ranges: tuple[ShapeRange, ...] = ()
    is_shape_tensor: bool = False
    location: TensorLocation = TensorLocation.DEVICE
    format: TensorFormat = TensorFormat.LINEAR

    @property
    def range(self) -> ShapeRange | None:
        """The range in the first profile; `None` for an output, and before a build."""
        return self.ranges[0] if self.ranges else None

    def __str__(self) -> str:
        return f"{self.name!r}: {self.dtype}{self._sizes()}"

    def _sizes(self) -> str:
        if self.shape is None:
            return "[...]"
        names = self.dimension_names or ("",) * len(self.shape)
        sizes = (
            repr(name) if name else str(size) for name, size in zip(names, self.shape, strict=True)
        )
        return f"[{', '.join(sizes)}]"


def io_rows(
    inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> Iterator[tuple[str, ...]]:
    """A row of `IO_COLUMNS` for each."""
    for role, tensors in ("input", inputs), ("output", outputs):
        for each in tensors:
            yield role, each.name, str(each.dtype), each._sizes(), "; ".join(map(str, each.ranges))


@dataclass(frozen=True, slots=True)
class AlgorithmIOInfo:
    """How a kernel finds a tensor in memory. A field that its source does not give is `None`.

    Attributes
    ----------
    strides
        In elements, which are vectors in a vectorized format; -1 where dynamic.
    vectorized_dim
        The dimension that is split into vectors, or -1.
    components_per_element
        The scalars in a vector, or 1.
    """

    dtype: numpy.dtype[Any] | None
    strides: Shape | None
    vectorized_dim: int | None
    components_per_element: int | None

    def __str__(self) -> str:
        parts = ["unknown type" if self.dtype is None else str(self.dtype)]
        if self.strides is not None:
            parts.append(f"strides {self.strides}")
        if self.vectorized_dim not in (None, -1):
            parts.append(f"{self.components_per_element} per vector in dim {self.vectorized_dim}")
        return ", ".join(parts)


@dataclass(frozen=True, slots=True)
class Part:
    """Some of a model's nodes, which run together.

    Attributes
    ----------
    device
        `"cpu"` for ONNX Runtime, or the GPU of an engine, such as `"cuda:0"`.
    nodes
        Each node's name, or that of its result if it has none. A plan has no nodes to list.
    reason
        Why the part does not run on TensorRT, or `None` if it does.
    """

    device: str
    nodes: tuple[str, ...]
    reason: str | None

    def __repr__(self) -> str:
        reason = f": {self.reason}" if self.reason else ""
        return f"<Part of {len(self.nodes)} nodes on {self.device}{reason}>"


class Repair(NamedTuple):
    """What mends a model whose engine is wrong. The names are of the legalized graph's tensors."""

    barriers: tuple[str, ...] = ()  # become hidden outputs
    float32: tuple[str, ...] = ()  # are computed in float32, and not in 16 bits
    generic_kernels: bool = False  # no kernel is compiled for a single shape
    fixed_shapes: bool = False  # each shape gets an engine of its own
    unoptimized: bool = False  # the graph gets none of the forms that are only for speed

    def __str__(self) -> str:
        def listed(names: tuple[str, ...]) -> str:
            return repr(names[0]) + (f" and {len(names) - 1} more" if names[1:] else "")

        parts = [
            self.barriers and f"a barrier to fusion after {listed(self.barriers)}",
            self.float32 and f"float32 for {listed(self.float32)}",
            self.generic_kernels and "the same kernels for every shape",
            self.fixed_shapes and "an engine for each shape",
            self.unoptimized and "the graph as it was given",
        ]
        return ", and ".join(each for each in parts if isinstance(each, str))


NO_REPAIR = Repair()


class Workarounds(NamedTuple):
    """What one build changes in a legalized graph, for its library, its faults and its speed."""

    split: tuple[str, ...] = ()  # the operators whose float32 nodes must not be rounded to TF32
    equalize_filters: bool = False
    repair: Repair = NO_REPAIR
    optimize: bool = False
    state_channels: bool = False
    widen_groups: bool = False
    keep_weights: bool = False  # under their names, for a refit
    largest_shapes: Mapping[str, Shape] = MappingProxyType({})  # of the inputs, in any profile


NO_WORKAROUNDS = Workarounds()
