from typing import Any, final
from weakref import WeakSet

from trtcy.runtime._passage import Passage

@final
class Gate(Passage):
    obstacle: str | None
    @property
    def generation(self) -> int: ...
    @property
    def embeddings(self) -> WeakSet[Any]: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
