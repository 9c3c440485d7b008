"""What the training examples share: joining torchrun's group, and timing steps."""

import contextlib
import os
import statistics
from collections.abc import Iterator, Sequence

import torch
from torch import distributed, nn


@contextlib.contextmanager
def joined(device_type: str | None) -> Iterator[tuple[int, torch.device]]:
    """This process's rank and device. Without torchrun it is the only rank."""
    device = torch.device("cpu")
    if device_type == "cuda" or (device_type is None and torch.cuda.is_available()):
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "RANK" not in os.environ:
        yield 0, device
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield distributed.get_rank(), device
    finally:
        distributed.destroy_process_group()


def parallel(module: nn.Module) -> nn.Module:
    """The module under DDP, if there is a group."""
    return nn.parallel.DistributedDataParallel(module) if distributed.is_initialized() else module


def summarize(rank: int, outcome: str, seconds: Sequence[float], compiled: nn.Module) -> None:
    """Print one line. The time is the median of the later steps, which have nothing to build."""
    report, step = compiled.report(), statistics.median(seconds[len(seconds) // 2 :])
    calls = f"{report.calls - report.in_torch} calls on the engine and {report.in_torch} in torch"
    print(f"rank {rank}: {outcome}; {step * 1e3:.3f} ms a step; {calls}\n", end="", flush=True)
