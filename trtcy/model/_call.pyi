from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import disjoint_base

from trtcy.model._runner import Runner
from trtcy.model._seat import Seat
from trtcy.values import Shape

@disjoint_base
class Caller:
    _runner: Runner | None
    def _open(self) -> Runner: ...
    def _start(
        self, arrays: tuple[Any, ...], named: Mapping[str, Any], out: Any, seat: Seat
    ) -> list[Any]: ...
    def _arrange(self, arrays: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]: ...
    def _infer(self, shapes: Sequence[Shape], dtype_names: Sequence[str]) -> list[Shape]: ...
    def __call__(self, *arrays: Any, out: Any = None, **named: Any) -> Any: ...
    def run(
        self, inputs: Mapping[str, Any], out: dict[str, Any] | None = None
    ) -> dict[str, Any]: ...

def use_native_call(subclass: type[Caller]) -> None: ...
