"""A `torch.save` of compiled modules from release 22af216 opens whole."""

import pytest

import trtcy
from tests.frameworks.common import DEVICE, assert_close, torch
from tests.released import FOLDER, REFITTED_Y, X, Y


@pytest.fixture
def saved():
    return torch.load(FOLDER / "compiled.pt", map_location=DEVICE, weights_only=False)


def assert_gives(module, expected):
    with torch.no_grad():
        assert_close(module(torch.tensor(X, device=DEVICE)), torch.tensor(expected, device=DEVICE))
    assert module.report().in_torch == 0


def test_live_module_follows_the_source_that_was_saved_with_it(saved):
    source, live = saved["source"], saved["live"]
    assert isinstance(live, trtcy.torch.CompiledModule)
    assert list(live.state_dict()) == ["0.weight"]
    assert source.training  # so only mode="eval" keeps its dropout off
    assert_gives(live, Y)
    with torch.no_grad():
        source[0].weight.neg_()
    assert_gives(live, REFITTED_Y)


def test_frozen_module_is_still_frozen(saved):
    frozen = saved["frozen"]
    assert_gives(frozen, Y)
    with torch.no_grad():
        next(frozen.parameters()).neg_()
    with pytest.raises(trtcy.MismatchError):
        assert_gives(frozen, Y)
