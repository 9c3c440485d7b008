from typing import Any, final

from trtcy.runtime._core import Core

@final
class Resident:
    def __new__(cls, core: Core, weights: dict[str, Any]) -> Resident: ...
    @property
    def copies(self) -> list[Any]: ...
