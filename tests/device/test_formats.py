"""Element types, and layouts other than C order."""

import ml_dtypes
import numpy
import pytest
from onnx import helper

import trtcy
from tests import models
from tests.device.tensors import KINDS, assert_equal, blank, on_gpu
from tests.models import values

# Each with a type that TensorRT builds it for, a rank, and the scalars in one of its vectors.
FORMATS = {
    "chw2": ("float16", 4, 2),
    "chw4": ("float16", 4, 4),
    "chw32": ("float32", 4, 32),
    "hwc": ("float32", 4, 1),
    "hwc8": ("float16", 4, 8),
    "hwc16": ("float16", 4, 16),
    "dhwc": ("float32", 5, 1),
    "dhwc8": ("float16", 5, 8),
    "cdhw32": ("float16", 5, 32),
}


def negations(shape, dtype):
    """From `x` and from `b`, so that a fault in packing cannot undo one in unpacking."""
    nodes = [("Neg", "x", "y"), ("Neg", "b", "c")]
    return models.graph(nodes, {"x": shape, "b": shape}, {"y": shape, "c": shape}, dtype=dtype)


@pytest.mark.parametrize("channels", [3, 37])
@pytest.mark.parametrize("format", FORMATS)
def test_model_packs_and_unpacks(format, channels):
    dtype, rank, _ = FORMATS[format]
    rest = [channels, *(2, 3, 5)[5 - rank :]]
    source = negations(["batch", *rest], dtype)
    options = {"dims": {"batch": (1, 2, 3)}, "formats": {"x": format, "c": format}}
    with trtcy.load(source, **options) as model:
        assert [tensor.format for tensor in model.inputs] == [format, "linear"]
        for make in KINDS.values():
            for batch in (2, 2, 2, 2, 2, 1, 3):
                x, b = (values(batch, *rest, dtype=dtype) for _ in range(2))
                out = make(x)
                y, c = model(make(x), make(b), out={"c": out} if batch == 1 else None)
                assert_equal(y, -x)
                assert_equal(out if batch == 1 else c, -b)


@pytest.mark.parametrize("formats", [{"x": "hwc8"}, {"y": "hwc8"}])
def test_own_arrays_and_batches_in_flight(formats):
    x = values(2, 37, 16, 16, dtype="float16")
    given = trtcy.SharedArrayTensorData(x.shape, x).to_aligned()
    with trtcy.load(negations(list(x.shape), "float16"), formats=formats) as model:
        for y, _ in (model(given, x), *model.map([(given, x)] * 6)):
            assert_equal(y.to_numpy(), -x)
        assert_equal(model.submit(on_gpu(x), x).result()[0], -x)
        with pytest.raises(trtcy.UnsupportedError, match="cannot repack a DeviceTensorData"):
            model(given.to_device(), x)


@pytest.mark.parametrize("format", ["chw2", "hwc8"])
def test_io_info_tells_how_to_pack_for_a_context(format):
    shape, width = (2, 3, 4, 5), FORMATS[format][2]
    plan = trtcy.build(negations(list(shape), "float16"), formats={"x": format})
    context = trtcy.Engine(plan).create_context()
    info = context.get_io_info("x")
    assert (info.dtype, info.vectorized_dim, info.components_per_element) == ("float16", 1, width)
    assert context.get_io_info("b") == trtcy.AlgorithmIOInfo(info.dtype, (60, 20, 5, 1), -1, 1)
    x, y = values(*shape, dtype="float16"), blank(*shape, dtype="float16")
    packed = numpy.zeros(shape[0] * info.strides[0] * width, "float16")
    for n, c, h, w in numpy.ndindex(shape):
        packed[numpy.dot((n, c // width, h, w), info.strides) * width + c % width] = x[n, c, h, w]
    for name, array in (("x", on_gpu(x)), ("b", on_gpu(x)), ("y", y), ("c", on_gpu(x))):
        context.set_tensor_address(name, array)
    with pytest.raises(trtcy.ShapeError, match="'x'"):
        context.execute()
    context.set_tensor_address("x", on_gpu(packed))
    context.execute()
    assert_equal(y, -x)


def test_unknown_format_or_tensor():
    source = negations([1, 3, 4, 5], "float16")
    with pytest.raises(trtcy.ArgumentError, match="'hwc8'"):
        trtcy.build(source, formats={"x": "nhwc"})
    with pytest.raises(trtcy.ArgumentError, match=r"names 'z'.*\['x', 'b', 'y', 'c'\]"):
        trtcy.build(source, formats={"z": "hwc8"})


@pytest.mark.parametrize(
    "dtype",
    ["bool", "uint8", "int8", "int32", "int64", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn],
)
def test_types_pass_unchanged(dtype):  # C8
    x = values(3, 16, dtype=dtype)
    if dtype == "int64":
        x += 1 << 60
    with trtcy.load(
        models.graph([("Identity", "x", "y")], *({n: [3, 16]} for n in "xy"), dtype=dtype)
    ) as model:
        for make in [*KINDS.values()] * 4:
            assert_equal(model(make(x)), x)


@pytest.mark.gpu_only
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_debug_tensors_of_convolutions_are_in_c_order(dtype):
    """TensorRT keeps such tensors with their channels last."""
    onnxruntime = pytest.importorskip("onnxruntime")
    weights = {name: values(16, 16, 3, 3, dtype=dtype) / 16 for name in ("w1", "w2")}
    nodes = [("Conv", "x", "w1", "a"), ("Conv", "a", "w2", "y")]
    source = models.graph(nodes, {"x": [2, 16, 9, 11]}, {"y": [2, 16, 5, 7]}, weights, dtype)
    engine = trtcy.Engine(trtcy.build(source, debug_tensors="unfused"))
    context, x = engine.create_context(), values(2, 16, 9, 11, dtype=dtype)
    context.set_tensor_address("x", on_gpu(x))
    context.set_output_allocator("y", trtcy.GrowingAllocator(engine))
    context.debug_listener = collector = trtcy.TensorCollector()
    context.unfused_tensors_debug_state = True
    context.execute()
    source.graph.output.append(helper.make_empty_tensor_value_info("a"))
    session = onnxruntime.InferenceSession(source.SerializeToString())
    (expected,) = session.run(["a"], {"x": x})
    heard = [array for array in collector.tensors.values() if array.size == expected.size]
    assert heard
    for array in heard:
        numpy.testing.assert_allclose(array, expected, atol=0.05)
