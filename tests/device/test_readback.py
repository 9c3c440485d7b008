"""Copies between host tensors and the GPU, behind a stalled stream."""

import gc
import pickle
import threading
import weakref

import numpy
import pytest

import trtcy
from tests import processes, standins
from tests.device.contexts import stall_on
from tests.device.tensors import assert_equal, on_gpu, stall, torch
from tests.models import values
from tests.pipelines import pooled
from tests.sharing import Shared


@pytest.fixture(params=["pinned", "pageable"])
def tensor(request):
    made = Shared((4, 8), numpy.full(32, 99, "float32"))
    return made.to_aligned() if request.param == "pinned" else made


READS = {
    "get": lambda tensor: numpy.array([tensor.get(index) for index in range(32)]),
    "download": Shared.download,
    "view": Shared.view,
    "array": lambda tensor: tensor.array,
    "clone": lambda tensor: tensor.clone().download(),
    "to_aligned": lambda tensor: tensor.to_aligned().download(),
    "to_device": lambda tensor: tensor.to_device().to_numpy(),
    "buffer": lambda tensor: numpy.asarray(memoryview(tensor)),
    "dlpack": numpy.from_dlpack,
    "pickle": lambda tensor: pickle.loads(pickle.dumps(tensor)).download(),
    "sibling": lambda tensor: Shared(32, tensor).download(),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_every_read_waits(tensor, read):
    source = on_gpu(x := values(4, 8))
    stall(0.05)
    tensor.request_readback(source=source)
    assert_equal(read(tensor).reshape(4, 8).copy(), x)


def test_request_poll_and_callback(tensor):
    source, told = on_gpu(x := values(4, 8)), []
    raw = tensor.view()

    def callback(succeeded):
        told.append((succeeded, threading.current_thread().name, tensor.to_numpy()))
        tensor.synchronize()

    stall(1)
    tensor.request_readback(callback, source)
    assert not tensor.readback_done and not told and (raw == 99).all()
    assert processes.eventually(lambda: told)
    tensor.synchronize()
    [(succeeded, thread, seen)] = told
    assert (succeeded, thread, tensor.readback_done) == (True, "trtcy-watcher", True)
    assert_equal(seen, x)


def test_a_write_is_not_overtaken(tensor):
    x, first, second = values(4, 8), on_gpu(values(4, 8)), on_gpu(y := values(4, 8))
    with torch.cuda.stream(torch.cuda.Stream()):
        stall()
        tensor.request_readback(source=first)
    tensor.request_readback(source=second)
    tensor.synchronize()
    torch.cuda.synchronize()
    assert_equal(tensor.to_numpy(), y)
    stall()
    tensor.request_readback(source=first)
    tensor.upload(x)
    torch.cuda.synchronize()
    assert_equal(tensor.to_numpy(), x)


def test_an_upload_is_not_spoiled(tensor, stream):
    tensor.upload(x := values(4, 8))
    other = on_gpu(-x)
    for spoil in (lambda: tensor.upload(-x), lambda: tensor.request_readback(source=other)):
        tensor.upload(x)
        stall_on(stream, 0.2)
        array = tensor.to_device(stream=stream)
        spoil()
        tensor.synchronize()
        assert_equal(array.to_numpy(), x)


def test_only_the_elements_in_use_wait(tensor):
    front, back, source = Shared(16, tensor), Shared(16, tensor, 16), on_gpu(x := values(16))
    stall(1)
    front.request_readback(source=source)
    back.upload(-x)
    assert back.readback_done and not front.readback_done
    assert_equal(tensor.download(), numpy.append(x, -x))


def test_the_copy_follows_its_source_on_any_stream(tensor, stream):
    source, final = on_gpu(values(8, 4)), on_gpu(x := values(8, 4))
    stall()
    source.copy_(final)
    tensor.request_readback(source=source.permute(1, 0), stream=stream)
    stream.close()
    assert_equal(tensor.to_numpy(), x.T)


def test_without_a_source_it_follows_what_is_pending(tensor, stream):
    source, told = on_gpu(x := values(4, 8)), []
    stall(1)
    Shared((4, 8), tensor).request_readback(source=source)
    tensor.request_readback(told.append)
    assert not told
    assert processes.eventually(lambda: told) == [True]
    assert_equal(tensor.to_numpy(), x)
    stall_on(stream, 1)
    tensor.request_readback(told.append, stream=stream)
    assert not tensor.readback_done
    tensor.synchronize()
    assert stream.query() and told == [True, True]


@pytest.mark.standins_only  # a GPU may put two streams into one hardware queue
def test_a_stalled_readback_holds_up_no_other(tensor):
    source, other, told = on_gpu(values(4, 8)), pooled(values(4, 8)), []
    with torch.cuda.stream(torch.cuda.Stream()):
        stall(1)
        tensor.request_readback(lambda _: told.append("stalled"), source)
    other.request_readback(lambda _: told.append("free"), source)
    assert processes.eventually(lambda: len(told) == 2)
    assert told == ["free", "stalled"]


def test_two_callbacks_may_wait_for_each_other():
    source, both, told = on_gpu(values(4)), threading.Barrier(2, timeout=30), []
    first, second = pooled(values(4)), pooled(values(4))

    def wait_for(other):
        both.wait()
        other.synchronize()
        told.append(other)

    stall()
    first.request_readback(lambda _: wait_for(second), source)
    second.request_readback(lambda _: wait_for(first), source)
    assert processes.eventually(lambda: both.n_waiting)
    second.synchronize()
    assert processes.eventually(lambda: len(told) == 2)


@pytest.mark.parametrize("how", ["close", "drop"])
@pytest.mark.parametrize("pin", [Shared.pin, lambda tensor: tensor])
def test_everything_goes_with_a_readback_pending(how, pin):
    x, storage, told = values(4, 8), values(32), []
    tensor, source = pin(Shared((4, 8), storage)), on_gpu(x)
    alive = weakref.ref(source)
    stall()
    tensor.request_readback(told.append, source)
    if how == "close":
        tensor.close()
        assert told
    del tensor, source
    assert processes.eventually(lambda: told) == [True]
    assert_equal(storage, x.ravel())
    assert processes.eventually(lambda: alive() is None and not Shared(32, storage).pinned)


def test_bad_sources_change_nothing(tensor):
    for source, stream, error, message in (
        (on_gpu(values(4, 8, dtype="int32")), None, trtcy.DTypeError, "takes float32, not int32"),
        (on_gpu(values(8, 4)), None, trtcy.ShapeError, r"\(4, 8\), but source has \(8, 4\)"),
        (on_gpu(values(33)), None, trtcy.ShapeError, "source has"),
        (on_gpu(values(31)), None, trtcy.ShapeError, "source has"),
        (on_gpu(values(32)), "stream", trtcy.ArgumentError, "a stream is"),
    ):
        with pytest.raises(error, match=message):
            tensor.request_readback(pytest.fail, source, stream)
    with pytest.raises(trtcy.ArgumentError, match="read-only"):
        Shared(32, tensor.view()).request_readback(source=on_gpu(values(32)))
    assert tensor.readback_done and (tensor.view() == 99).all()


@pytest.mark.standins_only
@pytest.mark.parametrize("function", ["cuMemcpyAsync", "cuEventSynchronize"])
def test_a_failure_is_told_and_nobody_reads_its_remains(tensor, mlp, function):
    source, told = on_gpu(x := values(4, 8)), []
    gc.collect()
    standins.fail(function, 999, times=2)
    tensor.request_readback(told.append, source)
    assert processes.eventually(lambda: told) == [False]
    standins.stop_failing()
    for use in (*list(READS.values())[:-1], Shared.synchronize, lambda t: t.readback_done, mlp):
        with pytest.raises(trtcy.CudaError, match=function):
            use(tensor)
    tensor.request_readback(told.append, source)
    tensor.synchronize()
    assert told == [False, True]
    assert_equal(tensor.to_numpy(), x)


def test_a_fault_on_the_gpu_fails_all_that_is_pending(mlp_plan, tmp_path, pytestconfig):
    if hasattr(pytestconfig, "workerinput") and not pytestconfig.getoption("standins"):
        pytest.skip("a fault can hang the stalls of other processes on this GPU; run it without -n")
    script = """
import logging
from tests.device.contexts import stall_on
logging.disable()
Shared, told = trtcy.SharedArrayTensorData, []
model, stream = trtcy.load(sys.argv[1]), trtcy.Stream()
context, tensor = model.engine.create_context(), Shared.empty((2, 8), "float32")
array = tensor.to_device()
context.set_input_shape("x", (2, 8))
context.set_tensor_address("x", array)
context.set_tensor_address("y", output := tensor.to_device())
context.enqueue(stream)
model.submit(output).result()
context.set_tensor_address("x", 1 << 20)
stall_on(stream, 1)
context.enqueue(stream)
tensor.request_readback(told.append, output)
future = model.submit(output)
for use in (tensor.synchronize, tensor.to_numpy, future.result, lambda: trtcy.load(sys.argv[1])):
    try:
        use()
    except (trtcy.CudaError, trtcy.LibraryError):
        print("raised")
print(told)
model.close()
"""
    mlp_plan.save(tmp_path / "mlp.plan")
    status, out, err = processes.run(script, tmp_path / "mlp.plan")
    assert (status, out) == (0, "raised\n" * 4 + "[False]\n"), err
