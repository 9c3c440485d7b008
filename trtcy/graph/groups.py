"""Keeps convolutions from TensorRT-RTX's kernels for narrow groups.

In an engine with dynamic shapes, those of a RegNet give wrong results, or fault the GPU. So
neighbouring groups are merged, with zeros for the weights between them.
"""

import numpy
import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement, replace

_LEAST_CHANNELS = 32  # of a group


def widen_groups(model: ir.Model, label: str) -> None:
    """For each convolution whose groups have a few channels, but more than one."""
    if analysis.has_fixed_inputs(model.graph):
        return
    for node in list(filter(_has_narrow_groups, model.graph.all_nodes())):
        replace(node, _merged, model, label)


def _has_narrow_groups(node: ir.Node) -> bool:
    if analysis.operator(node) != "Conv" or analysis.attribute(node, "group", 1) == 1:
        return False
    x, weight = node.inputs[:2]
    shape = analysis.static_shape(weight)
    return (
        x.dtype is not None
        and len(shape) > 2
        and all(shape)
        and 1 < shape[1] < _LEAST_CHANNELS
        and analysis.operator(weight.producer()) != "DequantizeLinear"
    )


def _merged(new: Replacement) -> Outputs:
    x, weight, *bias = new.inputs
    (filters, channels, *kernel), groups = analysis.static_shape(weight), new.get("group")
    counts = (n for n in range(2, groups) if groups % n == 0 and n * channels >= _LEAST_CHANNELS)
    count = next(counts, groups)
    own = numpy.arange(filters) // (filters // groups) % count  # each filter's place in its group
    mask = own[:, None] == numpy.arange(count * channels) // channels
    mask, repeats = mask.reshape(*mask.shape, *[1] * len(kernel)), [1, count, *[1] * len(kernel)]
    if (values := analysis.known_values(weight)) is None:
        tiled = new.add("Tile", weight, new.constant(repeats))
        wider = new.add("Mul", tiled, new.constant(mask, x.dtype.numpy()))
    else:
        wider = new.constant(numpy.tile(values, repeats) * mask, values.dtype)
    return new.again([x, wider, *bias], group=groups // count)
