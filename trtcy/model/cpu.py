"""Runs an ONNX model on the CPU, with the same calls and checks as on a GPU."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from trtcy import forking, profiles
from trtcy.arrays._transfers import track_targets
from trtcy.arrays._view import ArrayView
from trtcy.arrays.libraries import HOST
from trtcy.builder.source import OnnxModel
from trtcy.driver._pending import PendingOp, wait_on_thread
from trtcy.errors import BuildError, ShapeError
from trtcy.model._call import CallCounters, Executor, InflightSlot
from trtcy.model.weights import Weights, WeightSource, revise_graph
from trtcy.values import TensorInfo
from trtcy.verify.sessions import open_session, session_options

Evaluate = Callable[[None, dict[str, Any]], Sequence[Any]]


class CpuExecutor(Executor):
    """Through ONNX Runtime, or through `onnx.reference` for the types that it lacks."""

    weights: Weights

    def __init__(
        self,
        weights: Weights,
        inputs: tuple[TensorInfo, ...],
        counters: CallCounters,
        refittable: bool,
    ) -> None:
        model, self.weights = weights.graph, weights
        assert model is not None
        super().__init__(inputs, model.outputs, HOST, counters)
        self._refittable = refittable
        self._evaluate: Evaluate | None = None
        self._prepare()
        forking.reset_in_child(self, CpuExecutor._after_fork)

    def _prepare(self) -> Evaluate:
        model = self.weights.graph
        assert model is not None
        # ONNX Runtime does not exchange the types of ml_dtypes with NumPy.
        native = all(tensor.dtype.isbuiltin == 1 for tensor in self.inputs + self.outputs)
        prepare = _session if native else _reference
        try:
            evaluate = self._evaluate = prepare(model, self.weights.arrays)
        except Exception as error:  # neither library's errors have a common base
            raise BuildError(f"cannot run {model.label} on the CPU: {error}") from None
        return evaluate

    def _after_fork(self) -> None:
        """An inherited session would wait for the parent's threads, in a run and as it is freed."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._evaluate))
        self._evaluate = None

    def run(
        self,
        inputs: list[ArrayView],
        targets: list[ArrayView | None] | None,
        result_like: ArrayView,
    ) -> list[Any]:
        values = self._compute(self._feed(inputs), targets)
        results = []
        for value, target in zip(values, targets or [None] * len(values), strict=True):
            library = (target or result_like).kind.library
            results.append(as_result(library, value))
            if target is not None:
                library.assign(target.array, results[-1])
                library.note_write(target.array)
                results[-1] = target.array
        return results

    def start(
        self,
        inputs: list[ArrayView],
        targets: list[ArrayView | None] | None,
        result_like: ArrayView,
        slot: InflightSlot,
    ) -> list[Any] | None:
        given = targets or [None] * len(self.outputs)
        if not all(target.contiguous for target in given if target):
            return super().start(inputs, targets, result_like, slot)
        # Libraries keep modes for each thread, so the other thread sees only NumPy arrays.
        feed = {name: array.copy() for name, array in self._feed(inputs).items()}
        aliases = [each and each.kind.library.to_numpy(each.array, each.dtype) for each in given]
        results = [target and target.array for target in given]

        def finish() -> None:
            for index, value in enumerate(self._compute(feed, targets)):
                if (alias := aliases[index]) is None:
                    results[index] = as_result(result_like.kind.library, value)
                else:
                    numpy.copyto(alias, value)

        for target in filter(None, given):
            target.kind.library.note_write(target.array)
        work = PendingOp(finish)
        track_targets(work, targets)
        slot.work = work
        wait_on_thread(work)
        return results

    def refit(self, weights: WeightSource, partial: bool) -> Executor:
        revised = revise_graph(self.weights, weights, partial, self._refittable)
        return CpuExecutor(revised, self.inputs, self.counters, self._refittable)

    def _feed(self, inputs: list[ArrayView]) -> dict[str, Any]:
        shapes = [view.shape for view in inputs]
        profiles.check_shapes(self.inputs, shapes)
        feed = {
            tensor.name: view.kind.library.to_numpy(view.array, view.dtype)
            for tensor, view in zip(self.inputs, inputs, strict=True)
        }
        if self.inputs and self.inputs[0].ranges:
            extents = [
                tuple(feed[tensor.name].ravel().tolist()) if tensor.is_shape_tensor else shape
                for tensor, shape in zip(self.inputs, shapes, strict=True)
            ]
            profiles.choose(self.inputs, extents)
        return feed

    def _compute(self, feed: dict[str, Any], targets: list[ArrayView | None] | None) -> list[Any]:
        evaluate = self._evaluate or self._prepare()
        try:
            values = evaluate(None, feed)
        except Exception as error:
            raise ShapeError(f"the model cannot run these inputs: {error}") from None
        # Either library may return an input, a weight or a view of one.
        values = [numpy.array(value, order="C") for value in values]
        if targets is not None:
            self.check_output_shapes(targets, [value.shape for value in values])
        self.counters.on_cpu += 1
        return values


def as_result(library: Any, array: Any) -> Any:
    """A NumPy array as a host array of a library. Only NumPy can hold strings."""
    return array if array.dtype.kind == "O" else library.from_numpy(array)


def _session(model: OnnxModel, arrays: Mapping[str, Any]) -> Evaluate:
    import onnxruntime

    try:
        return open_session(model, arrays, session_options()).run  # type: ignore[no-any-return]
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:  # as for bfloat16 inside
        return _reference(model, arrays)


def _reference(model: OnnxModel, arrays: Mapping[str, Any]) -> Evaluate:
    from trtcy.model.evaluator import evaluator

    graph = model.decode()
    graph.replace(arrays)
    graph.load_external_data()
    return evaluator(graph.proto).run  # type: ignore[return-value]
