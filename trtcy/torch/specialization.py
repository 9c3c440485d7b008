"""The exports that serve one kind of call, and the choice among them by the inputs' shapes."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch

from trtcy.errors import BuildError, ShapeError, UnsupportedError
from trtcy.torch.program import CompiledGraph, Options, Shapes
from trtcy.torch.tracing import Request

GRAPH_LIMIT = 16
SHAPE_LIMIT = 4096
MANY_WEIGHTS = 100  # with so many, a batch that may vary doubles the time to the first result

Dims = list[dict[int, Any]]
Found = tuple[CompiledGraph, list[Any]]
logger = logging.getLogger("trtcy")


class Specialization:
    """For the calls that differ only in Python state, floats, and tensors' sizes and values."""

    def __init__(self, options: Options) -> None:
        self.known: dict[Shapes, list[CompiledGraph]] = {}  # the graphs that hold for each
        self.graphs: list[CompiledGraph] = []  # the newest first
        self.overflow = ""  # what had changed when a graph last had to make room
        self._options = options
        self._seen: list[list[set[int]]] = []  # the sizes of each input's dimensions

    def find(self, shapes: Shapes, source: Any, floats: Sequence[float]) -> Found | None:
        """The graph that is known to serve a call, with the tensors of its guards."""
        graphs = self.known.get(shapes, ())
        for graph in graphs:
            if (live := graph.guards.inputs(floats)) is not None:
                return graph, live
        for graph in graphs:
            if (live := graph.guards.bind(source, floats)) is not None:
                return graph, live
        return None

    def choose(
        self,
        request: Request,
        shapes: Shapes,
        export: Callable[[Shapes, Dims, Shapes | None], CompiledGraph],
        agrees: Callable[[CompiledGraph], bool],
    ) -> None:
        """Get a graph for `find`. `agrees` tries one against torch, on the call at hand."""

        def fits_state(graph: CompiledGraph) -> bool:
            return graph.guards.bind(request.source, request.arguments.floats) is not None

        def add(example: Shapes, dims: Dims) -> CompiledGraph:
            graph = export(example, dims, self._largest() if current else None)
            # One that serves another's example takes its place, which frees its memory. But a
            # large module keeps the faster engine for its first shapes.
            others = current[:-1] if len(request.weights) >= MANY_WEIGHTS else current
            self._keep(graph, [old for old in others if graph.holds(old.shapes)], changed)
            current.insert(0, graph)
            return graph

        def serves(graph: CompiledGraph) -> bool:
            return graph.holds(shapes) or (graph.may_hold(shapes) and agrees(graph))

        self._seen = self._seen or [[set() for _ in shape] for shape in shapes]
        for shape, seen in zip(shapes, self._seen, strict=True):
            for size, sizes in zip(shape, seen, strict=True):
                sizes.add(size)
        current = list(filter(fits_state, self.graphs))
        changed = self.graphs[0].guards.failure if self.graphs and not current else ""
        graph = next(filter(serves, current), None)
        if graph is None:
            declared = self._options.dynamic_shapes is not None
            example, dims = (
                self._follow(request, shapes, current) if declared else self._guess(request, shapes)
            )
            if changed:
                logger.info("%s is exported again, as %s has changed", request.label, changed)
            elif current:
                logger.warning(
                    "%s is exported again, for inputs of the shapes %s", request.label, list(shapes)
                )
            if any(dims) and all(old.shapes != example for old in current):
                try:
                    graph = add(example, dims)
                except (UnsupportedError, BuildError, ShapeError) as error:
                    if declared:
                        raise
                    logger.info("trying fixed shapes: %s", error)
            if graph is None or not serves(graph):
                graph = add(shapes, [{} for _ in shapes])
        if len(self.known) >= SHAPE_LIMIT:
            self.known.clear()
        self.known.setdefault(shapes, []).insert(0, graph)

    def _largest(self) -> Shapes:
        """The largest size of each dimension so far."""
        return tuple(tuple(map(max, seen)) for seen in self._seen)

    def _has_varied(self) -> bool:
        return any(len(sizes) > 1 for seen in self._seen for sizes in seen)

    def _guess(self, request: Request, shapes: Shapes) -> tuple[Shapes, Dims]:
        """The batch may vary, and so may whatever has varied. A size of 1 traces as a constant."""
        if len(request.weights) >= MANY_WEIGHTS and not self._has_varied():
            return shapes, [{} for _ in shapes]
        # torch's sequence models put the batch second unless they are told otherwise.
        second = any(
            vars(each).get("batch_first") is False for _, each in request.weight_table.modules
        )
        example, dims, rows = [], [], next((shape[:1] for shape in shapes if shape), ())
        for shape, seen in zip(shapes, self._seen, strict=True):
            example.append(
                tuple(
                    size if size > 1 else max(sizes)
                    for size, sizes in zip(shape, seen, strict=True)
                )
            )
            batch = {0, 1} if second else {0}
            if shape[:1] != rows:  # as with the state of a recurrent layer
                batch |= {axis for axis, size in enumerate(shape) if (size,) == rows}
            varying = [axis for axis, sizes in enumerate(seen) if len(sizes) > 1 or axis in batch]
            dims.append({axis: torch.export.Dim.AUTO for axis in varying if example[-1][axis] > 1})
        return tuple(example), dims

    def _follow(
        self, request: Request, shapes: Shapes, current: list[CompiledGraph]
    ) -> tuple[Shapes, Dims]:
        """What the user declared. A call outside that is a mistake."""
        if current and not any(graph.may_hold(shapes) for graph in current):
            given = ", ".join(map("{} {}".format, request.arguments.names(), map(list, shapes)))
            raise ShapeError(
                f"the shapes {given} are outside the dynamic_shapes of {request.label}, "
                f"{self._options.dynamic_shapes}"
            )
        dims = request.arguments.declared(self._options.dynamic_shapes)
        example = (
            tuple(2 if size == 1 and axis in each else size for axis, size in enumerate(shape))
            for shape, each in zip(shapes, dims, strict=True)
        )
        return tuple(example), dims

    def _keep(self, graph: CompiledGraph, replaced: list[CompiledGraph], changed: str) -> None:
        self.graphs = [graph, *(old for old in self.graphs if old not in replaced)]
        if len(self.graphs) > GRAPH_LIMIT:
            self.graphs.pop()
            self.overflow = changed
        for graphs in self.known.values():
            graphs[:] = [old for old in graphs if old in self.graphs]
