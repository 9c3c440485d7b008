"""Dimensions whose names say how they follow from others, such as `past_sequence_length + 1`."""

import ast
import operator
from collections.abc import Mapping
from typing import Any

Bounds = tuple[int, ...]  # one dimension's min, opt and max

_LONGEST_NAME = 200
_OPERATIONS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def evaluate(name: str, sizes: Mapping[str, int]) -> int | None:
    """The size that a name stands for, if it is a formula in whole numbers and those of `sizes`."""
    if name.isidentifier() or len(name) > _LONGEST_NAME:
        return None
    try:
        return _evaluate(ast.parse(name.strip(), mode="eval").body, sizes)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def derive(name: str, bounds: Mapping[str, Bounds]) -> Bounds | None:
    """A formula's min, opt and max, if it has such for the other dimensions' `bounds`."""
    low, best, high = (
        evaluate(name, {other: each[which] for other, each in bounds.items()}) for which in range(3)
    )
    if low is None or best is None or high is None or not 0 <= low <= best <= high:
        return None
    return low, best, high


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> int:
    match node:
        case ast.Name(name):
            return sizes[name]
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, sign, right):
            return int(_OPERATIONS[type(sign)](_evaluate(left, sizes), _evaluate(right, sizes)))
    raise ValueError(node)
