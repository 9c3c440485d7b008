"""One export of a module, and the model that runs it."""

import math
import os
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch

from trtcy.builder.options import BuildOptions
from trtcy.cache import Cache, digest
from trtcy.errors import UnsupportedError
from trtcy.files import Content
from trtcy.model._resident import Resident
from trtcy.model._runner import Counters
from trtcy.model.model import LoadOptions, Model
from trtcy.torch import lowering, precision
from trtcy.torch._census import Census
from trtcy.torch.tracing import Request, trace
from trtcy.values import Shape

Shapes = tuple[Shape, ...]


@dataclass(frozen=True)
class Options:
    """As `compile` describes them."""

    dynamic_shapes: Any
    frozen: bool
    as_eval: bool
    check: bool
    graphs: bool
    cache: bool | str | os.PathLike[str]


class Program:
    """An export for inputs of `shapes`, in which `dims` may vary.

    Exports that come to the same graph share one of `models`. Its engine also has room for the
    largest `earlier` shapes. Without any, the shapes may well stay as they are, so they get a
    profile of their own, for which TensorRT has faster kernels.
    """

    def __init__(
        self,
        request: Request,
        shapes: Shapes,
        dims: Sequence[dict[int, Any]],
        options: Options,
        models: MutableMapping[str, Model],
        counters: Counters,
        earlier: Shapes | None,
    ) -> None:
        if options.frozen:
            lowering.check_bakeable(request)
        traced = trace(request, shapes, dims)
        names, self._result, self.guards = traced.names, traced.result, traced.guards
        count = len(names) - len(request.weights)  # of the inputs that are no weights
        graph = lowering.lower(traced, request, Cache.choose(options.cache))
        if options.frozen:
            lowering.bake(graph, dict(zip(names[count:], request.weights, strict=True)))
        _check_ports(graph, request)
        self.shapes = shapes
        self._guard = lowering.ShapeGuard(graph)
        self._dynamic = [set(each) for each in dims]
        positions = {name: index for index, name in enumerate(names)}
        tensors = request.arguments.tensors + traced.examples + request.weights

        def resides(port: onnx.ValueInfoProto) -> bool:
            return positions[port.name] >= count and tensors[positions[port.name]].is_cuda

        graph.graph.input.sort(key=resides)
        ports = graph.graph.input
        self._passed = [positions[each.name] for each in ports if not resides(each)]
        self._residing = {
            each.name: positions[each.name] - count for each in ports if resides(each)
        }
        self._passes_weights = any(position >= count for position in self._passed)
        self._resident: Resident | None = None
        self._version = 0  # of the census, for which `_resident` holds

        data, ranges = graph.SerializeToString(), _ranges(graph, names, shapes, dims)
        tf32 = precision.allows_tf32(graph, traced.tf32)
        key = f"{digest(data)} {request.device} {ranges} {tf32}"
        favourite = {names[index]: shapes[index] for index in self._passed if index < len(shapes)}
        loading = LoadOptions(
            str(request.device),
            options.graphs,
            options.cache,
            ranges,
            build=BuildOptions(tf32=tf32),
            resident=len(self._residing),
            favourite=favourite if earlier is None else None,
        )
        self.model = models[key] = models.get(key) or Model(
            Content(data, None, request.label), loading, counters=counters
        )
        if request.device.type == "cuda":  # build now, while another export can still be tried
            room = earlier if earlier is not None and self.holds(earlier) else shapes
            sizes = [*room, *(tuple(each.shape) for each in tensors[len(shapes) :])]
            dtypes = [tensor.dtype.name for tensor in self.model.inputs]
            self.model._infer([sizes[position] for position in self._passed], dtypes)

    def holds(self, shapes: Shapes) -> bool:
        """Whether the trace is known to be right for these shapes."""
        return self._guard.holds(shapes)

    def may_hold(self, shapes: Shapes) -> bool:
        """Whether it would hold but for dynamic sizes of 1, of which torch says nothing."""
        larger = [
            [traced[at] if size == 1 and at in axes else size for at, size in enumerate(shape)]
            for shape, traced, axes in zip(shapes, self.shapes, self._dynamic, strict=True)
        ]
        return self._guard.holds(larger)

    def gather(self, tensors: list[Any], census: Census) -> tuple[tuple[Any, ...], Resident | None]:
        """The arguments of `run`, from the inputs and the guards' tensors, and from the weights."""
        if self._passes_weights:
            tensors = tensors + census.weights()
        resident = self._resident
        if self._residing and self._version != census.version:
            weights = census.weights()
            resident = self.model._reside(
                {name: weights[at] for name, at in self._residing.items()}
            )
            if not resident.copies:
                self._resident, self._version = resident, census.version
        return tuple([tensors[position] for position in self._passed]), resident

    def run(self, arrays: tuple[Any, ...], resident: Resident | None) -> Any:
        """The module's result."""
        return self._result(self.model._call_with(arrays, resident))


def _check_ports(graph: onnx.ModelProto, request: Request) -> None:
    if not graph.graph.input or not graph.graph.output:
        raise UnsupportedError(f"{request.label} must compute a tensor from its inputs or weights")
    for port in (*graph.graph.input, *graph.graph.output):
        is_double = port.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
        if is_double and request.device.type != "cpu":
            raise UnsupportedError(
                f"{port.name!r} of {request.label} is float64, which TensorRT lacks"
            )


def _ranges(
    graph: onnx.ModelProto, names: Sequence[str], shapes: Shapes, dims: Sequence[dict[int, Any]]
) -> dict[str, Any] | None:
    """The `shapes` for `load` if each dynamic dimension has a declared maximum."""
    ranges = {}
    for port in graph.graph.input:
        if (index := names.index(port.name)) >= len(shapes):
            break
        bounds = []
        for axis, size in enumerate(shapes[index]):
            dim = dims[index].get(axis)
            if port.type.tensor_type.shape.dim[axis].HasField("dim_value"):
                bounds.append((size, size, size))
            elif isinstance(dim, torch.export.Dim) and float(dim.max) < math.inf:
                bounds.append((max(dim.min, 1), size, dim.max))
            else:
                return None
        ranges[port.name] = list(zip(*bounds, strict=True)) or ()
    return ranges
