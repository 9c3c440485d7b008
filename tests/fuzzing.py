"""What must hold for trtcy's own parsers on any bytes.

tests/host/test_parsers.py drives these with Hypothesis. With atheris installed,
`python -m tests.fuzzing TARGET [libFuzzer's options]` drives one by coverage.
"""

import contextlib
import json
import logging
import pickle
import sys
import tempfile
from pathlib import Path

import numpy

import trtcy
from tests import models, operators
from tests.host.test_abi import HEADER
from tests.host.test_engine_layers import report, rtx
from tests.host.test_plan import make_plan
from trtcy import profiles, weight_note
from trtcy.abi.headers import read_headers
from trtcy.abi.table import Table
from trtcy.builder.source import OnnxModel
from trtcy.cache import Cache
from trtcy.cli import shapes as typed
from trtcy.graph import reading
from trtcy.runtime import layers

INPUTS = (
    trtcy.TensorInfo("x", numpy.dtype("float32"), (-1, 8), ("n", "")),
    trtcy.TensorInfo("s", numpy.dtype("int64"), (2,), ("",)),
    trtcy.TensorInfo("u", numpy.dtype("float32"), None),
)


def plan(data):
    with contextlib.suppress(trtcy.PlanError):
        read = trtcy.Plan.load(data)
        assert data.endswith(bytes(read))
        assert trtcy.Plan.load(bytes(read)).version == read.version
        assert repr(pickle.loads(pickle.dumps(read))) == repr(read)
        json.dumps(read.metadata)


def inspector(data):
    with contextlib.suppress(trtcy.LibraryError):
        for layer in layers.parse(data.decode("utf-8", "replace"), 1, "detailed", {}):
            assert isinstance(layer.name, str)
            assert all(each.isprintable() for each in str(layer).split("\n"))
            hash(layer)


def headers(data):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(trtcy.LibraryError):
        Path(folder, "NvInferImpl.h").write_bytes(data)
        table = read_headers(Path(folder))
        assert Table.load(table.save(Path(folder))) == table


def shape_arguments(data):
    try:
        shapes, dims = json.loads(data)
    except (ValueError, TypeError, RecursionError):
        return
    check_shape_arguments(shapes, dims)


def typed_shapes(data):
    text, names = data.decode("utf-8", "replace"), ["x", "x:0", "0", "a,b"]
    for read in (lambda: typed.read_shapes(text, names, "x"), lambda: typed.read_dims(text, names)):
        with contextlib.suppress(trtcy.ArgumentError):
            found = read()
            assert found and set(found) <= set(names)
            assert all(0 <= n < 1 << 63 for sizes in found.values() for n in sizes)


def check_shape_arguments(shapes, dims):
    with contextlib.suppress(trtcy.ShapeError, trtcy.ArgumentError):
        for profile in profiles.resolve(INPUTS, shapes, dims):
            assert list(sorted(profile)) == ["s", "u", "x"]
            for bounds in profile.values():
                assert bounds.holds(bounds.opt)
                assert all(type(n) is int and abs(n) < 1 << 63 for shape in bounds for n in shape)
            assert {shape[1:] for shape in profile["x"]} == {(8,)}
            assert min(profile["x"].min + profile["u"].min) >= 0


def cache_entry(data):
    """Whatever is in the file, a payload comes back only if it was stored so."""
    with tempfile.TemporaryDirectory() as folder:
        cache = Cache.choose(folder)
        cache.put("a.plan", data)
        assert cache.get("a.plan") == data
        (cache.folder / "a.plan").write_bytes(data)
        if (payload := cache.get("a.plan")) is not None:
            cache.put("b.plan", payload)
            assert (cache.folder / "b.plan").read_bytes() == data


def note(data):
    read = weight_note.WeightNote(data.decode("utf-8", "replace"))
    assert all(type(size) is int for shape in read.shapes("w") for size in shape)


def onnx_model(data):
    """All that trtcy does to a model before TensorRT sees it."""
    with contextlib.suppress(trtcy.BuildError, trtcy.UnsupportedError):
        model = OnnxModel.open(data)
        ranks = {tensor.name: 1 for tensor in model.inputs}
        assert reading.decode(model.decode().legalize(ranks, None).data, "")


SEEDS = {
    plan: [make_plan(), b'\x0d\0\0\0{"a": [1, 2]}' + make_plan(b"ftrt")],
    inspector: [
        report(
            rtx([2, 19, 2, 3, 5], [570, 30, 1, 10, 2], layout), metadata="[ONNX Layer: a]"
        ).encode()
        for layout in ("Two wide channel vectorized format", "Channel major where channel % 8 == 0")
    ],
    headers: [HEADER.encode()],
    shape_arguments: [
        b'[{"u": [[1], [2], [3]], "s": [3, 4]}, {"n": [1, 2, 4]}]',
        b'[[{"u": [], "x": [2, 8]}, {"u": [5], "x": [[1, 8], [2, 8], [3, 8]]}], null]',
    ],
    typed_shapes: [b"'x:0':1x3 x 4,0=[1, 2];a,b:scalar", b"x=1:2:3,0=4"],
    cache_entry: [b"payload"],
    note: [weight_note.write({"w": (3, 4), "v": (3, 4)}, True).encode()],
    onnx_model: [
        model.SerializeToString()
        for model in (models.mlp(), *(case.model for case in operators.CASES))
        if model.ByteSize() < 2000
    ],
}


def main(name, *options):
    import atheris

    logging.disable()
    (target,) = (each for each in SEEDS if each.__name__ == name)
    for module in [each for name, each in sys.modules.items() if name.startswith("trtcy.")]:
        for member in list(vars(module).values()):
            for function in vars(member).values() if isinstance(member, type) else [member]:
                if getattr(function, "__module__", "") == module.__name__ and _is_python(function):
                    atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(SEEDS[target]):
            Path(corpus, str(index)).write_bytes(seed)
        atheris.Setup([name, corpus, "-timeout=10", *options], atheris.instrument_func(target))
        atheris.Fuzz()


def _is_python(function):
    return isinstance(function, type(main))


if __name__ == "__main__":
    main(*sys.argv[1:])
