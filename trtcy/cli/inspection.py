"""Gathers what can be known of a model, on this machine."""

import argparse
import collections
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trtcy import profiles
from trtcy.builder.source import OnnxModel
from trtcy.cli import arguments, trial
from trtcy.plan import Plan, describe_version
from trtcy.values import AlgorithmIOInfo, Shape, TensorInfo

if TYPE_CHECKING:
    from trtcy.builder.layers import LayerTensorMetadata
    from trtcy.runtime.layers import EngineLayer, EngineTensor


@dataclass(frozen=True)
class Tensor:
    """An input or an output of a layer. What TensorRT does not tell is `None`."""

    name: str
    dtype: str | None
    shape: Shape | None
    format: str | None


@dataclass(frozen=True)
class Layer:
    """Of a network or of an engine."""

    name: str
    type: str | None
    inputs: list[Tensor]
    outputs: list[Tensor]
    tactic: str | None = None
    onnx_nodes: tuple[str, ...] = ()
    microseconds: float | None = None


@dataclass
class Inspection:
    """`layers_of` is `"network"`, before TensorRT's fusions, `"engine"`, or `None`."""

    file: str
    facts: dict[str, Any] = field(default_factory=dict)
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    operators: dict[str, int] = field(default_factory=dict)
    layers_of: str | None = None
    layers: list[Layer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def read_file(self, source: Plan | OnnxModel) -> None:
        """What needs neither TensorRT nor a GPU."""
        if isinstance(source, Plan):
            library, size = describe_version(source.line, source.version), len(source._body)
            self.facts |= {"kind": "plan", "bytes": size, "library": library}
            self.facts |= {"metadata": source.metadata} if source.metadata else {}
            return
        from trtcy.graph.reading import graphs

        weights = source.decode()
        model = weights.proto
        self.inputs, self.outputs = source.inputs, source.outputs
        self.facts |= {
            "kind": "ONNX",
            "bytes": sum(each.stat().st_size for each in arguments.files_of(source) if each),
            "producer": f"{model.producer_name} {model.producer_version}".strip(),
            "opsets": {each.domain or "ai.onnx": each.version for each in model.opset_import},
            "parameters": sum(math.prod(each.shape or ()) for each in weights.tensors.values()),
        }
        if model.metadata_props:
            self.facts["metadata"] = {str(each.key): each.value for each in model.metadata_props}
        operators = (node.op_type for graph in graphs(model.graph) for node in graph.node)
        self.operators = dict(collections.Counter(operators).most_common())

    def read_layers(self, source: Plan | OnnxModel, options: argparse.Namespace) -> None:
        """Those of the engine if there can be one, else those of the network."""
        if obstacle := _obstacle(source, options):
            self.notes.append(obstacle)
            if isinstance(source, OnnxModel):
                self._read_network(source, options)
            return
        tried = trial.start(source, options, options.device.replace("auto", "cuda"))
        with tried.model as model:
            self._read_engine(tried)
            self.inputs, self.outputs = model.inputs, model.outputs

    def _read_network(self, model: OnnxModel, options: argparse.Namespace) -> None:
        from trtcy.abi.plugins import load_plugins
        from trtcy.builder.network import parse

        if options.sizes:
            ranges = profiles.resolve(model.inputs, *arguments.read_sizes(options, model.inputs))
            self.inputs = profiles.with_ranges(model.inputs, ranges)
        load_plugins(options.plugins)
        ranks = {each.name: len(each.shape) for each in self.inputs if each.shape is not None}
        for layer in parse(model.decode(), ranks, options.precision).read_layers():
            inputs, outputs = (
                [_slot(each) for each in side if each.has_tensor]
                for side in (layer.inputs, layer.outputs)
            )
            self.layers.append(Layer(layer.name, layer.type, inputs, outputs))
        self.layers_of = "network"

    def _read_engine(self, tried: trial.Trial) -> None:
        from trtcy.driver._device import get_device
        from trtcy.runtime.engine import handle_of

        engine = tried.model.engine
        assert engine is not None
        self.facts["gpu"] = get_device(engine.device).gpu.name
        self.facts["scratch_bytes"] = engine.device_memory_size
        times = {}
        if obstacle := handle_of(engine).refit_lock.obstacle:
            self.notes.append(f"There are no times, as {obstacle}.")
        else:
            times = {name: 1e3 * ms / calls for name, (calls, ms) in tried.profile().layers.items()}
            self.facts["timed_with"] = tried.describe_inputs()
        layers = engine.create_inspector().layers
        self.layers_of, self.layers = "engine", [_layer(each, times) for each in layers]
        self.notes += {f"There are no details, as {each.note}." for each in layers if each.note}


def _obstacle(source: Plan | OnnxModel, options: argparse.Namespace) -> str | None:
    """Why there will be no engine."""
    lack = "A plan's tensors and layers" if isinstance(source, Plan) else "Fused layers and times"
    if options.device == "cpu":
        return f"{lack} need a GPU."
    if options.device == "auto" and (reason := trial.why_no_gpu("cuda")):
        return f"{lack} need a GPU ({reason})."
    is_unsized = isinstance(source, OnnxModel) and profiles.is_dynamic(source.inputs)
    if is_unsized and not (options.sizes or options.input):
        return f"{lack} need sizes, from --dims, --shapes or --input."
    return None


def _slot(slot: "LayerTensorMetadata") -> Tensor:
    dtype = None if slot.dtype is None else str(slot.dtype)
    return Tensor(slot.name, dtype, slot.shape, None)  # the builder chooses the formats


def _layer(layer: "EngineLayer", times: Mapping[str, float]) -> Layer:
    inputs, outputs = (list(map(_tensor, side)) for side in (layer.inputs, layer.outputs))
    time = times.get(layer.name)
    return Layer(layer.name, layer.type, inputs, outputs, layer.tactic, layer.onnx_nodes, time)


def _tensor(tensor: "EngineTensor") -> Tensor:
    dtype = None if tensor.io_info.dtype is None else str(tensor.io_info.dtype)
    return Tensor(tensor.name, dtype, tensor.shape, _format(tensor.io_info, tensor.shape or ()))


def _format(info: AlgorithmIOInfo, shape: Shape) -> str | None:
    if info.components_per_element not in (None, 1):
        return f"vectors of {info.components_per_element}"
    if info.strides is None:
        return None
    # A dimension of size 1 may have any stride, and a dynamic stride is unknown.
    strides = [s for s, size in zip(info.strides, shape, strict=False) if size != 1 and s > 0]
    if strides == sorted(strides, reverse=True):
        return "linear"
    return "channels last" if len(shape) > 3 and info.strides[1] == 1 else "transposed"
