"""Stand-ins for the CUDA driver, TensorRT and torch's CUDA tensors, for machines without a GPU."""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import filelock

HERE = Path(__file__).parent
BUILT = HERE.parents[1] / "build" / "standins"
LIVE = (
    "device_bytes",
    "registered_bytes",
    "streams",
    "events",
    "graphs",
    "captures",
    "tensorrt_objects",
)


def install(version):
    """Make this process and its children use the stand-ins, in that TensorRT version's layout."""
    from trtcy.abi.table import SHIPPED, Table

    table = Table.load(SHIPPED / f"{version}.json")
    numbers = dict(zip(("major", "minor", "patch", "build"), table.version, strict=True))
    numbers |= {name: slot for name, (slot, _) in table.methods.items()} | table.enums
    with filelock.FileLock(build() / "lock"):
        layout = BUILT / f"{version}.layout"
        text = "".join(f"{name} {number}\n" for name, number in numbers.items())
        if not layout.exists() or layout.read_text() != text:
            layout.write_text(text)
    os.environ["STANDIN_LAYOUT"] = str(layout)
    os.environ["TRTCY_LIBRARY"] = str(BUILT / "tensorrt.so")
    os.environ["LD_LIBRARY_PATH"] = f"{BUILT}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    sys.path.insert(0, str(HERE / "modules"))
    driver()  # loaded under its soname, it is the one that cuda-python finds


def build():
    """The folder of the libraries, which are compiled if they are out of date."""
    BUILT.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(BUILT / "lock"):
        _compile()
    return BUILT


def _compile():
    sources = [path for path in HERE.iterdir() if path.suffix in (".cpp", ".hpp", ".inc")]
    library = BUILT / "tensorrt.so"
    if library.exists() and library.stat().st_mtime > max(p.stat().st_mtime for p in sources):
        return
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-shared", "-fPIC", "-pthread"]
    compiler += os.environ.get("TRTCY_CXXFLAGS", "").split()
    cuda = BUILT / "libcuda.so.1"
    soname, rpath = "-Wl,-soname,libcuda.so.1", "-Wl,-rpath,$ORIGIN"
    subprocess.run([*compiler, HERE / "driver.cpp", soname, "-o", cuda], check=True)
    subprocess.run([*compiler, HERE / "tensorrt.cpp", cuda, rpath, "-o", library], check=True)
    for name in (
        "libtensorrt_onnxparser_rtx.so.1",
        "libnvonnxparser.so.10",
        "libnvonnxparser.so.11",
    ):
        (BUILT / name).unlink(missing_ok=True)
        (BUILT / name).symlink_to(library.name)


@functools.cache
def driver():
    library = ctypes.CDLL(str(BUILT / "libcuda.so.1"))
    library.standin_count.restype = ctypes.c_long
    library.standin_failed_in_turn.restype = ctypes.c_char_p
    return library


def fail(function, status=1, skip=0, times=1):
    """Make a driver function or a TensorRT method fail, after `skip` good calls.

    For TensorRT, status 2 logs an error but lets the call succeed.
    """
    driver().standin_fail(function.encode(), status, skip, times)


def fail_in_turn(turn, status):
    """Let that many calls of any kind pass, on any thread, and fail the next; 700 is sticky.

    A `turn` of -1 fails none. Returns how many calls the last order had still to let pass.
    """
    return driver().standin_fail_in_turn(ctypes.c_long(turn), status)


def failed_in_turn():
    """The name of the call that failed, or `None` if its turn has not come."""
    name = driver().standin_failed_in_turn()
    return name and name.decode()


def stop_failing():
    driver().standin_stop_failing()


@contextlib.contextmanager
def larger_graphs(nodes):
    """Have each graph claim this many more nodes."""
    driver().standin_pad_graphs(ctypes.c_long(nodes))
    try:
        yield
    finally:
        driver().standin_pad_graphs(ctypes.c_long(0))


def count(name):
    """How often a function was called, or one of `LIVE`."""
    return driver().standin_count(name.encode())


def live():
    return {name: count(name) for name in LIVE}
