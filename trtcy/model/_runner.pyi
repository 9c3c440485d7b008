from typing import Any, final

from typing_extensions import disjoint_base

from trtcy.arrays._view import View
from trtcy.model._seat import Seat
from trtcy.values import Shape, TensorInfo

@final
class Counters:
    replayed: int
    relayed: int
    enqueued: int
    on_cpu: int
    captures: int
    builds: int

@disjoint_base
class Runner:
    def __init__(
        self,
        inputs: tuple[TensorInfo, ...],
        outputs: tuple[TensorInfo, ...],
        ordinal: int,
        counters: Counters,
    ) -> None: ...
    @property
    def inputs(self) -> tuple[TensorInfo, ...]: ...
    @property
    def outputs(self) -> tuple[TensorInfo, ...]: ...
    @property
    def ordinal(self) -> int: ...
    @property
    def counters(self) -> Counters: ...
    def check_output_shapes(self, targets: list[View | None], shapes: list[Shape]) -> None: ...
    def infer(self, inputs: list[View]) -> list[Shape]: ...
    def run(
        self, inputs: list[View], targets: list[View | None] | None, lead: View
    ) -> list[Any]: ...
    def start(
        self, inputs: list[View], targets: list[View | None] | None, lead: View, seat: Seat
    ) -> list[Any]: ...
    def memory(self) -> tuple[int, int, int, int]: ...
    def release_scratch(self) -> None: ...
    def close(self) -> None: ...
