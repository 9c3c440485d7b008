"""The kinds of Python object that guards look into, and how to get at their parts."""

import contextvars
import functools
import gc
import io
import operator
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from trtcy.torch._module_state import ABSENT
from trtcy.torch.bytecode import CodeOrigin, origin

CONTAINERS = (dict, list, tuple, deque, set, bytearray, numpy.ndarray)
# The objects of these packages are taken as they are:
_OPAQUE = ("logging", "re", "typing", "inspect", "os", "_io", "torch", "sympy", "trtcy")
MEMOIZED = type(functools.cache(len))
# The parts of Python's wrappers around other objects:
FIELDS: dict[type, tuple[Callable[[Any], Any], ...]] = {
    types.MethodType: (operator.attrgetter("__func__"), operator.attrgetter("__self__")),
    types.BuiltinMethodType: (operator.attrgetter("__name__"), operator.attrgetter("__self__")),
    types.MappingProxyType: (lambda proxy: gc.get_referents(proxy)[0],),
    functools.partial: tuple(map(operator.attrgetter, ("func", "args", "keywords"))),
    property: tuple(map(operator.attrgetter, ("fget", "fset"))),
    staticmethod: (operator.attrgetter("__func__"),),
    classmethod: (operator.attrgetter("__func__"),),
}
DEFAULTS = {name: operator.attrgetter(name) for name in ("__defaults__", "__kwdefaults__")}
code_of, closure_of = operator.attrgetter("__code__"), operator.attrgetter("__closure__")


def is_users(function: types.FunctionType) -> bool:
    """Whether it is no part of torch or of Python."""
    return origin(function.__globals__.get("__name__")) is CodeOrigin.USER


def is_mutable(kind: type) -> bool:
    """Whether it has `Py_TPFLAGS_HEAPTYPE`, and not `Py_TPFLAGS_IMMUTABLETYPE`."""
    return kind.__flags__ & 0x300 == 0x200


def has_parts(value: Any) -> bool:
    """Whether it is a container, or a function or wrapper that is known by what it holds."""
    kind = type(value)
    if kind is types.FunctionType:
        return bool(value.__closure__) or is_users(value)
    if kind is types.BuiltinMethodType:
        return not isinstance(value.__self__, types.ModuleType | None)
    return kind is types.CellType or kind in FIELDS or issubclass(kind, CONTAINERS)


def has_state(value: Any) -> bool:
    """Whether it is an instance with attributes that can be guarded."""
    kind = type(value)
    if kind is types.SimpleNamespace or issubclass(kind, (torch.nn.Module, threading.local)):
        return True
    if issubclass(kind, (type, types.ModuleType, io.IOBase, weakref.ref)) or not is_mutable(kind):
        return False
    package = str(kind.__module__).partition(".")[0]
    if package in _OPAQUE and origin(kind.__module__) is not CodeOrigin.LAYERS:
        return False
    new = class_attribute(kind, "__new__")
    is_native = isinstance(new, types.BuiltinMethodType) and new.__self__ is not object
    is_native = is_native and not issubclass(kind, CONTAINERS)
    return not is_native and bool(kind.__dictoffset__ or getattr(kind, "__slots__", None))


def may_hold_data(value: Any) -> bool:
    """Whether an object without such state, such as a queue of C's, may be given a tensor."""
    return not callable(value) and type(value).__module__.partition(".")[0] not in _OPAQUE


def memoized_results(function: Any) -> list[Any]:
    """What a function of `functools.lru_cache` may return without running, and some more."""
    parts = [each for each in gc.get_referents(function) if each is not vars(function)]
    found = [each for each in parts if type(each) is not dict]
    found += [value for each in parts if type(each) is dict for value in each.values()]
    return [each for each in found if torch.is_tensor(each) or has_state(each)]


def class_attribute(kind: type, name: str) -> Any:
    """What a class or its bases have under a name, without any descriptor's effect."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)


def cell_value(cell: types.CellType) -> Any:
    """That of a closure's variable."""
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def set_cell(cell: types.CellType, value: Any) -> None:
    """Set or delete a closure's variable."""
    if value is ABSENT:
        del cell.cell_contents
    else:
        cell.cell_contents = value


@dataclass(frozen=True)
class SlotGetter:
    """Reads one of a class's `__slots__`."""

    slot: Any

    def __call__(self, owner: Any) -> Any:
        try:
            return self.slot.__get__(owner)
        except AttributeError:
            return ABSENT


def dereference(reference: weakref.ref[Any]) -> Any:
    """The object of a weak reference."""
    return reference()


def context_value(variable: contextvars.ContextVar[Any]) -> Any:
    """That of a variable in the present context."""
    return variable.get(ABSENT)
