"""Libraries of plugins. TensorRT has one registry, so each serves the whole process for good."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from trtcy.abi import locate
from trtcy.abi._library import get_library
from trtcy.errors import ArgumentError, LibraryError

Plugins = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]

_lock = threading.Lock()
_loaded: list[Path] = []


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


def paths_of(plugins: Plugins) -> tuple[Path, ...]:
    """The files that a `plugins` argument names, which must exist."""
    try:
        given = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
        return tuple(Path(each).resolve(strict=True) for each in given)
    except TypeError:
        raise ArgumentError(f"plugins is a list of paths, not {plugins!r}") from None


def load_plugins(plugins: Plugins, line: str | None = None) -> None:
    """Register the plugins of each library. `line` is as `get_library` takes it."""
    for path in paths_of(plugins):
        library = get_library(line)
        with _lock:
            if path in _loaded:
                continue
            before = library.count_plugins()
            shared = locate.open_shared(str(path))
            # Some libraries register theirs as they are opened, and the rest wait to be asked.
            if library.count_plugins() == before and hasattr(shared, "setLoggerFinder"):
                try:
                    library.register_plugins(os.fsencode(path))
                except LibraryError as error:
                    raise LibraryError(f"cannot load the plugins of {path}: {error}") from None
            _loaded.append(path)


def loaded_plugins() -> tuple[Path, ...]:
    """The libraries so far, any of which a build may use."""
    return tuple(_loaded)
