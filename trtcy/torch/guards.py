"""The Python state that a trace read, and the check that it is still the same.

As in Dynamo, a guard is a way from the module, or from a dict of globals, to a value, with a
condition on what is found there. So an equal list, hook or config may take another's place.
"""

import enum
import operator
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType
from typing import Any

import torch

from trtcy.arrays._transfers import host_copy
from trtcy.torch._module_state import ABSENT, ChangeDetector
from trtcy.torch.constants import FLOATS, same
from trtcy.torch.floats import FloatProgram


class Access(enum.Enum):
    """How a value is got from the one before it on the way, with the help of a key."""

    SOURCE = "source"  # it is the module
    ROOT = "root"  # it is the key
    GLOBALS = "globals"  # the same, for a dict in which other entries change all the time
    ATTRIBUTES = "attributes"  # `__dict__`
    ENTRY = "entry"  # of a dict
    NTH = "nth"  # of a dict's values, whatever their keys
    KEYS = "keys"
    LENGTH = "length"
    ITEM = "item"  # of a list or a tuple
    FIELD = "field"  # the key is a function, which always gives the same for one object
    PROBE = "probe"  # the key is a function, which each call has to ask again


class Check(enum.Enum):
    """What a value must be."""

    SAME = "same"
    TYPE = "type"
    OBJECT = "object"  # of the type, and not one that an earlier guard has met
    ALIAS = "alias"  # the value of an earlier guard
    TENSOR = "tensor"
    FLOAT = "float"


@dataclass(slots=True)
class Guard:
    """One step on a way, and its condition. `parent` is the index of the step before."""

    parent: int
    access: Access
    key: Any
    check: Check
    expected: Any
    path: str  # for messages, such as `self.head.scale`


@dataclass(frozen=True)
class TensorGuard:
    """A tensor that the trace used, with the guards of all the places where it was found."""

    places: list[int]
    describe: Callable[[Any], Any]
    expected: Any
    is_input: bool


def layout(tensor: Any) -> Any:
    """What an export knows of a live tensor."""
    return type(tensor), tensor.dtype, tensor.device, tensor.shape


def contents(tensor: Any) -> Any:
    """What an export knows of a tensor that it has as a constant."""
    return layout(tensor), host_copy(tensor.detach(), "tensor").tobytes()


def fetch(access: Access, owner: Any, key: Any) -> Any:
    """The value that one step leads to."""
    return _ACCESSORS[access](owner, key)


class Guards:
    """All the guards of one export.

    `bind` follows each way in Python, and leaves the objects that it met with a `ChangeDetector`.
    While that holds, `inputs` costs a few microseconds.
    """

    def __init__(
        self,
        guards: list[Guard],
        tensors: list[TensorGuard],
        float_places: list[int],
        floats: FloatProgram,
    ) -> None:
        self._guards, self._tensors, self._floats = guards, tensors, floats
        self._float_places = float_places
        self._detector: ChangeDetector | None = None
        self._getters: dict[int, Callable[[], Any]] = {}  # of the tensors and the live floats
        self.failure = ""  # the path of the latest guard that did not hold

    def inputs(self, floats: Sequence[float]) -> list[Any] | None:
        """The live tensors for a call with these float arguments, or `None` if a guard may fail."""
        if self._detector is None or not self._detector.holds():
            return None
        found, getters = [], self._getters
        for guard in self._tensors:
            tensor, *others = [getters[place]() for place in guard.places]
            if guard.describe(tensor) != guard.expected or any(at is not tensor for at in others):
                self.failure = self._guards[guard.places[0]].path
                return None
            if guard.is_input:
                found.append(torch.view_as_real(tensor) if tensor.is_complex() else tensor)
        if floats or self._float_places:
            values = self._floats.run([*floats, *[getters[at]() for at in self._float_places]])
            if values is None:
                self.failure = self._floats.failure
                return None
            found += values
        return found

    def bind(self, source: Any, floats: Sequence[float]) -> list[Any] | None:
        """As `inputs`, but `None` only if a guard does fail."""
        if self._detector is None or not self._detector.holds():
            if (values := self._follow(source)) is None:
                return None
            self._remember(values)
        return self.inputs(floats)

    def _follow(self, source: Any) -> list[Any] | None:
        values: list[Any] = []
        objects: set[int] = set()
        for guard in self._guards:
            owner = values[guard.parent] if guard.parent >= 0 else source
            value = fetch(guard.access, owner, guard.key)
            match guard.check:
                case Check.SAME:
                    holds = same(value, guard.expected)
                case Check.TYPE:
                    holds = type(value) is guard.expected
                case Check.OBJECT:
                    holds = type(value) is guard.expected and id(value) not in objects
                    objects.add(id(value))
                case Check.ALIAS:
                    holds = value is values[guard.expected]
                case Check.TENSOR:
                    holds = issubclass(type(value), torch.Tensor)
                case Check.FLOAT:
                    holds = issubclass(type(value), FLOATS)
            if not holds:
                self.failure = guard.path
                return None
            values.append(value)
        return values

    def _remember(self, values: list[Any]) -> None:
        detector = ChangeDetector()
        getters: dict[int, Callable[[], Any]] = {}
        for index, (guard, value) in enumerate(zip(self._guards, values, strict=True)):
            owner, key = values[guard.parent], guard.key
            by_type = guard.check in (Check.TENSOR, Check.FLOAT)
            if by_type:
                getters[index] = partial(_ACCESSORS[guard.access], owner, key)
            match guard.access:
                case Access.GLOBALS:
                    detector.add_busy_dict(value)
                case Access.ATTRIBUTES:
                    detector.add_instance(owner)
                case Access.ENTRY:
                    detector.add_entry(owner, key, value, by_type)
                case Access.NTH:
                    detector.add_entry(owner, _keys(owner)[key], value, by_type)
                case Access.KEYS | Access.LENGTH if isinstance(owner, dict):
                    detector.add_keys(owner)
                    if isinstance(owner, OrderedDict) and len(owner) > 1:  # it has its own order
                        detector.add_probe(_keys, owner, _keys(owner), tuple.__eq__)
                case Access.LENGTH if isinstance(owner, list):
                    detector.add_item(owner, -1, None, False)
                case Access.ITEM if isinstance(owner, list):
                    detector.add_item(owner, key, value, by_type)
                case Access.PROBE if type(owner) is FunctionType and key is not operator.call:
                    detector.add_function(owner)
                case Access.PROBE if type(owner) is CellType:
                    detector.add_cell(owner, by_type)
                case Access.PROBE if by_type:
                    detector.add_probe(key, owner, type(value), _has_type)
                case Access.PROBE:
                    is_leaf = guard.check is Check.SAME
                    detector.add_probe(key, owner, value, same if is_leaf else _same_members)
        self._detector, self._getters = detector, getters


def _has_type(value: Any, kind: type) -> bool:
    return type(value) is kind


def _same_members(one: Any, other: Any) -> bool:
    """A tuple that a probe makes anew is the same if it has the very same members."""
    return type(one) is type(other) is tuple and list(map(id, one)) == list(map(id, other))


def _keys(table: Any) -> tuple[Any, ...]:
    return tuple(OrderedDict.keys(table) if isinstance(table, OrderedDict) else dict.keys(table))


def _builtin(container: Any) -> Any:
    """The class whose methods give what a container holds, whatever a subclass makes of it."""
    return next(kind for kind in (dict, list, tuple) if isinstance(container, kind))


_ACCESSORS: dict[Access, Callable[[Any, Any], Any]] = {
    Access.SOURCE: lambda source, _: source,
    Access.ROOT: lambda _, key: key,
    Access.GLOBALS: lambda _, key: key,
    Access.ATTRIBUTES: lambda owner, _: object.__getattribute__(owner, "__dict__"),
    Access.ENTRY: lambda owner, key: dict.get(owner, key, ABSENT),
    Access.NTH: lambda owner, index: dict.get(owner, _keys(owner)[index]),
    Access.KEYS: lambda owner, _: _keys(owner),
    Access.LENGTH: lambda owner, _: _builtin(owner).__len__(owner),
    Access.ITEM: lambda owner, index: _builtin(owner).__getitem__(owner, index),
    Access.FIELD: lambda owner, getter: getter(owner),
    Access.PROBE: lambda owner, getter: getter(owner),
}
