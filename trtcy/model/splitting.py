"""Finds the nodes that keep a model off TensorRT, and builds the stages around them."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy
import onnx

from trtcy import dtypes, profiles
from trtcy.arrays._transfers import host_copy
from trtcy.builder import support
from trtcy.builder.options import BuildOptions
from trtcy.builder.source import OnnxModel
from trtcy.cache import Cache
from trtcy.errors import BuildError, Error, ShapeError, UnsupportedError
from trtcy.files import Content
from trtcy.graph import bisection, caches, reading
from trtcy.graph.partition import Stage, partition
from trtcy.graph.topology import Topology
from trtcy.model import exchange
from trtcy.model._call import Caller, DeclinedCall, Executor
from trtcy.model.factory import open_executor
from trtcy.model.fallback import REFUSALS, Fallback
from trtcy.model.split import CpuStage, EngineStage, SplitExecutor, Tensors
from trtcy.model.verifier import Irreparable
from trtcy.model.weights import Weights, WeightSource, revise_graph
from trtcy.values import Part, TensorInfo
from trtcy.verify.sessions import open_session, session_options

if TYPE_CHECKING:
    from trtcy.graph.decoded import DecodedModel

DEPTH_LIMIT = 3  # of splits within splits, after which a part that fails runs whole on the CPU
_EVERY_NODE = ""  # in the place of a result's name
_TOO_SMALL = "has too little work for an engine"

Reasons = dict[str, str]  # why a node runs on the CPU, by the name of one of its results

logger = logging.getLogger("trtcy")


def topology_of(model: OnnxModel) -> Topology:
    """Raises `BuildError` for a model that is malformed."""
    try:
        return Topology(model.decode().proto, model.label, functools.partial(_types, model))
    except Error:
        raise
    except Exception as error:  # onnx's and onnx-ir's errors have no common base
        raise BuildError(f"{model.label} is malformed: {error}") from None


def refuse(model: OnnxModel, options: BuildOptions, error: Exception, remedy: str) -> NoReturn:
    """Raise an error that lists every node in the way, or `error` if that is all that is known."""
    obstacles = {}
    if isinstance(error, BuildError | UnsupportedError):
        with contextlib.suppress(BuildError):
            obstacles = support.find_obstacles(graph := topology_of(model), model, options)
    if not obstacles:
        raise error
    logger.info("%s", error)
    listed = "".join(f"\n- {each}" for each in support.list_obstacles(graph, obstacles, None))
    text = f"TensorRT cannot run these nodes of {model.label}:{listed}\n{remedy}."
    raise type(error)(text) from error


def parts_of(
    graph: Topology, obstacles: Mapping[int, str], device: str
) -> Iterator[tuple[Stage, Part]]:
    """The stages around some nodes, as they are shown to users."""
    for stage in partition(graph, obstacles):
        own = {index: obstacles[index] for index in stage.placed if index in obstacles}
        reason = "; ".join(support.list_obstacles(graph, own, 1)) or f"it {_TOO_SMALL}"
        names = tuple(map(graph.name, stage.placed))
        yield stage, Part("cpu", names, reason) if stage.on_cpu else Part(device, names, None)


class Splitter:
    """Of the model of one `Fallback`. It holds the decoded graph, so it is not kept."""

    def __init__(self, owner: Fallback) -> None:
        self._owner, self._model = owner, owner.model
        owner.model.require_unchanged()
        self._graph = topology_of(owner.model)
        self.keeps_float64 = owner.options.build.precision is None and self._graph.needs_float64

    def survey(self, unless_it_parses: bool = False) -> Reasons:
        """What the parser has against single nodes."""
        graph, options = self._graph, self._owner.options.build
        obstacles = support.find_obstacles(graph, self._model, options, unless_it_parses)
        return {max(graph.nodes[index].output): reason for index, reason in obstacles.items()}

    def diagnose(self, error: Exception, call: DeclinedCall | None) -> Reasons:
        """The nodes that an error of the whole engine is due to; none if it is due to no node."""
        is_last = self._owner.depth >= DEPTH_LIMIT
        if isinstance(error, Irreparable):
            wrong = "is computed wrongly by TensorRT, which no repair mends"
            return {_EVERY_NODE if is_last else error.result: wrong}
        if reasons := self.survey():
            return reasons
        failing = "keeps TensorRT from building or running an engine"
        if is_last:
            return {_EVERY_NODE: failing}
        if (found := bisection.first(self._model.decode(), self._trial(call))) is not None:
            return {found[0].result: failing}
        # One engine cannot span the shapes that the other stages give this one.
        return {_EVERY_NODE: failing} if self._owner.depth else {}

    def split(self, reasons: Reasons, weights: Weights, error: Exception | None) -> Executor:
        """An executor with those nodes on the CPU. `error` is what has led to it."""
        graph, owner = self._graph, self._owner
        obstacles = {
            graph.producers[name]: reasons[name] for name in reasons if name in graph.producers
        }
        pinned = dict(obstacles)
        if len(obstacles) < len(reasons):
            reason = next(iter(reasons.values()))
            pinned = {
                at: f"is in a graph that {reason}"
                for at in range(len(graph.nodes))
                if graph.nodes[at].op_type != "Constant"
            }
        stages = list(parts_of(graph, pinned, str(owner.device)))
        for_engines = {name for stage, _ in stages if not stage.on_cpu for name in stage.inputs}
        try:  # first, as they are quick to refuse
            on_cpu = {
                at: self._on_cpu(*pair, weights) for at, pair in enumerate(stages) if pair[0].on_cpu
            }
        except Error:
            raise
        except Exception as cause:  # ONNX Runtime's errors have no common base
            listed = "; ".join(support.list_obstacles(graph, obstacles, 1)) or error
            kind = UnsupportedError if isinstance(error, UnsupportedError) else BuildError
            raise kind(
                f"neither TensorRT nor ONNX Runtime can run {self._model.label}: {listed}. "
                f"ONNX Runtime says: {cause}"
            ) from error
        opened = [
            on_cpu.get(at) or self._on_engine(stage, part, weights, for_engines)
            for at, (stage, part) in enumerate(stages)
        ]
        if pinned:
            self._warn([stage for stage, _ in stages], obstacles)
        constants = self._decoded(weights).read(graph.weights.keys() & graph.outputs)
        reopen = functools.partial(_refitted, owner, reasons)
        ordinal = owner.device.ordinal
        return SplitExecutor(
            self._tensors(), ordinal, owner.counters, opened, constants, weights, reopen
        )

    def _warn(self, stages: list[Stage], obstacles: Mapping[int, str]) -> None:
        operators = dict.fromkeys(self._graph.nodes[index].op_type for index in obstacles)
        logger.warning(
            "%s runs %s of its %s nodes on the CPU, as TensorRT cannot run %s; "
            "model.parts has the detail",
            ("a part of " if self._owner.depth else "") + self._model.label,
            sum(len(stage.placed) for stage in stages if stage.on_cpu),
            sum(len(stage.placed) for stage in stages),
            ", ".join(operators) or "them",
        )

    def _decoded(self, weights: Weights) -> "DecodedModel":
        decoded = self._model.decode()
        decoded.replace(weights.arrays)
        return decoded

    def _tensors(self) -> tuple[Tensors, Tensors]:
        inputs, outputs = self._model.inputs, self._model.outputs
        if self._owner.ranges:
            inputs = profiles.with_ranges(inputs, self._owner.ranges)

        def as_called(tensor: TensorInfo) -> TensorInfo:
            is_narrowed = tensor.dtype == "float64" and not self.keeps_float64
            return replace(tensor, dtype=numpy.dtype("float32")) if is_narrowed else tensor

        return tuple(map(as_called, inputs)), tuple(map(as_called, outputs))

    def _content(self, proto: onnx.ModelProto) -> OnnxModel:
        content = self._model.content
        data = reading.encode(proto, content.label)
        return OnnxModel(Content(data, content.path, content.name), Cache(None))

    def _on_cpu(self, stage: Stage, part: Part, weights: Weights) -> CpuStage:
        graph = self._graph
        proto = graph.extract(stage.nodes, stage.inputs, stage.outputs, keeps_shapes=False)
        options = session_options()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = open_session(self._model, weights.arrays, options, part=proto)
        elements = {each.name: each.type.tensor_type.elem_type for each in proto.graph.input}
        declared = {
            x: numpy.dtype(onnx.helper.tensor_dtype_to_np_dtype(at))
            for x, at in elements.items()
            if at
        }
        others = {name: each for name, each in declared.items() if dtypes.in_engine(each) != each}
        counters = self._owner.counters
        is_plain = not exchange.needs_exchange(session)
        run = session.run if is_plain else functools.partial(exchange.run, session)
        return CpuStage(part, run, stage.inputs, stage.sizes, others, stage.outputs, counters)

    def _on_engine(
        self, stage: Stage, part: Part, weights: Weights, for_engines: set[str]
    ) -> EngineStage:
        owner = self._owner
        proto = self._graph.extract(stage.nodes, stage.inputs, stage.outputs)
        caches.keep_inputs(proto.graph)
        model = self._content(proto)
        varying = [each.name for each in model.inputs if profiles.is_dynamic([each])]
        is_ranged = varying and owner.ranges and owner.ranges[0].keys() >= {*varying}
        shapes = (
            [{name: each[name] for name in varying} for each in owner.ranges] if is_ranged else None
        )
        options = replace(owner.options, shapes=shapes, dims=None, is_part=True)
        own = {each.name for each in proto.graph.initializer}
        arrays = {name: array for name, array in weights.arrays.items() if name in own}
        fallback = Fallback(model, options, owner.device, owner.counters, owner.depth + 1)
        caller = Caller(fallback.open(Weights(model, arrays=arrays)), None, fallback)
        feeds_an_engine = not for_engines.isdisjoint(stage.outputs)
        return EngineStage(part, caller, stage.inputs, stage.outputs, feeds_an_engine)

    def _trial(self, call: DeclinedCall | None) -> Any:
        """A test of whether a head of the graph fails to build, or to run the call."""
        owner, names = self._owner, [tensor.name for tensor in self._model.inputs]
        ranges: list[dict[str, Any]] = list(owner.ranges)
        feed = {}
        if call is not None:
            feed = {x: host_copy(view.array, x) for x, view in zip(names, call.inputs, strict=True)}
            ranges = ranges or [{name: array.shape for name, array in feed.items()}]

        def fails(head: onnx.ModelProto) -> bool:
            model = OnnxModel.open(head)
            shapes = [{x.name: each[x.name] for x in model.inputs} for each in ranges] or None
            options = replace(owner.options, shapes=shapes, dims=None, cache=False, verify=False)
            try:
                with contextlib.closing(Caller(open_executor(model, options))) as caller:
                    if call is not None:
                        caller(*(feed[each.name] for each in model.inputs))
            except (*REFUSALS, ShapeError) as error:
                logger.debug("%s", error)
                return True
            return False

        return fails


def _refitted(
    owner: Fallback, reasons: Reasons, present: Weights, source: WeightSource, partial: bool
) -> Executor:
    revised = revise_graph(present, source, partial, owner.options.build.refit)
    return Splitter(owner).split(reasons, revised, None)


def _types(model: OnnxModel, names: list[str]) -> dict[str, int]:
    """The element types that ONNX Runtime gives some values, if it can open the model."""
    import onnxruntime

    def with_outputs(proto: onnx.ModelProto) -> onnx.ModelProto:
        made = {name for node in proto.graph.node for name in node.output}
        known = {each.name for each in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=x) for x in names if x in made - known)
        return proto

    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        outputs = open_session(model, {}, options, with_outputs).get_outputs()
    except Exception as error:  # its errors have no common base
        logger.info("ONNX Runtime cannot open %s: %s", model.label, error)
        return {}
    kinds = {each.name: each.type.removeprefix("tensor(")[:-1].upper() for each in outputs}
    elements = dict(onnx.TensorProto.DataType.items())
    return {name: elements[kinds[name]] for name in names if kinds.get(name) in elements}
