"""Finds what a trace wrote to the objects that it met, and undoes that."""

import gc
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch

from trtcy.torch._module_state import ABSENT
from trtcy.torch.constants import is_value, same
from trtcy.torch.internals import FakeTensor

_FAKES = (FakeTensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_NO_DATA: tuple[Any, ...] = (
    type,
    types.ModuleType,
    types.FunctionType,
    torch.Tensor,
    torch.nn.Module,
)
_SEARCH_LIMIT = 10_000  # objects


@dataclass(frozen=True)
class Write:
    """Something that a trace changed."""

    path: str
    place: str
    escapes: bool  # it now holds one of the trace's tensors
    is_memo: bool = False  # it is a function's cache


@dataclass
class Table:
    """A dict as it was when the trace first met it."""

    live: Any
    before: dict[Any, Any]
    describe: Callable[[Any], str]  # the path of a key
    place: str
    owner: type | None = None  # the class whose attributes it holds
    # A dict of attributes or globals is shared with other threads, so a change counts as the
    # trace's only if that wrote the key, which gives the place, or got hold of the dict itself.
    written: dict[Any, str] = field(default_factory=dict)
    exposed: bool = False
    derived: set[Any] = field(default_factory=set)  # keys whose values no later call reads


@dataclass(frozen=True)
class _Slot:
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    before: Any
    path: str
    place: str


class Journal:
    """Shallow copies of the mutable objects that a trace has met."""

    def __init__(self) -> None:
        self._tables: dict[int, Table] = {}
        self._slots: dict[Any, _Slot] = {}
        self._opaque: dict[int, tuple[Any, str, str]] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}

    def table(self, live: Any, describe: Callable[[Any], str], place: str) -> Table:
        """The copy of a dict."""
        if id(live) not in self._tables:
            self._tables[id(live)] = Table(live, _copy(live), describe, place)
        return self._tables[id(live)]

    def slot(
        self,
        key: Any,
        read: Callable[[], Any],
        write: Callable[[Any], Any],
        path: str,
        place: str,
    ) -> Any:
        """What `read` gave when the trace first met `key`."""
        if key not in self._slots:
            self._slots[key] = _Slot(read, write, read(), path, place)
        return self._slots[key].before

    def container(self, live: Any, path: str, place: str) -> Any:
        """The copy of a list, deque, set or array."""
        return self.slot(id(live), lambda: freeze(live), lambda old: _thaw(live, old), path, place)

    def opaque(self, live: Any, path: str, place: str) -> None:
        """Note an object of a C extension, which can only be searched for fake tensors."""
        self._opaque.setdefault(id(live), (live, path, place))

    def stand_in(self, substitute: Any, original: Any) -> None:
        """Say that it is no change to find `substitute` where `original` was."""
        self._originals[id(substitute)] = substitute, original

    def writes(self) -> list[Write]:
        """All that differs from the copies, with the escaped tensors first."""
        found = []
        for table in self._tables.values():
            for key, old, new in self._differences(table):
                if key not in table.derived and not self._same(old, new):
                    place = table.written.get(key, table.place)
                    found.append(Write(table.describe(key), place, holds_fake(new)))
            if table.exposed and not same(list(table.before), list(_copy(table.live))):
                found.append(Write(table.describe(ABSENT), table.place, False))
        for slot in self._slots.values():
            if not self._same(slot.before, new := slot.read()):
                found.append(Write(slot.path, slot.place, holds_fake(new)))
        return sorted(found, key=lambda write: not write.escapes)

    def leaks(self) -> list[Write]:
        """The opaque objects that hold a fake tensor. Those that can be emptied are."""
        found = []
        for live, path, place in self._opaque.values():
            if holds_fake(live):
                found.append(Write(path, place, True, hasattr(live, "cache_clear")))
                _drop_fakes(live)
        return found

    def undo(self) -> None:
        """Put everything back as it was."""
        for table in self._tables.values():
            for key, old, _ in list(self._differences(table)):
                store(table, key, old)
            if table.exposed and list(map(id, table.before)) != list(map(id, _copy(table.live))):
                for key, old in table.before.items():  # for their order
                    store(table, key, ABSENT)
                    store(table, key, old)
        for slot in self._slots.values():
            if not same(slot.before, slot.read()):
                slot.write(slot.before)

    def _differences(self, table: Table) -> Iterator[tuple[Any, Any, Any]]:
        now = _copy(table.live)
        for key in table.before | now:
            old, new = table.before.get(key, ABSENT), now.get(key, ABSENT)
            if old is not new and (
                table.exposed
                or key in table.written
                or id(new) in self._originals
                or holds_fake(new)
            ):
                yield key, old, new

    def _same(self, old: Any, new: Any) -> bool:
        if id(new) in self._originals:
            new = self._originals[id(new)][1]
        if type(old) is type(new) is tuple and len(old) == len(new):
            return all(map(self._same, old, new))
        return same(old, new)


def store(table: Table, key: Any, value: Any) -> None:
    """Set or delete an entry, past any method of a subclass."""
    kind: Any = OrderedDict if isinstance(table.live, OrderedDict) else dict
    if table.owner is not None and value is ABSENT:
        type.__delattr__(table.owner, key)
    elif table.owner is not None:
        type.__setattr__(table.owner, key, value)
    elif value is not ABSENT:
        kind.__setitem__(table.live, key, value)
    elif dict.__contains__(table.live, key):
        kind.__delitem__(table.live, key)


def freeze(live: Any) -> Any:
    """The contents of a list, deque, set or array, in a form that `same` compares."""
    if isinstance(live, numpy.ndarray):
        return live.dtype, live.shape, live.tobytes()
    if isinstance(live, bytearray):
        return bytes(live)
    if isinstance(live, set):
        return frozenset(live)
    return tuple(deque.__iter__(live) if isinstance(live, deque) else list.__iter__(live))


def holds_fake(value: Any) -> bool:
    """Whether a tensor or a size of the trace is among the data that an object refers to."""
    seen, waiting = {id(value)}, deque([value])
    while waiting and len(seen) < _SEARCH_LIMIT:
        each = waiting.popleft()
        if issubclass(type(each), _FAKES):
            return True
        if not issubclass(type(each), _NO_DATA) and not is_value(each):
            waiting += (at for at in gc.get_referents(each) if id(at) not in seen)
            seen.update(map(id, gc.get_referents(each)))
    return False


def _copy(live: Any) -> dict[Any, Any]:
    return dict(OrderedDict.items(live) if isinstance(live, OrderedDict) else dict.items(live))


def _thaw(live: Any, old: Any) -> None:
    if isinstance(live, numpy.ndarray):
        if not live.dtype.hasobject:
            live[...] = numpy.frombuffer(old[2], old[0]).reshape(old[1])
        return
    live.clear()
    (live.update if isinstance(live, set) else live.extend)(old)


def _drop_fakes(live: Any) -> None:
    if hasattr(live, "cache_clear"):  # of `functools.lru_cache`
        live.cache_clear()
    elif hasattr(live, "get_nowait"):  # a `queue.SimpleQueue`
        for item in [live.get_nowait() for _ in range(live.qsize())]:
            if not holds_fake(item):
                live.put(item)
