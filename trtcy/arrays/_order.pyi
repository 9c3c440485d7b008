from trtcy.arrays._view import View
from trtcy.driver._work import Work

def claim_targets(work: Work, targets: list[View | None] | None) -> None: ...
