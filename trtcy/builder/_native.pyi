from collections.abc import Callable
from pathlib import Path
from typing import Self, final

from trtcy.builder.layers import NetworkLayer
from trtcy.builder.options import BuildOptions
from trtcy.profiles import Profile
from trtcy.values import TensorInfo

@final
class ParsedNetwork:
    def __new__(cls, model: bytes, path: Path | None) -> Self: ...
    @property
    def num_layers(self) -> int: ...
    @property
    def inputs(self) -> tuple[TensorInfo, ...]: ...
    @property
    def outputs(self) -> tuple[TensorInfo, ...]: ...
    name: str
    def read_layers(self) -> tuple[NetworkLayer, ...]: ...
    def build(
        self,
        profiles: list[Profile],
        options: BuildOptions,
        listener: Callable[[str, str, int], None],
        on_warning: Callable[[str], None],
    ) -> bytes: ...

@final
class SelectorAdapter: ...
