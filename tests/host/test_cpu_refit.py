import copy

import pytest
from numpy.testing import assert_array_equal

import trtcy
from tests import models
from tests.conftest import has_gpu
from tests.models import W1, W2, mlp_result, values
from trtcy import weight_note


def test_refit_on_the_cpu(tmp_path):
    path = models.save_with_external_data(models.mlp(), tmp_path / "first")
    model, x = trtcy.load(path, device="cpu", refit=True), values(4, 8)
    model.refit({"w1": -W1}, partial=True)
    assert_array_equal(copy.deepcopy(model)(x), mlp_result(x, -W1))
    model.refit(models.save_with_external_data(models.mlp(w2=-W2), tmp_path / "second"))
    with pytest.raises(trtcy.ArgumentError, match="lack 'w2'"):
        model.refit({"w1": -W1})
    with pytest.raises(trtcy.ShapeError, match=r"is given the shape \(4, 16\)"):
        model.refit({"w1": values(4, 16), "w2": W2})
    assert_array_equal(model(x), mlp_result(x, W1, -W2))


def test_it_needs_the_option_there_too():
    with pytest.raises(trtcy.UnsupportedError, match="give refit=True"):
        trtcy.load(models.mlp(), device="cpu").refit({"w1": W1, "w2": W2})


def test_a_refittable_build_says_that_it_needs_a_gpu():
    if has_gpu():
        pytest.skip("there is one")
    with pytest.raises(trtcy.BuildError, match="refittable plan only on a GPU"):
        trtcy.build(models.mlp(4), refit=True)


def test_the_note_of_a_plan_keeps_its_format():
    name = weight_note.write({"w": (8, 16), "bias": (16,), "v": (8, 16)}, True)
    assert name == "refittable #trtcy1 stripped 8x16=rO7o9wQr"
    note = weight_note.WeightNote(name)
    assert (note.name, note.stripped) == ("refittable", True)
    assert [note.shapes(each) for each in ("w", "bias")] == [[(8, 16)], []]
    assert weight_note.WeightNote(name.replace("trtcy1", "trtcy2")).shapes("w") == []


def test_the_note_fits_a_name_however_many_weights_there_are():
    name = weight_note.write({f"layer{index}": (8, 2 + index % 5) for index in range(3000)}, False)
    assert len(name) < 4096
    assert weight_note.WeightNote(name).shapes("layer901") == [(8, 3)]
