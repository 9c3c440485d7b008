"""Output and temporary allocators, and outputs whose size depends on the data."""

import weakref

import numpy
import pytest

import trtcy
from tests import models
from tests.device.contexts import assert_runs, bind, stall_on
from tests.device.tensors import assert_equal, blank, each_kind, on_gpu, torch
from tests.models import mlp_result, values
from tests.processes import eventually


class Giver:
    """Allocates by calling `give(size)`, and notes what it is told."""

    def __init__(self, give):
        self.give, self.requests, self.shapes = give, [], []

    def reallocate_output_async(self, name, current, size, alignment, stream):
        self.requests.append((name, current is not None))
        return self.give(size)

    def notify_shape(self, name, shape):
        self.shapes.append((name, shape))


@pytest.fixture(scope="module")
def nonzero_plan():
    """TensorRT-RTX has no operator whose output's size depends on the data."""
    return trtcy.build(models.nonzero())


def sparse(count):
    x = numpy.zeros(3000, "float32")
    x[numpy.random.default_rng(count).choice(3000, count, replace=False)] = 1
    return x


def test_growing_allocator(engine, context, stream):
    allocator = trtcy.GrowingAllocator(engine)
    context.set_output_allocator("y", allocator)
    with pytest.raises(trtcy.ArgumentError, match="no run has given it output 'y'"):
        allocator["y"]
    held = []
    for batch in (2, 64, 0, 33):
        x = values(batch, 8)
        context.set_input_shape("x", x.shape)
        context.set_tensor_address("x", on_gpu(x))
        stall_on(stream, 0.05)
        context.enqueue(stream)
        assert_equal(allocator["y"].to_numpy(), mlp_result(x))
        held.append(allocator.nbytes)
    assert held[0] < held[1] == held[2] == held[3]
    assert context.get_tensor_address("y") == allocator["y"].__cuda_array_interface__["data"][0]


def test_users_allocator(context, stream):
    x, block = values(2, 8), blank(1000)
    bind(context, on_gpu(x), None)
    context.set_output_allocator("y", giver := Giver(lambda size: block))
    context.enqueue(stream)
    context.execute()
    assert giver.requests == [("y", False), ("y", True)]
    assert giver.shapes == [("y", (2, 8))] * 2
    assert_equal(block[:16], mlp_result(x).ravel())


def test_allocator_and_bound_array_exclude_each_other(engine, context, stream):
    old = blank(2, 8)
    bind(context, blank(2, 8), old)
    context.set_output_allocator("y", trtcy.GrowingAllocator(engine))
    with pytest.raises(trtcy.ArgumentError, match="goes where its allocator says"):
        context.set_tensor_address("y", old)
    context.execute()
    assert_equal(old, numpy.full((2, 8), 99, "float32"))
    context.set_output_allocator("y", None)
    assert list(context.readiness().missing) == ["y"]
    assert_runs(context, stream)
    with pytest.raises(trtcy.ArgumentError, match="'x' is an input"):
        context.set_output_allocator("x", trtcy.GrowingAllocator(engine))


def test_unusable_allocations(context, stream):
    given = blank(1000)
    for array, error, message in (
        (None, MemoryError, "returned None"),
        (blank(3), trtcy.ShapeError, "its allocator gave 12"),
        (blank(1000)[1:], trtcy.ArgumentError, "not aligned"),
        (blank(64, 64).permute(1, 0), trtcy.ArgumentError, "not contiguous"),
        (given, trtcy.ArgumentError, "already uses"),
        (given.data_ptr(), trtcy.ArgumentError, "not int"),
    ):
        context.set_input_shape("x", (2, 8))
        context.set_tensor_address("x", given)
        context.set_output_allocator("y", Giver(lambda size, array=array: array))
        with pytest.raises(error, match=message):
            context.enqueue(stream)
        context.set_output_allocator("y", None)
        assert_runs(context, stream)


def test_allocation_lives_until_its_work_has_ended(context, stream):
    assert_runs(context, stream)
    blocks = [blank(1000)]
    alive = weakref.ref(blocks[0])
    context.set_output_allocator("y", Giver(lambda size: blocks.pop()))
    stall_on(stream)
    context.enqueue(stream)
    context.clear_callbacks()
    assert alive() is not None
    assert context.diagnostics().leases.allocations == 1
    assert eventually(lambda: alive() is None)
    assert context.diagnostics().leases.allocations == 0


@pytest.mark.standins_only
@each_kind
def test_model_gives_the_exact_shape_each_time(nonzero_plan, make):  # C10
    with trtcy.load(nonzero_plan) as model:
        inputs = [sparse(count) for count in (3, 2500, 0, 3, 3, 3, 3, 40)]
        results = [model(make(x)) for x in inputs]
        for x, (y, n) in zip(inputs, results, strict=True):
            assert type(y) is type(n)
            assert_equal(y, numpy.array(numpy.nonzero(x)))
            assert_equal(n, -x)
        with pytest.raises(trtcy.ArgumentError, match="depends on the data"):
            model(make(x), out={"y": y})


@pytest.mark.standins_only
@pytest.mark.parametrize("convert", ["to_aligned", "to_device"])
def test_own_arrays_and_map_get_the_exact_shape_too(nonzero_plan, convert):
    inputs = [sparse(count) for count in (3, 2500, 0, 40)]
    given = [getattr(trtcy.SharedArrayTensorData(3000, x), convert)() for x in inputs]
    with trtcy.load(nonzero_plan) as model:
        results = [*map(model, given), *model.map(given)]
    for x, (y, n) in zip(inputs * 2, results, strict=True):
        assert_equal(y.to_numpy(), numpy.array(numpy.nonzero(x)))
        assert_equal(n.to_numpy(), -x)


@pytest.mark.standins_only
def test_context_needs_an_allocator_for_it(nonzero_plan, stream):  # C10
    engine = trtcy.Engine(nonzero_plan)
    context, allocator = engine.create_context(), trtcy.GrowingAllocator(engine)
    context.set_tensor_address("y", blank(3000, dtype="int64"))
    context.set_tensor_address("n", blank(3000))
    context.set_tensor_address("x", blank(3000))
    assert context.get_tensor_shape("y") == (1, -1)
    assert context.get_tensor_strides("y") is None
    assert context.get_max_output_size("y") == 8 * 3000
    with pytest.raises(trtcy.ArgumentError, match="needs set_output_allocator"):
        context.enqueue(stream)
    context.set_output_allocator("y", allocator)
    context.temporary_allocator = allocator
    held = []
    for x in map(sparse, (3, 2500, 0, 2000)):
        context.set_tensor_address("x", on_gpu(x))
        context.enqueue(stream)
        assert_equal(allocator["y"].to_numpy(), numpy.array(numpy.nonzero(x)))
        held.append(allocator.nbytes)
    assert held[0] < held[1] == held[3]


@pytest.mark.standins_only
def test_temporary_allocator_gets_back_what_it_gave(nonzero_plan, stream):
    class Temporary:
        def allocate_async(self, size, alignment, stream):
            given.append(blank(size, dtype="uint8") if len(given) < 2 else 1 / 0)
            return given[-1]

        def deallocate_async(self, array, stream):
            returned.append(array)

    given, returned, engine = [], [], trtcy.Engine(nonzero_plan)
    context = engine.create_context()
    context.set_tensor_address("x", blank(3000))
    context.set_tensor_address("n", blank(3000))
    context.set_output_allocator("y", trtcy.GrowingAllocator(engine))
    context.temporary_allocator = Temporary()
    context.enqueue(stream)
    context.execute()
    with pytest.raises(ZeroDivisionError):  # L3
        context.enqueue(stream)
    assert list(map(id, returned)) == list(map(id, given)) != []


def test_device_tensor_data_chains_two_contexts_on_two_streams(engine, context, stream):
    x, second, other = values(2, 8), engine.create_context(), trtcy.Stream()
    middle, out = (trtcy.DeviceTensorData.empty((2, 8), "float32") for _ in range(2))
    assert (out.shape, out.dtype, out.nbytes, out.device) == ((2, 8), "float32", 64, "cuda:0")
    bind(context, on_gpu(x), middle)
    bind(second, middle, out)
    stall_on(stream, 0.2)
    context.enqueue(stream)
    second.enqueue(other)
    assert_equal(out.to_numpy(), mlp_result(mlp_result(x)))


@pytest.mark.gpu_only
def test_torch_takes_device_tensor_data_without_a_copy(context, stream):
    x, out = values(2, 8), trtcy.DeviceTensorData.empty((2, 8), "float32")
    bind(context, on_gpu(x), out)
    stall_on(stream, 0.2)
    context.enqueue(stream)
    shared = torch.as_tensor(out, device="cuda")
    assert shared.data_ptr() == context.get_tensor_address("y")
    assert_equal(shared, mlp_result(x))


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        ((-1, 2), "uint8", trtcy.ShapeError),
        ((1.5,), "uint8", trtcy.ShapeError),
        ((1 << 40, 1 << 40), "uint8", trtcy.ShapeError),
        (4, object, trtcy.DTypeError),
        (4, "nothing", trtcy.DTypeError),
        (1 << 50, "uint8", MemoryError),
    ],
)
def test_impossible_device_tensor_data(shape, dtype, error):
    with pytest.raises(error):
        trtcy.DeviceTensorData.empty(shape, dtype)
