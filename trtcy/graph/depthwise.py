"""Keeps TensorRT-RTX from giving one depthwise convolution the kernel that it made for another.

In an engine with dynamic shapes, the kernels that it compiles for a float32 depthwise convolution
are looked up by the shapes of the input and the result. So where a 3 x 3 and a 5 x 5 filter work on
like shapes, as in EfficientNet, one of them is wrong. Zeros around the smaller make them alike.
"""

import collections
import functools

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.analysis import attribute
from trtcy.graph.replacement import Outputs, Replacement, replace


def equalize_filters(model: ir.Model, label: str) -> None:
    """Give each depthwise convolution the largest filter of those that work on its shapes."""
    if analysis.has_fixed_inputs(model.graph):
        return
    alike: dict[object, list[ir.Node]] = collections.defaultdict(list)
    for node in filter(_is_depthwise, model.graph.all_nodes()):
        sizes = analysis.static_shape(node.inputs[0])[2:]
        strides = tuple(attribute(node, "strides", (1, 1)))
        alike[node.inputs[1].shape[0], tuple(sizes), strides].append(node)
    for nodes in alike.values():
        largest = [max(node.inputs[1].shape[axis] for node in nodes) for axis in (2, 3)]
        for node in nodes:
            replace(node, functools.partial(_padded, largest=largest), model, label)


def _is_depthwise(node: ir.Node) -> bool:
    """In two dimensions and in float32, with its padding spelled out."""
    if analysis.operator(node) != "Conv" or node.inputs[0].dtype != ir.DataType.FLOAT:
        return False
    shape = analysis.static_shape(node.inputs[1])
    return (
        len(shape) == 4
        and all(shape)
        and shape[1] == 1 < attribute(node, "group", 1)
        and attribute(node, "auto_pad", "NOTSET") == "NOTSET"
        and analysis.operator(node.inputs[1].producer()) != "DequantizeLinear"
    )


def _padded(new: Replacement, largest: list[int]) -> Outputs:
    x, weight, *bias = new.inputs
    extra = [size - own for size, own in zip(largest, weight.shape[2:], strict=True)]
    if not any(extra):
        return None
    before, after = [each // 2 for each in extra], [each - each // 2 for each in extra]
    steps = [*new.get("dilations", (1, 1))] * 2
    pads = zip(new.get("pads", [0] * 4), before + after, steps, strict=True)
    return new.again(
        [x, new.pad(weight, [0, 0, *before, 0, 0, *after]), *bias],
        kernel_shape=largest,
        pads=[own + more * step for own, more, step in pads],
    )
