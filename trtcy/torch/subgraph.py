"""Copies some nodes of Dynamo's graph into a module of their own."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from trtcy.errors import UnsupportedError
from trtcy.torch import caches, internals, rewrites
from trtcy.torch.nodes import Analysis, Layout, Node, name_of


class Builder:
    """A new graph. `values` has its node for each of the old graph's that it has computed."""

    def __init__(self, analysis: Analysis) -> None:
        self.graph = torch.fx.Graph()
        self.values: dict[Node, Any] = {}
        self.attributes: dict[str, Any] = {}
        self._analysis = analysis
        self._axes: dict[Any, tuple[Any, int]] = {}  # where each symbolic size can be read
        self._tracer = torch.fx.proxy.GraphAppendingTracer(self.graph)

    def take(self, inputs: Sequence[Node]) -> None:
        """Add an argument for each node."""
        for index, node in enumerate(inputs):
            self.give(node, self.graph.placeholder(f"x{index}"))

    def give(self, node: Node, value: Any) -> None:
        """Say which of the new graph's nodes is an input."""
        self.values[node] = value
        layout = self._analysis.facts[node].layout
        for axis, size in enumerate(layout.sizes if layout else ()):
            self._axes.setdefault(size, (value, axis))

    def copy(self, node: Node) -> Any:
        """Add a node as it is."""
        if node.op in ("get_attr", "call_module"):
            self.attributes[node.target] = operator.attrgetter(node.target)(self._analysis.module)
        new = self.values[node] = self.graph.node_copy(node, self.value)
        new.meta, new.type = {}, None
        return new

    def value(self, node: Node) -> Any:
        """A node's value. A size, or a view that an engine has not given, is computed now."""
        if node not in self.values:
            facts = self._analysis.facts[node]
            if isinstance(facts.size, tuple):
                sizes = [self._size(each) for each in facts.size]
                self.values[node] = self.graph.call_function(torch.Size, (sizes,))
            elif facts.size is not None:
                self.values[node] = self._size(facts.size)
            elif facts.writes:
                self.values[node] = self.value(facts.base)
            else:
                self.copy(node)
        return self.values[node]

    def finish(self, result: Any, name: str) -> Any:
        """The module that returns `result`, which is made of the new graph's nodes."""
        self.graph.output(result)
        return torch.fx.GraphModule(self.attributes, self.graph, name)

    def _size(self, expression: Any) -> Any:
        if isinstance(expression, int):
            return expression
        symbols = {
            symbol: torch.fx.Proxy(self.graph.call_method("size", self._axes[symbol]), self._tracer)
            for symbol in sorted(expression.free_symbols, key=str)
        }
        size = internals.evaluate(expression, symbols)
        return size.node if isinstance(size, torch.fx.Proxy) else size


class Subgraph:
    """Nodes that follow one another, with what passes between them and the rest of the graph.

    Its `outputs` share no memory, with each other or with an input. The views that other nodes
    need are taken from them afterwards, so all tensors alias each other as they do in torch.
    `sources` are earlier tensors, from which it may read sizes.
    """

    def __init__(
        self, analysis: Analysis, nodes: list[Node], wanted: list[Node], sources: Sequence[Node]
    ) -> None:
        self.analysis, self.nodes, self._inside = analysis, nodes, set(nodes)
        facts = analysis.facts
        operands = dict.fromkeys(each for node in nodes for each in node.all_input_nodes)
        self.inputs = [at for at in operands if at not in self._inside and facts[at].size is None]
        sizes = internals.pytree.tree_leaves([facts[each].size for each in operands])
        for symbol in sorted({s for at in sizes for s in getattr(at, "free_symbols", ())}, key=str):
            if not any(self._has_size(each, symbol) for each in self.inputs):
                self.inputs.append(next(at for at in sources if self._has_size(at, symbol)))
        roots = {analysis.root(at, self._inside) for node in nodes for at in facts[node].writes}
        self.written = [each for each in self.inputs if each in roots]
        self.outputs: list[Node] = []
        for node in wanted:
            self._add_output(node)
        self.weights = [each for each in self.inputs if facts[each].is_weight]
        # A decoder has one for each layer. They pass as one tensor, and are written back together.
        self.counters = [each for each in self.written if self._is_counter(each)]
        self.counters = self.counters if len(self.counters) > 1 else []
        self.written = [each for each in self.written if each not in self.counters]
        self.arguments = [
            each
            for each in self.inputs
            if not (facts[each].is_weight or self._is_empty(each) or each in self.counters)
        ]

    def layout(self, node: Node) -> Layout:
        """That of a node which must be a tensor."""
        if (layout := self.analysis.facts[node].layout) is None:
            raise UnsupportedError(f"{name_of(node)} gives no tensor of a known size")
        return layout

    def order(self, node: Node) -> tuple[int, ...]:
        """The axes of an input or an output as an engine has them, if that is not as they are."""
        layout = self.analysis.facts[node].layout
        return layout.order if layout else ()

    def dynamic_shapes(self) -> tuple[dict[int, Any] | None, ...]:
        """Of the arguments of `functional`, as `torch.export` takes them."""
        found: list[dict[int, Any] | None] = []
        for node in self.arguments:
            layout = self.analysis.facts[node].layout
            sizes = in_order(layout.sizes, layout.order) if layout else []
            varying = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
            found.append(dict.fromkeys(varying, torch.export.Dim.AUTO) or None)
        return (*found, None) if self.counters else tuple(found)

    def in_torch(self) -> Any:
        """A module that takes the `inputs`, runs the nodes as they are, and gives the `outputs`."""
        builder = Builder(self.analysis)
        builder.take(self.inputs)
        for node in self.nodes:
            builder.copy(node)
        return builder.finish([builder.value(each) for each in self.outputs], "Part")

    def functional(self, weights: Sequence[Any]) -> Any:
        """The module to export, which has the `weights` as buffers and takes the `arguments`.

        It gives the new contents of the `written` after the `outputs`. Any `counters` come last
        on both sides, stacked. Each tensor passes with its axes in the order of its memory, so it
        is contiguous there and keeps its strides on both sides.
        """
        builder = Builder(self.analysis)
        graph = builder.graph
        given = {node: graph.placeholder(f"x{at}") for at, node in enumerate(self.arguments)}
        stacked = graph.placeholder("counters") if self.counters else None
        for index, node in enumerate(self.counters):
            given[node] = graph.call_function(operator.getitem, (stacked, index))
        cache_writes = {write: at for at in self.written if (write := self._cache_write(at))}
        for index, (node, weight) in enumerate(zip(self.weights, weights, strict=True)):
            builder.attributes[f"w{index}"], given[node] = weight, graph.get_attr(f"w{index}")
        for node in self.inputs:
            if node not in given:  # an engine takes no empty tensor
                layout = self.layout(node)
                settings = {"dtype": layout.dtype, "device": layout.device}
                builder.give(node, graph.call_function(torch.zeros, (layout.sizes,), settings))
                continue
            value = given[node]
            if node in self.written + self.counters and node not in cache_writes.values():
                value = graph.call_method("clone", (value,))
            if order := self.order(node):
                value = graph.call_method("permute", (value, inverse(order)))
            builder.give(node, value)
        for node in self.nodes:
            new = builder.copy(node)
            if node in cache_writes:
                new.op, new.target = "call_function", caches.write
                builder.values[cache_writes[node]] = new
            elif function := rewrites.replacement(node):
                new.op, new.target = "call_function", function
        results = []
        for node in self.outputs + self.written:
            value, order = builder.value(node), self.order(node)
            results.append(graph.call_method("permute", (value, order)) if order else value)
        if self.counters:
            results.append(
                graph.call_function(torch.stack, ([*map(builder.value, self.counters)],))
            )
        return builder.finish(results, "Part")

    def _cache_write(self, cache: Node) -> Node:
        """The one write to an input, if it can be in place: nothing reads what was there before."""
        facts, root = self.analysis.facts, self.analysis.root
        first = next(node for node in self.nodes if cache in node.all_input_nodes)
        writes = [
            node
            for node in self.nodes
            if any(root(each, self._inside) is cache for each in facts[node].writes)
        ]
        if writes != [first] or first.args[0] is not cache or cache in first.args[1:]:
            return None
        return first if caches.is_write(first, self.analysis) else None

    def _is_counter(self, node: Node) -> bool:
        layout = self.layout(node)
        return not layout.sizes and layout.dtype == torch.int64

    def _add_output(self, node: Node) -> None:
        facts = self.analysis.facts[node]
        if node not in self._inside or node in self.outputs:
            return
        if facts.base is None and not facts.is_tuple:
            self.layout(node)
            self.outputs.append(node)
        else:
            for each in [facts.base] if facts.writes else node.all_input_nodes:
                self._add_output(each)

    def _has_size(self, node: Node, symbol: Any) -> bool:
        layout = self.analysis.facts[node].layout
        return layout is not None and symbol in layout.sizes

    def _is_empty(self, node: Node) -> bool:
        layout = self.analysis.facts[node].layout
        return layout is not None and layout.is_static and 0 in layout.sizes


def in_order(sizes: Sequence[Any], order: Sequence[int]) -> list[Any]:
    """The sizes after a `permute`. An empty `order` leaves them."""
    return [sizes[axis] for axis in order or range(len(sizes))]


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """What undoes a `permute`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))
