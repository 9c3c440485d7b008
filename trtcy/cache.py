"""The cache of plans, model descriptions and compiled kernels, shared between processes.

An entry is one file: a 16-byte XXH3 checksum, then the payload. The cache only ever saves time:
a damaged entry is a miss, and a folder that cannot be written costs a warning. Users may keep
files in the same folder, so clearing and trimming need an entry's name and its checksum to match.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import stat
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
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.[a-z_]+")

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
            with files.replacing(self.folder / name) as file:
                file.writelines((xxhash.xxh3_128_digest(payload), payload))
            self._trim()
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

    def entries(self) -> dict[Path, os.stat_result]:
        """The files that are named as entries are."""
        return self._files(_ENTRY_NAME)

    def clear(self) -> None:
        """Delete every entry. Other processes may go on using the folder."""
        for path in self.entries():
            _delete_entry(path)

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.folder is not None:
                with contextlib.suppress(OSError):  # `put` reports an unwritable folder
                    self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    # Entries share a bounded set of lock files, which never need deleting.
                    stack.enter_context(filelock.FileLock(self.folder / ".trtcy-locks" / name[:3]))
            yield

    def _files(self, name: re.Pattern[str]) -> dict[Path, os.stat_result]:
        found = {}
        for path in self.folder.glob("*") if self.folder else ():
            with contextlib.suppress(FileNotFoundError):  # another process is trimming too
                if name.fullmatch(path.name) and stat.S_ISREG((status := path.lstat()).st_mode):
                    found[path] = status
        return found

    def _trim(self) -> None:
        for path, status in self._files(files.PARTIAL_NAME).items():
            if time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                path.unlink(missing_ok=True)
        total = 0
        for path, status in sorted(self.entries().items(), key=lambda item: -item[1].st_mtime_ns):
            total += status.st_size
            if total > self.limit:
                _delete_entry(path)


def _delete_entry(path: Path) -> None:
    """Delete a file if its checksum shows that it is an entry."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if file.read(_CHECKSUM_BYTES) == hashlib.file_digest(file, xxhash.xxh3_128).digest():
            path.unlink()
