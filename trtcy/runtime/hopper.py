"""Which engines TensorRT-RTX 1.6 runs wrongly on Hopper.

It lets a kernel start before the last has ended, and a float32 convolution then reads too early.
In a graph that overlap is a kind of edge, which `driver.calls.order_fully` replaces.
"""

import logging
from collections.abc import Sequence

from trtcy.runtime import layers
from trtcy.values import TensorInfo

CAPABILITY = (9, 0)

logger = logging.getLogger("trtcy")


def may_race(report: str, verbosity: str, tensors: Sequence[TensorInfo]) -> bool:
    """By the inspector's JSON; where that has no details, by whether a port could be an image."""
    if verbosity != "detailed":
        return any(each.dtype == "float32" and len(each.shape or ()) > 2 for each in tensors)
    return '"correlation"' in report and any(
        layer.type == "correlation" and each.io_info.dtype == "float32"
        for layer in layers.parse(report, 0, verbosity, {})
        for each in layer.inputs[:1]
    )


def warn(use: str) -> None:
    """Tell of a use that trtcy cannot make safe."""
    logger.warning(
        "on this GPU, TensorRT-RTX may get this engine's float32 convolutions wrong %s; "
        "an ordinary call of a Model is safe, and so is float16",
        use,
    )
