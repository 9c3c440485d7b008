"""`torch.cond` as a choice between two results.

torch itself has Dynamo compile the branches, which would hide from the guards what they read.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from trtcy.torch.internals import pytree


@contextlib.contextmanager
def both_branches() -> Iterator[None]:
    """Have `torch.cond` compute both of its branches, on this thread."""
    original, thread = torch.cond, threading.get_ident()

    def cond(*args: Any, **kwargs: Any) -> Any:
        return (_select if threading.get_ident() == thread else original)(*args, **kwargs)

    torch.cond = cond
    try:
        yield
    finally:
        torch.cond = original


def _select(
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] = (),
) -> Any:
    if not torch.is_tensor(pred):
        return (true_fn if pred else false_fn)(*operands)

    def choose(one: Any, other: Any) -> Any:
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            raise ValueError("the branches of torch.cond must give the same shapes and dtypes")
        return torch.where(pred.reshape(()).bool(), one, other)

    return pytree.tree_map(choose, true_fn(*operands), false_fn(*operands))
