"""Guesses the profile for a call that a model has no engine for."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trtcy import dimensions
from trtcy.dimensions import Bounds
from trtcy.profiles import SIZE_LIMIT, Declared, Inputs, Profile
from trtcy.values import Shape

_CACHE_WORDS = ("past", "cache")  # in the name of a dimension that grows by a token at each call
_CACHE_ROOM = 256


class _Room(NamedTuple):
    """Where a guess leaves room around the call's size."""

    below: bool
    above: bool
    for_cache: bool = False
    once_varied: bool = False  # and none until then, as the model may need that one size


class _Dimension(NamedTuple):
    """One that may vary. `old` is empty before the first build."""

    size: int
    old: Bounds
    is_batch: bool


_NONE, _BOTH = _Room(False, False), _Room(True, True)
_IF_VARIED = _Room(False, True, once_varied=True)
_GUESSES = [  # for the batch, and for the other dimensions
    (_BOTH, _Room(True, True, for_cache=True)),
    (_BOTH, _BOTH),
    (_BOTH, _Room(False, True)),
    (_BOTH, _Room(True, False)),
    (_BOTH, _IF_VARIED),
    (_IF_VARIED, _IF_VARIED),
    (_BOTH, _NONE),
    (_NONE, _NONE),
]


def widenings(inputs: Inputs, shapes: Sequence[Shape]) -> Iterator[Profile]:
    """Profiles that hold both `shapes` and the inputs' present range, the roomiest first.

    A model may not be able to run a roomy bound, such as an image of one pixel, so the later
    ones leave room in the batch dimension only, and the last leaves none.
    """
    keys = [_keys(tensor.name, tensor.shape, tensor.dimension_names, len(shape))
            for tensor, shape in zip(inputs, shapes, strict=True)]  # fmt: skip
    batch = {each[0] for each in keys if each and not is_cache(each[0])}
    varying = {
        key: _Dimension(shape[axis], tuple(old[axis] for old in tensor.range or ()), key in batch)
        for tensor, shape, names in zip(inputs, shapes, keys, strict=True)
        for axis, key in enumerate(names)
        if key
    }
    offered: list[Profile] = []
    for batch_room, other_room in _GUESSES:
        bounds = {
            key: _widened(key, each, batch_room if each.is_batch else other_room)
            for key, each in varying.items()
        }
        bounds |= _derived(varying, bounds)
        profile: Profile = {}
        for tensor, shape, names in zip(inputs, shapes, keys, strict=True):
            axes = [bounds.get(key, (size,) * 3) for key, size in zip(names, shape, strict=True)]
            profile[tensor.name] = Declared(*(tuple(each[i] for each in axes) for i in range(3)))
        if profile not in offered:
            offered.append(profile)
            yield profile


def _keys(tensor: str, declared: Shape | None, names: Sequence[str], rank: int) -> list[str]:
    """A name for each dimension of an input, which is empty for a fixed one."""
    return [
        "" if size != -1 else name or f"{tensor}[{axis}]"
        for axis, (size, name) in enumerate(
            zip(declared or (-1,) * rank, names or ("",) * rank, strict=True)
        )
    ]


def _widened(key: str, dimension: _Dimension, room: _Room) -> Bounds:
    """Powers of two let similar calls share a cached plan."""
    size, old = dimension.size, dimension.old
    if room.once_varied and set(old) <= {size}:
        room = _NONE
    low, best, high = old or (size, size, 0)
    if size or not old:
        best = 1 << max(size - 1, 0).bit_length() if room.above else size
    if size > high or not old:
        high = max(best, 2 * high) if room.above else size
    if room.for_cache and is_cache(key):
        low, high = 0, max(high, _CACHE_ROOM)
    high = max(size, min(high, SIZE_LIMIT))
    return min(low, size, 1 if room.below else size), min(best, high), high


def _derived(varying: dict[str, _Dimension], bounds: dict[str, Bounds]) -> dict[str, Bounds]:
    """The bounds of the dimensions that follow from others, which must fit those others'.

    A relation counts only if it holds in this call, as exporters' names can be wrong.
    """
    sizes = {key: each.size for key, each in varying.items()}
    found = {
        key: formula
        for key in varying
        if dimensions.evaluate(key, sizes) == sizes[key]
        and (formula := dimensions.derive(key, bounds))
    }
    if total := _total_length(varying):
        key, past, new = total
        found[key] = tuple(map(sum, zip(bounds[past], bounds[new], strict=True)))
    for key, (low, best, high) in found.items():
        held = (*varying[key].old, sizes[key])
        found[key] = min(low, *held), best, max(high, *held)
    return found


def _total_length(varying: dict[str, _Dimension]) -> tuple[str, str, str] | None:
    """A decoder's mask length, and the lengths of its cache and new tokens, which add up to it."""
    lengths = {key: each.size for key, each in varying.items() if not each.is_batch}
    caches = list(filter(is_cache, lengths))[:1]
    others = [key for key in lengths if not is_cache(key)]
    sums = [
        (total, past, new)
        for past, (new, total) in itertools.product(caches, itertools.permutations(others, 2))
        if lengths[total] == lengths[past] + lengths[new]
    ]
    # With an empty cache, either could be the sum. The mask usually comes after the tokens.
    return next((each for each in sums if _is_total(each[0])), sums[0] if sums else None)


def is_cache(key: str) -> bool:
    """Whether a dimension's name says that it grows by a token at each call."""
    return any(word in key.lower() for word in _CACHE_WORDS) and not _is_total(key)


def _is_total(key: str) -> bool:
    return "+" in key or "total" in key.lower()
