"""Runs a build in a child process, where a crash is an error and Ctrl-C is immediate.

The parent sends a `Job` over a socket. The child answers with progress, log records, and at last
the plan or an exception. Nothing is written to a named file.

A child's imports take longer than a small build, and a repair or a split model needs many builds.
So a child that has done its job waits a while for the next.
"""

import atexit
import contextlib
import logging
import logging.handlers
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from trtcy.abi._library import get_library
from trtcy.abi.plugins import loaded_plugins
from trtcy.builder.job import Listener
from trtcy.errors import BuildError, Error

if TYPE_CHECKING:
    from trtcy.driver.calls import Gpu

IDLE_SECONDS = 10.0
_IDLE_BYTES = 1 << 30  # of memory, beyond which a child is not kept
_POLL_SECONDS = 0.1
_LOGGERS = ("trtcy", "trtcy.tensorrt")


class Setting(NamedTuple):
    """What a child takes from its parent at its start, or keeps from a task."""

    environment: dict[str, str]
    folder: tuple[int, int]
    plugins: tuple[Path, ...]


class Task(Protocol):
    """A `Job`, or other work for the parser or the builder. It is pickled."""

    def run(self, listener: Listener) -> bytes: ...


class BuilderKilledError(BuildError):
    """Something else ended the child, as for lack of memory, so the same build may yet succeed."""


def run_in_child(job: Task, listener: Listener, gpu: "Gpu | None") -> bytes:
    """Build with this process's library, and with no other GPU in sight than the given one."""
    # A child that has worked on the GPU would go on holding memory there.
    keep = not (get_library().table.quirks.build_needs_gpu or getattr(job, "gpu_uuid", None))
    environment = os.environ | {
        "TRTCY_LIBRARY": get_library().path,
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
    }
    if gpu and not gpu.is_mig:  # an instance goes by another UUID there, which CUDA may not tell
        environment["CUDA_VISIBLE_DEVICES"] = f"GPU-{gpu.uuid}"
    folder = Path().stat()
    setting = Setting(environment, (folder.st_dev, folder.st_ino), loaded_plugins())
    if (child := _take_idle(setting)) is not None:
        with contextlib.suppress(_Crash):  # an earlier job may be the cause
            return child.run(job, listener, keep)
    try:
        return _Child(setting).run(job, listener, keep)
    except _Crash as crash:
        status, last_words = crash.args
    how = signal.strsignal(-status) if status < 0 else f"status {status}"
    error = BuilderKilledError if -status in (signal.SIGKILL, signal.SIGTERM) else BuildError
    raise error(f"TensorRT's builder crashed ({how}) on {job}\n{last_words}".strip())


class _Crash(Exception):
    """Has a child's exit status, and the end of its output."""


class _Child:
    """A process that runs one task after another."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self._timer: threading.Timer | None = None
        with contextlib.ExitStack() as stack:
            self._connection, theirs = Pipe()
            stack.enter_context(self._connection)
            self._output = stack.enter_context(tempfile.TemporaryFile())
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-Pm", __name__, str(theirs.fileno()), str(os.getpid())],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                    env=setting.environment,
                    process_group=0,  # Ctrl-C reaches only the parent, which then ends the child
                )
            self._files = stack.pop_all()

    def run(self, job: Task, listener: Listener, keep: bool) -> bytes:
        """Afterwards the child has ended, or with `keep` may be idle."""
        try:
            if (plan := _converse(self._connection, self._process, job, listener)) is None:
                status = self._process.wait()
                self._output.seek(0)
                raise _Crash(status, self._output.read()[-2000:].decode("utf-8", "replace").strip())
        except BaseException:
            self.end()
            raise
        if keep and not _idle and self._size() < _IDLE_BYTES:
            timer = self._timer = threading.Timer(IDLE_SECONDS, _end_if_idle, [self])
            timer.daemon = True
            _idle.append(self)  # from here on, another thread may have it
            timer.start()
        else:
            self.end()
        return plan

    def claim(self) -> bool:
        """Whether it was idle, and is now this thread's."""
        try:
            _idle.remove(self)
        except ValueError:
            return False
        assert self._timer is not None
        self._timer.cancel()
        return True

    def end(self) -> None:
        with self._files:
            self._process.kill()
            self._process.wait()

    def _size(self) -> int:
        import psutil

        return int(psutil.Process(self._process.pid).memory_info().rss)


_idle: list[_Child] = []
_inherited: list[_Child] = []  # by a fork, which must neither use nor end them


def _take_idle(setting: Setting) -> _Child | None:
    for child in filter(_Child.claim, _idle.copy()):
        if child.setting == setting:
            return child
        child.end()
    return None


def _end_if_idle(*children: _Child) -> None:
    for child in filter(_Child.claim, children or _idle.copy()):
        child.end()


def _disown() -> None:
    _inherited.extend(_idle)
    _idle.clear()


atexit.register(_end_if_idle)
os.register_at_fork(after_in_child=_disown)


def _converse(
    connection: Connection, child: subprocess.Popen[bytes], job: Task, listener: Listener
) -> bytes | None:
    """The plan, or `None` if the child died first."""
    with contextlib.suppress(ConnectionError):
        connection.send((job, [logging.getLogger(name).getEffectiveLevel() for name in _LOGGERS]))
    while True:
        # A process forked meanwhile may hold the socket open, so its end is no sure sign.
        if not connection.poll(_POLL_SECONDS):
            if child.poll() is not None and not connection.poll():
                return None
            continue
        try:
            kind, payload = connection.recv()
        except (EOFError, OSError):
            return None
        if kind == "plan":
            return bytes(payload)
        if kind == "error":
            raise payload
        if kind == "log":
            logging.getLogger(payload.name).handle(payload)
        else:
            listener(*payload)


def _serve(connection: Connection, parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    lock = threading.Lock()  # progress comes from any of the builder's threads

    def send(kind: str, payload: object) -> None:
        with lock:
            connection.send((kind, payload))

    queue: Any = SimpleNamespace(put_nowait=lambda record: send("log", record))
    logging.getLogger().addHandler(logging.handlers.QueueHandler(queue))
    while True:
        job, levels = connection.recv()
        for name, level in zip(_LOGGERS, levels, strict=True):
            logging.getLogger(name).setLevel(level)
        try:
            get_library().echo_errors()
            send("plan", job.run(lambda *event: send("progress", event)))
        except (Error, OSError, MemoryError) as error:
            send("error", error)
        del job


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
