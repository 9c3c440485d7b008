"""A model on a GPU keeps the weights that it was loaded with, or raises."""

import copy
import pickle

import pytest

import trtcy
from tests import models
from tests.device.tensors import assert_equal
from tests.models import W1, W2, mlp_result, values

CHANGED = r"weights\.bin' has changed since .* was loaded"

pytestmark = pytest.mark.gpu_only  # the stand-ins read no side files


@pytest.fixture
def path(tmp_path):
    return models.save_with_external_data(models.mlp(), tmp_path / "model")


def swap_weights(path):
    path.with_name("weights.bin").write_bytes(W2.tobytes() + W1.tobytes())


@pytest.mark.parametrize("dims", [None, {"batch": 2}])
def test_a_copy_and_a_pickle_refuse_other_weights(path, dims):
    x = values(2, 8)
    with trtcy.load(path, dims=dims) as model:
        assert_equal(model(x), mlp_result(x))
        earlier = pickle.dumps(model)
        swap_weights(path)
        for duplicate in lambda: copy.deepcopy(model), lambda: pickle.loads(earlier):
            with pytest.raises(trtcy.BuildError, match=CHANGED):
                duplicate()
        path.with_name("weights.bin").write_bytes(b"")
        assert_equal(model(x), mlp_result(x))


def test_a_first_call_refuses_other_weights(path):
    with trtcy.load(path, cache=False) as model:
        swap_weights(path)
        with pytest.raises(trtcy.BuildError, match=CHANGED):
            model(values(2, 8))


def test_a_refit_takes_the_new_weights_of_the_same_path(path):
    x = values(2, 8)
    with trtcy.load(path, dims={"batch": 2}, refit=True) as model:
        swap_weights(path)
        model.refit({"w1": -W1, "w2": W2})
        assert_equal(model(x), mlp_result(x, -W1))
        model.refit(path)
        assert_equal(model(x), mlp_result(x, W2, W1))


def test_the_side_file_of_a_refit_is_checked_too(path):
    x, wide = values(2, 8), values(900, 8)
    with trtcy.load(models.mlp(w1=-W1), refit=True) as model:
        model(x)
        model.refit(path)
        earlier = pickle.dumps(model)
        swap_weights(path)
        for use in lambda: model(wide), lambda: pickle.loads(earlier)(x):
            with pytest.raises(trtcy.BuildError, match=CHANGED):
                use()
        assert_equal(model(x), mlp_result(x))
