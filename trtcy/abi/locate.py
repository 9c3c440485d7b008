"""Where TensorRT's shared libraries are."""

import ctypes
import importlib.util
import os
from pathlib import Path

from trtcy.errors import LibraryError

# By preference: the line, the Python package that ships the library, and its file name.
_CANDIDATES = (
    ("rtx", "tensorrt_rtx_libs", "libtensorrt_rtx.so.1"),
    ("11", "tensorrt_libs", "libnvinfer.so.11"),
    ("10", "tensorrt_libs", "libnvinfer.so.10"),
    ("11", "tensorrt_lean_libs", "libnvinfer_lean.so.11"),
    ("10", "tensorrt_lean_libs", "libnvinfer_lean.so.10"),
)


def open_library(line: str | None) -> tuple[ctypes.CDLL, str]:
    """`TRTCY_LIBRARY`, else a library of `line`, else the preferred one; and its path."""
    candidates = sorted(_CANDIDATES, key=lambda candidate: candidate[0] != line)
    if chosen := os.environ.get("TRTCY_LIBRARY"):
        inside = (Path(chosen, name) for _, _, name in candidates)
        path = next((str(path) for path in inside if path.exists()), chosen)
        _refuse_rival(path)
        return open_shared(path, " (from TRTCY_LIBRARY)"), path
    for _, package, name in candidates:
        if packaged := _packaged(package, name):
            _refuse_rival(packaged[0])
            return open_shared(packaged[0]), packaged[0]
        try:
            shared = ctypes.CDLL(name)
        except OSError:
            continue
        return shared, _path_of(shared)
    raise LibraryError(
        "TensorRT was not found. Install tensorrt-rtx-cu12-libs 1.6, or set TRTCY_LIBRARY to one "
        f"of {', '.join(name for _, _, name in candidates)}"
    )


def installed() -> list[str]:
    """Every TensorRT that a Python package has brought."""
    return [path for _, package, name in _CANDIDATES for path in _packaged(package, name)]


def open_parser(library_path: str, line: str) -> ctypes.CDLL:
    """Open the ONNX parser that belongs to a library."""
    name = "libtensorrt_onnxparser_rtx.so.1" if line == "rtx" else f"libnvonnxparser.so.{line}"
    return open_shared(str(Path(library_path).with_name(name)))


def open_standard_plugins(library_path: str, line: str) -> ctypes.CDLL | None:
    """Open NVIDIA's own plugins, if they lie beside the library."""
    path = Path(library_path).with_name(f"libnvinfer_plugin.so.{line}")
    return open_shared(str(path)) if path.exists() and "_lean" not in library_path else None


def open_shared(path: str, origin: str = "") -> ctypes.CDLL:
    """Open any shared library."""
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise LibraryError(f"could not open {path}{origin}: {error}") from None


def _packaged(package: str, name: str) -> list[str]:
    spec = importlib.util.find_spec(package)
    paths = (Path(folder, name) for folder in (spec and spec.submodule_search_locations) or ())
    return [str(path) for path in paths if path.exists()]


def _refuse_rival(path: str) -> None:
    """The parser would bind to an earlier library of the same name, and mix the two."""
    names = (name for _, _, name in _CANDIDATES if Path(path).name.startswith(name))
    try:
        first = _path_of(ctypes.CDLL(next(names), os.RTLD_NOLOAD))
    except (StopIteration, OSError):
        return
    if Path(path).exists() and not Path(path).samefile(first):
        raise LibraryError(
            f"another package has loaded {first}, so this process cannot use {path}. Set "
            f"TRTCY_LIBRARY={first}, or do not import that package"
        )


def _path_of(shared: ctypes.CDLL) -> str:
    """A handle is a `link_map`, whose second member is the path."""
    member = ctypes.c_char_p.from_address(shared._handle + ctypes.sizeof(ctypes.c_void_p))
    return os.fsdecode(member.value or b"")
