from typing import final

from trtcy.arrays._view import ArrayView
from trtcy.model._signature import CallSignature

@final
class UploadBlock: ...

@final
class StagingBuffers:
    def deliver(self, signature: CallSignature, views: list[ArrayView]) -> None: ...

@final
class SlotTransfers:
    def __new__(cls, first: SlotTransfers | None) -> SlotTransfers: ...
    def memory(self) -> tuple[int, int]: ...

@final
class ScratchMemory: ...
