"""Runs a compiled module's source in torch, from any number of threads."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from trtcy.torch import internals

_lock = threading.Lock()
_evaluations: Counter[int] = Counter()  # by a module's id: how many calls keep its flag off
# So that a forked child gets both the lock and the flags in a whole state:
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextlib.contextmanager
def evaluating(modules: Iterable[Any]) -> Iterator[None]:
    """Take modules out of training mode, until the last thread that needs them so is done."""
    with _lock:
        # A compiled submodule shares its `_modules`, and so its count, with its source.
        held = [
            each
            for each in modules
            if each.training or id(getattr(each, internals.CHILDREN)) in _evaluations
        ]
        keys = [id(getattr(each, internals.CHILDREN)) for each in held]
        _evaluations.update(keys)
        for module in held:
            module.training = False
    try:
        yield
    finally:
        with _lock:
            for key, module in zip(keys, held, strict=True):
                _evaluations[key] -= 1
                if not _evaluations[key]:
                    del _evaluations[key]
                    module.training = True


class EagerCalls:
    """The threads that are running one source in torch, for which an export has to wait."""

    def __init__(self) -> None:
        self._threads: Counter[int] = Counter()
        self._changed = threading.Condition()

    def includes_this_thread(self) -> bool:
        """Whether the source has called its compiled form, as a recursive method does."""
        return bool(self._threads) and threading.get_ident() in self._threads

    @contextlib.contextmanager
    def running(self, export_lock: Any) -> Iterator[None]:
        """Count this thread in, once no export holds the lock."""
        me = threading.get_ident()
        with contextlib.nullcontext() if me in self._threads else export_lock, self._changed:
            self._threads[me] += 1
        try:
            yield
        finally:
            with self._changed:
                self._threads -= Counter([me])
                self._changed.notify_all()

    def forget_other_threads(self) -> None:
        """For a forked child, which has only this one."""
        me = threading.get_ident()
        self._threads, self._changed = +Counter({me: self._threads[me]}), threading.Condition()

    def wait(self) -> None:
        """Return when none is left. The caller holds the export's lock, so no other begins."""
        with self._changed:
            self._changed.wait_for(lambda: not self._threads)
