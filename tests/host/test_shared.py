"""`SharedArrayTensorData`, as far as it needs no GPU."""

import array
import copy
import gc
import io
import pickle
import weakref
from multiprocessing.reduction import ForkingPickler
from multiprocessing.shared_memory import SharedMemory

import hypothesis
import numpy
import pytest
from numpy.testing import assert_array_equal

import trtcy
from tests import models, processes
from tests.models import mlp_result, values
from tests.sharing import DTYPES, Shared, Sharing, assert_same, draw

TestSharing = Sharing.TestCase
TestSharing.settings = hypothesis.settings(max_examples=60, stateful_step_count=30)


def test_tensors_share_the_callers_array():
    pool = numpy.zeros(1024, "float32")
    a, b = Shared((4, 64), pool, offset=256), Shared((2,), pool, 511)
    assert (a.shape, a.offset, a.count, a.capacity, a.nbytes) == ((4, 64), 256, 256, 768, 1024)
    assert (a.device, a.dtype, a.pinned, a.array is pool) == ("cpu", "float32", False, True)
    a.set(255, 3)
    pool[512] = 4
    assert (pool[511], b.get(0), b.get(1)) == (3, 3, 4)
    assert "float32[4, 64] at offset 256 of 1024" in repr(a)


def test_any_buffer_is_shared():
    for data in (array.array("i", [1, 2, 3]), memoryview(bytearray(12)).cast("i")):
        Shared(2, data, 1).set(1, 9)
        assert data[2] == 9
    octets = bytearray(13)
    tensor = Shared(3, octets, dtype="float32")
    tensor.set(0, 1.5)
    assert (octets[:4], tensor.capacity) == (numpy.float32(1.5).tobytes(), 3)
    with pytest.raises(BufferError):
        octets.clear()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type(dtype):
    x, tensor = draw(6, dtype), Shared.empty((2, 3), dtype.name)
    tensor.upload(x)
    tensor.set(5, 1)
    x[5] = 1
    assert numpy.asarray(tensor).ctypes.data % 512 == 0
    for each in (numpy.asarray(tensor), pickle.loads(pickle.dumps(tensor)).to_numpy()):
        assert_same(each, x.reshape(2, 3))
    assert io.BytesIO().write(tensor) == x.nbytes


STORAGE = values(12)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (((4, 4), STORAGE), trtcy.BoundsError, "needs 16 elements, but the storage has 12"),
        ((4, STORAGE, 9), trtcy.BoundsError, "needs 13"),
        ((4, STORAGE, -1), trtcy.BoundsError, "negative"),
        ((4, STORAGE, 1 << 70), trtcy.BoundsError, "the storage has 12"),
        ((4, STORAGE, 1.0), trtcy.ArgumentError, "integer"),
        (((-1, 2), STORAGE), trtcy.ShapeError, "cannot have the shape"),
        (((1 << 62, 4, 0), STORAGE), trtcy.ShapeError, "cannot have the shape"),
        (("2", STORAGE), trtcy.ShapeError, "not a shape"),
        ((2, STORAGE[::2]), trtcy.ArgumentError, "not contiguous"),
        ((2, STORAGE.reshape(3, 4).T), trtcy.ArgumentError, "not contiguous"),
        ((2, [1.0, 2.0]), trtcy.ArgumentError, "this list is not"),
        ((2, None), trtcy.ArgumentError, "array or a buffer"),
        ((2, STORAGE.astype(object)), trtcy.DTypeError, "cannot hold object"),
        ((2, STORAGE.astype(">f4")), trtcy.DTypeError, "cannot hold >f4"),
    ],
)
def test_bad_construction(arguments, error, message):
    with pytest.raises(error, match=message):
        Shared(*arguments)


def test_bad_input_changes_no_byte():
    pool = values(12, dtype="int32")
    before, tensor = pool.copy(), Shared((2, 2), pool, 4)
    for call, error, message in (
        (lambda: tensor.upload(values(4)), trtcy.DTypeError, "takes int32, not float32"),
        (lambda: tensor.upload([1, 2.5]), trtcy.DTypeError, "cannot hold 2.5"),
        (lambda: tensor.upload(before[:5]), trtcy.BoundsError, "the tensor, which has 4"),
        (lambda: tensor.upload(before, 2, 11), trtcy.BoundsError, "the data, which has 12"),
        (lambda: tensor.upload(before, 1 << 64), trtcy.BoundsError, "do not fit"),
        (lambda: tensor.upload("text"), trtcy.ArgumentError, "array or a buffer"),
        (lambda: tensor.set(0, 1 << 40), trtcy.DTypeError, "cannot hold"),
        (lambda: tensor.set(0, numpy.float32(0.5)), trtcy.DTypeError, "cannot hold"),
        (lambda: tensor.set(0, [1, 2]), trtcy.ShapeError, "one number"),
        (lambda: tensor.set(-1, 1), IndexError, "negative"),
        (lambda: tensor.reserve(9), trtcy.BoundsError, "capacity is 8.*is the caller's"),
        (lambda: tensor.reserve(-1), trtcy.BoundsError, "negative"),
        (lambda: tensor.request_readback(before), trtcy.ArgumentError, "callable"),
        (lambda: tensor.request_readback(source=before), trtcy.ArgumentError, "on a GPU"),
        (lambda: tensor.__init__(1, before), trtcy.ArgumentError, "already"),
        (lambda: Shared(2, pool, dtype="float32"), trtcy.DTypeError, "only bytes"),
        (lambda: Shared.empty(2, "nothing"), trtcy.DTypeError, "not an element type"),
    ):
        with pytest.raises(error, match=message):
            call()
    assert_array_equal(pool, before)


def test_read_only_storage():
    x = values(2, 8)
    tensor = Shared((2, 8), x.tobytes(), dtype="float32")
    model = trtcy.load(models.mlp(), device="cpu")
    for write in (lambda: tensor.set(0, 1), lambda: tensor.upload(x), lambda: model(x, out=tensor)):
        with pytest.raises(trtcy.ArgumentError, match="read-only"):
            write()
    for each in (numpy.asarray(tensor), numpy.from_dlpack(tensor), Shared(2, x).view()):
        assert not each.flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert memoryview(tensor).readonly and x.flags.writeable
    assert_array_equal(model(tensor).to_numpy(), mlp_result(x))


def test_out_of_memory():
    with pytest.raises(MemoryError, match=str(1 << 60)):
        Shared.empty(1 << 60, "uint8")
    tensor = Shared(4, values(4)).clone()
    before = tensor.to_numpy()
    with pytest.raises(MemoryError, match=str(1 << 60)):
        tensor.reserve(1 << 58)
    assert_array_equal(tensor.to_numpy(), before)


@pytest.mark.parametrize("step", [-70_000, 70_000, 2_000_000])
def test_large_uploads_that_overlap_or_not(step):
    pool = numpy.arange(4_100_000, dtype="int32")
    expected, count = pool.copy(), 2_000_000 - 3
    expected[100_000:][:count] = pool[100_000 + step :][:count]
    Shared(count, pool, 100_000).upload(pool, count, 100_000 + step)
    assert_array_equal(pool, expected)


EXPORTS = [numpy.asarray, memoryview, numpy.from_dlpack, lambda tensor: tensor.__array__()]


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("end", [Shared.close, lambda tensor: tensor.reserve(1 << 20)])
def test_a_view_shares_and_outlives(export, end):
    x = values(3, 500)
    tensor = Shared(x.shape, x).to_aligned()
    view = numpy.asarray(export(tensor))
    tensor.set(0, 7)
    x[0, 0] = 7
    end(tensor)
    del tensor
    for other in [Shared.empty(x.shape, x.dtype) for _ in range(4)]:
        other.upload(-x)
    assert_array_equal(view, x, strict=True)


@pytest.mark.parametrize("export", [*EXPORTS, lambda tensor: tensor.__dlpack__()])
def test_the_last_view_frees_the_storage(export):
    pool = values(4).copy()
    alive, view = weakref.ref(pool), export(Shared(4, pool))
    del pool
    assert alive() is not None
    del view
    assert alive() is None


def test_copies_on_request():
    tensor = Shared(4, pool := values(4))
    for each in (numpy.array(tensor), numpy.from_dlpack(tensor, copy=True), copy.copy(tensor)):
        assert_array_equal(numpy.asarray(each), pool)
        assert not numpy.shares_memory(each, pool)
    with pytest.raises(BufferError, match="to_device"):
        tensor.__dlpack__(dl_device=(2, 0))
    with pytest.raises(BufferError, match="int4"):
        Shared.empty(2, "int4").__dlpack__()


@pytest.mark.parametrize("dtype", ["float32", "bool", "int64", "bfloat16", "float8_e4m3fn"])
def test_torch_in_both_directions(dtype):
    torch = pytest.importorskip("torch")
    tensor = Shared.empty((2, 3), dtype)
    theirs = torch.from_dlpack(tensor)
    again = Shared(3, theirs, 3)
    theirs.copy_(torch.zeros(2, 3))
    again.set(2, 1)
    assert (theirs.dtype, theirs.shape) == (getattr(torch, dtype), (2, 3))
    assert theirs.float().ravel().tolist() == tensor.download().tolist() == [0, 0, 0, 0, 0, 1]
    with pytest.raises(trtcy.BoundsError, match="is shared"):
        tensor.reserve(7)
    with pytest.raises(trtcy.ArgumentError, match="not contiguous"):
        Shared(3, theirs.T)


def test_use_after_close():
    with Shared.empty((2, 8), "float32") as tensor:
        tensor.close()
    model = trtcy.load(models.mlp(), device="cpu")
    for use in (*EXPORTS, Shared.clone, Shared.pin, Shared.synchronize, pickle.dumps, model):
        with pytest.raises(trtcy.ClosedError):
            use(tensor)
    assert "closed" in repr(tensor)


def test_a_callback_that_raises_is_logged(caplog):
    tensor = Shared(4, values(4))
    tensor.request_readback(lambda succeeded: 1 / 0)
    assert tensor.readback_done and "ZeroDivisionError" in caplog.text


@pytest.fixture
def segment():
    made = SharedMemory(create=True, size=256)
    yield made
    gc.collect()
    made.close()
    made.unlink()


def test_shared_memory_cannot_be_unmapped_under_a_tensor(segment):
    for make in (
        lambda other: other,
        lambda other: other.buf,
        lambda other: numpy.ndarray(256, "uint8", other.buf),
    ):
        other = SharedMemory(segment.name)
        with Shared(4, make(other), dtype="int32") as tensor:
            with pytest.raises(BufferError):
                other.close()
            tensor.set(0, 5)
        other.close()
    view = Shared(4, SharedMemory(segment.name), dtype="int32").view()
    assert view[0] == segment.buf[0] == 5


def test_multiprocessing_shares_what_pickle_copies(segment):
    tensor = Shared((2, 2), segment, 8, dtype="int32")
    sent, stored = (pickle.loads(dumps(tensor)) for dumps in (ForkingPickler.dumps, pickle.dumps))
    tensor.set(3, 7)
    assert (sent.get(3), sent.offset, stored.get(3), stored.offset) == (7, 8, 0, 0)


def test_only_the_pool_starts_cuda():
    script = """
import pickle
tensor = trtcy.SharedArrayTensorData(4, numpy.ones(4))
print(repr(pickle.loads(pickle.dumps(tensor.clone()))), "cuda.bindings" in sys.modules)
tensor = trtcy.SharedArrayTensorData.empty(4, "int8").pin()
print(tensor.pinned)
try:
    tensor.to_device()
except trtcy.CudaError as error:
    print(str(error)[:6])
"""
    status, out, err = processes.run(script, CUDA_VISIBLE_DEVICES="")
    assert (status, err) == (0, "")
    assert out.endswith("pageable elements> False\nFalse\nno GPU\n")
