"""`Refitter`: new weights for an engine that is built already."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from trtcy.builder.source import OnnxModel
from trtcy.errors import ArgumentError, LibraryError, UnsupportedError
from trtcy.model.weights import Weights, WeightSource, admit, check_shape, is_constant
from trtcy.runtime._core import Core
from trtcy.runtime._engine import Engine, core_of
from trtcy.runtime._refit import Refit
from trtcy.values import Shape, TensorInfo

if TYPE_CHECKING:
    from trtcy.builder.weights import OnnxWeights


class Refitter:
    """Replaces the weights of an engine that was built to be refitted.

    The engine's contexts, and the `Model` that it came from, use the new weights from then on.
    """

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise ArgumentError(f"Refitter takes an Engine, such as model.engine, not {engine!r}")
        _require_refittable(core_of(engine))
        self._engine = engine

    @property
    def weights(self) -> dict[str, TensorInfo]:
        """What can be replaced, by name. A shape is flat where the plan does not tell it."""
        return _Survey(core_of(self._engine)).known

    def refit(self, weights: WeightSource, *, partial: bool = False) -> None:
        """Replace the weights, after waiting for the GPU. A refused refit changes nothing.

        Parameters
        ----------
        weights
            Arrays by name, on the host or on a GPU, such as a state dict; or an ONNX model with
            the graph that the engine was built from. They are copied.
        partial
            Keep the present values of the weights that a dict leaves out.
        """
        refit(core_of(self._engine), weights, partial)


def refit(core: Core, source: WeightSource, partial: bool) -> None:
    """As `Refitter.refit`."""
    _require_refittable(core)
    with core.refit_lock:
        survey = _Survey(core)
        if isinstance(source, Mapping):
            arrays = admit(source, survey.known, survey.required(partial), survey.shapes_of)
            whole = survey.present.with_arrays(arrays)
            _apply(survey, whole, Weights(arrays=arrays), survey.graph)
            return
        new = Weights(OnnxModel.open(source), True)
        graph = new.decode()
        for name, tensor in graph.tensors.items() if graph else ():
            if name in survey.known:
                check_shape(survey.known[name], tensor.shape or (), survey.shapes_of(name))
        _apply(survey, new, new, graph)


def restore(core: Core, weights: Weights) -> None:
    """Give a new engine the weights of the one that it stands in for."""
    core.weights = Weights(weights.graph)
    if not weights:
        return
    survey = _Survey(core)
    # Weights that were given before there was an engine to ask may have been folded away.
    folded = weights.arrays.keys() - survey.known.keys()
    if folded and (graph := weights.decode()):  # another copy, as reading takes in the side files
        for name, built in graph.read(folded).items():
            if built.tobytes() != weights.arrays[name].tobytes():
                raise UnsupportedError(f"TensorRT cannot refit {name!r}; give it its old values")
    _apply(survey, weights, weights, survey.graph)


class _Survey:
    """What is known of an engine's weights, from TensorRT, its plan and any ONNX model."""

    def __init__(self, core: Core) -> None:
        self.core, self.staging = core, Refit(core)
        self.present: Weights = core.weights if core.weights is not None else Weights()
        self.graph = graph = self.present.decode()
        self._declared = graph.tensors if graph else {}
        self.own = self.staging.prototypes()
        self.known = {}
        for name, (dtype, count) in sorted(self.own.items()):
            shapes = self.shapes_of(name)
            self.known[name] = TensorInfo(name, dtype, shapes[0] if len(shapes) == 1 else (count,))
        for name in sorted(graph.normalizing() - self.own.keys() if graph else ()):
            self.known[name] = self._declared[name]

    def shapes_of(self, name: str) -> list[Shape]:
        if name in self._declared:
            return [self._declared[name].shape or ()]
        earlier = self.present.arrays.get(name)
        return self.core.note.shapes(name) or (
            [earlier.shape] if earlier is not None and earlier.ndim > 1 else []
        )

    def required(self, partial: bool) -> list[str]:
        if self.core.gate.obstacle is not None and self.present.graph is None:
            return list(self.own)  # it has no present ones to keep
        names = self.known.keys() & self._declared if self._declared else self.known
        return (
            [] if partial else [name for name in sorted(names) if not is_constant(self.known[name])]
        )


def _apply(survey: _Survey, whole: Weights, change: Weights, graph: "OnnxWeights | None") -> None:
    """Make `whole` the engine's weights. It has them already, but for `change`.

    `graph` is `whole.graph`, decoded, and is used up.
    """
    core, staging, own = survey.core, survey.staging, survey.own
    from_graph = change.is_new_graph or core.gate.obstacle or change.arrays.keys() - own.keys()
    if not (from_graph and graph):
        for name, array in change.arrays.items():
            staging.stage(name, array)
    read = None
    if from_graph or staging.missing():
        if graph:
            (read := graph.model).require_unchanged()
            _stage_graph(staging, graph, whole, own)
        for name in whole.arrays.keys() & own.keys():
            staging.stage(name, whole.arrays[name])
    if missing := staging.missing():
        raise ArgumentError(
            f"TensorRT has fused these weights with {missing}, and needs those too; "
            "a refit from the ONNX model gives them all"
        )
    with core.gate:
        staging.commit(whole)
        if read is not None and read.side_files:
            # TensorRT maps the side files, so it may have read them as late as this.
            core.gate.obstacle = (
                "a side file changed during a refit; refit again from an ONNX model"
            )
            read.require_unchanged()
            core.gate.obstacle = None


def _stage_graph(
    staging: Refit, graph: "OnnxWeights", whole: Weights, own: Mapping[str, object]
) -> None:
    graph.replace({name: array for name, array in whole.arrays.items() if name not in own})
    try:
        staging.stage_onnx(graph.for_tensorrt(), graph.model.content.path)
    except LibraryError as error:
        lacking = [name for name in own if name not in graph.tensors][:8]
        raise ArgumentError(
            f"{graph.model.label} does not have the graph that the engine was built from. "
            f"It has no initializers named {lacking}, and TensorRT says: {error}"
        ) from None


def _require_refittable(core: Core) -> None:
    if not core.refittable:
        raise UnsupportedError(
            "the engine was not built to be refitted; give refit=True to build or load"
        )
