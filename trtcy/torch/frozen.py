"""Notices when weights that were baked into an engine change."""

from typing import Any

from trtcy.errors import MismatchError
from trtcy.torch._census import Census


class Seal:
    """Remembers each weight's address and torch's count of its changes."""

    def __init__(self) -> None:
        self._stamps: list[tuple[int, int]] = []
        self._baked: list[Any] = []  # held, so that no other tensor can take their addresses

    def check(self, census: Census, label: str) -> bool:
        """Raise if a weight has changed. True if the module is a new one to bake, as after `to`."""
        weights = census.weights()
        stamps = [
            (each.data_ptr(), 0 if each.is_inference() else each._version) for each in weights
        ]
        if stamps == self._stamps:
            return False
        if _kinds(weights) == _kinds(self._baked):
            triples = zip(census.slots(), stamps, self._stamps, strict=True)
            name = next(slot[0] for slot, now, then in triples if now != then)
            raise MismatchError(
                f'weight {name!r} of {label} has changed since weights="frozen" baked it in; '
                'compile the module again, or use weights="live"'
            )
        self._stamps, self._baked = stamps, [each.detach() for each in weights]
        return True


def _kinds(weights: list[Any]) -> list[Any]:
    return [(each.dtype, each.device, each.shape) for each in weights]
