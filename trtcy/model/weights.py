"""New weights for a model: checking them, and remembering them."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from trtcy import dtypes
from trtcy.arrays._transfers import host_copy
from trtcy.arrays.borrow import Array
from trtcy.builder.source import OnnxModel, OnnxSource
from trtcy.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from trtcy.values import Shape, TensorInfo

if TYPE_CHECKING:
    from trtcy.graph.decoded import DecodedModel

WeightSource: TypeAlias = "Mapping[str, Any] | OnnxSource"

# How exporters and TensorRT's parser name the numbers in a graph, which no state dict has.
_CONSTANT = re.compile(r"(.*/)?Constant(_\d+)?_output_\d+|val_\d+|scalar_tensor.*|ONNXTRT_.*")


@dataclass(frozen=True)
class Weights:
    """The weights that a model has now: those of `graph`, or of its plan, and over them `arrays`.

    A wider engine and a copy get them from here.
    """

    graph: OnnxModel | None = None
    is_new_graph: bool = False  # not the one that the engine was built from
    arrays: Mapping[str, Array] = field(default_factory=dict)

    def __bool__(self) -> bool:
        """Whether they differ from those of the build."""
        return self.is_new_graph or bool(self.arrays)

    def decode(self) -> "DecodedModel | None":
        """`graph`, to look into."""
        return None if self.graph is None else self.graph.decode()

    def with_arrays(self, arrays: Mapping[str, Array]) -> "Weights":
        """These, and over them some more."""
        return Weights(self.graph, self.is_new_graph, {**self.arrays, **arrays})


def admit(
    given: Mapping[str, Any],
    known: Mapping[str, TensorInfo],
    required: Iterable[str],
    shapes_of: Callable[[str], list[Shape]],
) -> dict[str, Array]:
    """Checked host copies. `shapes_of` says which shapes a weight may have, if that is known."""
    counters = {name for name in given if str(name).endswith("num_batches_tracked")}
    names = [name for name in given if name in known or name not in counters]
    problems = []
    if unknown := [name for name in names if name not in known]:
        problems.append(f"the model cannot refit {_some(unknown)}; it has {_some(known)}")
    if missing := [name for name in required if name not in given]:
        problems.append(f"the weights lack {_some(missing)}; partial=True keeps the present ones")
    if problems:
        raise ArgumentError(". Also, ".join(problems))
    arrays = {}
    for name in names:
        if dtypes.is_packed(known[name].dtype):
            raise UnsupportedError(f"weight {name!r} is packed; refit it from an ONNX model")
        arrays[name] = array = host_copy(given[name], name)
        if array.dtype != known[name].dtype:
            raise DTypeError(f"weight {name!r} takes {known[name].dtype}, not {array.dtype}")
        check_shape(known[name], array.shape, shapes_of(name))
    return arrays


def check_shape(weight: TensorInfo, given: Shape, allowed: list[Shape]) -> None:
    """Refuse another size, or a transposition. A flat array is taken to be in the right order."""
    count = math.prod(weight.shape or ())
    allowed = [shape for shape in allowed if math.prod(shape) == count]
    is_flat = len(given) == 1
    fits = is_flat or not allowed or _squeezed(given) in map(_squeezed, allowed)
    if math.prod(given) != count or not fits:
        wanted = f"the shape {allowed[0]}" if allowed else f"{count} elements"
        raise ShapeError(f"weight {weight.name!r} has {wanted}, but is given the shape {given}")


def is_constant(weight: TensorInfo) -> bool:
    """Whether a refit may leave it out without `partial`."""
    return math.prod(weight.shape or ()) == 1 and _CONSTANT.fullmatch(weight.name) is not None


def revise_graph(present: Weights, source: WeightSource, partial: bool, allowed: bool) -> Weights:
    """New weights for a model that has no engine to ask: on the CPU, or before its first build."""
    if not allowed:
        raise UnsupportedError("the model was not loaded to be refitted; give refit=True")
    graph = present.decode()
    assert graph is not None
    known = {name: each for name, each in graph.tensors.items() if each.dtype.kind not in "biu"}
    if not isinstance(source, Mapping):
        source, partial = OnnxModel.open(source).decode().read(known), False
    required = () if partial else (name for name, each in known.items() if not is_constant(each))
    arrays = admit(source, graph.tensors, required, lambda name: [graph.tensors[name].shape or ()])
    return present.with_arrays(arrays)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _some(names: Collection[str]) -> str:
    first = ", ".join(map(repr, list(names)[:5])) or "none"
    return first + (f" and {len(names) - 5} more" if len(names) > 5 else "")
