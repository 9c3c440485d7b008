"""Runs a model that TensorRT gets right only with fixed shapes, on an engine for each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from trtcy import profiles
from trtcy.arrays._view import ArrayView
from trtcy.builder.job import Job
from trtcy.model._call import DeclinedCall, Executor, InflightSlot
from trtcy.model.report import total_memory
from trtcy.model.weights import Weights, WeightSource, revise_graph
from trtcy.runtime.engine import Engine
from trtcy.runtime.protocols import Profiler
from trtcy.values import Shape

if TYPE_CHECKING:
    from trtcy.model.factory import EngineFactory

ENGINE_LIMIT = 16  # each has a copy of the weights; an older one comes back from the cache

Extents = tuple[Shape, ...]


class PerShapeExecutor(Executor):
    """Stands for the engine of `job`."""

    weights: Weights

    def __init__(
        self, factory: "EngineFactory", job: Job, weights: Weights, profiler: Profiler | None
    ) -> None:
        inputs, outputs = factory.declared_tensors(job.model)
        inputs = profiles.with_ranges(inputs, job.profiles)
        super().__init__(inputs, outputs, factory.device.ordinal, factory.counters)
        self._factory, self._job, self.weights, self.profiler = factory, job, weights, profiler
        self._engines: dict[Extents, Executor] = {}  # the newest last; replaced, never changed

    @property
    def engine(self) -> Engine | None:  # type: ignore[override]
        return next((each.engine for each in reversed(self._engines.values())), None)

    @property
    def in_place(self) -> dict[str, str]:
        return next((each.in_place for each in self._engines.values()), {})

    def run(self, inputs: list[ArrayView], targets: Any, result_like: ArrayView) -> Any:
        executor = self._engines.get(self._extents(inputs))
        return executor and executor.run(inputs, targets, result_like)

    def start(
        self, inputs: list[ArrayView], targets: Any, result_like: ArrayView, slot: InflightSlot
    ) -> Any:
        executor = self._engines.get(self._extents(inputs))
        return executor and executor.start(inputs, targets, result_like, slot)

    def run_bound(self, inputs: list[ArrayView], weights: Any) -> Any:
        executor = self._engines.get(self._extents(inputs))
        return executor and executor.run_bound(inputs, weights)

    def infer(self, inputs: list[ArrayView]) -> list[Shape] | None:
        executor = self._engines.get(self._extents(inputs))
        return executor.infer(inputs) if executor else None

    def bind_weights(self, weights: dict[str, Any]) -> Any:
        if not self._engines:
            self.widen([tensor.ranges[-1].opt for tensor in self.inputs])
        return next(iter(self._engines.values())).bind_weights(weights)

    def prepare(self, call: DeclinedCall) -> Executor:
        if (executor := self._engines.get(extents := self._extents(call.inputs))) is None:
            call.refuse_build_in_capture()
            return self.widen(extents)
        self._engines = self._engines | {extents: executor.prepare(call)}
        return self

    def widen(self, shapes: Sequence[Shape]) -> Executor:
        if (extents := tuple(map(tuple, shapes))) not in self._engines:
            if self._factory.unsized is None:
                profiles.choose(self.inputs, extents)
            job = self._job.fixed(dict(zip(self.input_names, extents, strict=True)))
            factory = replace(self._factory, unsized=None)
            executor = factory.open(job, self.weights, self.profiler)
            self._engines = dict([*self._engines.items(), (extents, executor)][-ENGINE_LIMIT:])
        return self

    def refit(self, weights: WeightSource, partial: bool) -> Executor:
        revised = revise_graph(self.weights, weights, partial, self._job.options.refit)
        return PerShapeExecutor(self._factory, self._job, revised, self.profiler)

    def with_profiler(self, profiler: Profiler | None) -> Executor:
        return PerShapeExecutor(self._factory, self._job, self.weights, profiler)

    def memory(self) -> tuple[int, int, int, int]:
        return total_memory(self._engines.values())

    def release_scratch(self) -> None:
        for executor in self._engines.values():
            executor.release_scratch()

    def close(self) -> None:
        for executor in self._engines.values():
            executor.close()

    def _extents(self, inputs: list[ArrayView]) -> Extents:
        shapes = [view.shape for view in inputs]
        if (extents := tuple(shapes)) in self._engines:
            return extents
        profiles.check_shapes(self.inputs, shapes)
        return tuple(
            tuple(view.kind.library.to_numpy(view.array, view.dtype).ravel().tolist())
            if tensor.is_shape_tensor
            else view.shape
            for tensor, view in zip(self.inputs, inputs, strict=True)
        )
