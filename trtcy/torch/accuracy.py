"""Compares an engine's result with torch's."""

from collections.abc import Iterable
from typing import Any

import numpy
import torch

from trtcy.arrays._transfers import host_copy
from trtcy.comparison import Tolerance, measure
from trtcy.torch.internals import leaves_with_paths, pytree

# Of the largest value. TensorRT may multiply float32 matrices in TF32, which has float16's digits.
_TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
_FLOAT32_TOLERANCE = 1e-2


def difference(result: Any, expected: Any, precisions: Iterable[Any]) -> str | None:
    """How two results differ by more than the coarsest of `precisions` explains, if they do."""
    leaves, structure = leaves_with_paths(result), pytree.tree_structure(result)
    wanted, wanted_structure = pytree.tree_flatten(expected)
    if structure != wanted_structure:
        return "the result has another structure than in torch"
    dtypes = {*precisions, *(each.dtype for each in filter(torch.is_tensor, wanted))}
    tolerance = max(_TOLERANCES.get(dtype, _FLOAT32_TOLERANCE) for dtype in dtypes)
    for (path, ours), theirs in zip(leaves, wanted, strict=True):
        if how := _compare(ours, theirs, tolerance):
            return f"result{pytree.keystr(path)} {how}"
    return None


def _compare(ours: Any, theirs: Any, tolerance: float) -> str | None:
    if (given := _describe(ours)) != (wanted := _describe(theirs)):
        return f"is {given}, but {wanted} in torch"
    if not torch.is_tensor(ours) or not ours.numel():
        return None
    result, expected = (host_copy(each.detach().cpu(), "a result") for each in (ours, theirs))
    scale = float(numpy.abs(numpy.nan_to_num(expected.astype("float64"), posinf=0, neginf=0)).max())
    found = measure("", result, expected, Tolerance(0, tolerance * scale))
    if not found.wrong:
        return None
    if not ours.is_floating_point() or (found.max_error or 0) <= tolerance * scale:
        return f"differs from torch's in {found.wrong} of {ours.numel()} elements"
    return f"is up to {found.max_error:.3g} from torch's, whose values reach {scale:.3g}"


def _describe(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}" if torch.is_tensor(leaf) else repr(leaf)
