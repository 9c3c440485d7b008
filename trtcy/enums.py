"""TensorRT's enumerations. Members match by name, as the numbers differ between versions."""

from enum import Flag, StrEnum
from typing import Literal

Precision = Literal["fp32", "fp16", "bf16"]
Strategy = Literal["static", "on_profile_change", "user_managed"]
Verbosity = Literal["detailed", "layer_names_only", "none"]


class TensorIOMode(StrEnum):
    """Whether an engine reads or writes a tensor."""

    INPUT = "input"
    OUTPUT = "output"


class TensorLocation(StrEnum):
    """Where an engine expects a tensor's memory."""

    DEVICE = "device"
    HOST = "host"


class TensorFormat(StrEnum):
    """A tensor's layout in memory. `LINEAR` is C order."""

    LINEAR = "linear"
    CHW2 = "chw2"
    HWC8 = "hwc8"
    CHW4 = "chw4"
    CHW16 = "chw16"
    CHW32 = "chw32"
    DHWC8 = "dhwc8"
    CDHW32 = "cdhw32"
    HWC = "hwc"
    DLA_LINEAR = "dla_linear"
    DLA_HWC4 = "dla_hwc4"
    HWC16 = "hwc16"
    DHWC = "dhwc"


class TensorFormats(Flag):
    """A set of layouts. Each member has the name of a `TensorFormat`."""

    LINEAR = 1 << 0
    CHW2 = 1 << 1
    HWC8 = 1 << 2
    CHW4 = 1 << 3
    CHW16 = 1 << 4
    CHW32 = 1 << 5
    DHWC8 = 1 << 6
    CDHW32 = 1 << 7
    HWC = 1 << 8
    DLA_LINEAR = 1 << 9
    DLA_HWC4 = 1 << 10
    HWC16 = 1 << 11
    DHWC = 1 << 12
