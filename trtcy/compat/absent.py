"""What `trtcy.compat` leaves out, and what takes its place."""

import re
from typing import TYPE_CHECKING, NoReturn, Self

from trtcy.errors import UnsupportedError

# By a pattern for the name. The first that fits holds.
_REPLACEMENTS = {
    "(?i)calibr": "quantize the ONNX model with Q/DQ nodes, which trtcy.build takes as they are",
    "(?i)refit|^Weights": "use trtcy.Refitter, or Model.refit",
    "Algorithm": "use trtcy.build(algorithm_selector=...)",
    "TimingCache": "use trtcy.build(timing_cache=...)",
    "OptimizationProfile$": "use trtcy.build(shapes=...)",
    "(?i)plugin": "give plugins=[paths] to trtcy.build or trtcy.load, or open them with ctypes",
    "Builder|Parser|Network|Layer$|^ITensor$|MemoryPool|Verbosity": (
        "use trtcy.build, which makes a plan from ONNX; trtcy.Network shows its layers"
    ),
    "(?i)serialize$|HostMemory": "use trtcy.Plan, which has bytes(plan) and plan.save(path)",
    "(?i)^dla": "trtcy runs engines only on a GPU, so build the plan for one",
    "(?i)allocator": "use trtcy.ExecutionContext.temporary_allocator and device_memory",
    "(?i)debug": "use trtcy.ExecutionContext.debug_listener",
    "(?i)error": "catch trtcy.Error, or use trtcy.ExecutionContext.error_recorder",
    "(?i)aux_streams|input_consumed|nvtx|persistent": "use that member of trtcy.ExecutionContext",
    "(?i)component|vectorized|format": "use trtcy.ExecutionContext.get_io_info",
    "": "use trtcy.load, or trtcy.Engine and trtcy.ExecutionContext for full control",
}


class AbsentError(UnsupportedError, AttributeError):
    """An `AttributeError` too, as scripts probe with `hasattr`."""


def error(owner: str, name: str) -> AbsentError:
    """For a member that `owner` lacks."""
    remedy = next(text for pattern, text in _REPLACEMENTS.items() if re.search(pattern, name))
    return AbsentError(f"{owner} has no {name}; {remedy}")


class Partial:
    """The base of a class that has only some of its namesake's members.

    As with that, a `with` block frees nothing; dropping the object does.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise error(type(self).__name__, name)

        def __setattr__(self, name: str, value: object) -> None:
            if not (name.startswith("_") or hasattr(type(self), name)):
                raise error(type(self).__name__, name)
            super().__setattr__(name, value)
