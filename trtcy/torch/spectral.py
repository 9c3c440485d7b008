"""The short-time Fourier transform as a product, as TensorRT's own takes no live window."""

from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch.nn import functional


class ProductTransform(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Traces `torch.stft` of a real signal as its frames, times the window, times a basis."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})  # for its checks; what is unused is dropped
        if function not in (torch.stft, torch.Tensor.stft):
            return result
        if any(
            torch.is_tensor(each) and each.is_complex()
            for each in (*args, *(kwargs or {}).values())
        ):
            return result
        with torch.autocast(result.device.type, enabled=False):
            pairs = _stft(*args, **kwargs or {}).to(result.real.dtype)
        return torch.view_as_complex(pairs) if result.is_complex() else pairs


def _stft(
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """With the real and imaginary parts along the last axis."""
    hop, length = hop_length or n_fft // 4, win_length or n_fft
    left = (n_fft - length) // 2  # of the window within a frame
    signal = input.to(torch.promote_types(input.dtype, torch.float32))
    if center:
        signal = functional.pad(signal.unsqueeze(-2), (n_fft // 2,) * 2, pad_mode).squeeze(-2)
    start, span = (0, length) if align_to_window else (left, n_fft)
    count = (signal.shape[-1] - span) // hop + 1
    starts = torch.arange(count, device=signal.device) * hop + start
    positions = starts[:, None] + torch.arange(length, device=signal.device)
    frames = signal.index_select(-1, positions.flatten()).unflatten(-1, (count, length))
    if window is not None:
        frames = frames * window
    bins = n_fft if onesided is False else n_fft // 2 + 1
    angles = numpy.outer(numpy.arange(left, left + length), numpy.arange(bins)) % n_fft
    turns = numpy.exp(-2j * numpy.pi * angles / n_fft) / (n_fft**0.5 if normalized else 1)
    values = turns.view(numpy.float64).astype(str(signal.dtype).removeprefix("torch."))
    basis = torch.from_numpy(values).to(signal.device)
    return (frames @ basis).unflatten(-1, (bins, 2)).transpose(-3, -2).contiguous()
