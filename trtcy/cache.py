"""The cache of plans, model descriptions and compiled kernels, shared between processes.

An entry is one file: a 16-byte XXH3 checksum, then the payload. The cache only ever saves time:
a damaged entry is a miss, and a folder that cannot be written costs a warning.
"""

import contextlib
import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import platformdirs
import xxhash

from trtcy import files
from trtcy._version import __version__
from trtcy.errors import ArgumentError

FORMAT = "v1"
DEFAULT_LIMIT_MIB = 10_240
_CHECKSUM_BYTES = 16
_ABANDONED_AFTER_SECONDS = 3600

logger = logging.getLogger("trtcy")


def digest(data: bytes | memoryview) -> str:
    """A fingerprint of `data`."""
    return xxhash.xxh3_128_hexdigest(data)


def file_digest(path: Path) -> str:
    """A fingerprint of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def entry_name(kind: str, *ingredients: object) -> str:
    """The name of the entry that depends on exactly `ingredients`, and on trtcy's version."""
    return f"{digest(json.dumps([__version__, ingredients], sort_keys=True).encode())}.{kind}"


class Cache:
    """A folder of entries within a size limit. With no folder, it keeps nothing."""

    def __init__(self, folder: Path | None, limit: int = 0) -> None:
        self.folder = folder
        self.limit = limit

    @classmethod
    def choose(cls, choice: bool | str | os.PathLike[str]) -> "Cache":
        """The cache for `load`'s `cache` argument and the environment."""
        if choice is False:
            return cls(None)
        if choice is True:
            choice = os.environ.get("TRTCY_CACHE_DIR") or platformdirs.user_cache_dir("trtcy")
        if not isinstance(choice, str | os.PathLike):
            raise ArgumentError(f"cache is True, False or a folder, not {choice!r}")
        limit = os.environ.get("TRTCY_CACHE_MIB") or str(DEFAULT_LIMIT_MIB)
        if not limit.isdecimal():
            raise ArgumentError(f"TRTCY_CACHE_MIB must be a whole number of MiB, not {limit!r}")
        return cls(Path(choice).absolute() / FORMAT, int(limit) << 20)

    def get(self, name: str) -> bytes | None:
        """The entry's payload, or `None` if it is absent or damaged."""
        if self.folder is None:
            return None
        path = self.folder / name
        try:
            with path.open("rb", buffering=0) as file:
                checksum, payload = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        if checksum != xxhash.xxh3_128_digest(payload):
            logger.warning("ignoring the damaged cache entry %s", path)
            with contextlib.suppress(OSError):
                path.unlink()
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the modification time orders eviction
        return payload

    def put(self, name: str, payload: bytes) -> None:
        """Store an entry, then evict the least recently used ones beyond the limit."""
        if self.folder is None or len(payload) + _CHECKSUM_BYTES > self.limit:
            return
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_atomically(self.folder / name, xxhash.xxh3_128_digest(payload), payload)
            self._trim(self.folder)
        except OSError as error:
            logger.warning("could not write to the cache: %s", error)

    def get_or_make(self, name: str, make: Callable[[], bytes]) -> bytes:
        """The entry's payload. Of the processes that miss it, one makes it and the rest wait."""
        if (payload := self.get(name)) is not None:
            return payload
        with self._lock(name):
            if (payload := self.get(name)) is None:
                payload = make()
                self.put(name, payload)
            return payload

    def clear(self) -> None:
        """Delete every entry. Other processes may go on using the folder."""
        for path in self.folder.glob("[!.]*.*") if self.folder else ():
            path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.folder is not None:
                with contextlib.suppress(OSError):  # `put` reports an unwritable folder
                    self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    # Entries share a bounded set of lock files, which never need deleting.
                    stack.enter_context(filelock.FileLock(self.folder / "locks" / name[:3]))
            yield

    def _trim(self, folder: Path) -> None:
        entries = []
        for path in folder.glob("*.*"):
            with contextlib.suppress(FileNotFoundError):  # another process is trimming too
                status = path.stat()
                if path.suffix != ".part":
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.limit:
                path.unlink(missing_ok=True)
