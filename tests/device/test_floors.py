"""The floors that the benchmarks hold a call to: each does all of its work, and no more."""

import functools

import pytest
from cuda.bindings import driver

from benchmarks import common, floors
from tests import standins
from tests.device.tensors import assert_equal, blank, on_gpu, torch
from tests.models import mlp_result, values

pytestmark = pytest.mark.standins_only


def counts():
    return [standins.count(name) for name in ("cuGraphLaunch", "cuGraphExecKernelNodeSetParams")]


def test_each_floor_gives_the_result_with_one_launch(mlp, stream):
    arrays = [values(4, 8) for _ in range(4)]
    common.cuda(driver.cuCtxPushCurrent, common.cuda(driver.cuDevicePrimaryCtxRetain, 0))
    try:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            x, *inputs = map(on_gpu, arrays)
            y, *outputs = (blank(4, 8) for _ in arrays)
            enqueue = functools.partial(mlp, x, out=y)
            launch = floors.launch(stream.handle, enqueue, y)
            copying = floors.launch_with_copies(stream.handle, enqueue, x, y, inputs, outputs)
            launches, updates = counts()
            assert_equal(launch(x), mlp_result(arrays[0]))
            results = list(map(copying, inputs))  # all queued before the first one runs
            assert counts() == [launches + 4, updates + 6]
            for array, result in zip(arrays[1:], results, strict=True):
                assert_equal(result, mlp_result(array))
            with pytest.raises(IndexError):
                copying(x)
    finally:
        driver.cuCtxPopCurrent()
