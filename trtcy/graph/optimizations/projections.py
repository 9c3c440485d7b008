"""Lets TensorRT's fused attention read its query, key and value where their products leave them.

It does so only if each is a product of its own with no bias, no scale and no other change of shape
than into heads. Otherwise it copies all three. So the scale goes into the weights, and the bias
becomes one more row of them, which meets a column of ones beside the input.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy
import onnx_ir as ir

from trtcy.arrays.borrow import Array
from trtcy.graph import analysis
from trtcy.graph.lowerings import lower_node
from trtcy.graph.lowerings.lowering import Lowering, Results
from trtcy.graph.optimizations.pictures import VECTOR

_BY_HEAD, _BY_HEAD_TRANSPOSED = (0, 2, 1, 3), (0, 2, 3, 1)
_RESHAPES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_SELECTIONS = ("Gather", "Slice", "Split")
_ON_SCORES = ("Add", "Cast", "Div", "Mul", "Where")
_ON_WEIGHTS = ("Cast", "Identity", "Where")
_MOST_ON_SCORES = 6


class _Projection(NamedTuple):
    """`result` is `x @ weight + bias` as heads, in `order`. `values` are those on the way to it."""

    result: ir.Value
    order: tuple[int, ...]
    x: ir.Value
    weight: Array
    bias: Array
    values: list[ir.Value]


def separate_projections(softmax: ir.Node, model: ir.Model, label: str) -> None:
    """For attention of fixed shapes, whose operands come straight from constant weights."""
    if not ((weighting := _product_after(softmax)) and (scores := _product_before(softmax))):
        return
    orders = _BY_HEAD, _BY_HEAD_TRANSPOSED, _BY_HEAD
    found = list(filter(None, map(_projection, [*scores.inputs, weighting.inputs[1]], orders)))
    if len({each.result for each in found}) < len(orders) or _has_other_readers(found):
        return
    if all(len(each.values) <= 3 and not each.bias.any() for each in found):  # in that form already
        return
    with_ones: dict[ir.Value, ir.Value] = {}
    for each in found:
        node = each.result.producer()
        assert node is not None
        lower_node(node, functools.partial(_as_product, each, with_ones), model, label)
    model.graph.sort()


def _as_product(found: _Projection, with_ones: dict[ir.Value, ir.Value], new: Lowering) -> Results:
    new.take(*new.unread)
    x, dtype = found.x, found.result.dtype
    assert dtype is not None
    if x not in with_ones:
        ones = numpy.ones([*analysis.static_shape(x)[:-1], VECTOR])
        with_ones[x] = new.add("Concat", x, new.constant(ones, dtype.numpy()), axis=-1)
    rows = numpy.pad(numpy.vstack([found.weight, found.bias]), [(0, VECTOR - 1), (0, 0)])
    product = new.add("MatMul", with_ones[x], new.constant(rows, dtype.numpy()))
    shape = numpy.take(analysis.static_shape(found.result), numpy.argsort(found.order))
    return [new.transpose(new.reshape(product, *shape.tolist()), *found.order)]


def _product_before(node: ir.Node | None, depth: int = _MOST_ON_SCORES) -> ir.Node | None:
    """The product of queries and keys, past any scale and mask."""
    for value in node.inputs if node and depth else ():
        if analysis.operator(source := value and value.producer()) == "MatMul":
            return source
        if analysis.operator(source) in _ON_SCORES and (
            found := _product_before(source, depth - 1)
        ):
            return found
    return None


def _product_after(node: ir.Node) -> ir.Node | None:
    for reader in node.outputs[0].consumers():
        if analysis.operator(reader) == "MatMul" and reader.inputs[0] is node.outputs[0]:
            return reader
        if analysis.operator(reader) in _ON_WEIGHTS and (found := _product_after(reader)):
            return found
    return None


def _has_other_readers(found: list[_Projection]) -> bool:
    """Such as a cache, for which the old products would have to stay."""
    inner = {value for each in found for value in each.values if value is not each.result}
    known = {value.producer() for each in found for value in each.values}
    readers = {node for value in inner for node in value.consumers() if node.op_type != "Shape"}
    is_live = (any(map(analysis.is_read, node.outputs)) for node in readers - known)
    return any(value.is_graph_output() for value in inner) or any(is_live)


def _projection(result: ir.Value | None, order: tuple[int, ...]) -> _Projection | None:
    if result is None or not _is_fixed(result) or len(analysis.static_shape(result)) != 4:
        return None
    value, scale = result, 1.0
    steps: list[ir.Value] = []
    while (node := value.producer()) is not None and _is_fixed(value):
        factor = analysis.known_values(node.inputs[1]) if analysis.operator(node) == "Mul" else None
        if factor is not None and factor.size == 1:
            scale *= factor.item()
        elif analysis.operator(node) not in (*_RESHAPES, *_SELECTIONS, "Transpose"):
            break
        if node.inputs[0] is None or not (value.dtype and value.dtype.is_floating_point()):
            return None
        steps.insert(0, value)
        value = node.inputs[0]
    if not steps or len(steps[-1].producer().outputs) > 1 or not (dense := _dense(value)):
        return None
    x, weight, bias, products = dense
    if x.dtype != result.dtype or x.dtype.bitwidth != 16 or not _is_fixed(x):
        return None
    if (columns := _columns(value, steps, order)) is None:
        return None
    weight, bias = (scale * each[..., columns].astype("float32") for each in (weight, bias))
    return _Projection(result, order, x, weight, bias, products + steps)


def _dense(value: ir.Value) -> tuple[ir.Value, Array, Array, list[ir.Value]] | None:
    """The input, weight and bias of the dense layer that gives a value, and its results."""
    node, values = value.producer(), [value]
    bias: Array | None = numpy.zeros(1)
    if analysis.operator(node) == "Add":
        product, addend = sorted(
            node.inputs, key=lambda each: analysis.known_values(each) is not None
        )
        node, bias, values = product.producer(), analysis.known_values(addend), [product, value]
        if analysis.operator(node) != "MatMul":
            return None
    elif node is None or not analysis.is_plain_product(node):
        return None
    x, matrix, *addends = filter(None, node.inputs)
    weight, bias = (
        analysis.known_values(matrix),
        analysis.known_values(addends[0]) if addends else bias,
    )
    if weight is None or bias is None or weight.ndim != 2 or bias.ndim > 1:
        return None
    weight = weight.T if analysis.attribute(node, "transB") else weight
    return x, weight, numpy.broadcast_to(bias, weight.shape[1:]), values


def _columns(product: ir.Value, steps: list[ir.Value], order: tuple[int, ...]) -> Array | None:
    """Which of a product's columns the steps make heads of, if they leave its rows as they are.

    Exporters spell that in many ways, so it takes each element's position through the steps.
    """
    shape = analysis.static_shape(product)
    if not 0 < math.prod(shape or [0]) < 2**31:
        return None
    positions: Array = numpy.arange(math.prod(shape), dtype="int32").reshape(shape)
    for value in steps:
        if (moved := _moved(positions, value)) is None:
            return None
        positions = moved
    rows = positions.transpose(numpy.argsort(order))
    rows = rows.reshape(math.prod(rows.shape[:2]), -1)
    starts = numpy.arange(0, math.prod(shape), shape[-1], dtype="int32")[:, None]
    is_by_row = len(rows) == len(starts) and rows[0].max() < shape[-1]
    return rows[0] if is_by_row and (rows - starts == rows[0]).all() else None


def _moved(x: Array, value: ir.Value) -> Any:
    """What the node that gives `value` makes of an array; `None` if that is not known."""
    node, shape = value.producer(), analysis.static_shape(value)
    given: list[Any] = [analysis.constant(each) for each in node.inputs[1:]]
    axis = analysis.attribute(node, "axis", 0)
    if node.op_type == "Transpose":
        return x.transpose(analysis.attribute(node, "perm"))
    if node.op_type == "Split":
        sizes = [analysis.static_shape(each)[axis] for each in node.outputs]
        return numpy.split(x, numpy.cumsum(sizes), axis)[value.index()]
    if node.op_type not in _SELECTIONS:
        return x.reshape(shape)
    if not given or any(each is None for each in given):
        return None
    if node.op_type == "Gather":
        return x.take(given[0], axis)
    axes, strides = [*given[2:], None, None][:2]
    cuts = [slice(None)] * x.ndim
    for at, (start, end) in enumerate(zip(*given[:2], strict=True)):
        cuts[at if axes is None else axes[at]] = slice(
            start, end, None if strides is None else strides[at]
        )
    return x[*cuts]


def _is_fixed(value: ir.Value) -> bool:
    return all(analysis.static_shape(value) or [0])
