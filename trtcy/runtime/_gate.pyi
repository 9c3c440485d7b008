from typing import Any, final
from weakref import WeakSet

from typing_extensions import disjoint_base

@disjoint_base
class Passage: ...

@final
class Gate(Passage):
    obstacle: str | None
    @property
    def generation(self) -> int: ...
    @property
    def embeddings(self) -> WeakSet[Any]: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
