from typing import Self

from typing_extensions import disjoint_base

from trtcy.driver._stream import _AnyStream
from trtcy.runtime._context import ExecutionContext

@disjoint_base
class Enqueuer:
    def __new__(cls, context: ExecutionContext, stream: _AnyStream) -> Self: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
