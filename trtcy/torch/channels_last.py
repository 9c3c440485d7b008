"""Lets an engine read and write channels-last tensors where they are, as contiguous NHWC ones."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

TO_MEMORY, FROM_MEMORY = (0, 2, 3, 1), (0, 3, 1, 2)


def holds(tensor: Any) -> bool:
    """Whether it is channels-last and not also contiguous. It adds no guard to a fake tensor."""
    if tensor.ndim != 4:
        return False
    sizes, strides = (list(map(_example, each)) for each in (tensor.shape, tensor.stride()))
    if None in sizes:
        return False
    _, channels, height, width = sizes
    dense = height * width * channels, 1, width * channels, channels
    steps = zip(sizes, strides, dense, strict=True)
    return bool(channels > 1 and height * width > 1 and all(n == 1 or a == b for n, a, b in steps))


def empty_like(tensor: Any, shape: Sequence[int]) -> Any:
    """Of another shape, and channels-last if `tensor` is."""
    layout = torch.channels_last if holds(tensor) else torch.contiguous_format
    return torch.empty(shape, dtype=tensor.dtype, device=tensor.device, memory_format=layout)


def permuted(tensors: list[Any], positions: Collection[int], order: Sequence[int]) -> list[Any]:
    """With views in the place of some."""
    return [each.permute(order) if at in positions else each for at, each in enumerate(tensors)]


def transpose_ends(graph: Any, inputs: Collection[int], outputs: Collection[int]) -> None:
    """Have those inputs and outputs of an `onnx_ir` graph be in the order of their memory."""
    import onnx_ir as ir

    def in_memory(value: Any) -> Any:
        shape = value.shape and ir.Shape([value.shape[axis] for axis in TO_MEMORY])
        return ir.val(f"{value.name} in memory", value.dtype, shape)

    for index in inputs:
        if (old := graph.inputs[index]).uses():
            new, turned = in_memory(old), ir.val(f"{old.name} by channel", old.dtype, old.shape)
            old.replace_all_uses_with(turned, replace_graph_outputs=True)
            graph.inputs[index] = new
            graph.insert_before(
                graph[0], ir.node("Transpose", [new], {"perm": FROM_MEMORY}, outputs=[turned])
            )
    for index in outputs:
        new = in_memory(old := graph.outputs[index])
        new.name = f"{new.name} {index}"
        graph.append(ir.node("Transpose", [old], {"perm": TO_MEMORY}, outputs=[new]))
        graph.outputs[index] = new


def _example(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) else size
