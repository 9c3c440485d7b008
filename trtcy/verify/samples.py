"""The inputs of a check: the caller's, and others of other shapes that are made from them."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy

from trtcy.arrays._transfers import host_copy
from trtcy.arrays._view import ArrayView
from trtcy.arrays.borrow import Array
from trtcy.arrays.libraries import HOST
from trtcy.values import Shape, ShapeRange, TensorInfo
from trtcy.verify.reference import Arrays

Sample = Callable[[float], Arrays]  # given how many times as large as the first it may be

_GARBAGE = 1e30  # what is larger was never written; a mask's large numbers are negative


class Samples:
    """For an engine's `inputs`, of which those at the `fixed` places are never varied.

    `table_sizes` has, for each input of indices, the size of the table that they look into.
    """

    def __init__(
        self, inputs: Sequence[TensorInfo], table_sizes: Sequence[int], fixed: Collection[int] = ()
    ) -> None:
        self._inputs, self._table_sizes = inputs, table_sizes
        self._fixed = {*fixed, *(at for at, each in enumerate(inputs) if each.is_shape_tensor)}

    def make_up(self, like: Arrays | None = None) -> Arrays:
        """Inputs of the shapes of `like`, or else of those that the first profile is tuned for."""
        made = []
        for index, tensor in enumerate(self._inputs):
            if like is not None and (index in self._fixed or like[index].size == 1):
                made.append(like[index])
            elif tensor.is_shape_tensor:
                values = numpy.array(tensor.ranges[0].opt, tensor.dtype)
                made.append(values.reshape(tensor.shape or ()))
            else:
                shape = tensor.ranges[0].opt if like is None else like[index].shape
                made.append(self._random(index, shape))
        return made

    def make_up_for(self, views: Sequence[ArrayView]) -> Arrays:
        """Inputs in the place of arrays of which only those on the host can be read."""
        return [
            host_copy(view.array, "an input")
            if view.device == HOST
            else self._random(at, view.shape)
            for at, view in enumerate(views)
        ]

    def around(self, first: Arrays, thorough: bool) -> list[Sample]:
        """`first`, then an odd size. If `thorough`, also the ends of each profile."""
        own = [array.shape for array in first]
        shapes = [each for each in self._shapes(own, thorough) if each != own] or [own]
        distinct = [each for index, each in enumerate(shapes) if each not in shapes[:index]]
        return self.at(first, *distinct)

    def at(self, first: Arrays, *shapes: list[Shape]) -> list[Sample]:
        """`first`, then inputs of each of these shapes that are made from it."""
        first = list(map(_without_garbage, first))
        source = self.make_up(first) if self.is_blank(first) else first
        others = [functools.partial(self._resized, source, each) for each in shapes]
        return [lambda room: first, *others]

    def is_blank(self, arrays: Arrays) -> bool:
        """Whether each that may vary is all one value, as in a warm-up."""
        varying = (array for index, array in enumerate(arrays) if index not in self._fixed)
        return all(_distinct_values(array) < 2 for array in varying)

    def _shapes(self, own: list[Shape], thorough: bool) -> Iterator[list[Shape]]:
        for profile in range(len(self._inputs[0].ranges) if self._inputs else 0):
            ranges = [
                ShapeRange(shape, shape, shape) if index in self._fixed else tensor.ranges[profile]
                for index, (tensor, shape) in enumerate(zip(self._inputs, own, strict=True))
            ]
            odd = [
                tuple(map(_odd, shape, each.min, each.max))
                for shape, each in zip(own, ranges, strict=True)
            ]
            # Many models take only some sizes after the batch, such as multiples of a stride.
            yield [new[:1] + old[1:] for new, old in zip(odd, own, strict=True)]
            if thorough:
                yield [
                    tuple(max(n, int(at == 0)) for at, n in enumerate(each.min)) for each in ranges
                ]
                yield odd
                yield [each.max for each in ranges]

    def _resized(self, source: Arrays, shapes: list[Shape], room: float) -> Arrays:
        own = [array.shape for array in source]
        while _growth(own, shapes) > max(room, 2):
            shapes = [
                tuple(max(min(new, old), (new + 1) // 2) for new, old in zip(*pair, strict=True))
                for pair in zip(shapes, own, strict=True)
            ]
        made = []
        for index, (array, shape) in enumerate(zip(source, shapes, strict=True)):
            if index not in self._fixed:
                array = _stretched(array, shape) if array.size else self._random(index, shape)
            made.append(array)
        return made

    def _random(self, index: int, shape: Shape) -> Array:
        """Numbers from 0 to 1, and indices that fit their table. Other integers are all 1."""
        dtype, random = self._inputs[index].dtype, numpy.random.default_rng(index)
        if size := self._table_sizes[index] or {"b": 2, "u": 128}.get(dtype.kind):
            return numpy.array(random.integers(size, size=shape), dtype)
        if dtype.kind == "i":
            return numpy.ones(shape, dtype)
        return numpy.array(random.random(shape, "float32"), dtype)


def _odd(size: int, low: int, high: int) -> int:
    """The next odd size above, or else below, within the bounds."""
    above, below = (size + 1) | 1, (size - 2) | 1
    return above if low <= above <= high else max(low, min(below, high), min(size, 1))


def _growth(old: list[Shape], new: list[Shape]) -> float:
    """How many times as large the input that grows most becomes. An empty axis counts as 1."""
    pairs = zip(old, new, strict=True)
    return max((math.prod(b) / math.prod(max(n, 1) for n in a) for a, b in pairs), default=1)


def _stretched(array: Array, shape: Shape) -> Array:
    """Repeated or cut to a shape. Each row is rotated, as equal rows would hide a fault.

    It gets no values that it lacked, and a mask keeps its form.
    """
    is_mask = _distinct_values(array) <= 2
    for axis, size in enumerate(shape):
        array = array.take(numpy.arange(size), axis, mode="wrap")
    if is_mask or not array.size:
        return array
    if array.ndim == 1:
        return numpy.roll(array, 1)
    return numpy.stack([numpy.roll(row, 1 + at, -1) for at, row in enumerate(array)])


def _distinct_values(array: Array) -> int:
    """How many there are, counting no further than 3."""
    count, rest = 0, array.ravel()
    while rest.size and count < 3:
        count, rest = count + 1, rest[rest != rest[0]]
    return count


def _without_garbage(array: Array) -> Array:
    """With zeros for what no two libraries need treat alike, as in an array never written to."""
    if array.dtype.kind in "biuO":
        return array
    is_sound = array.astype("float32", copy=False) < _GARBAGE
    return array if is_sound.all() else numpy.where(is_sound, array, numpy.zeros((), array.dtype))
