"""Keeps convolutions from TensorRT-RTX's kernels for narrow groups.

In an engine with dynamic shapes, those of a RegNet give wrong results, or fault the GPU. So
neighbouring groups are merged, with zeros for the weights between them.
"""

import functools
import math

import numpy
import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.lowerings.lowering import Lowering, Results, apply

_LEAST_CHANNELS = 32  # of a group


def widen_groups(model: ir.Model, label: str, keep_weights: bool) -> None:
    """For each convolution whose groups have a few channels, but more than one."""
    if analysis.has_fixed_inputs(model.graph):
        return
    for node in list(filter(_has_narrow_groups, model.graph.all_nodes())):
        apply(node, functools.partial(_merged, keep_weights=keep_weights), model, label)


def _has_narrow_groups(node: ir.Node) -> bool:
    if analysis.operator(node) != "Conv" or analysis.attribute(node, "group", 1) == 1:
        return False
    shape = analysis.static_shape(weight := node.inputs[1])
    return (
        len(shape) > 2
        and all(shape)
        and 1 < shape[1] < _LEAST_CHANNELS
        and analysis.operator(weight.producer()) != "DequantizeLinear"
    )


def _merged(new: Lowering, keep_weights: bool) -> Results:
    x, weight, *bias = new.inputs
    new.take(*new.node.attributes)
    (filters, channels, *kernel), groups = analysis.static_shape(weight), new.get("group")
    counts = (n for n in range(2, groups) if groups % n == 0 and n * channels >= _LEAST_CHANNELS)
    count = next(counts, groups)
    if keep_weights or (values := analysis.known_values(weight)) is None:
        wider = _block_diagonal(new, weight, groups, count)
    else:  # TensorRT would compute it at each call
        own = numpy.arange(filters) // (filters // groups) % count  # each filter's group's place
        blocks = numpy.zeros((filters, count, channels, *kernel), values.dtype)
        blocks[numpy.arange(filters), own] = values
        wider = new.constant(blocks.reshape(filters, -1, *kernel), values.dtype)
    return new.again([x, wider, *bias], group=groups // count)


def _block_diagonal(new: Lowering, weight: ir.Value, groups: int, count: int) -> ir.Value:
    """Rows that are one block too long each start a block later, once they are cut anew.

    A mask would be simpler, but would be one more weight for a refit to give.
    """
    filters, channels, *kernel = shape = analysis.static_shape(weight)
    block = math.prod(shape) // groups
    rows = new.pad(new.reshape(weight, groups, block), [0, 0, 0, count * block])
    square = new.slice(new.reshape(rows, groups // count, -1), 1, end=count * count * block)
    by_filter = new.transpose(new.reshape(square, groups, count, filters // groups, -1), 0, 2, 1, 3)
    return new.reshape(by_filter, filters, count * channels, *kernel)
