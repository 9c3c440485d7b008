"""The CPU path, through ONNX Runtime and through `onnx.reference`."""

import pickle

import numpy
import onnx.parser
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from onnx.reference import ReferenceEvaluator

import trtcy
from tests import models, processes, strategies
from tests.models import mlp_result, values
from trtcy.model import cpu


@pytest.fixture(params=["onnxruntime", "reference"])
def evaluator(request, monkeypatch):
    if request.param == "reference":
        monkeypatch.setattr(cpu, "_session", cpu._reference)


@given(strategies.cases(), st.data())
def test_any_call_agrees_with_the_reference(case, data):
    shape = data.draw(strategies.shapes(case))
    with trtcy.load(case.model, device="cpu") as model:
        inputs = [values(*shape, dtype=case.dtype) for _ in model.inputs]
        results = model(*(data.draw(strategies.laid_out(x, numpy.array)) for x in inputs))
    results = results if isinstance(results, tuple) else [results]
    for result, expected in zip(results, case.expected(inputs), strict=True):
        assert_array_equal(result, expected, strict=True)


@pytest.mark.usefixtures("evaluator")
def test_same_calls_and_checks():
    model = trtcy.load(models.pair(), device="cpu", dims={"rows": (1, 2, 4), "columns": 3})
    x, b, out = values(2, 3), values(2, 3), values(2, 6)[:, ::2]
    for call, error, message in (
        (lambda: model(x), trtcy.ArgumentError, "'b' is missing"),
        (lambda: model(x, b.astype("f2")), trtcy.DTypeError, "'b' takes float32, not float16"),
        (lambda: model(values(8, 3), values(8, 3)), trtcy.ShapeError, r"\(1, 3\) to \(4, 3\)"),
        (lambda: model(x, b[:1]), trtcy.ShapeError, "'rows' is 2 in input 'x', but 1 in input 'b'"),
        (lambda: model(x, b, out=(x, None)), trtcy.ArgumentError, "overlap"),
        (lambda: model(x, b, out=(out[:1], None)), trtcy.ShapeError, r"'sum' .* \(2, 3\)"),
    ):
        with pytest.raises(error, match=message):
            call()
    results = model.run({"b": b.tolist(), "x": x}, out={"difference": out})
    assert results["difference"] is out
    assert_array_equal(out, x - b)
    assert_array_equal(pickle.loads(pickle.dumps(model))(x, b)[0], x + b)
    assert (model.device, model.engine, model.report().on_cpu) == ("cpu", None, 1)
    assert model.inputs[0].range == ((1, 3), (2, 3), (4, 3))
    model.close()
    with pytest.raises(trtcy.ClosedError):
        model(x, b)


@pytest.mark.usefixtures("evaluator")
def test_results_own_their_memory():  # C5
    x = values(3)
    y = trtcy.load(models.graph([("Identity", "x", "y")], {"x": [3]}, {"y": [3]}), device="cpu")(x)
    assert not numpy.shares_memory(x, y)


@pytest.mark.usefixtures("evaluator")
def test_external_data_behind_links(tmp_path):  # F4
    path = models.save_with_external_data(models.mlp(), tmp_path / "blobs")
    for index, file in enumerate(list(path.parent.iterdir())):
        (tmp_path / file.name).symlink_to(file.rename(file.with_name(f"blob{index}")))
    x = values(2, 8)
    assert_array_equal(trtcy.load(tmp_path / "model.onnx", device="cpu")(x), mlp_result(x))


@pytest.mark.usefixtures("evaluator")
def test_failures_are_trtcys_errors():
    with pytest.raises(trtcy.BuildError, match=r"(?s)cannot run .* on the CPU.*Nonsense"):
        trtcy.load(models.graph([("Nonsense", "x", "y")], {"x": [3]}, {"y": [3]}), device="cpu")
    with pytest.raises(trtcy.ShapeError, match="cannot run these inputs"):
        trtcy.load(models.triples(), device="cpu")(values(7))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_pool_gives_the_same_indices_in_bfloat16(stride):
    x, results = numpy.random.default_rng(0).permutation(96).reshape(2, 3, 4, 4), []
    for dtype in "float32", "bfloat16":
        outputs = {"y": None, "at": ("int64", None)}
        source = models.graph([], {"x": list(x.shape)}, outputs, dtype=dtype, opset=22)
        window = {"kernel_shape": [2, 2], "strides": [stride] * 2}
        source.graph.node.append(onnx.helper.make_node("MaxPool", ["x"], outputs, **window))
        results.append(trtcy.load(source, device="cpu")(x.astype(dtype))[1])
    numpy.testing.assert_array_equal(*results)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    source = models.graph([("Neg", "x", "y")], {"x": [2, 3]}, {"y": [2, 3]}, dtype="bfloat16")
    x = torch.arange(6, dtype=torch.bfloat16).reshape(3, 2).T
    model = trtcy.load(source, device="cpu")
    assert torch.equal(model(x), -x)
    assert torch.equal(model(torch._neg_view(x), out=torch.empty_like(x)), x)
    with pytest.raises(trtcy.ArgumentError, match="requires a gradient"):
        model(x.clone().requires_grad_())
    with pytest.raises(trtcy.ArgumentError, match="cannot be used"):
        model(x.to("meta"))


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float32", [0.1, float("inf"), 3], [numpy.float32(0.1), numpy.inf, 3]),
        ("int32", [1.0, True, -5], [1, 1, -5]),
        ("bool", [0, 1, True], [False, True, True]),
        ("int32", [1, 2, 2**31], "cannot hold 2147483648"),
        ("int64", [1, 2, 2.5], "cannot hold 2.5"),
        ("int64", [2**63] * 3, "cannot hold 9223372036854775808"),
        ("int64", [1, 2, float("nan")], "cannot hold nan"),
        ("uint8", [1, 2, -1], "cannot hold -1"),
        ("bool", [0, 1, 2], "cannot hold 2"),
        ("float16", [1, 2, 1e5], "cannot hold 100000"),
        ("float32", [1, 2, 1e-60], "cannot hold 1e-60"),
        ("float32", [0.5, 2, 2**24 + 1], "cannot hold 16777217"),
        ("float32", [1, 2, "3"], "its values make <U"),
        ("float32", [1, 2, [3]], "not an array"),
        ("float32", numpy.float64(1), "takes float32, not float64"),
    ],
)
def test_lists_convert_when_nothing_is_lost(dtype, value, expected):  # C3
    source = models.graph([("Identity", "x", "y")], {"x": [3]}, {"y": [3]}, dtype=dtype)
    model = trtcy.load(source, device="cpu")
    if isinstance(expected, str):
        with pytest.raises(trtcy.Error, match=f"input 'x'.*{expected}"):
            model(value)
    else:
        assert_array_equal(model(value), numpy.array(expected, dtype), strict=True)


def test_without_a_gpu():  # F7
    script = """
    for use in (lambda: trtcy.load(models.mlp()), trtcy.Stream):
        try:
            use()
        except trtcy.CudaError as error:
            print('device="cpu"' in str(error))
    print(trtcy.load(models.mlp(), device="auto").device)
    """
    status, out, err = processes.run(script, CUDA_VISIBLE_DEVICES="")
    assert (status, out) == (0, "True\nTrue\ncpu\n")
    assert err.startswith('device="auto" chose the CPU (no GPU: ')
    with pytest.raises(trtcy.ArgumentError, match='"cpu" or "auto", not \'gpu\''):
        trtcy.load(models.mlp(), device="gpu")


def test_a_cubic_resize_between_transposes_runs():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        positions (float[1, 4, 4, 8] x) => (float[1, 6, 6, 8] y) {
            planes = Transpose<perm=[0, 3, 1, 2]>(x)
            sizes = Constant<value_ints=[1, 8, 6, 6]>()
            larger = Resize<mode="cubic">(planes, , , sizes)
            y = Transpose<perm=[0, 2, 3, 1]>(larger)
        }""")
    x = numpy.random.default_rng(0).random((1, 4, 4, 8), "float32")
    [expected] = ReferenceEvaluator(model).run(None, {"x": x})
    with trtcy.load(model, device="cpu") as loaded:
        numpy.testing.assert_allclose(loaded(x), expected, atol=1e-5)
