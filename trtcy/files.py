"""Reading and writing model files, and naming the files that are mistaken for them."""

import contextlib
import os
import re
import uuid
from pathlib import Path
from typing import NamedTuple

from trtcy.errors import ArgumentError, Error

FileSource = str | os.PathLike[str] | bytes | bytearray | memoryview

HEAD_BYTES = 256
LFS_MARK = b"version https://git-lfs"
_IMPOSTORS = (
    (rb"\Z", "is empty"),
    (LFS_MARK, "is a Git LFS pointer; fetch its content with `git lfs pull`"),
    (rb"PK\x03\x04", "is a zip archive, such as a torch checkpoint; export the model to ONNX"),
    (rb"\x80[\x02-\x05](?!\0\0)", "is a pickle, such as a torch checkpoint; export it to ONNX"),
    (rb'.{4}\0{4}\{"', "is a safetensors file, which holds no graph; export the model to ONNX"),
    (rb"(?i)\s*<(!doctype|html)", "is a web page; download the raw file"),
    (rb"ptrt", "is a plan from TensorRT 8 or older; build it again from its ONNX model"),
)


class Content(NamedTuple):
    """A file's bytes, and its absolute path if it has one."""

    data: bytes
    path: Path | None
    name: str = "the model in memory"

    @property
    def label(self) -> str:
        """What to call it in a message."""
        return repr(str(self.path)) if self.path else self.name


def impostor(head: bytes) -> str | None:
    """What a file that starts with `head` is, if it is known not to be a model."""
    return next((what for mark, what in _IMPOSTORS if re.match(mark, head, re.DOTALL)), None)


def looks_like_onnx(data: bytes) -> bool:
    """Whether `data` starts with the first field of an ONNX model, its IR version."""
    return data[:1] == b"\x08"


def read(source: FileSource, error: type[Error]) -> Content:
    """Read a path or take bytes. Raises `error` for an impostor, before reading the rest of it."""
    if isinstance(source, bytes | bytearray | memoryview):
        content = Content(bytes(source), None)
        if what := impostor(content.data[:HEAD_BYTES]):
            raise error(f"{content.label} {what}")
        return content
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"a model is a path or bytes, not {type(source).__name__}")
    # Links stay unresolved: in a model hub's cache, the side files lie beside the link.
    path = Path(source).absolute()
    with path.open("rb", buffering=0) as file:
        if what := impostor(file.read(HEAD_BYTES)):
            raise error(f"{str(path)!r} {what}")
        file.seek(0)
        return Content(file.readall(), path)


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    """Replace `path`, so that a reader sees the old file or the whole new one."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with partial.open("xb") as file:
            file.writelines(parts)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
