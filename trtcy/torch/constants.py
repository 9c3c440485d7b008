"""The values that an export can take as constants, and how two of them are compared."""

import enum
import pathlib
from typing import Any

import numpy
import torch

# What cannot change behind the back of an export:
CONSTANTS = (type(None), bool, int, float, str, bytes, enum.Enum, torch.dtype, torch.device)
FLOATS = (float, numpy.floating)
_INEXACT = (float, complex, numpy.inexact)
_VALUES = (*CONSTANTS, complex, range, frozenset, numpy.generic, numpy.dtype, pathlib.PurePath)


def is_value(value: Any) -> bool:
    """Whether an equal object can take this one's place."""
    return issubclass(type(value), _VALUES)


def same(one: Any, other: Any) -> bool:
    """Whether these are one object, equal values, or tuples, lists or dicts of such."""
    if one is other:
        return True
    kind = type(one)
    if kind is not type(other):
        return False
    if issubclass(kind, _INEXACT):
        return repr(one) == repr(other)  # which tells 0.0 from -0.0, and equates NaNs
    if issubclass(kind, _VALUES):
        return bool(one == other)
    if issubclass(kind, tuple) or kind is list:
        return len(one) == len(other) and all(map(same, one, other))
    return kind is dict and same(list(one.items()), list(other.items()))
