"""Notices when weights that were baked into an engine change."""

import weakref
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from trtcy.errors import MismatchError
from trtcy.torch import internals
from trtcy.torch._module_state import WeightTable, is_plain

_guards: "weakref.WeakSet[FrozenGuard]" = weakref.WeakSet()
_handles: list[Any] = []  # of the hooks on all optimizers


class FrozenGuard:
    """Remembers each weight's address and torch's count of its changes.

    A fused optimizer does not raise that count, nor does one that writes through `.data`, so
    every optimizer's step is watched too.
    """

    def __init__(self) -> None:
        self._stamps: list[tuple[int, int]] = []
        self._baked: list[Any] = []  # held, so that no other tensor can take their addresses
        self._spans: dict[
            int, list[tuple[int, range]]
        ] = {}  # by storage: a weight's index and bytes
        self._stepped: int | None = None  # the index of a weight that an optimizer has updated

    def check(self, weight_table: WeightTable, label: str) -> bool:
        """Raise if a weight has changed. True if the module is a new one to bake, as after `to`."""
        weights = weight_table.weights()
        stamps = [
            (each.data_ptr(), 0 if each.is_inference() else internals.write_count(each))
            for each in weights
        ]
        if stamps == self._stamps and self._stepped is None:
            return False
        if _kinds(weights) == _kinds(self._baked):
            pairs = enumerate(zip(stamps, self._stamps, strict=True))
            index = next((at for at, (now, then) in pairs if now != then), self._stepped or 0)
            raise MismatchError(
                f"weight {weight_table.slots()[index][0]!r} of {label} has changed since "
                'weights="frozen" baked it in; compile the module again, or use weights="live"'
            )
        spans: dict[int, list[tuple[int, range]]] = {}
        for index, weight in enumerate(weights):
            spans.setdefault(_storage(weight), []).append((index, _span(weight)))
        self._stamps, self._baked = stamps, [each.detach() for each in weights]
        self._spans, self._stepped = spans, None
        _watch_optimizers()
        _guards.add(self)
        return True

    def note_update(self, parameter: Any) -> None:
        """Hear that an optimizer writes a tensor, which may be a flat one that holds weights."""
        for index, span in self._spans.get(_storage(parameter), ()):
            written = _span(parameter)
            if span.start < written.stop and written.start < span.stop:
                self._stepped = index


def _watch_optimizers() -> None:
    if not _handles:  # Gradients may be made during a step, by a closure, or be dropped by it.
        hook = torch.compiler.disable(_on_step)
        _handles.append(optimizers.register_optimizer_step_pre_hook(hook))
        _handles.append(optimizers.register_optimizer_step_post_hook(hook))


def _on_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if guards := list(_guards):
        for parameter in (each for group in optimizer.param_groups for each in group["params"]):
            if parameter.grad is not None and is_plain(parameter):
                for guard in guards:
                    guard.note_update(parameter)


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else 0


def _span(tensor: Any) -> range:
    """The addresses from its first element to its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def _kinds(weights: list[Any]) -> list[Any]:
    return [(each.dtype, each.device, each.shape) for each in weights]
