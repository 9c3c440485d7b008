"""Lets an engine read and write channels-last tensors where they are, as contiguous NHWC ones."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

TO_MEMORY, FROM_MEMORY = (0, 2, 3, 1), (0, 3, 1, 2)


def holds(tensor: Any) -> bool:
    """Whether it is channels-last, and not also contiguous."""
    is_other = tensor.ndim == 4 and not tensor.is_contiguous()
    return is_other and bool(tensor.is_contiguous(memory_format=torch.channels_last))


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
