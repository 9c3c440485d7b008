"""One export of a module, and the executor that runs it."""

import math
import os
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch

from trtcy.builder.progress import show_progress
from trtcy.builder.source import OnnxModel
from trtcy.cache import Cache, digest
from trtcy.errors import UnsupportedError
from trtcy.files import Content
from trtcy.model._call import CallCounters, Caller
from trtcy.model.factory import LoadOptions, open_executor
from trtcy.text import printable
from trtcy.torch import channels_last, lowering, precision, support
from trtcy.torch._module_state import WeightTable
from trtcy.torch.arguments import Arguments
from trtcy.torch.internals import pytree
from trtcy.torch.reference import SourceReference
from trtcy.torch.tracing import Request, trace
from trtcy.values import Shape
from trtcy.verify.reference import Reference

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
    verify: bool = True
    fallback: bool = True
    asks_parser: bool = False  # refuse on the CPU path too what TensorRT's parser refuses


class LoadedGraph:
    """An export in ONNX, and the caller of its executor."""

    def __init__(self, content: Content, options: LoadOptions, counters: CallCounters) -> None:
        self.content, self.options = content, options
        model = OnnxModel(content, Cache.choose(options.cache))
        self.caller = Caller(open_executor(model, options, counters=counters))


class CompiledGraph:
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
        models: MutableMapping[str, LoadedGraph],
        counters: CallCounters,
        earlier: Shapes | None,
    ) -> None:
        if options.frozen:
            lowering.check_bakeable(request)
        with show_progress(f"Exporting {printable(request.label)}") as listener:
            listener("start", "tracing and converting", 2)
            traced = trace(request, shapes, dims)
            listener("step", "tracing and converting", 0)
            graph = lowering.lower(traced, request, Cache.choose(options.cache))
        names, self._result, self.guards = traced.names, traced.result, traced.guards
        count = len(names) - len(request.weights)  # of the inputs that are no weights
        if options.frozen:
            lowering.bake(graph, dict(zip(names[count:], request.weights, strict=True)))
        _check_io_tensors(graph, request)
        self.shapes = shapes
        self._guard = lowering.ShapeGuard(graph)
        self._dynamic = [set(each) for each in dims]
        positions = {name: index for index, name in enumerate(names)}
        tensors = request.arguments.tensors + traced.examples + request.weights
        tensors = channels_last.permuted(tensors, traced.nhwc_inputs, channels_last.TO_MEMORY)

        def is_bound(value: onnx.ValueInfoProto) -> bool:
            return positions[value.name] >= count and tensors[positions[value.name]].is_cuda

        graph.graph.input.sort(key=is_bound)
        inputs = graph.graph.input
        self._passed = [positions[each.name] for each in inputs if not is_bound(each)]
        self._bound_positions = {
            each.name: positions[each.name] - count for each in inputs if is_bound(each)
        }
        self._passes_weights = any(position >= count for position in self._passed)
        self._nhwc_weights = {position - count for position in traced.nhwc_inputs}
        self._nhwc_results = traced.nhwc_results
        self._bound: Any = None  # what `Executor.bind_weights` gave
        self._version = 0  # of the weight table, for which `_bound` holds

        data, ranges = graph.SerializeToString(), _ranges(graph, names, shapes, dims)
        build = precision.build_options(graph, traced.tf32)
        if options.asks_parser and request.device.type == "cpu":
            support.require(data, build, Cache.choose(options.cache), request.label)
        key = f"{digest(data)} {request.device} {ranges} {build}"
        static_shapes = {
            names[index]: shapes[index] for index in self._passed if index < len(shapes)
        }
        loading = LoadOptions(
            str(request.device),
            options.graphs,
            options.cache,
            ranges,
            build=build,
            bound_inputs=len(self._bound_positions),
            static_profile=static_shapes if earlier is None else None,
            verify=options.verify,
            has_source=True,
        )
        self._loaded = models[key] = models.get(key) or LoadedGraph(
            Content(data, None, request.label), loading, counters
        )
        self._caller = self._loaded.caller
        if request.device.type == "cuda":  # build now, while another export can still be tried
            room = earlier if earlier is not None and self.holds(earlier) else shapes
            sizes = [*room, *(tuple(each.shape) for each in tensors[len(shapes) :])]
            dtypes = [tensor.dtype.name for tensor in self._caller.executor.inputs]
            self._caller.infer([sizes[position] for position in self._passed], dtypes)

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

    def gather(self, tensors: list[Any], weight_table: WeightTable) -> tuple[tuple[Any, ...], Any]:
        """The arguments of `run`, from the inputs and the guards' tensors, and from the weights."""
        if self._passes_weights:
            tensors = tensors + self._in_memory(weight_table.weights())
        bound = self._bound
        if self._bound_positions and self._version != weight_table.version:
            weights = self._in_memory(weight_table.weights())
            bound = self._caller.executor.bind_weights(
                {name: weights[at] for name, at in self._bound_positions.items()}
            )
            if not bound.copies:
                self._bound, self._version = bound, weight_table.version
        return tuple([tensors[position] for position in self._passed]), bound

    def run(self, arrays: tuple[Any, ...], bound: Any, reference: Reference | None = None) -> Any:
        """The module's result. It raises `ReferenceNeeded` if a check is due and has none."""
        results = self._caller.call_bound(arrays, bound, reference)
        if self._nhwc_results:
            results = channels_last.permuted(results, self._nhwc_results, channels_last.FROM_MEMORY)
        return self._result(results)

    def reference(
        self, call_source: Any, arguments: Arguments, weights: list[Any], dtypes: set[Any]
    ) -> Reference:
        """For a call with these arguments, which computes in `dtypes`."""
        weights = self._in_memory(weights)
        bound = {name: weights[at] for name, at in self._bound_positions.items()}

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
            results = list(filter(torch.is_tensor, pytree.tree_leaves(call_source(args, kwargs))))
            return channels_last.permuted(results, self._nhwc_results, channels_last.TO_MEMORY)

        return SourceReference(call, arguments, self._passed, self.holds, bound, dtypes)

    def _in_memory(self, weights: list[Any]) -> list[Any]:
        return channels_last.permuted(weights, self._nhwc_weights, channels_last.TO_MEMORY)


def _check_io_tensors(graph: onnx.ModelProto, request: Request) -> None:
    if not graph.graph.input or not graph.graph.output:
        raise UnsupportedError(f"{request.label} must compute a tensor from its inputs or weights")
    for value in (*graph.graph.input, *graph.graph.output):
        is_double = value.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
        if is_double and request.device.type != "cpu":
            raise UnsupportedError(
                f"{value.name!r} of {request.label} is float64, which TensorRT lacks"
            )


def _ranges(
    graph: onnx.ModelProto, names: Sequence[str], shapes: Shapes, dims: Sequence[dict[int, Any]]
) -> dict[str, Any] | None:
    """The `shapes` for `load` if each dynamic dimension has a declared maximum."""
    ranges = {}
    for value in graph.graph.input:
        if (index := names.index(value.name)) >= len(shapes):
            break
        bounds = []
        for axis, size in enumerate(shapes[index]):
            dim = dims[index].get(axis)
            if value.type.tensor_type.shape.dim[axis].HasField("dim_value"):
                bounds.append((size, size, size))
            elif isinstance(dim, torch.export.Dim) and float(dim.max) < math.inf:
                bounds.append((max(dim.min, 1), size, dim.max))
            else:
                return None
        ranges[value.name] = list(zip(*bounds, strict=True)) or ()
    return ranges
