"""trtcy's own parsers on damaged input. tests/fuzzing.py has the properties."""

import json

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtcy
from tests import fuzzing, models, operators
from tests.host.test_engine_layers import layer
from trtcy import weight_note

each_target = pytest.mark.parametrize("target", fuzzing.SEEDS, ids=lambda target: target.__name__)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=12,
)
sizes = st.integers(-1, 9) | st.sampled_from([8, 1 << 63, True, numpy.int64(8), numpy.array(2)])
shapes = st.lists(sizes, max_size=3) | st.lists(st.lists(sizes, max_size=2), max_size=4) | anything


def test_names_that_are_not_text():
    whole = operators.case("Trilu", models.values(2, 2), 0, opset=25, upper=0).model
    for name in b"Trilu", b"upper", b"w0", b"y0":
        with pytest.raises(trtcy.BuildError, match="a name in it is not text"):
            trtcy.build(whole.SerializeToString().replace(name, name[:-1] + b"\x91"))


def test_a_damaged_note_says_nothing_of_shapes():
    name = weight_note.write({"w": (3, 4)}, False)
    assert weight_note.WeightNote(name.replace("3x4", "3x?")).shapes("w") == []


@each_target
def test_the_seeds_hold(target):
    assert [target(seed) for seed in fuzzing.SEEDS[target]]


@each_target
@settings(max_examples=150)
@given(data=st.data())
def test_damaged_seeds(target, data):
    damaged = bytearray(data.draw(st.sampled_from(fuzzing.SEEDS[target])))
    for _ in range(data.draw(st.integers(1, 3))):
        start, length = data.draw(st.integers(0, len(damaged))), data.draw(st.integers(0, 8))
        damaged[start : start + length] = data.draw(
            st.binary(min_size=length, max_size=length) | st.binary(max_size=4)
        )
    target(bytes(damaged))


@settings(max_examples=300)
@given(
    st.dictionaries(st.sampled_from("xsu"), shapes) | anything,
    st.fixed_dictionaries({"n": sizes | shapes}) | anything,
)
def test_any_shape_arguments(given_shapes, dims):
    fuzzing.check_shape_arguments(given_shapes, dims)


@settings(max_examples=150)
@given(
    st.dictionaries(st.sampled_from(["Name", "LayerType", "TacticName", "Metadata"]), anything),
    st.dictionaries(st.sampled_from(["Name", "Dimensions", "Strides", "Format"]), anything),
)
def test_any_values_in_the_inspectors_json(fields, tensor):
    report = {"Layers": [{"Name": "a", "Inputs": [{"Name": "x"} | tensor]} | fields]}
    fuzzing.inspector(json.dumps(report).encode())


@given(
    st.text(st.characters(min_codepoint=32, codec="utf-8")).filter(lambda name: r"\u" not in name)
)
def test_any_name_survives_the_inspectors_json(name):
    assert layer({}, name).inputs[0].name == name
