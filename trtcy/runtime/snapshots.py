"""What a context was like at one moment.

A snapshot is frozen and holds no native pointer, so it pickles and outlives its context. Addresses
and handles in it are plain numbers.
"""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy

from trtcy import notebook, text
from trtcy.enums import Strategy, TensorFormat, TensorIOMode, TensorLocation, Verbosity
from trtcy.values import AlgorithmIOInfo, Shape


@dataclass(frozen=True)
class Snapshot:
    """The base of the snapshots."""

    def to_json(self, indent: int | None = None) -> str:
        """Every field, as a JSON object."""
        return json.dumps(dataclasses.asdict(self), indent=indent, default=str)

    def __str__(self) -> str:
        return text.table(("", ""), self._rows())

    def _repr_html_(self) -> str:
        return notebook.table(type(self).__name__, (), self._rows())

    def _rows(self) -> Iterator[tuple[str, object]]:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            lines = str(value).splitlines() if isinstance(value, Snapshot) else [value]
            for index, line in enumerate(lines):
                yield "" if index else field.name.replace("_", " "), line


@dataclass(frozen=True)
class Problem:
    """One obstacle to a run. `subject` is a tensor's name, or that of a context's attribute."""

    subject: str
    text: str


@dataclass(frozen=True)
class Readiness(Snapshot):
    """Whether a context can run; true if it can.

    Unless `shapes_inferred`, the sizes of dynamic outputs and of scratch memory were not checked.
    """

    ready: bool
    shapes_inferred: bool
    problems: tuple[Problem, ...]

    @property
    def missing(self) -> dict[str, str]:
        """What each tensor lacks, by name."""
        texts: dict[str, list[str]] = {}
        for problem in self.problems:
            texts.setdefault(problem.subject, []).append(problem.text)
        return {subject: "; ".join(listed) for subject, listed in texts.items()}

    def __bool__(self) -> bool:
        return self.ready

    def __str__(self) -> str:
        if self.ready:
            return "the context is ready"
        lines = (f"- {problem.text}" for problem in self.problems)
        return text.printable("\n".join(["the context is not ready:", *lines]))


@dataclass(frozen=True)
class RecordedError:
    """An error from TensorRT. `code` is such as `"invalid_argument"`."""

    code: str
    text: str

    def __str__(self) -> str:
        return text.printable(f"{self.code}: {self.text}")


@dataclass(frozen=True)
class RecordedErrors(Snapshot):
    """The latest errors, the oldest first, and whether earlier ones were dropped."""

    errors: tuple[RecordedError, ...]
    overflowed: bool

    def __len__(self) -> int:
        return len(self.errors)

    def __iter__(self) -> Iterator[RecordedError]:
        return iter(self.errors)

    def __str__(self) -> str:
        dropped = ["(earlier errors were dropped)"] if self.overflowed else []
        return "\n".join([*dropped, *map(str, self.errors)]) or "no errors"


@dataclass(frozen=True)
class CallbackState:
    """One place for a callback.

    Attributes
    ----------
    held
        Whether the user's callback is attached.
    reported
        Whether TensorRT says that it has one; `None` if it could not be asked.
    kind, version, language
        Of the interface through which TensorRT calls it.
    error
        Why one of the above is unknown.
    """

    held: bool
    reported: bool | None = None
    kind: str | None = None
    version: tuple[int, int] | None = None
    language: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Callbacks(Snapshot):
    """The state of each callback. `output_allocators` has a name and a state for every output."""

    profiler: CallbackState
    temporary_allocator: CallbackState
    debug_listener: CallbackState
    error_recorder: CallbackState
    output_allocators: tuple[tuple[str, CallbackState], ...]

    def output_allocator(self, name: str) -> CallbackState:
        """The state of one output's allocator."""
        return dict(self.output_allocators)[name]

    def __str__(self) -> str:
        states = [
            (role, state) for role, state in vars(self).items() if role != "output_allocators"
        ]
        states += [(f"allocator of {name!r}", state) for name, state in self.output_allocators]
        rows = (
            (
                role.replace("_", " ", role.isidentifier()),
                state.held,
                state.reported,
                state.error or (state.kind and f"{state.kind} {state.version}, {state.language}"),
            )
            for role, state in states
        )
        return text.table(("callback", "held", "reported", "interface"), rows)


@dataclass(frozen=True)
class AuxStreams(Snapshot):
    """How many auxiliary streams the engine uses, and the handles of those that the user gave."""

    used_by_engine: int
    handles: tuple[int, ...]


@dataclass(frozen=True)
class Leases(Snapshot):
    """How many objects a context keeps alive: those in place, and those that queued work uses.

    `allocations` are the arrays from its allocators.
    """

    arrays: int
    device_memory: int
    allocations: int
    streams: int
    events: int
    callbacks: int


@dataclass(frozen=True)
class RuntimeConfig(Snapshot):
    """What a context was created with."""

    allocation_strategy: Strategy


@dataclass(frozen=True)
class Diagnostics(Snapshot):
    """A context's settings, and all that it holds.

    `device_memory_size` suffices for the profile, and `device_memory_bytes` is what the user has
    given. `input_consumed_event` is a handle, or 0.
    """

    name: str
    profile: int
    allocation_strategy: Strategy
    debug_sync: bool
    enqueue_emits_profile: bool
    persistent_cache_limit: int
    nvtx_verbosity: Verbosity
    unfused_tensors_debug_state: bool
    input_consumed_event: int
    device_memory_size: int
    device_memory_bytes: int
    leases: Leases
    aux_streams: AuxStreams
    callbacks: Callbacks
    errors: RecordedErrors


@dataclass(frozen=True)
class TensorState:
    """One tensor of a context. `address` is 0 when it is unbound."""

    name: str
    mode: TensorIOMode
    dtype: numpy.dtype[Any]
    shape: Shape
    format: TensorFormat
    io_info: AlgorithmIOInfo
    location: TensorLocation
    address: int


@dataclass(frozen=True)
class Deployment(Snapshot):
    """What runs where, with which tensors."""

    line: str
    version: tuple[int, ...]
    device: str
    gpu: str
    engine_name: str
    num_layers: int
    num_optimization_profiles: int
    device_memory_size: int
    profile: int
    tensors: tuple[TensorState, ...]
    readiness: Readiness

    def _rows(self) -> Iterator[tuple[str, object]]:
        return (row for row in super()._rows() if row[0] not in ("tensors", "readiness", ""))

    def __str__(self) -> str:
        header = "tensor", "mode", "shape", "format", "layout", "location", "address"
        rows = (
            (t.name, t.mode, t.shape, t.format, t.io_info, t.location, hex(t.address))
            for t in self.tensors
        )
        return f"{super().__str__()}\n\n{text.table(header, rows)}\n\n{self.readiness}"
