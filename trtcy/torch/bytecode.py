"""Whose code a frame runs, and which names each of its lines uses."""

import dis
import enum
import sys
import sysconfig
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from trtcy.torch._module_state import ABSENT

_STDLIB = sysconfig.get_path("stdlib")
_LIBRARIES = {"torch", "functorch", "trtcy", "numpy", "sympy", "mpmath", "typing_extensions"}
_LAYERS = ("torch.nn.", "torch.distributions.", "torch.ao.")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("EXTENDED_ARG", "PRECALL", "NOP")


class CodeOrigin(enum.Enum):
    """Whose code or class something is."""

    USER = "user"  # including packages such as transformers
    LAYERS = "layers"  # torch's modules and distributions, whose state is guarded like a user's
    LIBRARY = "library"  # the tracer and what it stands on, whose state is their own affair


@dataclass
class Line:
    """The names on one line of a function."""

    # Each global that it reads, with the attributes that follow and then any constant subscript:
    reads: list[tuple[list[str], Any]] = field(default_factory=list)
    stored_globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)  # which `getattr` may get
    stored_attributes: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)


@dataclass
class Listing:
    """The names in one function."""

    lines: defaultdict[int | None, Line] = field(default_factory=lambda: defaultdict(Line))
    # By offset, each attribute that is read only to look up a constant in it, and that constant:
    subscripts: dict[int, tuple[str, Any]] = field(default_factory=dict)


_origins: dict[str | None, CodeOrigin] = {}


def origin(module: str | None) -> CodeOrigin:
    """Of the module with this name."""
    if module not in _origins:
        _origins[module] = _find_origin(module)
    return _origins[module]


def _find_origin(module: str | None) -> CodeOrigin:
    package = (module or "").partition(".")[0]
    if f"{module}.".startswith(_LAYERS):
        return CodeOrigin.LAYERS
    if package in sys.stdlib_module_names and package != "__main__":
        file = getattr(sys.modules.get(package), "__file__", None) or _STDLIB
        return CodeOrigin.LIBRARY if file.startswith(_STDLIB) else CodeOrigin.USER
    return CodeOrigin.LIBRARY if package in _LIBRARIES else CodeOrigin.USER


def frame_origin(frame: FrameType | None) -> CodeOrigin:
    """Of the code that a frame runs."""
    return CodeOrigin.LIBRARY if frame is None else origin(frame.f_globals.get("__name__"))


def place(frame: FrameType | None) -> str:
    """The innermost line of the user's code that led to a frame, as far as the trace goes."""
    found = ""
    while frame is not None and frame.f_globals.get("__name__") != "trtcy.torch.tracing":
        kind = frame_origin(frame)
        if kind is CodeOrigin.USER or (kind is CodeOrigin.LAYERS and not found):
            found = f"line {frame.f_lineno} in {frame.f_code.co_filename}"
        frame = None if kind is CodeOrigin.USER else frame.f_back
    return found


def disassemble(code: CodeType) -> Listing:
    """Find the names that a function uses."""
    listing = Listing()
    steps = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    for index, step in enumerate(steps):
        line = listing.lines[step.positions.lineno if step.positions else None]
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            end = index + 1
            while steps[end].opname in _ATTRIBUTE_LOADS:
                end += 1
            chain = [each.argval for each in steps[index:end]]
            line.reads.append((chain, _subscript(steps[index + 1 : index + 5])))
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            line.stored_globals.add(step.argval)
        elif step.opname in ("STORE_ATTR", "DELETE_ATTR"):
            line.stored_attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            line.imports.add(step.argval)
        elif step.opname in (*_ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            line.attributes.add(step.argval)
            if (key := _subscript(steps[index + 1 : index + 5])) is not ABSENT:
                listing.subscripts[step.offset] = step.argval, key
        elif step.opname == "LOAD_CONST" and isinstance(step.argval, str):
            line.strings.add(step.argval)
    return listing


def _subscript(steps: list[dis.Instruction]) -> Any:
    """The key, if these instructions begin with `[key]` or `.get(key)` for a constant one."""
    match [each.opname for each in steps]:
        case ["LOAD_CONST", "BINARY_SUBSCR", *_]:
            return steps[0].argval
        case [load, "LOAD_CONST", "CALL", *_] | [load, "LOAD_CONST", "LOAD_CONST", "CALL"]:
            if load in _ATTRIBUTE_LOADS and steps[0].argval == "get":
                return steps[1].argval
    return ABSENT
