"""Finds the first tensor at which two runs of a graph part. This imports onnx.

Making every tensor an output would undo the fusions, where TensorRT's faults tend to be. So this
bisects: it runs the graph up to a node, with only what later nodes would read as its outputs.
"""

import bisect
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import onnx

from trtcy.builder.source import OnnxModel
from trtcy.builder.splice import Facts, graphs
from trtcy.builder.weights import OnnxWeights
from trtcy.cli.difference import Difference


@dataclass(frozen=True)
class Divergence:
    """A node, and its result that differs."""

    node: str
    operator: str
    tensor: Difference


def find(
    model: OnnxModel, compare: Callable[[onnx.ModelProto], list[Difference]]
) -> Divergence | None:
    """A node up to which `compare` finds a difference, and before which it finds none."""
    weights = OnnxWeights(model)
    weights.load_side_files()
    whole, nodes = weights.proto, list(weights.proto.graph.node)
    facts = Facts(whole, 0)
    varying = {tensor.name for tensor in model.inputs}  # neither constants nor sizes
    for node in nodes:
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(_reads(node)):
            varying.update(node.output)
    last_read = {name: index for index, node in enumerate(nodes) for name in _reads(node)}
    last_read |= {each.name: len(nodes) for each in whole.graph.output}

    def live(end: int) -> list[str]:
        made = (name for node in nodes[: end + 1] for name in node.output)
        return [n for n in made if n in varying and last_read.get(n, -1) > end and facts.type(n)]

    @functools.cache
    def differences(end: int) -> list[Difference]:
        outputs = [onnx.helper.make_tensor_value_info(n, facts.type(n), None) for n in live(end)]
        return [each for each in compare(_head(whole, end, outputs)) if each.problem]

    ends = [
        index
        for index, node in enumerate(nodes)
        if any(n and n in varying and n in last_read and facts.type(n) for n in node.output)
    ]
    first = bisect.bisect_left(ends, True, key=lambda end: bool(differences(end)))
    if first == len(ends):
        return None
    node = nodes[ends[first]]
    return Divergence(node.name, node.op_type, differences(ends[first])[-1])


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and those of the graphs inside it."""
    for graph in graphs(onnx.GraphProto(node=[node])):
        yield from (name for each in graph.node for name in each.input if name)
        yield from (each.name for each in graph.output)


def _head(whole: onnx.ModelProto, end: int, outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    nodes = whole.graph.node[: end + 1]
    read = {name for node in nodes for name in _reads(node)}
    graph = onnx.GraphProto(
        name=whole.graph.name or "head",
        node=nodes,
        input=[each for each in whole.graph.input if each.name in read],
        output=outputs,
        initializer=[each for each in whole.graph.initializer if each.name in read],
        sparse_initializer=whole.graph.sparse_initializer,
    )
    return onnx.ModelProto(
        ir_version=whole.ir_version,
        producer_name=whole.producer_name,
        opset_import=whole.opset_import,
        functions=whole.functions,
        graph=graph,
    )
