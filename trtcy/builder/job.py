"""One build, as it runs in whichever process does it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtcy import weight_note
from trtcy.abi._library import get_library
from trtcy.abi.plugins import load_plugins, loaded_plugins
from trtcy.builder import turing
from trtcy.builder.network import parse
from trtcy.builder.options import BuildOptions
from trtcy.builder.source import OnnxModel
from trtcy.errors import (
    ArgumentError,
    BuildError,
    LibraryError,
    ShapeError,
    ShapeTensorError,
    UnsupportedError,
)
from trtcy.profiles import Declared, Profile, check_shape
from trtcy.values import NO_REPAIR, Repair, Shape, ShapeRange, TensorInfo, Workarounds

_INPUTS_SHOWN = 8  # in a message; a model with live weights has hundreds

Listener = Callable[[str, str, int], None]  # as `ParsedNetwork.build` describes


@dataclass(frozen=True)
class Job:
    """Everything that a plan is made from."""

    model: OnnxModel
    profiles: list[Profile]
    options: BuildOptions
    plugins: tuple[Path, ...] = field(default_factory=loaded_plugins)
    repair: Repair = NO_REPAIR
    gpu_uuid: str | None = None  # of the GPU that the builder works on, if it needs one

    @property
    def ranks(self) -> dict[str, int]:
        """Of each input."""
        return {name: len(bounds.min) for name, bounds in self.profiles[0].items()}

    @property
    def varies(self) -> bool:
        """Whether its engine takes more than one set of shapes."""
        return len(self.profiles) > 1 or any(x.min != x.max for x in self.profiles[0].values())

    @property
    def workarounds(self) -> Workarounds:
        """A refit from ONNX knows nothing of them, so with `refit` none may add a weight."""
        table, refit = get_library().table, self.options.refit
        return Workarounds(
            split=self.options.operators_to_split(table),
            equalize_filters=table.quirks.confuses_depthwise_kernels,
            repair=self.repair,
            optimize=self.options.optimize and not (refit or self.repair.unoptimized),
            state_channels=True,
            widen_groups=table.quirks.faults_in_narrow_groups,
            keep_weights=refit,
            largest_shapes={
                name: tuple(map(max, zip(*(x[name].max for x in self.profiles), strict=False)))
                for name in self.profiles[0]
            },
        )

    def fixed(self, extents: Mapping[str, Shape]) -> "Job":
        """The job for just these shapes, or values of shape tensors."""
        profile = self.profiles[0] | {name: ShapeRange(x, x, x) for name, x in extents.items()}
        return replace(self, profiles=[profile], repair=self.repair._replace(fixed_shapes=True))

    def run(self, listener: Listener) -> bytes:
        """Build the plan in this process."""
        if self.gpu_uuid is None:
            return self._build(listener)
        from trtcy.driver import calls

        with calls.current(calls.context_of_gpu(self.gpu_uuid)):
            return self._build(listener)

    def _build(self, listener: Listener) -> bytes:
        load_plugins(self.plugins)
        decoded = self.model.decode()
        if self.repair.fixed_shapes:  # a profile of one shape would still get generic kernels
            decoded.fix_shapes({name: bounds.min for name, bounds in self.profiles[0].items()})
        weights = decoded.tensors if self.options.refit else {}
        parsed = parse(decoded, self.ranks, self.options.precision, self.workarounds)
        if obstacle := turing.find_obstacle(parsed, self.options):
            raise UnsupportedError(f"the layer {obstacle[0]!r} of {self.model.label} {obstacle[1]}")
        for tensor in parsed.inputs:
            for profile in self.profiles:
                _check_range(tensor, profile[tensor.name])
        if self.options.refit:
            shapes = {name: each.shape or () for name, each in weights.items()}
            parsed.name = weight_note.write(shapes, self.options.strip_weights, parsed.name)
        has_shape_tensors = any(tensor.is_shape_tensor for tensor in parsed.inputs)

        def on_warning(text: str) -> None:
            # The bounds of a shape tensor's values often cannot all be reached together.
            if "values are not self-consistent" in text and not has_shape_tensors:
                raise ShapeError(f"the model cannot run a bound of its profile: {self}: {text}")

        try:
            plan = parsed.build(self.profiles, self.options, listener, on_warning)
        except LibraryError as error:
            if "violate shape constraints" in str(error):
                raise ShapeError(f"TensorRT cannot build {self}: {error}") from None
            if (limit := self.options.workspace) and "workspace" in str(error):
                raise ArgumentError(
                    f"a workspace of {limit:,} bytes is too small for {self}; raise it: {error}"
                ) from None
            cause = decoded.explain(str(error))
            raise BuildError(f"TensorRT cannot build {self}: {cause}") from None
        self.model.require_unchanged()
        return plan

    def __str__(self) -> str:
        profiles = (
            ", ".join(f"{name!r} {bounds}" for name, bounds in [*profile.items()][:_INPUTS_SHOWN])
            + ", ..." * (len(profile) > _INPUTS_SHOWN)
            for profile in self.profiles
        )
        return f"{self.model.label} for {' and for '.join(profiles) or 'no inputs'}"


def _check_range(tensor: TensorInfo, bounds: ShapeRange) -> None:
    """The checks that had to wait for the parser to say which inputs are shape tensors."""
    if not tensor.is_shape_tensor:
        for shape in bounds:
            check_shape(tensor, shape)
    elif isinstance(bounds, Declared) or len(bounds.min) != math.prod(tensor.shape or ()):
        raise ShapeTensorError(
            f"the values of input {tensor} set a shape, so a build needs their range: "
            f"give shapes={{{tensor.name!r}: [min, opt, max]}}, each a tuple of values"
        )
