"""What the benchmarks share: the small model, timing, and a description of the machine."""

import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import onnx
from cuda.bindings import driver
from onnx import helper, numpy_helper

import trtcy
from trtcy.abi._library import get_library
from trtcy.driver._device import get_device
from trtcy.plan import describe_version

BATCH, WIDTH = 8, 64
WEIGHTS = (
    numpy.random.default_rng(0).normal(0, WIDTH**-0.5, (3, WIDTH + 1, WIDTH)).astype("float32")
)


def small_model() -> onnx.ModelProto:
    """Three 64 x 64 layers, each with a bias and a ReLU, for any batch."""
    nodes, weights = [], []
    for index, layer in enumerate(WEIGHTS):
        source, target = f"h{index}" if index else "x", f"h{index + 1}" if index < 2 else "y"
        weights.append(numpy_helper.from_array(layer[:-1], f"w{index}"))
        weights.append(numpy_helper.from_array(layer[-1], f"b{index}"))
        nodes.append(helper.make_node("Gemm", [source, f"w{index}", f"b{index}"], [f"g{index}"]))
        nodes.append(helper.make_node("Relu", [f"g{index}"], [target]))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH])
        for name in "xy"
    )
    graph = helper.make_graph(nodes, "small", [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def small_plan(most: int = 32) -> trtcy.Plan:
    return trtcy.build(small_model(), dims={"batch": (1, BATCH, most)})


def check(x: numpy.ndarray, y: numpy.ndarray) -> None:
    """Raise unless `y` is the small model's result for `x`, within the error of TF32."""
    for layer in WEIGHTS:
        x = numpy.maximum(x @ layer[:-1] + layer[-1], 0)
    numpy.testing.assert_allclose(y, x, atol=1e-2)


def published(folder: Path | None, repository: str, name: str) -> Path:
    """A file from Hugging Face, or from a folder with copies of its repositories."""
    if folder:
        return folder / repository / name
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def interleave(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each one's seconds in each round."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return times


def cuda(function: Callable[..., tuple], *arguments: object) -> Any:
    """The result of a bare driver call."""
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def capture_graph(stream: driver.CUstream, work: Callable[[], object]) -> driver.CUgraph:
    """A bare graph of what `work` queues."""
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    cuda(driver.cuStreamBeginCapture, stream, mode)
    work()
    return cuda(driver.cuStreamEndCapture, stream)


def capture(stream: driver.CUstream, work: Callable[[], object]) -> driver.CUgraphExec:
    """That graph, ready to launch."""
    graph = capture_graph(stream, work)
    executable = cuda(driver.cuGraphInstantiate, graph, 0)
    cuda(driver.cuGraphDestroy, graph)
    return executable


def make_context_current() -> None:
    cuda(driver.cuInit, 0)
    cuda(driver.cuCtxSetCurrent, cuda(driver.cuDevicePrimaryCtxRetain, 0))


def machine() -> str:
    gpu, library = get_device("cuda").gpu, get_library()
    major, minor = divmod(gpu.driver_version // 10, 100)
    tensorrt = describe_version(library.line, library.version)
    return f"{gpu.name}, CUDA {major}.{minor}, {tensorrt}, Python {platform.python_version()}"
