"""Splits the dense layers that would leave most of the GPU idle.

TensorRT gives each tile of a product's result to one multiprocessor. A narrow result with a long
inner dimension, as at the end of a feed-forward block, is faster as a batch of two half-length
products, whose sum TensorRT fuses into what follows.

TensorRT-RTX 1.6 can compute such a batch wrongly if it comes straight from another product. A live
bias is added by a kernel between the two, so only a layer that follows one is split.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

_TILE = 64 * 128
_SHORTEST_INNER = 1024
_FEWEST_ROWS = 256  # the gain was measured on many rows, so fewer are left alone
_HALVES = (torch.float16, torch.bfloat16)


class SplitProducts(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Decides by the example's sizes. The result is right for any."""

    def __init__(self, device: Any, live: Iterable[Any]) -> None:
        super().__init__()
        self._live = {id(weight) for weight in live}
        self._bias: Any = None  # of the latest dense layer
        self._kind, self._processors = device.type, count_processors(device)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear:
            earlier, self._bias = self._bias, args[2] if len(args) > 2 else None
            follows = not kwargs and id(earlier) in self._live
            if follows and earlier.shape == args[1].shape[1:] and self._pays(*args[:2]):
                return _split(*args)
        return function(*args, **kwargs or {})

    def _pays(self, x: Any, weight: Any) -> bool:
        sizes = [each.node.hint if isinstance(each, torch.SymInt) else each for each in x.shape]
        if weight.ndim != 2 or None in sizes or not all(type(each) is int for each in weight.shape):
            return False
        rows, (width, inner) = math.prod(sizes[:-1]), weight.shape
        is_half = x.dtype in _HALVES or torch.is_autocast_enabled(self._kind)
        is_long = inner >= _SHORTEST_INNER and inner % 128 == 0 and rows >= _FEWEST_ROWS
        return bool(is_half and is_long and 2 * rows * width <= _TILE * self._processors)


def count_processors(device: Any) -> int:
    """A GPU's multiprocessors; 0 for the CPU."""
    if device.type != "cuda":
        return 0
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def _split(x: Any, weight: Any, bias: Any = None) -> Any:
    width, inner = weight.shape
    halves = x.reshape(-1, 2, inner // 2).transpose(0, 1)
    first, second = (halves @ weight.unflatten(1, (2, -1)).permute(1, 2, 0)).unbind(0)
    total = (first + second).view(*x.shape[:-1], width)
    return total if bias is None else total + bias.to(total.dtype)
