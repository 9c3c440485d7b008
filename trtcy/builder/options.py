"""The options of a build, other than its profiles."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from trtcy.abi import streaming
from trtcy.abi._library import get_library
from trtcy.abi.table import Table
from trtcy.builder import settings
from trtcy.builder.algorithms import AlgorithmSelector
from trtcy.enums import Precision, TensorFormat, Verbosity
from trtcy.errors import ArgumentError, UnsupportedError, require_methods
from trtcy.values import TensorInfo

Formats = Mapping[str, TensorFormat | str] | None
DebugTensors = Iterable[str] | Literal["unfused"]

TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"  # a plan runs only under the value that it was built with
TF32_OPERATORS = {
    "products": ("MatMul", "Gemm", "Einsum", "Attention"),
    "convolutions": ("Conv", "ConvTranspose"),
    "recurrences": ("RNN", "GRU", "LSTM"),
}


@dataclass(frozen=True)
class BuildOptions:
    """As `build` describes them."""

    verbosity: Verbosity = "detailed"
    formats: dict[str, TensorFormat] = field(default_factory=dict)
    debug_tensors: tuple[str, ...] = ()
    debug_unfused: bool = False
    timing_cache: Path | None = None
    algorithm_selector: AlgorithmSelector | None = None
    isolate: bool = True
    refit: bool = False
    strip_weights: bool = False
    precision: Precision | None = None
    tf32: bool = True
    tf32_kinds: tuple[str, ...] = ()  # of `TF32_OPERATORS`, which may keep it without `tf32`
    compute_capabilities: tuple[str, ...] = ()
    workspace: int | None = None
    optimization_level: int | None = None
    version_compatible: bool = False
    weight_streaming: streaming.Budget = None  # the plan depends only on whether there is one
    optimize: bool = True  # off only to measure what `graph.optimizations` gain

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "tf32" not in state:  # pickled by 0.1, whose models all computed float64 as float32
            state = state | {"precision": state["precision"] or "fp32"}
        vars(self).update(state)

    @classmethod
    def read(
        cls,
        verbosity: Verbosity,
        formats: Formats,
        debug_tensors: DebugTensors,
        timing_cache: str | os.PathLike[str] | None,
        algorithm_selector: AlgorithmSelector | None,
        isolate: bool,
        refit: bool,
        strip_weights: bool,
        precision: Precision | None,
        tf32: bool,
    ) -> Self:
        """Check the user's arguments, as far as that needs neither the model nor TensorRT."""
        if verbosity not in get_args(Verbosity):
            raise ArgumentError(f"verbosity is one of {get_args(Verbosity)}, not {verbosity!r}")
        if precision not in (None, *get_args(Precision)):
            raise ArgumentError(f"precision is one of {get_args(Precision)}, not {precision!r}")
        if not isinstance(timing_cache, str | os.PathLike | None):
            raise ArgumentError(f"timing_cache is a path, not {timing_cache!r}")
        require_methods(
            "algorithm_selector", algorithm_selector, "select_algorithms", "report_algorithms"
        )
        unfused = debug_tensors == "unfused"
        return cls(
            verbosity,
            _formats({} if formats is None else formats),
            () if unfused else _names(debug_tensors),
            unfused,
            None if timing_cache is None else Path(timing_cache).absolute(),
            algorithm_selector,
            bool(isolate) and algorithm_selector is None,
            bool(refit or strip_weights),
            bool(strip_weights),
            precision,
            bool(tf32),
        )

    def with_settings(
        self,
        compute_capabilities: settings.Capabilities,
        workspace: int | None,
        optimization_level: int | None,
        version_compatible: bool,
        weight_streaming: bool | int,
    ) -> Self:
        """As `read`, for the arguments that go straight to TensorRT's builder."""
        return replace(
            self,
            compute_capabilities=settings.read_capabilities(compute_capabilities),
            workspace=settings.read_workspace(workspace),
            optimization_level=settings.read_optimization_level(optimization_level),
            version_compatible=bool(version_compatible),
            weight_streaming=streaming.read_budget(weight_streaming),
        )

    @property
    def cache_key(self) -> list[object] | None:
        """What the plan depends on, or `None` if that cannot be written down."""
        if self.timing_cache is not None or self.algorithm_selector is not None:
            return None
        debug = self.debug_tensors, self.debug_unfused
        weights, types = (
            (self.refit, self.strip_weights),
            (self.precision, self.tf32, self.tf32_kinds),
        )
        search = self.compute_capabilities, self.workspace, self.optimization_level, self.optimize
        flags = self.version_compatible, self.weight_streaming is not None
        return [self.verbosity, self.formats, debug, weights, types, search, flags]

    @property
    def needs_a_build(self) -> bool:
        """Whether they ask for something that an existing plan cannot be given."""
        plain = BuildOptions(
            self.verbosity, isolate=self.isolate, weight_streaming=self.weight_streaming
        )
        return self not in (plain, replace(plain, precision="fp32"))

    def covers(self, capability: tuple[int, int]) -> bool:
        """False if `compute_capabilities` leaves out such a GPU."""
        named = self.compute_capabilities
        return not named or "{}.{}".format(*capability) in named

    def check_names(self, tensors: Sequence[TensorInfo]) -> None:
        """Refuse a format for anything but one of the model's inputs and outputs."""
        known = [tensor.name for tensor in tensors]
        if unknown := [name for name in self.formats if name not in known]:
            raise ArgumentError(
                f"formats names {unknown[0]!r}, but the model's inputs and outputs are {known}"
            )

    def check_support(self, table: Table) -> None:
        """Refuse what this TensorRT lacks, or would accept and ignore."""
        if get_library().is_lean:  # or each node would seem to be at fault
            raise UnsupportedError(
                f"{table} is a lean library, which runs plans and builds none; build the plan with "
                "full TensorRT and version_compatible=True"
            )
        quirks = table.quirks
        same_bytes = "its builds time nothing, so building again gives the same plan"
        if self.algorithm_selector is not None and table.line != "10":
            same_cache = "to reproduce a build, give each the same timing_cache"
            remedy = same_bytes if quirks.lacks_timing_cache else same_cache
            raise UnsupportedError(f"{table} has no algorithm selector; {remedy}")
        if self.timing_cache is not None and quirks.lacks_timing_cache:
            raise UnsupportedError(f"{table} has no timing cache; {same_bytes}")
        if self.debug_tensors and quirks.lacks_named_debug_tensors:
            raise UnsupportedError(
                f'{table} does not report tensors by name; use debug_tensors="unfused"'
            )
        if (
            self.debug_unfused
            and "VExecutionContext.setUnfusedTensorsDebugState" not in table.methods
        ):
            raise UnsupportedError(f"{table} cannot report unfused tensors; list them by name")
        if self.version_compatible and quirks.lacks_version_compatibility:
            raise UnsupportedError(
                f"{table} makes no version-compatible plans, as it has no lean runtime; keep the "
                "ONNX model to build again from, or use full TensorRT"
            )
        if self.weight_streaming is not None:
            streaming.require_support(table)
        self._check_capabilities(table)

    def _check_capabilities(self, table: Table) -> None:
        named, known = self.compute_capabilities, list(table.build_targets)
        if named and table.quirks.build_needs_gpu:
            raise UnsupportedError(
                f"{table} builds only for the GPU that it runs on; drop compute_capabilities"
            )
        if unknown := [each for each in named if each not in known]:
            raise UnsupportedError(
                f"{table} has no target for compute capability {unknown[0]}, only for {known}; "
                "without compute_capabilities, a plan is for every GPU from 8.0 on"
            )
        if len(named) > 1 and self.strip_weights:
            raise UnsupportedError(
                f"{table} strips the weights only from a plan for one compute capability"
            )

    def operators_to_split(self, table: Table) -> tuple[str, ...]:
        """Those that must not have TF32, where TensorRT would use it all the same."""
        if self.tf32 or not table.quirks.ignores_tf32_flag or os.getenv(TF32_OVERRIDE) == "0":
            return ()
        if self.compute_capabilities == ("7.5",):  # which has no TF32
            return ()
        kinds = [kind for kind in TF32_OPERATORS if kind not in self.tf32_kinds]
        return tuple(operator for kind in kinds for operator in TF32_OPERATORS[kind])


def _formats(given: Mapping[str, TensorFormat | str]) -> dict[str, TensorFormat]:
    try:
        return {name: TensorFormat(each.lower()) for name, each in given.items()}
    except (AttributeError, ValueError):
        known = [each.value for each in TensorFormat]
        raise ArgumentError(f"formats maps names to one of {known}, unlike {given!r}") from None


def _names(given: Iterable[str]) -> tuple[str, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = list(given) if is_list else [None]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f'debug_tensors is a list of names or "unfused", not {given!r}')
    return tuple(sorted(set(map(str, names))))
