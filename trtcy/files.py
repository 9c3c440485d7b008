"""Reading and writing model files, and naming the files that are mistaken for them."""

import contextlib
import errno
import functools
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trtcy.errors import ArgumentError, Error

FileSource = str | os.PathLike[str] | bytes | bytearray | memoryview
_Peek = Callable[[int, int], bytes]  # that many bytes, from that offset

ONNX_LIMIT = (2 << 30) - 1  # protobuf's
PLAN_LIMIT = 512 << 30
METADATA_LIMIT = 16 << 20
TOO_LARGE = "is past the limit of 2 GiB for ONNX; save it with save_as_external_data=True"
PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}\.part")  # of a file that `replacing` has not finished

# A plan's header is not documented. Those of TensorRT 10 and of TensorRT-RTX start with one of
# these marks, give their own length at byte 16 and their version at byte 24.
RTX_MARK, TENSORRT_MARK = b"vtrt", b"ftrt"
_PLAN_HEADER_BYTES = 28
_HEAD_BYTES = 256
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
    """A file's bytes, and its absolute path if it has one.

    `external_digests` pairs each external data file of an ONNX model with the digest that it had
    when the model was first opened. Copies and pickles carry it, and so can tell when the weights
    have changed.
    """

    data: bytes
    path: Path | None
    name: str = "the model in memory"
    external_digests: tuple[tuple[str, str], ...] = ()

    @property
    def label(self) -> str:
        """What to call it in a message."""
        return repr(str(self.path)) if self.path else self.name


def impostor(head: bytes) -> str | None:
    """What a file that starts with `head` is, if it is known not to be a model."""
    return next((what for mark, what in _IMPOSTORS if re.match(mark, head, re.DOTALL)), None)


def find_plan(data: bytes) -> int | None:
    """Where the plan in `data` starts: at 0, or after a length and that much JSON."""
    return _find_plan(lambda size, at: data[at : at + size])


def read(source: FileSource, error: type[Error]) -> Content:
    """Read a path or take bytes. Raises `error`, before reading it, for a file of no use."""
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
        content = Content(data, None)
        if flaw := _flaw(lambda size, at: data[at : at + size], len(data)):
            raise error(f"{content.label} {flaw}")
        return content
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"a model is a path or bytes, not {type(source).__name__}")
    # Links stay unresolved: in a model hub's cache, the external data files lie beside the link.
    path = Path(source).absolute()
    with path.open("rb", buffering=0) as file:
        if flaw := _flaw(functools.partial(os.pread, file.fileno()), path.stat().st_size):
            raise error(f"{str(path)!r} {flaw}")
        return Content(file.readall(), path)


def _find_plan(peek: _Peek) -> int | None:
    after_prefix = 4 + int.from_bytes(peek(4, 0), "little")
    return next((at for at in (0, after_prefix) if peek(4, at) in (RTX_MARK, TENSORRT_MARK)), None)


def _flaw(peek: _Peek, size: int) -> str | None:
    """What is wrong with a file, as far as a few of its bytes and its size can tell."""
    if what := impostor(head := peek(_HEAD_BYTES, 0)):
        return what
    if (start := _find_plan(peek)) is None:
        if head[:1] != b"\x08":  # the first field of an ONNX model, its IR version
            return "is neither a TensorRT plan nor an ONNX model"
        return TOO_LARGE if size > ONNX_LIMIT else None
    if start - 4 > METADATA_LIMIT:
        return f"starts with {start - 4:,} bytes of metadata, past the limit of {METADATA_LIMIT:,}"
    if size > PLAN_LIMIT:
        return f"has {size:,} bytes, past the limit of {PLAN_LIMIT >> 30} GiB for a plan"
    needed = max(_PLAN_HEADER_BYTES, int.from_bytes(peek(8, start + 16), "little"))
    return (
        f"is cut short: it has {size - start} of {needed} bytes" if size - start < needed else None
    )


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    """Save a user's file, so that a reader sees the old file or the whole new one.

    It writes through links, and keeps the file's owner and permissions. What is no regular file,
    such as a pipe, is written in place.
    """
    try:
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        exists = path.exists()
        # The two disagree for a loop of links, and for a descriptor's link in /proc.
        if os.path.lexists(target) != exists or (exists and not target.is_file()):
            with path.open("wb") as stream:
                stream.writelines(parts)
            return
        if exists and not os.access(target, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with replacing(target, 0o600 if exists else 0o666) as file:
            if exists:
                _copy_permissions(target, Path(file.name))
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A new file, which takes the name `path` in one step unless the block raises."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(partial, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            yield file
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):  # only root may give a file away
            os.chown(new, owner, group)
    with contextlib.suppress(OSError):  # some file systems have no permissions
        shutil.copystat(old, new)  # also its access control list
        if new.stat().st_gid != status.st_gid:  # another group gets only what everyone has
            new.chmod(status.st_mode & 0o707 | (status.st_mode & 0o007) << 3)
