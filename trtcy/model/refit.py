"""`Refitter`: new weights for an engine that is built already."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from trtcy.builder.source import OnnxModel
from trtcy.errors import ArgumentError, LibraryError, UnsupportedError
from trtcy.model.weights import Weights, WeightSource, admit, check_shape, is_constant
from trtcy.runtime._handle import EngineHandle
from trtcy.runtime._refit import NativeRefitter
from trtcy.runtime.engine import Engine, handle_of
from trtcy.values import Shape, TensorInfo

if TYPE_CHECKING:
    from trtcy.graph.decoded import DecodedModel


class Refitter:
    """Replaces the weights of an engine that was built to be refitted.

    The engine's contexts, and the `Model` that it came from, use the new weights from then on.
    """

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise ArgumentError(f"Refitter takes an Engine, such as model.engine, not {engine!r}")
        _require_refittable(handle_of(engine))
        self._engine = engine

    @property
    def weights(self) -> dict[str, TensorInfo]:
        """What can be replaced, by name. A shape is flat where the plan does not tell it."""
        return _Inventory(handle_of(self._engine)).known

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
        refit(handle_of(self._engine), weights, partial)


def refit(handle: EngineHandle, source: WeightSource, partial: bool) -> None:
    """As `Refitter.refit`."""
    _require_refittable(handle)
    with handle.refitter_lock:
        inventory = _Inventory(handle)
        if isinstance(source, Mapping):
            arrays = admit(
                source, inventory.known, inventory.required(partial), inventory.shapes_of
            )
            whole = inventory.present.with_arrays(arrays)
            _apply(inventory, whole, Weights(arrays=arrays), inventory.graph)
            return
        new = Weights(OnnxModel.open(source), True)
        graph = new.decode()
        for name, tensor in graph.tensors.items() if graph else ():
            if name in inventory.known:
                check_shape(inventory.known[name], tensor.shape or (), inventory.shapes_of(name))
        _apply(inventory, new, new, graph)


def restore(handle: EngineHandle, weights: Weights) -> None:
    """Give a new engine the weights of the one that it stands in for."""
    handle.weights = Weights(weights.graph)
    if not weights:
        return
    inventory = _Inventory(handle)
    # Weights that were given before there was an engine to ask may have been folded away.
    folded = weights.arrays.keys() - inventory.known.keys()
    if folded and (
        graph := weights.decode()
    ):  # another copy, as reading takes in the external data files
        for name, built in graph.read(folded).items():
            if built.tobytes() != weights.arrays[name].tobytes():
                raise UnsupportedError(f"TensorRT cannot refit {name!r}; give it its old values")
    _apply(inventory, weights, weights, inventory.graph)


class _Inventory:
    """What is known of an engine's weights, from TensorRT, its plan and any ONNX model."""

    def __init__(self, handle: EngineHandle) -> None:
        self.handle, self.staging = handle, NativeRefitter(handle)
        self.present: Weights = handle.weights if handle.weights is not None else Weights()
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
        return self.handle.note.shapes(name) or (
            [earlier.shape] if earlier is not None and earlier.ndim > 1 else []
        )

    def required(self, partial: bool) -> list[str]:
        if self.handle.refit_lock.obstacle is not None and self.present.graph is None:
            return list(self.own)  # it has no present ones to keep
        names = self.known.keys() & self._declared if self._declared else self.known
        return (
            [] if partial else [name for name in sorted(names) if not is_constant(self.known[name])]
        )


def _apply(
    inventory: _Inventory, whole: Weights, change: Weights, graph: "DecodedModel | None"
) -> None:
    """Make `whole` the engine's weights. It has them already, but for `change`.

    `graph` is `whole.graph`, decoded, and is used up.
    """
    handle, staging, own = inventory.handle, inventory.staging, inventory.own
    from_graph = (
        change.is_new_graph or handle.refit_lock.obstacle or change.arrays.keys() - own.keys()
    )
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
    with handle.refit_lock:
        staging.commit(whole)
        if read is not None and read.external_files:
            # TensorRT maps the external data files, so it may have read them as late as this.
            handle.refit_lock.obstacle = (
                "an external data file changed during a refit; refit again from an ONNX model"
            )
            read.require_unchanged()
            handle.refit_lock.obstacle = None


def _stage_graph(
    staging: NativeRefitter, graph: "DecodedModel", whole: Weights, own: Mapping[str, object]
) -> None:
    graph.replace({name: array for name, array in whole.arrays.items() if name not in own})
    lacking = [name for name in own if name not in graph.tensors][:8]
    # As the builder saw it, so that the parser names its own weights alike. None depends on a rank.
    data, _ = graph.legalize({tensor.name: 0 for tensor in graph.model.inputs}, "fp32")
    try:
        staging.stage_onnx(data, graph.model.content.path)
    except LibraryError as error:
        raise ArgumentError(
            f"{graph.model.label} does not have the graph that the engine was built from. "
            f"It has no initializers named {lacking}, and TensorRT says: {error}"
        ) from None


def _require_refittable(handle: EngineHandle) -> None:
    if not handle.refittable:
        raise UnsupportedError(
            "the engine was not built to be refitted; give refit=True to build or load"
        )
