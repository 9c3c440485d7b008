from typing import Self, final

from trtcy.abi._library import Library

@final
class Hooks: ...

@final
class DebugState: ...

@final
class ErrorCollector:
    def __new__(cls, library: Library) -> Self: ...
