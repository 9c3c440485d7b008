"""Finds what each node of Dynamo's graph does: what it writes and aliases, and where it can run."""

import contextlib
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.multiprocessing.reductions import StorageWeakRef

from trtcy.errors import UnsupportedError
from trtcy.torch import internals, refusals, rewrites
from trtcy.torch.internals import FakeTensor, TorchDispatchMode, pytree
from trtcy.torch.reference import PRODUCTS
from trtcy.torch.tracing import first_lines

Node = Any  # of a `torch.fx.Graph`

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_DTYPES = {
    *(torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool),
}
_INDEXED_WRITES = ("index_add", "index_copy", "index_fill", "index_put", "index_reduce", "scatter")
_SIZED_BY_DATA = "has a size that depends on the data"


@dataclass(frozen=True)
class Layout:
    """Of a node's tensor."""

    dtype: Any
    device: Any
    sizes: tuple[Any, ...]  # each an integer, or a sympy expression
    example: tuple[int, ...]  # the sizes in the call that was traced
    order: tuple[int, ...]  # of the axes in memory; empty if that is their own

    @property
    def is_static(self) -> bool:
        """Whether it has the same shape in each call."""
        return all(isinstance(size, int) for size in self.sizes)


@dataclass
class Facts:
    """What is known of one node."""

    layout: Layout | None = None  # if it is a tensor
    size: Any = None  # a sympy expression or a tuple of them, if it follows from the inputs' sizes
    number: float | None = None  # an example, if it is some other float
    reason: str | None = None  # why it stays in torch
    base: Node = None  # the node whose memory its tensor shares
    writes: list[Node] = field(default_factory=list)
    is_tuple: bool = False
    is_weight: bool = False
    has_product: bool = False


class Analysis:
    """The `facts` of a graph's nodes. It raises `UnsupportedError` if none can be on an engine.

    `inputs` and `result` are the graph's. `nodes` are the others in the order to run them in,
    without the arithmetic on sizes, which is done again wherever it is needed.
    """

    def __init__(self, module: Any, examples: Sequence[Any]) -> None:
        self.module = module
        self.facts: dict[Node, Facts] = {}
        *nodes, output = module.graph.nodes
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        self.result = output.args[0]
        _check_whole(nodes, examples)
        self._symbols = {
            size for node in self.inputs if (layout := _layout(node)) for size in layout.sizes
        }
        self._after_data: set[Node] = set()  # what follows a number that was read from a tensor
        with torch.no_grad(), contextlib.ExitStack() as stack:
            regions: dict[Node, contextlib.ExitStack] = {}
            for node in nodes:
                if node.target is internals.enter_autocast:
                    regions[node] = stack.enter_context(contextlib.ExitStack())
                    regions[node].enter_context(torch.autocast(*node.args[:3], False))
                elif node.target is internals.exit_autocast and node.args[0] in regions:
                    regions[node.args[0]].close()
                self.facts[node] = self._examine(node)

        written = {self.root(each) for facts in self.facts.values() for each in facts.writes}
        for node, example in zip(self.inputs, examples, strict=True):
            facts = self.facts[node]
            stays = isinstance(example, torch.nn.Parameter) or internals.is_static_input(example)
            is_static = facts.layout is not None and facts.layout.is_static
            facts.is_weight = stays and is_static and node not in written
        rest = [at for at in nodes if at.op != "placeholder" and self.facts[at].size is None]
        early = self._from_floats(rest) | {at for at in rest if at.target is internals.log_usage}
        self.nodes = sorted(rest, key=lambda node: node not in early)

    def root(self, node: Node, within: Any = None) -> Node:
        """The first node with the memory of this one, going back only through those `within`."""
        while (within is None or node in within) and (base := self.facts[node].base) is not None:
            node = base
        return node

    def kind(self, node: Node) -> Hashable:
        """Equal for the nodes that the exporter and TensorRT are likely to treat alike."""

        def operand(each: Node) -> Any:
            layout = self.facts[each].layout
            return layout and f"{layout.dtype} {len(layout.sizes)} {layout.is_static}"

        return node.target, repr(map_arg((node.args, node.kwargs), operand))

    def parent(self, node: Node) -> Node:
        """The node of the tuple from which this one takes an item, or `None`."""
        is_item = node.target is operator.getitem and node.args[0] in node.all_input_nodes
        return node.args[0] if is_item and self.facts[node.args[0]].is_tuple else None

    def _examine(self, node: Node) -> Facts:
        value, tensors = _value(node), _tensors(node)
        facts = Facts(_layout(node), is_tuple=bool(tensors) and not torch.is_tensor(value))
        if node.meta.get("unbacked_bindings") or self._after_data & set(node.all_input_nodes):
            self._after_data.add(node)
        else:
            facts.size = self._size(value)
        if isinstance(value, torch.SymFloat) and facts.size is None:
            facts.number = value.node.hint
        if node.op == "placeholder" or facts.size is not None:
            return facts

        parent = self.parent(node)
        if torch.is_tensor(value):
            facts.base = next(iter(_sharing(parent or node, [value])), None)
        if parent is not None:
            facts.reason = self.facts[parent].reason
        elif reason := self._obstacle(node) or self._run(node, facts):
            facts.reason = f"{name_of(node)} {reason}"
        return facts

    def _size(self, value: Any) -> Any:
        if isinstance(value, torch.Size):
            sizes = tuple(at if isinstance(at, int) else self._size(at) for at in value)
            return None if None in sizes else sizes
        is_size = isinstance(value, _SYMBOLIC) and value.node.expr.free_symbols <= self._symbols
        return value.node.expr if is_size else None

    def _obstacle(self, node: Node) -> str | None:
        """What is in the way that shows without running the node."""
        tensors, operands = _tensors(node), node.all_input_nodes
        is_call = node.op in ("call_function", "call_method")
        if not is_call or isinstance(node.target, internals.HigherOrderOperator):
            return "is no plain operator"
        if not tensors and node.target is not operator.setitem:
            return "gives no tensor"
        if "as_strided" in name_of(node):
            return "depends on the layout of a tensor's memory"
        for each in operands:
            tensors += _tensors(each)
            facts = self.facts[each]
            is_known = facts.size is not None or facts.number is not None
            if not is_known and not torch.is_tensor(_value(each)):
                return "takes a number that is neither a float nor a size of the graph's inputs"
        if any(_example(size) is None for each in tensors for size in each.shape):
            return _SIZED_BY_DATA
        for dtype in {each.dtype for each in tensors} - _DTYPES:
            return f"works on {str(dtype).removeprefix('torch.')}, which TensorRT lacks"
        devices = {each.device for each in tensors}
        if len(devices) > 1 or devices.pop().type not in ("cpu", "cuda"):
            return "is not on the CPU alone or on one GPU"
        return None

    def _run(self, node: Node, facts: Facts) -> str | None:
        """Run the node on fake tensors, to see its operators."""
        args, kwargs = map_arg((node.args, node.kwargs), _value)
        operands = [each for at in node.all_input_nodes for each in _tensors(at)]
        mode, recorder = (operands + _tensors(node))[0].fake_mode, _Recorder(node, operands)
        try:
            with torch.inference_mode(False), torch.no_grad(), mode, recorder:
                if node.op == "call_method":
                    getattr(args[0], node.target)(*args[1:], **kwargs)
                else:
                    node.target(*args, **kwargs)
        except _Stays as error:
            return str(error)
        except Exception as error:
            return f"cannot be traced ({first_lines(error)})"
        facts.writes, facts.has_product = _sharing(node, recorder.written), recorder.has_product
        value = _value(node)
        if facts.writes and facts.base is not None:
            facts.base = next((at for at in facts.writes if _value(at) is value), None)
            if facts.base is None:
                return "gives a view of what it writes"
        return "writes several tensors" if facts.writes and facts.is_tuple else None

    def _from_floats(self, nodes: list[Node]) -> set[Node]:
        """Dynamo passes a float in a tensor. The nodes that unpack it need not split a part."""
        found = {
            node
            for node in self.inputs
            if all(self.facts.get(user, Facts()).number is not None for user in node.users)
        }
        for node in nodes:
            given = (at in found or self.facts[at].size is not None for at in node.all_input_nodes)
            if self.facts[node].number is not None and all(given):
                found.add(node)
        return found


def name_of(node: Node) -> str:
    """That of its operator."""
    return str(getattr(node.target, "__name__", node.target))


class _Stays(Exception):
    """Why a node stays in torch."""


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Sees the operators of one node, and stops at one that an engine must not run."""

    def __init__(self, node: Node, operands: list[Any]) -> None:
        super().__init__()
        self.written: list[Any] = []
        self.has_product = False
        self._is_rewritten = rewrites.replacement(node) is not None
        self._operands = operands

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = internals.operator_name(function), kwargs or {}
        given = refusals.named_arguments(function, args, kwargs)
        if function.namespace not in ("aten", "prim", "prims"):
            raise _Stays("is a custom operator")
        if refusals.is_random(function, given):
            raise _Stays("is random, and draws from torch's generator")
        if torch.Tag.data_dependent_output in function.tags:
            raise _Stays("reads a tensor's value on the host")
        if any(word in name for word in _INDEXED_WRITES) and not self._is_rewritten:
            raise _Stays("writes at indices, which TensorRT does not check")
        if refusals.updates_statistics(given):
            if not self._is_rewritten:
                raise _Stays("updates running statistics")
            self.written += given["running_mean"], given["running_var"]
        for declared in internals.schema(function).arguments:
            if declared.alias_info is not None and declared.alias_info.is_write:
                self.written += filter(torch.is_tensor, pytree.tree_leaves(given[declared.name]))
        if torch.Tag.inplace_view in function.tags and any(args[0] is at for at in self._operands):
            raise _Stays("changes a tensor's shape in place")
        self.has_product |= any(word in name for word in PRODUCTS) and "sample" not in name
        return function(*args, **kwargs)


def _check_whole(nodes: list[Node], examples: Sequence[Any]) -> None:
    """Refuse a graph whose example values do not tell how its tensors share memory."""
    for example in filter(torch.is_tensor, examples):
        if type(example) not in (torch.Tensor, torch.nn.Parameter, FakeTensor):
            raise UnsupportedError(f"the graph takes a {type(example).__name__}")
    for node in nodes:
        operands = [each for at in node.all_input_nodes for each in _tensors(at)]
        for tensor in _tensors(node):
            if type(tensor) is not FakeTensor or tensor.layout != torch.strided or tensor.is_nested:
                raise UnsupportedError(f"{name_of(node)} gives a tensor that is not plain")
            is_new = node.op != "placeholder" and all(tensor is not each for each in operands)
            if is_new and tensor.grad_fn is not None:
                raise UnsupportedError("the graph needs a gradient")
        if _changes_layout(node):
            raise UnsupportedError(f"{name_of(node)} changes a tensor's shape in place")


def _changes_layout(node: Node) -> bool:
    """Such a node has changed the example values of earlier ones too."""
    name = name_of(node).partition(".")[0]
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return "set_data" in name or any(torch.Tag.inplace_view in each.tags for each in overloads)


def _value(node: Node) -> Any:
    return node.meta.get("example_value")


def _tensors(node: Node) -> list[Any]:
    return list(_leaves(_value(node)))


def _leaves(value: Any) -> Iterator[Any]:
    if torch.is_tensor(value):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _leaves(each)


def _sharing(node: Node, tensors: list[Any]) -> list[Node]:
    """The operands of a node that share memory with one of these."""
    storages = {StorageWeakRef(each.untyped_storage()) for each in tensors}
    return [
        each
        for each in node.all_input_nodes
        if torch.is_tensor(value := _value(each))
        and StorageWeakRef(value.untyped_storage()) in storages
    ]


def _example(size: Any) -> Any:
    """`None` for a size that depends on the data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _layout(node: Node) -> Layout | None:
    if not torch.is_tensor(tensor := _value(node)):
        return None
    example, strides = tuple(map(_example, tensor.shape)), tuple(map(_example, tensor.stride()))
    if None in example or None in strides:
        return None
    sizes = [size if isinstance(size, int) else size.node.expr for size in tensor.shape]
    sizes = [size if getattr(size, "free_symbols", None) else int(size) for size in sizes]
    steps = [stride for stride, size in zip(strides, example, strict=True) if size > 1]
    is_ordered = 0 in steps or steps == sorted(steps, reverse=True)
    order = () if is_ordered else sorted(range(tensor.ndim), key=lambda axis: -strides[axis])
    return Layout(tensor.dtype, tensor.device, tuple(sizes), example, tuple(order))
