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
