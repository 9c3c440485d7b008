"""Sees what Python code reads and writes while it is traced.

Attributes are seen by wrapping the methods that get and set them, as `torch.fx` does, and globals
and closures through `sys.settrace`. Both act only on the thread that traces: it alone is handed
fake weights, and the module stays as it is for any other.
"""

import contextlib
import gc
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from trtcy.torch import internals
from trtcy.torch._module_state import ABSENT, WeightTable
from trtcy.torch.bytecode import CodeOrigin, Line, Listing, disassemble, frame_origin
from trtcy.torch.sources import Sources
from trtcy.torch.stand_ins import StandIns
from trtcy.torch.state import MEMBERS, StateRecorder

Module = torch.nn.Module
Tracer = Callable[[types.FrameType, str, Any], Any]

# All that these read and write is their own affair:
_ASIDE = {"importlib._bootstrap", "logging", "warnings"}
# These take a module's `__dict__` only for the name that they were given:
_ACCESSORS = {getattr(Module, f"__{verb}attr__").__code__ for verb in ("get", "set", "del")}
# The hooks of these compute a weight anew before each use, so that nothing reads the last one:
_DERIVING = {f"torch.nn.utils.{name}" for name in ("weight_norm", "spectral_norm", "prune")}
_REPR = Module.__repr__.__code__
_REFLECTION = {"getattr", "hasattr", "setattr", "vars"}

_thread = threading.local()


def current() -> "Interceptor | None":
    """The one that is at work on this thread."""
    return getattr(_thread, "interceptor", None)


class Interceptor:
    """Tells `recorder` what one forward pass does. With `as_eval`, it finds no module training."""

    def __init__(
        self, weight_table: WeightTable, as_eval: bool, stand_ins: StandIns, sources: Sources
    ) -> None:
        self.recorder = StateRecorder(self)
        self._stand_ins, self._sources, self._as_eval = stand_ins, sources, as_eval
        self._modules = {_identity(module): name for name, module in weight_table.modules}
        self._listings: dict[int, tuple[types.CodeType, Listing]] = {}
        self._lines: set[tuple[int, int, int | None]] = set()
        self._patched: dict[type, bool] = {}
        self._patches = contextlib.ExitStack()
        self._paused = 0

    @contextlib.contextmanager
    def recording(self, source: Any) -> Iterator[StateRecorder]:
        """Intercept this thread's work."""
        earlier = current(), sys.gettrace()
        with self._patches, self._stand_ins.acting(self.recorder, self._untraced):
            with self.pausing():
                self.recorder.source(source)
            if gc.isenabled():  # its callbacks would be taken for the module's code
                gc.disable()
                self._patches.callback(gc.enable)
            _thread.interceptor = self
            sys.settrace(self._on_call)
            try:
                yield self.recorder
            finally:
                sys.settrace(earlier[1])
                _thread.interceptor = earlier[0]

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        """See nothing for a while."""
        self._paused += 1
        try:
            yield
        finally:
            self._paused -= 1

    @contextlib.contextmanager
    def _untraced(self) -> Iterator[None]:
        """As `pausing`, for an operator, whose thousands of calls a trace function would slow."""
        earlier = sys.gettrace()
        with self.pausing():
            sys.settrace(None)
            try:
                yield
            finally:
                sys.settrace(earlier)

    def follow(self, value: Any, path: str) -> None:
        """Guard the state of an object that the code reaches by a way that is not intercepted."""
        with self.pausing():
            self.recorder.root(value, path)

    # What the recorder asks for

    def intercept(self, kind: type) -> bool:
        """Report the reads and writes of this class's instances, if that can be done."""
        kind = Module if issubclass(kind, Module) else kind
        if kind not in self._patched:
            try:
                self._patch(kind, "__getattribute__", self._get_attribute)
                self._patch(kind, "__setattr__", self._change_attribute)
                self._patch(kind, "__delattr__", self._change_attribute)
                if kind is Module:
                    self._patch(kind, "__getattr__", self._get_member)
                self._patched[kind] = True
            except TypeError:  # a class from C
                self._patched[kind] = False
        return self._patched[kind]

    def inspect(self, value: Any, path: str) -> bool:
        """See a value that the trace may use. True if it is a random generator."""
        return self._sources.notice(value, path)

    def live_float(self, value: Any, path: str, guard: int) -> Any:
        """The stand-in for a number that has changed since an earlier export, or `None`."""
        return self._stand_ins.state_float(value, path, guard)

    # Attributes

    def _patch(self, kind: type, name: str, handler: Callable[..., Any]) -> None:
        own = vars(kind).get(name, ABSENT)

        def original(owner: Any, *args: Any) -> Any:
            if own is ABSENT:
                return getattr(super(kind, owner), name)(*args)
            return own.__get__(owner)(*args)

        def method(owner: Any, *args: Any) -> Any:
            if current() is not self or self._paused:
                return original(owner, *args)
            return handler(original, owner, *args)

        type.__setattr__(kind, name, method)
        if own is ABSENT:
            self._patches.callback(type.__delattr__, kind, name)
        else:
            self._patches.callback(type.__setattr__, kind, name, own)

    def _get_attribute(self, original: Callable[..., Any], owner: Any, name: str) -> Any:
        caller = sys._getframe(2)
        if name == "__class__" or (name == "__dict__" and caller.f_code in _ACCESSORS):
            return original(owner, name)
        with self.pausing():
            if name == "training" and self._as_eval and self._name_of(owner) is not None:
                return False
            guard = None
            if self._knows(owner):
                guard = self.recorder.read_attribute(owner, name, self._subscript(caller, name))
                if guard is not None:
                    self._sources.use(self.recorder.values[guard], self.recorder.guards[guard].path)
        value = original(owner, name)
        if guard is None or not issubclass(type(value), torch.Tensor):
            return value
        with self.pausing():
            return self._stand_ins.tensor(value)

    def _get_member(self, original: Callable[..., Any], module: Any, name: str) -> Any:
        with self.pausing():
            value, state = original(module, name), vars(module)
            kind = next((each for each in MEMBERS if name in state.get(each, ())), None)
            if kind is None or not self._knows(module):
                return value
            # A recurrent layer compares its weights with those that it had, to list them anew.
            is_compared = isinstance(module, torch.nn.RNNBase)
            if (weight := self._stand_ins.weight(state[kind], name)) is not None:
                return value if is_compared else weight
            self.recorder.read_member(module, kind, name)
            is_tensor = isinstance(value, torch.Tensor)
            return self._stand_ins.tensor(value) if is_tensor and not is_compared else value

    def _change_attribute(
        self, original: Callable[..., Any], owner: Any, name: str, *value: Any
    ) -> None:
        with self.pausing():
            if name == "training" and self._as_eval and self._name_of(owner) is not None:
                return
            if self._knows(owner):
                is_derived = sys._getframe(2).f_globals.get("__name__") in _DERIVING
                self.recorder.write_attribute(owner, name, is_derived)
        original(owner, name, *value)

    def _knows(self, owner: Any) -> bool:
        if not self.recorder.knows(owner) and (name := self._name_of(owner)) is not None:
            self.recorder.root(owner, f"self.{name}".rstrip("."))
        return self.recorder.knows(owner)

    def _name_of(self, owner: Any) -> str | None:
        """That of one of the source's submodules."""
        return self._modules.get(_identity(owner)) if isinstance(owner, Module) else None

    def _subscript(self, frame: types.FrameType, name: str) -> Any:
        if frame_origin(frame) is CodeOrigin.LIBRARY:
            return ABSENT
        attribute, key = self._listing(frame).subscripts.get(frame.f_lasti, (name, ABSENT))
        return key if attribute == name else ABSENT

    # Functions and their lines

    def _on_call(self, frame: types.FrameType, event: str, _: Any) -> Tracer | None:
        if self._paused:
            return None
        module = frame.f_globals.get("__name__")
        # The tracer of torch 2.11 describes each module that is called, for an error that it drops.
        is_description = frame.f_code is _REPR and frame_origin(frame.f_back) is CodeOrigin.LIBRARY
        if module in _ASIDE or is_description:
            self._paused += 1
            self._stand_ins.floats.in_message = True
            return self._resume_on_return
        if self.recorder.awaits(frame.f_code):
            with self.pausing():
                self.recorder.run(frame.f_code)
        if module == "random":
            self._sources.call_of_random(frame)
        elif module == "os" and frame.f_code.co_qualname == "_Environ.__getitem__":
            self._read_environment(frame)
        return None if frame_origin(frame) is CodeOrigin.LIBRARY else self._on_line

    def _resume_on_return(self, frame: types.FrameType, event: str, _: Any) -> Tracer:
        if event == "return":
            self._paused -= 1
            self._stand_ins.floats.in_message = False
        return self._resume_on_return

    def _on_line(self, frame: types.FrameType, event: str, _: Any) -> Tracer:
        if not self._paused and current() is self:
            with self.pausing():
                self._sources.poll(frame, event)
                key = id(frame.f_code), id(frame.f_globals), frame.f_lineno
                if event == "line" and key not in self._lines:
                    self._lines.add(key)
                    self._read_line(frame, self._listing(frame).lines[frame.f_lineno])
        return self._on_line

    def _read_line(self, frame: types.FrameType, line: Line) -> None:
        recorder, table = self.recorder, frame.f_globals
        for name in sorted(line.stored_globals):
            recorder.read_global(table, name, ABSENT, stores=True)
        for (name, *attributes), subscript in line.reads:
            recorder.read_global(table, name, subscript, stores=False)
            if frame_origin(frame) is CodeOrigin.USER:
                value = table.get(name)
                while attributes and isinstance(value, types.ModuleType):
                    value = vars(value).get(name := attributes.pop(0))
                self._sources.use(value, name)
        for name in sorted(line.imports):
            for module in {name, name.partition(".")[0]} & sys.modules.keys():
                recorder.root(sys.modules[module], module)
        builtins = {chain[0] for chain, _ in line.reads}
        stored = line.stored_attributes | (line.strings if "setattr" in builtins else set())
        recorder.mention(sorted(line.attributes | line.strings), sorted(stored))
        if frame_origin(frame) is CodeOrigin.USER:
            if builtins & _REFLECTION or "__dict__" in line.attributes:
                recorder.ask_for(sorted(line.strings))
            if {"type", "float"} <= builtins:  # which would tell a live float from a real one
                self._stand_ins.distrust_floats()

    def _read_environment(self, frame: types.FrameType) -> None:
        caller = frame.f_back
        while caller and caller.f_globals.get("__name__") in ("os", "collections.abc"):
            caller = caller.f_back
        if frame_origin(caller) is CodeOrigin.USER and isinstance(
            key := frame.f_locals["key"], str
        ):
            with self.pausing():
                path = f"os.environ[{key!r}]"
                self.recorder.read_entry(os.environ._data, os.fsencode(key), path)  # type: ignore[attr-defined]

    def _listing(self, frame: types.FrameType) -> Listing:
        code = frame.f_code
        if id(code) not in self._listings:
            self._listings[id(code)] = code, disassemble(code)
        return self._listings[id(code)][1]


def _identity(module: Any) -> int:
    """The same for a compiled module and its source."""
    return id(vars(module).get(internals.CHILDREN))
