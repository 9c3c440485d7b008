from typing import Self, final

from trtcy.runtime._handle import EngineHandle

@final
class FullOrderRunner:
    def __new__(cls, engine: EngineHandle) -> Self: ...
