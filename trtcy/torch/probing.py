"""Finds the operators of a refused part that the exporter or TensorRT's parser lacks."""

from collections.abc import Hashable

import torch

from trtcy.cache import Cache
from trtcy.torch import lowering, precision, support
from trtcy.torch._module_state import WeightTable
from trtcy.torch.arguments import Arguments
from trtcy.torch.nodes import Node, name_of
from trtcy.torch.stand_ins import FloatHistory
from trtcy.torch.subgraph import Subgraph, in_order
from trtcy.torch.tracing import Request, first_lines, trace

_LABEL = "it"


def find_refused(part: Subgraph, cache: Cache) -> dict[Hashable, str]:
    """The reason for each kind of node that is refused. It bisects one node of each kind."""
    analysis, found = part.analysis, {}
    samples = {analysis.kind(node): node for node in part.nodes if analysis.parent(node) is None}
    chosen = set(samples.values())

    def search(nodes: list[Node]) -> None:
        if not nodes or (reason := _refusal(part, nodes, cache)) is None:
            return
        if len(nodes) == 1:
            found[analysis.kind(nodes[0])] = f"{name_of(nodes[0])} is refused: {reason}"
        else:
            search(nodes[: len(nodes) // 2])
            search(nodes[len(nodes) // 2 :])

    search([node for node in part.nodes if node in chosen])
    return found


def _refusal(part: Subgraph, chosen: list[Node], cache: Cache) -> str | None:
    """Why these nodes, taken out of the part, cannot be exported and parsed. Nothing runs."""
    analysis = part.analysis
    nodes = [at for at in part.nodes if at in chosen or analysis.parent(at) in chosen]
    probe = Subgraph(analysis, nodes, [], part.inputs)
    probe.outputs = [node for node in nodes if analysis.facts[node].layout]
    device = probe.layout((probe.outputs + probe.written)[0]).device

    def example(node: Node) -> object:
        if (layout := analysis.facts[node].layout) is None:
            return analysis.facts[node].number
        return torch.empty(
            in_order(layout.example, layout.order), dtype=layout.dtype, device=device
        )

    module = probe.functional(list(map(example, probe.weights)))
    examples = list(map(example, probe.arguments))
    examples += [torch.stack(list(map(example, probe.counters)))] if probe.counters else []
    arguments = Arguments(lambda: module.forward, tuple(examples), {})
    table, kind = WeightTable(module), device.type
    autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    request = Request(
        module,
        None,
        _LABEL,
        table,
        arguments,
        table.weights(),
        device,
        autocast,
        False,
        False,
        FloatHistory(),
        list,  # the examples hold no values, and a result's strides do not matter here
    )
    try:
        shapes = [each.shape for each in arguments.tensors]
        traced = trace(request, shapes, arguments.declared(probe.dynamic_shapes()))
        graph = lowering.lower(traced, request, cache)
        build = precision.build_options(graph, traced.tf32)
        support.require(graph.SerializeToString(), build, cache, _LABEL)
    except Exception as error:  # torch's own have no common base
        return first_lines(error)
    return None
