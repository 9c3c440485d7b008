"""The least that a call can cost: a graph launch from C, which checks and allocates nothing.

Each floor captures an `enqueue` that runs an engine from `x` into `y`, and has run once before.
"""

import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from cuda.bindings import driver

import trtcy
from benchmarks.common import capture, capture_graph, cuda

Call = Callable[[Any], Any]
Enqueue = Callable[[], object]


def launch(stream: int, enqueue: Enqueue, y: Any) -> Call:
    """The floor for addresses that repeat."""
    executable = capture(driver.CUstream(stream), enqueue)
    return launches().Launch(int(executable), stream, y, enqueue)


def launch_with_copies(
    stream: int, enqueue: Enqueue, x: Any, y: Any, inputs: Sequence[Any], outputs: Sequence[Any]
) -> Call:
    """The floor for new addresses. The graph has a copy kernel at each end, which the nth call
    aims at the nth of `inputs` and of `outputs`. Their addresses are read in advance."""
    before, after = (
        launches().Copy(copy_kernel(), target.data_ptr(), source.data_ptr(), source.nbytes)
        for target, source in ((x, inputs[0]), (outputs[0], y))
    )

    def work() -> None:
        before.capture(stream)
        enqueue()
        after.capture(stream)

    graph = capture_graph(driver.CUstream(stream), work)  # never destroyed, as it owns the nodes
    executable = int(cuda(driver.cuGraphInstantiate, graph, 0))
    owner = enqueue, x, y
    return launches().LaunchWithCopies(executable, stream, before, after, inputs, outputs, owner)


@functools.cache
def copy_kernel() -> int:
    """The kernel that trtcy copies with, so that the GPU has the same work from both."""
    (source,) = Path(trtcy.__file__).parent.rglob("copy.ptx")
    module = cuda(driver.cuModuleLoadData, source.read_bytes() + b"\0")
    return int(cuda(driver.cuModuleGetFunction, module, b"trtcy_copy"))


@functools.cache
def launches() -> ModuleType:
    """`_launches.pyx`, compiled and imported."""
    source = Path(__file__).with_name("_launches.pyx")
    compiler = [os.environ.get("CXX", "c++"), "-O2", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        code, library = Path(folder, "launches.cpp"), Path(folder, "launches.so")
        subprocess.run([sys.executable, "-m", "cython", "--cplus", source, "-o", code], check=True)
        headers = sysconfig.get_path("include")
        subprocess.run([*compiler, "-I", headers, code, "-o", library], check=True)
        spec = importlib.util.spec_from_file_location("benchmarks._launches", library)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module
