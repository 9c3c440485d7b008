"""Moves an array's elements between C order and one of TensorRT's other formats."""

import math
from typing import Any, NamedTuple

from trtcy.arrays._view import ArrayView
from trtcy.values import AlgorithmIOInfo, Shape


class _Piece(NamedTuple):
    """A block of elements that is regular on both sides. Strides and offsets count scalars."""

    shape: Shape
    plain: tuple[Shape, int]
    packed: tuple[Shape, int]


class Layout:
    """One tensor's format at one shape. The copies are the array library's own, on its stream.

    Attributes
    ----------
    size
        The scalars of the packed tensor, with its padding.
    """

    def __init__(self, shape: Shape, info: AlgorithmIOInfo) -> None:
        assert info.strides is not None and info.vectorized_dim is not None
        axis, width = info.vectorized_dim, info.components_per_element or 1
        plain = tuple(math.prod(shape[after:]) for after in range(1, len(shape) + 1))
        packed = tuple(stride * width for stride in info.strides)
        counts = list(shape)
        if axis < 0:
            pieces = [_Piece(shape, (plain, 0), (packed, 0))]
        else:
            whole, rest = divmod(shape[axis], width)
            counts[axis] = whole + bool(rest)
            # The vectorized dimension becomes two: the vector, and the place within it.
            plain_strides = _split(plain, axis, plain[axis] * width, plain[axis])
            packed_strides = _split(packed, axis, packed[axis], 1)
            pieces = [
                _Piece(
                    _split(shape, axis, vectors, places),
                    (plain_strides, first * plain_strides[axis]),
                    (packed_strides, first * packed_strides[axis]),
                )
                for first, vectors, places in ((0, whole, width), (whole, 1, rest))
            ]
        self._pieces = [piece for piece in pieces if math.prod(piece.shape)]
        extents = (count * stride for count, stride in zip(counts, packed, strict=True))
        self.size = max(width * math.prod(counts), *extents) if self._pieces else 0
        self._padded = self.size != math.prod(shape)

    def empty(self, like: ArrayView) -> Any:
        """An uninitialized, packed array of the same kind, on the same device."""
        return like.kind.library.allocator((self.size,), like.dtype, like.device)()

    def pack(self, source: ArrayView) -> Any:
        """A packed copy of a contiguous array. TensorRT needs its padding to be zero."""
        library, packed = source.kind.library, self.empty(source)
        if self._padded:
            library.zero(packed)
        for piece in self._pieces:
            library.assign(
                library.strided(packed, piece.shape, *piece.packed),
                library.strided(source.array, piece.shape, *piece.plain),
            )
        return packed

    def unpack(self, packed: Any, target: ArrayView) -> None:
        """Copy a packed array into a contiguous one."""
        library = target.kind.library
        for piece in self._pieces:
            library.assign(
                library.strided(target.array, piece.shape, *piece.plain),
                library.strided(packed, piece.shape, *piece.packed),
            )


def _split(values: Shape, axis: int, outer: int, inner: int) -> Shape:
    return (*values[:axis], outer, inner, *values[axis + 1 :])
