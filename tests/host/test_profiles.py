import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtcy
from tests import models
from trtcy import profiles
from trtcy.builder.source import OnnxModel
from trtcy.model.widening import widenings

INPUTS = OnnxModel.open(models.pair()).inputs


def test_shapes_and_dims_combine():
    (one,) = profiles.resolve(INPUTS, {"x": [(1, 5), (2, 5), (3, 5)]}, None)
    assert one["x"] == one["b"] == ((1, 5), (2, 5), (3, 5))
    assert profiles.resolve(INPUTS, None, {"rows": numpy.arange(1, 4), "columns": 5}) == [one]
    several = profiles.resolve(INPUTS, [{"x": (1, 5)}, {"b": (9, 5)}], {"columns": 5})
    assert [profile["x"].max for profile in several] == [(1, 5), (9, 5)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"dims=\{'rows': \(min, opt, max\), 'columns': "),
        ({"dims": {"rows": 2}}, r"dims=\{'columns': \(min, opt, max\)\}"),
        ({"dims": {"row": 2}}, r"names 'row', but .* \['rows', 'columns'\]"),
        ({"shapes": {"y": (2, 2)}}, r"names 'y', but the model's inputs are \['x', 'b'\]"),
        ({"dims": {"rows": (4, 2, 8)}}, "'rows' takes .* rising order"),
        ({"dims": {"rows": (1, 8)}}, "'rows' takes"),
        ({"dims": {"rows": -1}}, "'rows' takes"),
        ({"dims": {"rows": 1.5}}, "'rows' takes"),
        ({"dims": {"rows": 2**63}}, "'rows' takes"),
        ({"shapes": {"x": [(4, 1), (2, 1), (1, 1)]}}, "'x' needs min <= opt <= max"),
        ({"shapes": {"x": [(1, 1), (2, 2)]}}, "'x' takes a shape, or"),
        ({"shapes": {"x": "2x2"}}, "'x' takes a shape, or"),
        ({"shapes": {"x": 2}}, "'x' takes a shape, or"),
        ({"shapes": {"x": (2,)}}, "does not fit input 'x'"),
        ({"shapes": {"x": (-1, 2)}}, "'x' cannot have the shape"),
        ({"shapes": {"x": (2, 2), "b": (3, 2)}}, "'rows' is given as .* in input 'b'"),
        ({"shapes": [{}] * 2, "dims": [{}] * 3}, "2 profiles, and dims 3"),
        ({"dims": []}, "dims is a dict"),
    ],
)
def test_refusals(options, message):  # M6
    with pytest.raises(ValueError, match=message) as raised:
        trtcy.build(models.pair(), **options)
    assert isinstance(raised.value, trtcy.Error)


@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 600)), min_size=1, max_size=5))
def test_widening_keeps_the_old_range_and_at_least_doubles_it(calls):
    inputs = INPUTS
    for shape in calls:
        old, offers = inputs[0].range, list(widenings(inputs, [shape, shape]))
        for offer in offers:
            bounds = offer["x"]
            assert bounds == offer["b"]
            assert all(map(bounds.holds, (shape, bounds.opt, *(old or ()))))
        for size, before, after in zip(
            shape, old.max if old else (), offers[0]["x"].max, strict=False
        ):
            assert after == before if size <= before else after >= 2 * before
        inputs = profiles.with_ranges(INPUTS, offers[:1])


def decoder(mask_length):
    ids, mask = ("int64", ["batch", "new"]), ("int64", ["batch", mask_length])
    inputs = {"ids": ids, "mask": mask, "past.key": ["batch", 2, "past_length", 8]}
    return OnnxModel.open(models.graph([("Neg", "ids", "y")], inputs, {"y": ids})).inputs


def test_a_formula_needs_no_size_of_its_own():
    inputs, dims = decoder("past_length + 1"), {"batch": 1, "new": 1}
    (profile,) = profiles.resolve(inputs, None, dims | {"past_length": (0, 8, 64)})
    assert profile["mask"] == ((1, 1), (1, 9), (1, 65))
    (profile,) = profiles.resolve(inputs, None, dims | {"past_length": 4, "past_length + 1": 9})
    assert profile["mask"].max == (1, 9)
    with pytest.raises(trtcy.ShapeError, match=r"dims=\{'past_length': \(min, opt, max\)\} or"):
        profiles.resolve(inputs, None, dims)


@pytest.mark.parametrize("name", ["past_length + 1", "past_length + new", "total", "width", None])
def test_a_decoders_lengths_widen_together(name):
    inputs = declared = decoder(name)
    builds = 0
    for past, new in [(0, 5), *((past, 1) for past in range(5, 600)), (0, 9)]:
        shapes = [(1, new), (1, past + new), (1, 2, past, 8)]
        if all(x.range and x.range.holds(shape) for x, shape in zip(inputs, shapes, strict=True)):
            continue
        offers = list(widenings(inputs, shapes))
        for ids, mask, key in zip(*offers[0].values(), strict=True):
            assert mask[1] == key[2] + ids[1]
        inputs, builds = profiles.with_ranges(declared, offers[:1]), builds + 1
    assert builds == 4  # at 0, 257 and 513 tokens, and for the longer prompt


def test_profiles_of_two_ranks_are_refused():
    source = models.graph([("Relu", "x", "y")], {"x": None}, {"y": None})
    with pytest.raises(trtcy.ShapeError, match="does not fit input 'x'"):
        trtcy.build(source, shapes=[{"x": (2, 3)}, {"x": (2, 3, 4)}], isolate=False)
