"""What release 22af216 stored opens whole."""

import copy
import json
import shutil

import numpy
import pytest
from numpy.testing import assert_array_equal

import trtcy
from tests import released
from tests.released import BATCHES, FOLDER, REFITTED_Y, W, X, Y, unpickle
from trtcy.abi.table import find_table, user_folder


@pytest.fixture
def side_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return released.put_side_file(tmp_path)


def test_plan(tmp_path):
    stored = (FOLDER / "plain.plan").read_bytes()
    from_file, pickled = trtcy.Plan.load(FOLDER / "plain.plan"), unpickle("plan")
    for plan in from_file, pickled:
        plan.save(tmp_path / "again.plan")
        assert bytes(plan) == (tmp_path / "again.plan").read_bytes() == stored
        assert (plan.line, plan.version[:2]) == ("rtx", (1, 6))
    assert (from_file.metadata, pickled.metadata) == ({}, {"names": {"0": "cat"}})


def test_recorded_algorithms(tmp_path):
    recorder = trtcy.AlgorithmRecorder.load(FOLDER / "choices.json")
    recorder.save(tmp_path / "again.json")
    again, stored = (
        path.read_bytes() for path in (tmp_path / "again.json", FOLDER / "choices.json")
    )
    assert len(recorder) == 2
    assert json.loads(again)["choices"] == json.loads(stored)["choices"]


def test_table_in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert user_folder() == tmp_path / "trtcy" / "tables"
    user_folder().mkdir(parents=True)
    shutil.copy(FOLDER / "10.99.json", user_folder())
    table = find_table("10", (10, 99, 0, 1))
    assert table.slot("VCudaEngine.getNbLayers", "int32_t() const noexcept") == 7
    assert (table.value("DataType", "kHALF"), table.parser_version) == (1, 256)


@pytest.mark.usefixtures("side_file")
@pytest.mark.parametrize(
    ("name", "expected", "ranges"),
    [
        ("cpu-model", Y, ()),
        ("cpu-model-dims", Y, (BATCHES,)),
        ("cpu-model-refitted", REFITTED_Y, ()),
        ("cpu-model-side-file", Y, ()),
        ("cpu-model-side-file-refitted", REFITTED_Y, ()),
    ],
)
def test_model(name, expected, ranges):
    model = unpickle(name)
    for each in model, copy.deepcopy(model):
        assert_array_equal(each(X), expected)
        assert (each.device, each.inputs[0].ranges) == ("cpu", ranges)
    if name.endswith("refitted"):
        model.refit({"w": W})
        assert_array_equal(model(X), Y)


@pytest.mark.usefixtures("side_file")
@pytest.mark.parametrize("name", ["network", "network-side-file"])
def test_network(name):
    network = unpickle(name)
    assert [str(each) for each in network.inputs + network.outputs] == [
        "'x': float32['batch', 8]",
        "'y': float32[-1, 4]",
    ]
    assert trtcy.build(network, dims={"batch": 2}, isolate=False).line == "rtx"


@pytest.mark.parametrize("name", ["cpu-model-side-file-refitted", "network-side-file"])
def test_pickle_that_noted_its_side_file_refuses_another(name, side_file):
    side_file.write_bytes((W + 1).tobytes())
    with pytest.raises(trtcy.BuildError, match=r"weights\.bin' has changed"):
        unpickle(name)


def test_layer_metadata():
    layers = unpickle("network-layers")
    product = next(layer for layer in layers if layer.type == "matrix_multiply")
    assert product.name == "matmul0"
    assert product.inputs[0] == trtcy.LayerTensorMetadata(
        index=0,
        is_output_slot=False,
        has_tensor=True,
        name="x",
        dtype=numpy.dtype("float32"),
        allowed_formats=product.inputs[0].allowed_formats,
        shape=(-1, 8),
        dimension_names=("batch", ""),
        is_network_input=True,
        is_execution_tensor=True,
    )
    assert isinstance(product.inputs[0].allowed_formats, trtcy.TensorFormats)
    assert layers[-1].outputs[0].summary == "output 0: 'y' float32[-1, 4], network output"
    assert copy.deepcopy(layers) == layers


def test_engine_layers():
    layers = unpickle("engine-layers")
    assert [layer.onnx_nodes for layer in layers] == [("matmul0",), ("relu1",)]
    assert (layers[0].inputs[0].name, layers[0].inputs[0].io_info.dtype) == ("x", "float32")
    assert copy.deepcopy(layers) == layers


def test_shared_tensors():
    plain, offset = unpickle("shared-tensors")
    assert_array_equal(plain.to_numpy(), X, strict=True)
    assert offset.dtype.name == "bfloat16"
    assert offset.to_numpy().tolist() == [[2, 3, 4], [5, 6, 7]]


def holds(now, then):
    """Whether every stored value is still there. Later releases may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("kind", ["readiness", "deployment", "diagnostics", "callbacks", "errors"])
def test_snapshot(kind):
    snapshot = unpickle("snapshots")[kind]
    stored = json.loads((FOLDER / "snapshots.json").read_bytes())[kind]
    assert holds(json.loads(snapshot.to_json()), stored)
    assert str(snapshot)
    assert hash(copy.deepcopy(snapshot)) == hash(snapshot)
