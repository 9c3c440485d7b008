from typing import Any, final

from trtcy.arrays._view import ArrayView
from trtcy.runtime._handle import EngineHandle

@final
class CallSignature: ...

@final
class BoundWeights:
    def __new__(cls, engine: EngineHandle, weights: dict[str, Any]) -> BoundWeights: ...
    @property
    def result_like(self) -> ArrayView: ...
    @property
    def copies(self) -> list[Any]: ...
