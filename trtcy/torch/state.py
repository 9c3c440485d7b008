"""Turns each read of Python state during a trace into guards, and each value met into a copy."""

import contextvars
import functools
import gc
import math
import operator
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch

from trtcy.torch import internals, objects
from trtcy.torch._module_state import ABSENT
from trtcy.torch.bytecode import CodeOrigin, origin, place
from trtcy.torch.constants import FLOATS, is_value, same
from trtcy.torch.floats import is_live
from trtcy.torch.guards import Access, Check, Guard, fetch
from trtcy.torch.journal import Journal, Table, freeze, store

MEMBERS = (*internals.WEIGHT_TABLES, internals.CHILDREN)
_HOOKS = internals.FORWARD_HOOKS  # whose keys are new each time
# An export on another thread patches these for a while, which must fail no guard:
_INTERCEPTED = ("__getattribute__", "__setattr__", "__delattr__")
_TRACED = ("__call__", "__getattr__")
_ANY = "*"  # in place of a name that the code builds
_PLAIN_DICTS = (dict, OrderedDict, defaultdict)


class Observer(Protocol):
    """What a `StateRecorder` needs from the trace."""

    def intercept(self, kind: type) -> bool:
        """Report the reads and writes of this class's instances, if that can be done."""

    def inspect(self, value: Any, path: str) -> bool:
        """See a value that the trace may use. True if it is a random generator."""

    def live_float(self, value: Any, path: str, guard: int) -> Any:
        """The stand-in for a number that has changed since an earlier export, or `None`."""


class StateRecorder:
    """Follows a trace from the module to all the values that it can have seen.

    An object's attributes are guarded one by one as they are read. Lists, sets and dicts are
    guarded whole, but for a dict in which the code only looks up constants. Reads from a module, a
    class or a `SimpleNamespace` cannot be intercepted, so each name that the running code
    mentions is guarded in all of them. Methods take and give the index of a value's guard.
    """

    def __init__(self, observer: Observer) -> None:
        self.guards: list[Guard] = []
        self.values: list[Any] = []
        self.journal = Journal()
        self.tensors: dict[int, list[int]] = defaultdict(list)  # by id, where each was found
        self.names: set[str] = set()
        self._mentioned: set[str] = set()  # those of the names that are in the code itself
        self._asked: set[str] = set()
        self._tags: dict[str, str] = {}
        self._observer = observer
        self._steps: dict[tuple[int, Access, Any], int] = {}
        self._objects: dict[int, int] = {}  # by id
        self._opened: set[int] = set()
        self._tables: dict[int, Table] = {}
        self._namespaces: list[int] = []
        self._libraries: set[int] = set()  # the namespaces that the tracer may have patched
        self._functions: dict[int, list[int]] = defaultdict(list)  # by their code's id, until run
        self._stand_ins: dict[tuple[int, Any], Any] = {}  # for floats, by their container and key

    # What the trace does

    def source(self, module: Any) -> None:
        """Begin at the module."""
        self._open(self._add(-1, Access.SOURCE, None, module, "self"))

    def root(self, value: Any, path: str) -> int:
        """Begin at an object that is always the same one."""
        return self._open(self._add(-1, Access.ROOT, value, value, path))

    def knows(self, value: Any) -> bool:
        """Whether an object was there before the trace, which has met it."""
        return id(value) in self._objects

    def read_attribute(self, owner: Any, name: str, subscript: Any = ABSENT) -> int | None:
        """Guard what `owner.name` finds, and return that guard unless the class had the answer."""
        self._look_up_in_class(type(owner), name)
        self._add_names([name])
        index = self._objects[id(owner)]
        if isinstance(
            slot := objects.class_attribute(type(owner), name), types.MemberDescriptorType
        ):
            if origin(slot.__objclass__.__module__) is not CodeOrigin.LIBRARY or name[:2] != "__":
                return self._read_slot(index, owner, slot)
            return None
        if (attributes := self._attributes(index)) is None:
            return None
        if name == "__dict__":
            return self._open(attributes)
        return self._open(self._entry(attributes, name), subscript)

    def read_member(self, module: Any, kind: str, name: str) -> int:
        """Guard a parameter, buffer or submodule."""
        return self._open(self._entry(self._members(module, kind), name))

    def write_attribute(self, owner: Any, name: str, is_derived: bool) -> None:
        """Note a write that is to come. It changes nothing only while the old value stays."""
        self.read_attribute(owner, name)
        tables = [self._attributes(self._objects[id(owner)])]
        if isinstance(owner, torch.nn.Module):
            tables += [self._members(owner, kind) for kind in MEMBERS if kind in vars(owner)]
        for table in map(self._table, filter(None, tables)):
            table.written[name] = _here()
            if is_derived:
                table.derived.add(name)

    def read_global(self, table: dict[str, Any], name: str, subscript: Any, stores: bool) -> None:
        """Guard a global, which the line `stores` or reads."""
        index = self._add(-1, Access.GLOBALS, table, table, "")
        self._open(self._entry(index, name), subscript)
        if stores:
            self._table(index).written[name] = _here()

    def read_query(self, query: Callable[[], Any], value: Any, path: str) -> None:
        """Guard that a function without arguments gives this value."""
        function = self._add(-1, Access.ROOT, query, query, path)
        self.guards[function].check, self.guards[function].expected = Check.SAME, query
        self._add(function, Access.PROBE, operator.call, value, path)

    def read_entry(self, table: dict[Any, Any], key: Any, path: str) -> int:
        """Guard one entry of a dict that is always the same one."""
        index = self._add(-1, Access.GLOBALS, table, table, path)
        return self._add(index, Access.ENTRY, key, table.get(key, ABSENT), path)

    def note_tensor(self, tensor: Any, path: str) -> None:
        """Note the attributes that were set on a tensor, which its fake does not have."""
        for name in vars(tensor):
            self._tags.setdefault(name, f"{path}.{name}")

    def tagged_tensors(self) -> list[str]:
        """The paths of such attributes whose names the code has mentioned."""
        return [path for name, path in self._tags.items() if name in self._mentioned]

    def mention(self, names: list[str], stored: list[str]) -> None:
        """Guard these attributes in each namespace that has them. The line writes the `stored`."""
        self._mentioned.update(names)
        self._add_names([*names, *stored])
        for name in stored:
            for index in set(self._namespaces) - self._libraries:
                self._open(self._entry(index, name))
                self._table(index).written[name] = _here()

    def ask_for(self, names: list[str]) -> None:
        """For `getattr` and the like, which may ask for a missing name, or build one."""
        if news := set(names or [_ANY]) - self._asked:
            self._asked |= news
            for index in set(self._namespaces) - self._libraries:
                self._ask(index, news)

    def run(self, code: types.CodeType) -> None:
        """Guard the closures and defaults of the functions with this code, which is to run."""
        for index in self._functions.pop(id(code), ()):
            function = self.values[index]
            if function.__closure__:
                cells = self._add(index, Access.FIELD, objects.closure_of, function.__closure__, "")
                for at, name in enumerate(code.co_freevars):
                    self._read_cell(
                        self._add(cells, Access.ITEM, at, function.__closure__[at], name)
                    )
            if origin(function.__globals__.get("__name__")) is CodeOrigin.USER:
                for name, getter in objects.DEFAULTS.items():
                    path = f"{function.__name__}.{name}"
                    self._open(self._add(index, Access.PROBE, getter, getter(function), path))

    def awaits(self, code: types.CodeType) -> bool:
        """Whether `run` has anything to do."""
        return id(code) in self._functions

    def finish(self) -> list[Guard]:
        """The guards, once the tracer has taken its patches out of torch and Python."""
        for guard in self.guards:
            if guard.parent in self._libraries:
                guard.expected = fetch(guard.access, self.values[guard.parent], guard.key)
        return self.guards

    # Guards

    def _add(self, parent: int, access: Access, key: Any, value: Any, path: str) -> int:
        """The guard for one step, whose value is not looked into yet."""
        step = parent, access, id(key) if parent < 0 else key
        if step in self._steps:
            return self._steps[step]
        index = self._steps[step] = len(self.guards)
        guard = Guard(parent, access, key, Check.SAME, value, path)
        self.guards.append(guard)
        self.values.append(value)
        kind = type(value)
        if parent in self._libraries or access is Access.KEYS:
            self._opened.add(index)
        elif issubclass(kind, torch.Tensor):
            guard.check, guard.expected = Check.TENSOR, None
            self.tensors[id(value)].append(index)
        elif is_value(value) or is_live(value):
            self._opened.add(index)
            if kind is str:
                self._add_names([value])
            elif issubclass(kind, (int, *FLOATS)) and not issubclass(kind, bool):
                self._make_live(index)
        elif id(value) in self._objects:
            guard.check, guard.expected = Check.ALIAS, self._objects[id(value)]
            self._opened.add(index)
        elif objects.has_parts(value):
            guard.check, guard.expected = Check.TYPE, kind
        elif objects.has_state(value):
            guard.check, guard.expected = Check.OBJECT, kind
        return index

    def _open(self, index: int, subscript: Any = ABSENT) -> int:
        """Guard what the trace can see in a value without further notice."""
        value, guard = self.values[index], self.guards[index]
        kind, path = type(value), guard.path
        if index in self._opened or guard.check is Check.TENSOR:
            return index
        if subscript is not ABSENT and kind in _PLAIN_DICTS:
            self._table(index).exposed = True
            self._open(self._entry(index, subscript))
            return index
        self._opened.add(index)
        if self._observer.inspect(value, path) or self._is_inside_itself(index):
            guard.check, guard.expected = Check.SAME, value
        elif issubclass(kind, type):
            self._open_class(value)
        elif issubclass(kind, types.ModuleType):
            self._open_module(value)
        elif guard.check is Check.SAME:
            self._open_opaque(index)
        elif kind in objects.FIELDS:
            for getter in objects.FIELDS[kind]:
                self._open(self._add(index, Access.FIELD, getter, getter(value), path))
        elif kind is types.FunctionType:
            access = Access.PROBE if objects.is_users(value) else Access.FIELD
            self._add(index, access, objects.code_of, value.__code__, path)
            self._functions[id(value.__code__)].append(index)
            if objects.is_users(value) and vars(value).keys() - {"__wrapped__"}:
                self._add_namespace(self._attributes(index))
        else:
            if issubclass(kind, objects.CONTAINERS):
                self._open_container(index)
            if objects.has_state(value):
                self._open_object(index)
        return index

    def _open_container(self, index: int) -> None:
        value, guard = self.values[index], self.guards[index]
        path = guard.path
        if isinstance(value, dict):
            table = self._table(index)
            table.exposed = True
            if guard.access is Access.ENTRY and guard.key in _HOOKS:
                self._add(index, Access.LENGTH, None, len(table.before), path)
                for at, hook in enumerate(table.before.values()):
                    self._open(self._add(index, Access.NTH, at, hook, f"{path}[{at}]"))
                return
            self._add(index, Access.KEYS, None, tuple(table.before), table.describe(ABSENT))
            for key in table.before:
                if not is_value(key):
                    self.root(key, f"a key of {path}")
                self._open(self._entry(index, key))
            return
        items = value if isinstance(value, tuple) else self.journal.container(value, path, _here())
        if isinstance(value, deque):
            self._open(self._add(index, Access.PROBE, freeze, items, path))
        elif isinstance(value, list | tuple):
            self._add(index, Access.LENGTH, None, tuple.__len__(items), path)
            for at, item in enumerate(tuple.__iter__(items)):
                self._open(self._add(index, Access.ITEM, at, item, f"{path}[{at}]"))
        else:
            frozen = self.guards[self._add(index, Access.PROBE, freeze, items, path)]
            frozen.check, frozen.expected = Check.SAME, items
            for member in items if isinstance(value, set) else ():
                if not is_value(member):
                    self.root(member, f"a member of {path}")

    def _open_object(self, index: int) -> None:
        value = self.values[index]
        kind = type(value)
        self._objects[id(value)] = index
        self._open_class(kind)
        if isinstance(value, threading.local):  # which has a dict for each thread
            path = self.guards[index].path
            self._add_namespace(self._add(index, Access.PROBE, vars, vars(value), path))
        elif (attributes := self._attributes(index)) is not None:
            own = objects.class_attribute(kind, "__getattribute__")
            if not self._observer.intercept(kind):
                self._add_namespace(attributes)
            elif isinstance(own, types.FunctionType) and objects.is_users(
                own
            ):  # it may read any of them
                self._open(attributes)
            else:
                self._table(attributes)
        else:
            self._observer.intercept(kind)

    def _open_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if (
                objects.is_mutable(base)
                and (index := self._class_table(base)) not in self._namespaces
            ):
                self._add_namespace(index)
                # Python finds these methods without a word.
                for name, value in list(vars(base).items()):
                    if name[:2] == "__" and isinstance(value, types.FunctionType):
                        self._look_up_in_namespace(index, name)

    def _open_module(self, module: types.ModuleType) -> None:
        if module is math:  # which tracers patch too
            return
        table = vars(module)
        index = self._add(-1, Access.GLOBALS, table, table, "")
        if index not in self._namespaces:
            if origin(table.get("__name__")) is CodeOrigin.LIBRARY:
                self._libraries.add(index)
            self._add_namespace(index)

    def _open_opaque(self, index: int) -> None:
        value, path = self.values[index], self.guards[index].path
        if isinstance(value, weakref.ref):
            self._open(self._add(index, Access.PROBE, objects.dereference, value(), path))
        elif isinstance(value, contextvars.ContextVar):
            self._open(
                self._add(
                    index, Access.PROBE, objects.context_value, objects.context_value(value), path
                )
            )
        elif type(value) is objects.MEMOIZED:
            self.root(value.__wrapped__, path)
            for result in objects.memoized_results(value):
                self.root(result, f"{path}()")
            self.journal.opaque(value, path, _here())
        elif objects.may_hold_data(value):
            self.journal.opaque(value, path, _here())

    def _is_inside_itself(self, index: int) -> bool:
        value, guard = self.values[index], self.guards[index]
        while guard.parent >= 0:
            if self.values[guard.parent] is value:
                return True
            guard = self.guards[guard.parent]
        return False

    # Dicts of attributes and globals

    def _attributes(self, index: int) -> int | None:
        value = self.values[index]
        if not type(value).__dictoffset__ or isinstance(value, threading.local):
            return None
        attributes = fetch(Access.ATTRIBUTES, value, None)
        return self._add(index, Access.ATTRIBUTES, None, attributes, self.guards[index].path)

    def _members(self, module: Any, kind: str) -> int:
        attributes = self._attributes(self._objects[id(module)])
        assert attributes is not None
        return self._entry(attributes, kind)

    def _table(self, index: int) -> Table:
        if index not in self._tables:
            guard = self.guards[index]
            path, dotted = guard.path, guard.access is Access.ATTRIBUTES or guard.key is vars
            if guard.access is Access.ENTRY and guard.key in MEMBERS:
                path, dotted = self.guards[guard.parent].path, True
            describe = functools.partial(_path, path, dotted or guard.parent < 0)
            self._tables[index] = self.journal.table(self.values[index], describe, _here())
        return self._tables[index]

    def _entry(self, index: int, key: Any) -> int:
        if (known := self._steps.get((index, Access.ENTRY, key))) is not None:
            return known
        table = self._table(index)
        return self._add(
            index, Access.ENTRY, key, table.before.get(key, ABSENT), table.describe(key)
        )

    def _class_table(self, kind: type) -> int:
        (table,) = gc.get_referents(vars(kind))
        index = self._add(-1, Access.ROOT, table, table, kind.__name__)
        if origin(table.get("__module__")) is CodeOrigin.USER:
            self._table(index).owner = kind
        else:
            self._libraries.add(index)
        return index

    def _add_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names:
                self.names.add(name)
                for index in list(self._namespaces):
                    self._look_up_in_namespace(index, name)

    def _add_namespace(self, index: int | None) -> None:
        assert index is not None
        self._namespaces.append(index)
        table = self.values[index] if index in self._libraries else self._table(index).before
        for name in sorted(self.names.intersection(table)):
            self._look_up_in_namespace(index, name)
        if index not in self._libraries:
            self._ask(index, set(self._asked))

    def _ask(self, index: int, names: set[str]) -> None:
        for name in names:
            self._look_up_in_namespace(index, name, missing=True)
        if _ANY in names and self.guards[index].parent >= 0:  # an object's, and so a small one
            self._open(index)

    def _look_up_in_class(self, kind: type, name: str) -> None:
        for base in filter(objects.is_mutable, kind.__mro__):
            self._look_up_in_namespace(self._class_table(base), name, missing=True)
            if name in vars(base):
                return

    def _look_up_in_namespace(self, index: int, name: str, missing: bool = False) -> None:
        if name in _INTERCEPTED:
            if isinstance(
                own := self.values[index].get(name), types.FunctionType
            ) and objects.is_users(own):
                self.root(own, name)
            return
        if index not in self._libraries:
            if missing or name in self._table(index).before:
                self._open(self._entry(index, name))
        elif (value := self.values[index].get(name, ABSENT)) is not ABSENT or missing:
            is_class = self.guards[index].access is Access.ROOT
            if (is_class or callable(value)) and not (is_class and name in _TRACED):
                self._add(index, Access.ENTRY, name, value, name)
            is_patch = isinstance(value, types.FunctionType) and objects.is_users(value)
            if is_patch or isinstance(value, types.ModuleType | type):
                self.root(value, name)

    # Single values

    def _read_cell(self, index: int) -> None:
        cell, name = self.values[index], self.guards[index].path
        read, write = (
            functools.partial(objects.cell_value, cell),
            functools.partial(objects.set_cell, cell),
        )
        value = self.journal.slot(id(cell), read, write, name, _here())
        self._open(self._add(index, Access.PROBE, objects.cell_value, value, name))

    def _read_slot(self, index: int, owner: Any, slot: Any) -> int:
        path, getter = f"{self.guards[index].path}.{slot.__name__}", objects.SlotGetter(slot)

        def write(value: Any) -> None:
            slot.__delete__(owner) if value is ABSENT else slot.__set__(owner, value)

        value = self.journal.slot((id(owner), slot), lambda: getter(owner), write, path, _here())
        return self._open(self._add(index, Access.PROBE, getter, value, path))

    def _make_live(self, index: int) -> None:
        """Put a stand-in where a float is, if it has changed and its place can be written."""
        guard, value = self.guards[index], self.values[index]
        owner = self.values[guard.parent]
        put: Callable[[Any], Any]
        if guard.access is Access.ENTRY:
            put = functools.partial(store, self._table(guard.parent), guard.key)
        elif guard.access is Access.ITEM and isinstance(owner, list):
            put = functools.partial(list.__setitem__, owner, guard.key)
        elif guard.key is objects.cell_value:
            put = functools.partial(objects.set_cell, owner)
        else:
            return
        if (stand_in := self._observer.live_float(value, guard.path, index)) is None:
            return
        guard.check, guard.expected = Check.FLOAT, None
        first = self._stand_ins.setdefault((id(owner), guard.key), stand_in)
        if first is not stand_in:  # two ways lead to one place, but need not always
            bool(first == stand_in)
        elif same(fetch(guard.access, owner, guard.key), value):
            self.journal.stand_in(stand_in, value)
            put(stand_in)
        else:
            stand_in.pin()


def _here() -> str:
    return place(sys._getframe(1))


def _path(owner: str, dotted: bool, key: Any) -> str:
    if key is ABSENT:
        return owner
    if dotted and isinstance(key, str):
        return f"{owner}.{key}" if owner else key
    return f"{owner}[{key!r}]" if is_value(key) else f"{owner}[...]"
