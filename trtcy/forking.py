"""Keeps a forked child from waiting for threads that exist only in its parent."""

import os
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from trtcy.errors import ConcurrencyError

Owner = TypeVar("Owner")

_resets = weakref.WeakKeyDictionary[Any, Callable[[Any], object]]()


def reset_in_child(owner: Owner, reset: Callable[[Owner], object]) -> None:
    """Call `reset(owner)` at the start of each forked child, for as long as `owner` lives."""
    _resets[owner] = reset


def lock_for_child(lock: Any, activity: str) -> Any:
    """What a child uses in place of an inherited `RLock` whose holder may leave things half done.

    That is the lock itself, or one that raises if another thread held it at the fork.
    """
    if isinstance(lock, _Abandoned):
        return lock
    if not lock.acquire(blocking=False):
        return _Abandoned(activity)
    lock.release()
    return lock


def left_in_parent(activity: str) -> ConcurrencyError:
    """The error for a child that needs the end of what its parent was doing."""
    return ConcurrencyError(
        f"{activity} was under way when the process was forked, and ends only in the parent; "
        "wait for it before the fork, or use the 'spawn' method"
    )


class _Abandoned:
    """Takes the place of a lock that the parent held at the fork, and raises when it is used."""

    def __init__(self, activity: str) -> None:
        self._activity = activity

    def __enter__(self) -> NoReturn:
        raise left_in_parent(self._activity)

    def __exit__(self, *exception: object) -> None:
        pass


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


os.register_at_fork(after_in_child=_reset_all)
