"""Finds a new engine its compiled kernels: in an open model of the same plan, or in the cache."""

import collections
import logging
import weakref
from dataclasses import dataclass

from trtcy.abi.streaming import Budget
from trtcy.cache import Cache, entry_name
from trtcy.driver._device import Device
from trtcy.errors import Error
from trtcy.plan import Plan
from trtcy.runtime._handle import EngineHandle, RuntimeCache

logger = logging.getLogger("trtcy")

# By plan and GPU. Without this, each load would compile the kernels for its shapes again.
_in_use = weakref.WeakValueDictionary[tuple[str, int], RuntimeCache]()

# TensorRT-RTX leaks 153 KiB whenever it writes its kernels out. So a process that loads one plan
# again and again stops asking for them, once they have brought nothing new this often.
_IDLE_SAVE_LIMIT = 8
_idle_saves = collections.Counter[str]()


@dataclass
class RuntimeCacheEntry:
    """A plan's kernels in the cache. Its `size` is 0 while there are none that can be used."""

    cache: Cache
    name: str
    size: int
    is_paused: bool = False

    def pause(self, kernels: RuntimeCache) -> None:
        """Save the kernels so far, and no more until `resume`."""
        self.save(kernels)
        self.is_paused = True

    def resume(self) -> None:
        """Let the next `save` take all the kernels."""
        self.is_paused = False

    def save(self, kernels: RuntimeCache) -> None:
        """Put the kernels into the cache, if there are more of them."""
        is_idle = _idle_saves[self.name] >= _IDLE_SAVE_LIMIT
        if self.cache.folder is None or self.is_paused or is_idle:
            return
        try:
            saved = kernels.save()
        except Error as error:
            logger.warning("could not save the compiled kernels: %s", error)
            return
        if saved is not None and len(saved) > self.size:
            self.cache.put(self.name, saved)
            self.size = len(saved)
        elif self.size:
            _idle_saves[self.name] += 1


def open_engine(
    plan: Plan, device: Device, cache: Cache, budget: Budget = None
) -> tuple[EngineHandle, RuntimeCacheEntry]:
    """An engine with whatever kernels have been compiled for the plan, and their entry."""
    fingerprint, gpu = plan._digest, device.gpu
    shared = _in_use.get((fingerprint, device.ordinal))
    handle = EngineHandle(plan, device, shared, budget)
    name = entry_name("kernels", fingerprint, handle.library.version, gpu.name, gpu.driver_version)
    saved = cache.get(name) or b""
    if shared is None:
        if saved and not handle.runtime_cache.load(saved):
            saved = b""
        _in_use[fingerprint, device.ordinal] = handle.runtime_cache
    if not saved:
        _idle_saves.pop(name, None)
    return handle, RuntimeCacheEntry(cache, name, len(saved))
