"""The classes that scripts derive from, and what joins them to trtcy's own callbacks."""

import enum
import logging
import sys
from typing import Any

from trtcy.compat.memory import RawBytes
from trtcy.compat.values import Dims
from trtcy.errors import OutOfMemoryError
from trtcy.values import Shape

_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)


class ILogger:
    """The base of a logger of your own. It hears of all but `VERBOSE` messages."""

    class Severity(enum.IntEnum):
        INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = range(5)

    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Severity, msg: str) -> None:
        """Called for each message."""
        raise NotImplementedError("a subclass of ILogger needs a log method")


class Logger(ILogger):
    """Prints the messages from `min_severity` up, on stderr."""

    def __init__(self, min_severity: ILogger.Severity = ILogger.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: ILogger.Severity, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[TRT] [{ILogger.Severity(severity).name}] {msg}", file=sys.stderr)


class _Forwarder(logging.Handler):
    def __init__(self, target: ILogger) -> None:
        super().__init__()
        self.target = target

    def emit(self, record: logging.LogRecord) -> None:
        self.target.log(ILogger.Severity(_LEVELS.index(record.levelno)), record.getMessage())


def send_log_to(target: ILogger) -> None:
    """TensorRT has one log for the process, so this replaces any earlier target."""
    log = logging.getLogger("trtcy.tensorrt")
    log.handlers = [each for each in log.handlers if not isinstance(each, _Forwarder)]
    log.addHandler(_Forwarder(target))
    log.setLevel(_LEVELS[getattr(target, "min_severity", ILogger.INFO)])
    log.propagate = False


class IProfiler:
    """The base of a profiler of your own."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        """Called for each layer of a run."""
        raise NotImplementedError("a subclass of IProfiler needs a report_layer_time method")


class Profiler(IProfiler):
    """Prints each layer's time."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name!r}: {ms:.6f} ms")


class IOutputAllocator:
    """The base of an allocator of your own, for an output whose size depends on the data."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> Any:
        """The address of `size` bytes on the GPU. `memory` is the last one, or 0."""
        raise NotImplementedError("a subclass of IOutputAllocator needs a reallocate_output method")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> Any:
        """The same, in order on a stream."""
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        """Called with the output's shape."""


class RawAllocator:
    """An `OutputAllocator` that asks an `IOutputAllocator`. `memory` is where it starts."""

    def __init__(self, allocator: IOutputAllocator, memory: int, ordinal: int) -> None:
        self.allocator, self.memory, self.ordinal = allocator, memory, ordinal

    def reallocate_output_async(
        self, name: str, current: object, size: int, alignment: int, stream: int
    ) -> RawBytes:
        size = max(size, 1)  # as an allocator would answer 0 with no address
        address = self.allocator.reallocate_output_async(name, self.memory, size, alignment, stream)
        if address is None or not int(address):
            raise OutOfMemoryError(f"the allocator of {name!r} gave no address for {size} bytes")
        self.memory = int(address)
        return RawBytes(self.memory, size, self.ordinal)

    def notify_shape(self, name: str, shape: Shape) -> None:
        self.allocator.notify_shape(name, Dims(shape))
