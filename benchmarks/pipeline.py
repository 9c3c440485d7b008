"""Times `map` on ResNet-18 at batch 32 with float32 inputs, beside its stages and plain loops.

Fails unless pinned batches reach 90% of the rate of the slowest stage, and pageable ones are 3
times as fast as the better plain loop with NVIDIA's bindings. The argument is the type that the
model computes in, by default float16.
"""

import collections
import ctypes
import sys
import time
from collections.abc import Callable, Iterable, Iterator

import numpy
from cuda.bindings import driver

import trtcy
from benchmarks import common, peers
from benchmarks.common import cuda
from tests import models

INPUT, OUTPUT = (32, 3, 224, 224), (32, 1000)
DISTINCT, BATCHES, ROUNDS = 48, 192, 9  # the inputs take 925 MB, far more than any CPU's cache
OF_SLOWEST, SPEED_UP = 0.9, 3.0
Loop = Callable[[Iterable], Iterator]


def pinned_array(shape: tuple[int, ...]) -> numpy.ndarray:
    size = 4 * int(numpy.prod(shape))
    memory = (ctypes.c_char * size).from_address(cuda(driver.cuMemHostAlloc, size, 0))
    return numpy.frombuffer(memory, "float32").reshape(shape)


def nvidia_loop(plan: trtcy.Plan, output: str, staged: bool) -> Loop:
    """Copy in, enqueue, copy out and wait; `staged` first copies into one pinned buffer."""
    engine = peers.load_engine(plan)
    context, stream = engine.create_execution_context(), cuda(driver.cuStreamCreate, 1)
    host_x, host_y = pinned_array(INPUT), pinned_array(OUTPUT)
    x, y = (cuda(driver.cuMemAlloc, each.nbytes) for each in (host_x, host_y))
    context.set_input_shape("x", INPUT)
    context.set_tensor_address("x", int(x))
    context.set_tensor_address(output, int(y))

    def loop(batches: Iterable, _keep: object = engine) -> Iterator:
        for batch in batches:
            if staged:
                numpy.copyto(host_x, batch)
            source = host_x if staged else batch
            cuda(driver.cuMemcpyHtoDAsync, x, source.ctypes.data, source.nbytes, stream)
            context.execute_async_v3(int(stream))
            cuda(driver.cuMemcpyDtoHAsync, host_y.ctypes.data, y, host_y.nbytes, stream)
            cuda(driver.cuStreamSynchronize, stream)
            yield host_y.copy()

    return loop


def bare_copies(shape: tuple[int, ...], up: bool) -> Callable[[], None]:
    host, stream = pinned_array(shape), cuda(driver.cuStreamCreate, 1)
    ends = cuda(driver.cuMemAlloc, host.nbytes), host.ctypes.data

    def run() -> None:
        for _ in range(BATCHES):
            cuda(driver.cuMemcpyAsync, *(ends if up else ends[::-1]), host.nbytes, stream)
        cuda(driver.cuStreamSynchronize, stream)

    return run


def main(dtype: str = "float16") -> int:
    common.make_context_current()
    plan = trtcy.build(models.resnet(INPUT[-1], dtype), dims={"batch": INPUT[0]})
    model, random = trtcy.load(plan), numpy.random.default_rng(0)
    first = random.standard_normal(INPUT, "float32")
    pageable = [first * numpy.float32(1 + index / DISTINCT) for index in range(DISTINCT)]
    pinned = [trtcy.SharedArrayTensorData(INPUT, x).to_aligned() for x in pageable]
    output = model.outputs[0].name
    loops = {
        "NVIDIA's bindings, pageable": (nvidia_loop(plan, output, False), pageable),
        "NVIDIA's bindings, through a pinned buffer": (nvidia_loop(plan, output, True), pageable),
        "model(x), pageable": (lambda batches: map(model, batches), pageable),
        "model.map, pageable": (model.map, pageable),
        "model.map, pinned": (model.map, pinned),
    }
    plain, staged, _, from_pageable, from_pinned = loops
    expected = numpy.array(list(loops[plain][0](pageable)))
    tolerance = abs(expected).max() / 200
    for name, (loop, batches) in loops.items():
        results = numpy.array([numpy.asarray(y) for y in loop(batches)])
        numpy.testing.assert_allclose(results, expected, atol=tolerance, err_msg=name)

    x, y = pinned[0].to_device(), trtcy.DeviceTensorData.empty(OUTPUT, "float32")
    stages = {
        "upload alone": bare_copies(INPUT, True),
        "compute alone": lambda: [model(x, out=y) for _ in range(BATCHES)][-1].synchronize(),
        "download alone": bare_copies(OUTPUT, False),
    }
    contenders = stages | {
        name: lambda loop=loop, given=batches * (BATCHES // DISTINCT): collections.deque(
            loop(given), 0
        )
        for name, (loop, batches) in loops.items()
    }
    deadline = time.monotonic() + 3  # for the kernels that TensorRT-RTX compiles in the background
    while time.monotonic() < deadline:
        common.interleave(contenders, 1)
    times = {
        name: numpy.array(each) / BATCHES * 1e3
        for name, each in common.interleave(contenders, ROUNDS).items()
    }
    medians = {name: numpy.median(each) for name, each in times.items()}
    print(f"{common.machine()}, computing in {dtype}")
    print(f"Median of {ROUNDS} interleaved rounds of {BATCHES} batches")
    for name, each in times.items():
        print(f"{name}: {medians[name]:.3f} ms ({each.min():.3f} to {each.max():.3f})")
    share = max(medians[name] for name in stages) / medians[from_pinned]
    speed_up = min(medians[plain], medians[staged]) / medians[from_pageable]
    print(
        f"Pinned: {share:.1%} of the slowest stage. Pageable: {speed_up:.2f} times the plain loop"
    )
    return 0 if share >= OF_SLOWEST and speed_up >= SPEED_UP else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
