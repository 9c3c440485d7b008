"""Asks the parser about each kind of node of a model, to find all that TensorRT cannot run."""

import contextlib
import json
import logging
import math
import re
import threading
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

from trtcy import dtypes
from trtcy.abi._library import get_library
from trtcy.abi.plugins import load_plugins, loaded_plugins
from trtcy.builder import turing
from trtcy.builder._native import ParsedNetwork
from trtcy.builder.job import Listener
from trtcy.builder.network import parse
from trtcy.builder.options import BuildOptions
from trtcy.builder.plans import run_parser
from trtcy.builder.source import OnnxModel
from trtcy.errors import BuildError, LibraryError, UnsupportedError
from trtcy.graph import reading
from trtcy.graph.legalize import legalize
from trtcy.graph.partition import DataFlow
from trtcy.graph.topology import Topology
from trtcy.values import Workarounds

_LABEL = "the model"
_RANKS = (4, 3, 2, 1, 5, 0)  # to try, for an operand whose rank cannot be inferred
_DATA_DEPENDENT = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
_SIZED_BY_DATA = "has a result whose size depends on the data"

logger = logging.getLogger("trtcy")


def find_obstacles(
    graph: Topology, model: OnnxModel, options: BuildOptions, unless_it_parses: bool = False
) -> dict[int, str]:
    """Why TensorRT cannot run each of the nodes that it cannot, by their index.

    A node may be refused by itself and yet pass among its neighbours. `unless_it_parses` is for a
    model that has not failed yet, and gives nothing if the whole of it is likely to build.
    """
    survey = _Survey(graph, model, options, unless_it_parses, loaded_plugins())
    try:
        answer = run_parser(survey, _ignore, options.isolate)
    except BuildError as error:  # the parser can crash
        logger.info("%s", error)
        return {}
    return dict(json.loads(answer))


def _ignore(event: str, phase: str, number: int) -> None:
    pass


@dataclass(frozen=True)
class _Survey:
    """What runs in the child process."""

    graph: Topology
    model: OnnxModel
    options: BuildOptions
    unless_it_parses: bool
    plugins: tuple[Path, ...]

    def run(self, listener: Listener) -> bytes:
        load_plugins(self.plugins)
        with _quietly():
            obstacles = _survey(self.graph, self.model, self.options)
            if obstacles and self.unless_it_parses and _SIZED_BY_DATA not in obstacles.values():
                with contextlib.suppress(BuildError, UnsupportedError):
                    parsed = parse(self.model.decode(), {}, self.options.precision)
                    obstacles = obstacles if turing.find_obstacle(parsed, self.options) else {}
        return json.dumps(list(obstacles.items())).encode()

    def __str__(self) -> str:
        return f"single nodes of {self.model.label}"


def _survey(graph: Topology, model: OnnxModel, options: BuildOptions) -> dict[int, str]:
    """A node is parsed together with the constants and the shape arithmetic that it reads."""
    flow, obstacles = DataFlow(graph), {}
    known: dict[Hashable, str] = {}
    for index, node in enumerate(graph.nodes):
        if node.op_type != "Constant":
            if (kind := _kind(graph, index, flow.data)) not in known:
                known[kind] = _obstacle(graph, index, flow.data, model, options)
            if known[kind]:
                obstacles[index] = known[kind]
        flow.visit(index, index in obstacles)
    return obstacles


def _kind(graph: Topology, index: int, data: set[str]) -> Hashable:
    """Equal for the nodes that TensorRT is likely to treat alike."""

    def operand(name: str) -> Hashable:
        if (weight := graph.weights.get(name)) is not None:
            is_setting = math.prod(weight.dims) <= 8 and weight.data_type != weight.FLOAT
            values = (weight.raw_data, *weight.int64_data) if is_setting else None
            return weight.data_type, len(weight.dims), values
        declared = graph.types.get(name, onnx.TypeProto())
        tensor = declared.tensor_type
        rank = len(tensor.shape.dim) if tensor.HasField("shape") else None
        return bool(name), name in data, declared.WhichOneof("value"), tensor.elem_type, rank

    node = graph.nodes[index]
    attributes = tuple(each.SerializeToString() for each in node.attribute)
    operands = tuple(map(operand, (*node.input, *node.output)))
    return node.domain, node.op_type, attributes, operands


def list_obstacles(graph: Topology, obstacles: Mapping[int, str], limit: int | None) -> list[str]:
    """A clause for each operator and reason. With a `limit`, it names only so many nodes."""
    groups: dict[tuple[str, str], list[int]] = {}
    for index, reason in obstacles.items():
        groups.setdefault((graph.nodes[index].op_type, reason), []).append(index)
    clauses = []
    for (_, reason), (first, *others) in groups.items():
        named = [repr(graph.name(index)) for index in others[: limit and limit - 1]]
        named += [f"{len(others) - len(named)} more"] * (len(others) > len(named))
        clauses.append(
            f"{graph.describe(first)} {reason}" + f" (as for {', '.join(named)})" * bool(named)
        )
    return clauses


def _obstacle(
    graph: Topology, index: int, data: set[str], model: OnnxModel, options: BuildOptions
) -> str:
    node, table = graph.nodes[index], get_library().table
    inner = (each for body in reading.graphs_of(node) for each in body.node)
    operators = {each.op_type for each in (node, *inner)}
    if table.quirks.lacks_data_dependent_sizes and not operators.isdisjoint(_DATA_DEPENDENT):
        return _SIZED_BY_DATA
    nodes, inputs = graph.gather([index], data)
    outputs = [name for name in node.output if name]
    for name in (*(x for x in graph.reads[index] if x in data), *outputs):
        if lack := _lacking_type(graph.types.get(name), name in data or name in graph.outputs):
            return f"works on {lack}, which TensorRT lacks"
    part = graph.extract(nodes, inputs, outputs)
    unranked = [x.name for x in part.graph.input if not x.type.tensor_type.HasField("shape")]
    reasons = []
    for rank in _RANKS if unranked else (0,):
        copy = onnx.ModelProto()
        copy.CopyFrom(part)
        workarounds = Workarounds(options.operators_to_split(table), state_channels=True)
        try:
            legalized = legalize(
                copy, dict.fromkeys(unranked, rank), _LABEL, options.precision, workarounds
            )
            parsed = ParsedNetwork(legalized.data, model.content.path)
        except (BuildError, UnsupportedError, LibraryError) as error:
            logger.debug("%s: %s", graph.describe(index), error)
            reasons.append(_in_plain_words(error, node))
        else:
            if obstacle := turing.find_obstacle(parsed, options):
                return obstacle[1]
            return _SIZED_BY_DATA if any(each.is_shape_tensor for each in parsed.inputs) else ""
    return reasons[0]


def _lacking_type(declared: onnx.TypeProto | None, is_io: bool) -> str:
    """What a value is, if TensorRT has no such thing."""
    if declared is None or (kind := declared.WhichOneof("value")) is None:
        return ""
    if kind != "tensor_type":
        return f"a value of the {kind.removesuffix('_type')} type"
    if not (element := declared.tensor_type.elem_type):
        return ""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
    if dtype.kind in "Oc":
        return "strings" if dtype.kind == "O" else dtype.name
    return dtype.name if is_io and not dtypes.is_known(dtype) else ""


def _in_plain_words(error: Exception, node: onnx.NodeProto) -> str:
    """What follows the node's name in a sentence."""
    text = str(error).strip()
    if not isinstance(error, LibraryError):
        if not (ours := re.match(rf"(.*?) of {_LABEL}(?:, from .*?\),)? (.*)", text, re.DOTALL)):
            return text
        subject, clause = ours.groups()
        if subject.startswith(("'", '"')):
            return f"works on {subject}, which {clause}"
        is_inner = any(reading.graphs_of(node)) and node.op_type not in subject
        return f"holds {subject}, which {clause}" if is_inner else clause
    reason = re.sub(r"^node \d+ .*?\): ", "", text.partition("\n")[0])
    if reason == "false" or re.search("[Pp]lugin|No importer|^Op type", reason):
        return "is an operator that TensorRT lacks"
    if quoted := re.search(r'&& "(.*)"', reason):  # the message of a failed assertion
        reason = quoted[1]
    if re.search(r"::|->|[=!]= |&&|\|\||^Invalid Node", reason):  # C++, and no sentence
        return "has types, shapes or attributes that TensorRT does not take"
    return f"is refused by TensorRT ({reason.removeprefix('Assertion failed: ').rstrip('.!')})"


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Without this thread's warnings about the pieces, which are no part of any engine."""
    thread, log = threading.get_ident(), logging.getLogger("trtcy.tensorrt")

    def passes(record: logging.LogRecord) -> bool:
        return record.thread != thread or log.isEnabledFor(logging.DEBUG)

    log.addFilter(passes)
    try:
        yield
    finally:
        log.removeFilter(passes)
