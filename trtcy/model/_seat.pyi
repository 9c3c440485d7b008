from typing import final

from trtcy.driver._work import Work

@final
class Seat:
    work: Work | None
    def __new__(cls, first: Seat | None) -> Seat: ...
    def memory(self) -> tuple[int, int]: ...
