"""Times copies of 64 MiB from and to pooled buffers, beside a bare pinned `cuMemcpy`.

Fails unless both reach 95% of its rate.
"""

import sys

import numpy
from cuda.bindings import driver

import trtcy
from benchmarks import common
from benchmarks.common import cuda

SIZE, COPIES, ROUNDS, TARGET = 64 << 20, 10, 21, 0.95


def main() -> int:
    common.make_context_current()
    pinned, on_device = cuda(driver.cuMemHostAlloc, SIZE, 0), cuda(driver.cuMemAlloc, SIZE)
    values = numpy.random.default_rng(0).integers(0, 256, SIZE, "uint8")
    source = trtcy.SharedArrayTensorData(SIZE, values).to_aligned()
    target, there = trtcy.SharedArrayTensorData.empty(SIZE, "uint8"), source.to_device()

    def read_back() -> None:
        target.request_readback(source=there)
        target.synchronize()

    contenders = {
        "cuMemcpy to the GPU": lambda: cuda(driver.cuMemcpy, on_device, pinned, SIZE),
        "to_device": lambda: source.to_device().synchronize(),
        "cuMemcpy from the GPU": lambda: cuda(driver.cuMemcpy, pinned, on_device, SIZE),
        "request_readback": read_back,
    }
    loops = {
        name: lambda copy=copy: [copy() for _ in range(COPIES)] for name, copy in contenders.items()
    }
    times = common.interleave(loops, ROUNDS)
    numpy.testing.assert_array_equal(target.view(), values)
    print(common.machine())
    rates = {name: SIZE * COPIES / numpy.median(each) / 1e9 for name, each in times.items()}
    names, met = list(rates), True
    for bare, ours in (names[:2], names[2:]):
        share = rates[ours] / rates[bare]
        print(f"{ours}: {rates[ours]:.1f} GB/s, {share:.1%} of {bare} ({rates[bare]:.1f})")
        met &= share >= TARGET
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
