"""Lets a task wait for a future that another thread finishes.

`asyncio.wrap_future` wakes the loop through a socket for each one, which would be most of what a
batcher's request costs. Here those that finish together wake it once.
"""

import asyncio
import collections
import concurrent.futures
import contextlib
import weakref
from collections.abc import Generator
from typing import Any


class _Wakeups:
    """Those of one event loop."""

    def __init__(self) -> None:
        self._waiters = collections.deque[asyncio.Future[None]]()
        self._is_scheduled = False

    def add(self, waiter: asyncio.Future[None]) -> None:
        """From any thread."""
        self._waiters.append(waiter)
        if not self._is_scheduled:
            self._is_scheduled = True
            with contextlib.suppress(RuntimeError):  # the loop is closed
                waiter.get_loop().call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._is_scheduled = False
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)


_by_loop = weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Wakeups]()


def wait_for(future: concurrent.futures.Future[Any]) -> Generator[Any, None, Any]:
    """Its result. Cancelling the task cancels the future, and the other way round."""
    waiter: asyncio.Future[None] = (loop := asyncio.get_running_loop()).create_future()
    wakeups = _by_loop.get(loop) or _by_loop.setdefault(loop, _Wakeups())
    future.add_done_callback(lambda _: wakeups.add(waiter))
    try:
        yield from waiter
        return future.result()
    except asyncio.CancelledError:
        future.cancel()
        raise
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None
