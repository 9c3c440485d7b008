"""A write of one position of a cache, as an operator that an engine does in place."""

from typing import TYPE_CHECKING, Any

import torch

from trtcy.torch import rewrites

if TYPE_CHECKING:
    from trtcy.torch.nodes import Analysis

DEVICES = ("cuda",)  # on the CPU path, ONNX Runtime would copy the cache all the same


def is_write(node: Any, analysis: "Analysis") -> bool:
    """Whether a node of Dynamo's graph is one."""
    if rewrites.replacement(node) is not rewrites.index_copy_ or len(node.args) != 4:
        return False
    cache, index = (analysis.facts[node.args[at]].layout for at in (0, 2))
    assert cache is not None and index is not None
    return (
        cache.device.type in DEVICES
        and len(cache.sizes) == 4
        and not cache.order
        and node.args[1] in (2, -2)
        and index.sizes == (1,)  # several positions need not follow one another
    )


def write(cache: Any, dim: int, index: Any, source: Any) -> Any:
    """The new contents, for the arguments of `index_copy_`."""
    return torch.ops.trtcy.write_cache(cache, source, index.expand(cache.shape[0]))


def is_in(program: Any) -> bool:
    """Whether an exported program has the operator."""
    return any(node.target is OPERATOR for node in program.graph.nodes)


def in_onnx(cache: Any, update: Any, starts: Any) -> Any:
    """The operator's translation."""
    from onnxscript.onnx_opset import opset24

    return opset24.TensorScatter(cache, update, starts, axis=2)


def _in_torch(cache: Any, update: Any, starts: Any) -> Any:
    return rewrites.index_copy_(cache.clone(), 2, starts[:1], update)


_NAME = "trtcy::write_cache"
torch.library.define(_NAME, "(Tensor cache, Tensor update, Tensor starts) -> Tensor")
torch.library.impl(_NAME, ("cpu", "cuda"), _in_torch)
torch.library.register_fake(_NAME, lambda cache, update, starts: torch.empty_like(cache))
OPERATOR = torch.ops.trtcy.write_cache.default
