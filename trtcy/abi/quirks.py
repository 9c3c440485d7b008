"""The one record of what each TensorRT lacks or gets wrong, and trtcy therefore works around.

docs/architecture.md says what the code does about each. The rewrites of operators are not here, as
they give an equal graph on any version.
"""

from typing import NamedTuple

Version = tuple[int, ...]
Capability = tuple[int, int]


class Quirks(NamedTuple):
    """What holds for one library on one GPU."""

    compiles_for_each_shape: bool  # in the background, while generic kernels serve the call
    crashes_on_two_new_shapes: bool  # when two contexts of one plan meet them at once
    leaks_for_each_shape: bool  # host memory, in a context and in its cache, until those go
    ties_graph_to_context: bool  # a graph needs the shapes and addresses that its context last had
    frees_shape_values: bool  # which a graph still writes to, when a shape tensor changes
    starts_convolutions_early: bool  # a float32 one reads its input before that is written
    confuses_depthwise_kernels: bool  # of two float32 filters, once it compiles them for a shape
    faults_in_narrow_groups: bool  # of a convolution, with dynamic shapes
    ignores_tf32_flag: bool  # float32 is multiplied in TF32 all the same
    accepts_any_plan_version: bool
    aborts_on_roi_align: bool
    crashes_on_unset_listener: bool  # when asked for a debug listener that was never set
    build_needs_gpu: bool  # on which it times its kernels
    refit_build_needs_gpu: bool
    lacks_data_dependent_sizes: bool  # its parser takes NonZero and the like, and its builder fails
    lacks_int8_convolutions: bool
    lacks_float32_products: bool  # and 3-D convolutions, though its builder takes both
    lacks_timing_cache: bool
    lacks_persistent_cache: bool
    lacks_named_debug_tensors: bool
    lacks_version_compatibility: bool  # it has no lean runtime to put into a plan


class _Scope(NamedTuple):
    """Where a quirk holds. It stays on for later versions until one is known to be free of it."""

    lines: tuple[str, ...]
    fixed_in: Version | None = None
    architectures: tuple[int, ...] | None = None  # the major numbers of the compute capability


_RTX, _FULL = _Scope(("rtx",)), _Scope(("10", "11"))
_SCOPES = {
    "compiles_for_each_shape": _RTX,
    "crashes_on_two_new_shapes": _RTX,
    "leaks_for_each_shape": _RTX,
    "ties_graph_to_context": _FULL,
    "frees_shape_values": _RTX,
    # It was seen on Hopper. The other two can overlap kernels too, and NVIDIA supports neither.
    "starts_convolutions_early": _Scope(("rtx",), architectures=(9, 10, 11)),
    "confuses_depthwise_kernels": _RTX,
    "faults_in_narrow_groups": _RTX,
    "ignores_tf32_flag": _RTX,
    "accepts_any_plan_version": _RTX,
    "aborts_on_roi_align": _RTX,
    "crashes_on_unset_listener": _RTX,
    "build_needs_gpu": _FULL,
    "refit_build_needs_gpu": _RTX,
    "lacks_data_dependent_sizes": _RTX,
    "lacks_int8_convolutions": _RTX,
    "lacks_float32_products": _Scope(("rtx",), architectures=(7,)),
    "lacks_timing_cache": _RTX,
    "lacks_persistent_cache": _RTX,
    "lacks_named_debug_tensors": _RTX,
    "lacks_version_compatibility": _RTX,
}


def quirks_of(line: str, version: Version, capability: Capability | None = None) -> Quirks:
    """Without a GPU's compute capability, only those that hold on every GPU."""
    line = line if line == "rtx" else min(line, "11")  # a later major version is taken to be alike
    architecture = capability and capability[0]
    return Quirks(
        **{
            name: line in scope.lines
            and (scope.fixed_in is None or version < scope.fixed_in)
            and (scope.architectures is None or architecture in scope.architectures)
            for name, scope in _SCOPES.items()
        }
    )
