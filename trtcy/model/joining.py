"""Joins requests along a model's first axis, and parts the results again."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy

from trtcy import profiles
from trtcy.arrays._view import ArrayView
from trtcy.arrays.libraries import HOST
from trtcy.errors import ArgumentError, ShapeError
from trtcy.model.buckets import Buckets, resized
from trtcy.model.cpu import as_result
from trtcy.model.futures import Future
from trtcy.values import Shape, TensorInfo
from trtcy.verify.reference import Arrays

Tensors = tuple[TensorInfo, ...]

_SHAPES_KEPT = 4096


@dataclass(eq=False)
class Request:
    """Those of one `kind` can be joined. `sizes` has its dimensions that have buckets."""

    arrays: Arrays
    rows: int
    sizes: dict[str, int]
    kind: Hashable
    library: Any
    arrival: float = 0
    future: Future = field(default_factory=Future)


class Joiner:
    """An input has rows if its first dimension varies. Any other is equal throughout a batch."""

    def __init__(self, inputs: Tensors, outputs: Tensors, buckets: Buckets) -> None:
        self._inputs, self._outputs, self._buckets = inputs, outputs, buckets
        self._has_rows = [(x.shape or (-1 if x.shape is None else 0,))[0] == -1 for x in inputs]
        fixed = [x for x in outputs if x.shape is not None and x.shape[:1] != (-1,)]
        if fixed or not any(self._has_rows):
            raise ArgumentError(
                "requests are joined along a first dimension that varies, which "
                f"{f'output {fixed[0]}' if fixed else 'every input'} lacks; "
                "export the model with a dynamic batch"
            )
        first = inputs[self._has_rows.index(True)]
        self._batch = (first.dimension_names or ("",))[0]
        self.most_rows = max((each.max[0] for each in first.ranges), default=None)
        self._shared = [at for at, has_rows in enumerate(self._has_rows) if not has_rows]
        self._examined: dict[tuple[Shape, ...], tuple[int, dict[str, int], Hashable]] = {}
        self.layout = [(x.name, x.dtype, x.shape) for x in inputs + outputs], buckets.sizes.keys()

    def request(self, views: list[ArrayView]) -> Request:
        """With copies of the arrays, or an error if it cannot be part of a batch."""
        if any(view.device != HOST for view in views):
            raise ArgumentError("a Batcher joins host arrays; call the model with those on a GPU")
        if (known := self._examined.get(shapes := tuple([x.shape for x in views]))) is None:
            if len(self._examined) >= _SHAPES_KEPT:
                self._examined.clear()
            known = self._examined[shapes] = self._examine(shapes)
        rows, sizes, kind = known
        arrays = [numpy.array(x.kind.library.to_numpy(x.array, x.dtype)) for x in views]
        shared = [tuple(arrays[at].ravel().tolist()) for at in self._shared]
        return Request(arrays, rows, sizes, (kind, *shared), views[0].kind.library)

    def _examine(self, shapes: tuple[Shape, ...]) -> tuple[int, dict[str, int], Hashable]:
        """A request's rows and `sizes`, and the shapes that those in its batch must share."""
        profiles.check_shapes(self._inputs, shapes)
        self._buckets.round_up(sizes := self._buckets.sizes_of(self._inputs, shapes))
        counts = {shape[:1] for shape, has in zip(shapes, self._has_rows, strict=True) if has}
        if len(counts) != 1 or () in counts:
            raise ShapeError(f"a request's inputs must have equally many rows, unlike {[*shapes]}")
        anywhere = dict.fromkeys(sizes, 0)
        kind = tuple(
            resized(tensor, shape, anywhere)[1:] if has_rows else shape
            for tensor, shape, has_rows in zip(self._inputs, shapes, self._has_rows, strict=True)
        )
        return counts.pop()[0], sizes, kind

    def join(self, requests: Sequence[Request]) -> Arrays:
        """One batch, which is padded to its bucket so that the model need not copy it again."""
        rows = sum(each.rows for each in requests)
        sizes = {name: max(each.sizes[name] for each in requests) for name in requests[0].sizes}
        sizes = self._buckets.round_up(
            sizes | {self._batch: rows} if self._batch in sizes else sizes
        )
        joined = []
        for index, (tensor, first) in enumerate(zip(self._inputs, requests[0].arrays, strict=True)):
            if not self._has_rows[index]:
                joined.append(first)
                continue
            whole = numpy.zeros(resized(tensor, (rows, *first.shape[1:]), sizes), first.dtype)
            start = 0
            for each in requests:
                array, start = each.arrays[index], start + each.rows
                whole[slice(start - each.rows, start), *map(slice, array.shape[1:])] = array
            joined.append(whole)
        return joined

    def filled_from(self, source: Request, like: Request) -> Request:
        """A request with the shapes of `like`, and the rows of `source`, repeated or cut."""
        triples = zip(source.arrays, like.arrays, self._has_rows, strict=True)
        arrays = [numpy.resize(a, b.shape) if has_rows else b for a, b, has_rows in triples]
        return replace(like, arrays=arrays)

    def part(self, requests: Sequence[Request], joined: Arrays, results: Arrays) -> list[Arrays]:
        """Each request's results. Raises if they do not have a row for each of the batch's."""
        rows, start, parted = len(joined[self._has_rows.index(True)]), 0, []
        for tensor, result in zip(self._outputs, results, strict=True):
            if result.shape[:1] != (rows,):
                raise ShapeError(f"output {tensor.name!r} has {result.shape} for {rows} rows")
        names = [x.dimension_names[1:] for x in self._outputs]
        for request in requests:
            own, size = slice(start, start + request.rows), request.sizes.get
            pairs = zip(results, names, strict=True)
            parted.append([x[own, *map(slice, map(size, axes))].copy() for x, axes in pairs])
            start += request.rows
        return parted


def are_equal(first: Request, second: Request) -> bool:
    """Whether they have the same values."""
    return all(map(numpy.array_equal, first.arrays, second.arrays))


def as_returned(request: Request, results: Arrays) -> Any:
    """As a call would give them."""
    converted = tuple(as_result(request.library, each) for each in results)
    return converted[0] if len(converted) == 1 else converted
