"""Order between streams and threads."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import trtcy
from tests import models, standins
from tests.device.tensors import assert_equal, blank, each_kind, on_gpu, stall, torch
from tests.models import mlp_result, values


@pytest.mark.parametrize("default", [True, False], ids=["default stream", "side stream"])
def test_call_is_ordered_on_the_callers_stream(mlp, default):  # S1
    inputs = [values(4, 8) for _ in range(5)]
    sources, given, out = [on_gpu(x) for x in inputs], blank(4, 8), blank(4, 8)
    stream = torch.cuda.current_stream() if default else torch.cuda.Stream()
    with torch.cuda.stream(stream):
        copies = []
        for source in sources:  # plain, captured, then replayed
            stall(0.05)
            given.copy_(source)
            copies.append(mlp(given, out=out).clone())
        for x, y in zip(inputs, copies, strict=True):
            assert_equal(y, mlp_result(x))


def test_default_stream_neither_waits_nor_warns(mlp, caplog):  # S2
    x = values(4, 8)
    given, outs = on_gpu(x), [blank(4, 8), blank(4, 8)]
    mlp(given, out=outs[0])
    with caplog.at_level(logging.WARNING):
        stall(3)
        for _ in range(4):
            mlp(given, out=outs[1])
        assert not torch.cuda.current_stream().query()
    assert caplog.records == []
    assert_equal(outs[1], mlp_result(x))


def test_host_input_may_change_as_soon_as_the_call_returns(pair):
    x, b = values(2, 3), values(2, 3)
    given = on_gpu(x)
    pair(given, b)
    stall()
    results = []
    for _ in range(20):
        b[...] = values(2, 3)
        results.append((x + b, pair(given, b)[0]))
    for expected, total in results:
        assert_equal(total, expected)


@each_kind
def test_called_and_dropped_on_a_thread_that_never_touched_cuda(mlp_plan, make):  # S3
    x = values(4, 8)
    given, holder = make(x), [trtcy.load(mlp_plan)]

    def work():
        model = holder.pop()
        return [model(given) for _ in range(4)]

    with ThreadPoolExecutor(1) as pool:
        for y in pool.submit(work).result():
            assert_equal(y, mlp_result(x))


@pytest.mark.parametrize("threads", [2, 7])
@pytest.mark.parametrize("how", ["own streams", "one stream", "numpy"])
def test_threads_share_a_model(mlp, threads, how):  # S4
    def work(inputs):
        stream = torch.cuda.Stream() if how == "own streams" else torch.cuda.current_stream()
        with torch.cuda.stream(stream):
            given = inputs if how == "numpy" else [on_gpu(x) for x in inputs]
            for _ in range(10):
                for x, y in zip(inputs, [mlp(each) for each in given], strict=True):
                    assert_equal(y, mlp_result(x))

    batches = [[values(1 + (i + j) % 3, 8) for j in range(6)] for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, batches))
    assert mlp.report().calls == threads * 60
    assert mlp.report().lanes <= (1 if how == "one stream" else 4)


@pytest.mark.parametrize("count", [2, 6], ids=["a lane each", "lanes move"])
def test_one_thread_alternates_streams_with_the_first_stalled(mlp, count):  # S4
    streams = [torch.cuda.Stream() for _ in range(count)]
    inputs = [values(4, 8) for _ in range(4 * count)]
    given = [on_gpu(x) for x in inputs]
    results = []
    for index, each in enumerate(given):
        with torch.cuda.stream(streams[index % count]):
            if index % count == 0:
                stall(0.1)
            results.append(mlp(each))
    for index in reversed(range(len(inputs))):
        with torch.cuda.stream(streams[index % count]):
            assert_equal(results[index], mlp_result(inputs[index]))


@pytest.mark.standins_only
def test_no_memory_for_another_lane(mlp):
    x = values(4, 8)
    mlp(on_gpu(x))
    standins.fail("cuMemAlloc", status=2)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_equal(mlp(on_gpu(x)), mlp_result(x))
    assert mlp.report().lanes == 1


def test_default_stream_work_is_undisturbed_by_captures(mlp):  # S9
    done = threading.Event()
    z = values(64)

    def bystander():
        rounds = 0
        while not done.is_set() or not rounds:
            copied = on_gpu(z).clone()
            torch.cuda.current_stream().synchronize()
            assert_equal(copied, z)
            rounds += 1

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(bystander)
        try:
            for batch in range(1, 65):
                for _ in range(3):
                    x = values(batch, 8)
                    assert_equal(mlp(x), mlp_result(x))
        finally:
            done.set()
        other.result()
    assert mlp.report().captures > 0


def test_result_obeys_record_stream(mlp):  # S12
    x = values(4, 8)
    given, other, late = on_gpu(x), on_gpu(-x), blank(4, 8)
    reader = torch.cuda.Stream()
    for _ in range(6):
        mlp(other)
    y = mlp(given)
    reader.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(reader):
        stall(0.5)
        late.copy_(y)
    y.record_stream(reader)
    del y
    for result in [mlp(other) for _ in range(4)]:
        assert_equal(result, mlp_result(-x))
    reader.synchronize()
    assert_equal(late, mlp_result(x))
    result.resize_(100, 8)
    assert result.shape == (100, 8)


def test_callers_stream_may_be_destroyed_before_the_model(mlp):
    x = values(4, 8)
    given, out = on_gpu(x), blank(4, 8)
    for _ in range(6):
        with trtcy.Stream() as stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            mlp(given, out=out)
    mlp.close()
    assert_equal(out, mlp_result(x))


def test_stream_and_event(stream):
    with (
        trtcy.Stream() as other,
        trtcy.Event(timing=True) as start,
        trtcy.Event(timing=True) as end,
    ):
        assert stream.device == "cuda:0"
        assert stream.__cuda_stream__() == (0, stream.handle)
        start.record(stream)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            stall(1)
            end.record(torch.cuda.current_stream())
        other.wait_event(end)
        assert not (end.query() or stream.query() or other.query())
        other.synchronize()
        assert end.query() and stream.query()
        assert start.elapsed_time(end) > 0
        with pytest.raises(trtcy.ArgumentError, match="timing=True"):
            start.elapsed_time(trtcy.Event())
        with pytest.raises(trtcy.ArgumentError, match="a stream is"):
            start.record("stream")
    for use in (other.synchronize, end.query, lambda: stream.wait_event(end)):
        with pytest.raises(trtcy.ClosedError):
            use()


def test_device_names():
    with pytest.raises(trtcy.CudaError, match="there is no cuda:99"):
        trtcy.load(models.mlp(), device="cuda:99")
    with pytest.raises(trtcy.ArgumentError, match="cuda:N"):
        trtcy.Stream("cuda:x")
    assert trtcy.load(models.mlp(), device="auto").device == "cuda:0"
