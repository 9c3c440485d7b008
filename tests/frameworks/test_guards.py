"""A change to the Python state that a forward pass reads shows in the next call."""

import argparse
import dataclasses
import functools
import gc
import logging
import math
import os
import sys
import threading
import types
import weakref

import numpy
import pytest

import trtcy
from tests.frameworks.common import (
    DEVICE,
    Function,
    assert_close,
    assert_matches,
    mlp,
    nn,
    randn,
    torch,
)

SIGN = 1
SETTINGS = {"sign": 1, "step": 0}


def follows(source, *changes, **options):
    """Each change alters the result, and the engine's too. Returns the compiled module."""
    x = randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,), **options)
    for change in changes:
        with torch.no_grad():
            old = compiled(x)
            change()
            assert not torch.allclose(old, source(x), atol=1e-2)
        assert_matches(compiled, source, x)
    return compiled


def setter(owner, name, value):
    return functools.partial(setattr, owner, name, value)


@dataclasses.dataclass(slots=True)
class Slotted:
    sign: int = 1


class Config:
    sign = 1

    @property
    def twice(self):
        return 2 * self.sign


@pytest.mark.parametrize(
    "make",
    [
        Config,
        Slotted,
        lambda: types.SimpleNamespace(sign=1),
        lambda: argparse.Namespace(sign=1),
        lambda: type("Class", (), {"sign": 1}),
        lambda: types.ModuleType("settings"),
        threading.local,
        nn.Identity,
    ],
    ids=["object", "slots", "namespace", "argparse", "class", "module", "local", "submodule"],
)
def test_an_attribute_of_a_config_selects_an_engine(make):
    source = Function(lambda self, x: self.layer(x) * getattr(self.config, "sign", 1))
    source.config = config = make()
    flips = [setter(config, "sign", sign) for sign in (-1, 1, -1, 1)]
    assert follows(source, *flips).report().exports <= 3  # with one for the missing attribute


def test_lists_dicts_and_sets_may_be_changed_or_replaced():
    def forward(self, x):
        y = self.layer(x) * sum(self.signs[name] for name in self.active)
        return y.relu() if "relu" in self.extras else y

    source = Function(forward)
    source.signs, source.active, source.extras = {"a": 1, "b": -2}, ["a"], set()
    compiled = follows(
        source,
        lambda: source.active.append("b"),
        setter(source, "active", ["a"]),
        setter(source, "active", ["a", "b"]),
        lambda: source.signs.update(b=1),
        lambda: source.extras.add("relu"),
    )
    assert compiled.report().exports == 4


def test_globals_closures_defaults_and_the_environment(monkeypatch):
    def sign(default=1):
        return default * enclosed * SIGN * SETTINGS["sign"] * int(os.getenv("TEST_SIGN", "1"))

    def enclose():
        nonlocal enclosed
        enclosed = -1

    enclosed = 1
    follows(
        Function(lambda self, x: self.layer(x) * sign()),
        enclose,
        setter(sign, "__defaults__", (-1,)),
        lambda: monkeypatch.setattr(sys.modules[__name__], "SIGN", -1),
        lambda: monkeypatch.setitem(SETTINGS, "sign", -1),
        lambda: monkeypatch.setenv("TEST_SIGN", "-1"),
    )


def test_replaced_code(monkeypatch):
    source = mlp(nn.ReLU())
    follows(
        source,
        lambda: monkeypatch.setattr(nn.functional, "relu", lambda x, inplace: -x),
        lambda: monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x),
        setter(source[1], "__class__", nn.Sigmoid),
        setter(source[1], "forward", torch.neg),
    )


@pytest.mark.parametrize("size", [None, 4])
def test_an_object_that_a_memoized_function_gives(size):
    config = functools.lru_cache(size)(lambda: Config())
    follows(Function(lambda self, x: x * config().sign), setter(config(), "sign", -1))


def test_a_property_and_an_array():
    source = Function(lambda self, x: x * self.config.twice + x.new_tensor(self.shift))
    source.config, source.shift = Config(), numpy.zeros(8, "float32")
    follows(source, setter(source.config, "sign", -1), lambda: source.shift.fill(1))


def test_hooks_that_come_and_go():
    source, handles = mlp(), []

    def add(register, sign):
        return lambda: handles.append(register(lambda module, args, y: y * sign))

    def remove():
        handles.pop().remove()

    own, every = source[0].register_forward_hook, nn.modules.module.register_module_forward_hook
    try:
        changes = add(own, -1), remove, add(own, -1), remove, add(own, 3), remove
        compiled = follows(source, *changes, fallback=False)
        assert compiled.report().exports == 3
        add(every, -1)()
        with torch.no_grad(), pytest.raises(trtcy.UnsupportedError, match="hook on all modules"):
            compiled(randn(6, 8))
    finally:
        for handle in handles:
            handle.remove()


def test_state_that_is_not_read_costs_no_export(monkeypatch):
    source = Function(lambda self, x: self.layer(x) * SETTINGS["sign"] * self.config.sign)
    source.config, source.losses, x = Config(), [], randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    for step in range(3):
        source.step = source.config.step = step
        source.losses.append(step)
        source.train(step % 2 == 0)
        monkeypatch.setitem(SETTINGS, "step", step)
        assert_matches(compiled, source, x)
    assert compiled.report().exports == 1


def test_an_integer_that_keeps_changing_is_named(caplog, monkeypatch):
    monkeypatch.setattr("trtcy.torch.specialization.GRAPH_LIMIT", 2)
    source = Function(lambda self, x: x * (-1) ** self.step)
    source.step = 0
    with caplog.at_level(logging.WARNING, "trtcy"):
        follows(source, *[setter(source, "step", step) for step in (1, 2, 3)])
    assert caplog.text.count("'self.step' had changed") == 1


def test_the_modes_that_the_code_asks_for():
    def forward(self, x):
        y = self.layer(x) + torch.is_grad_enabled() + 2 * torch.is_inference_mode_enabled()
        return y + 4 * self.layer.weight.requires_grad

    source, x = Function(forward), randn(6, 8)
    compiled = trtcy.torch.compile(source, (x,))
    assert_matches(compiled, source, x)
    source.requires_grad_(False)
    for mode in torch.no_grad, torch.enable_grad, torch.inference_mode:
        with mode():
            assert_close(compiled(x), source(x))
    assert compiled.report().in_torch == 0


def test_the_state_of_a_compiled_submodule():
    inner = Function(lambda self, x: self.layer(x) * self.sign)
    inner.sign = 1
    parent = nn.Sequential(trtcy.torch.compile(inner), nn.Tanh())
    follows(parent, setter(inner, "sign", -1))


def test_the_state_that_a_branch_of_cond_reads():
    def forward(self, x):
        return torch.cond(self.gate.sum() > 0, lambda x: self.layer(x) * self.sign, torch.neg, (x,))

    source = Function(forward)
    source.gate, source.sign = torch.ones(2, device=DEVICE), 1
    x, compiled = randn(6, 8), trtcy.torch.compile(source)
    with torch.no_grad():
        for source.sign in 1, -1:
            assert_close(compiled(x), source.layer(x) * source.sign)
        source.gate.neg_()
        assert_close(compiled(x), -x)


def test_plain_tensors_are_live():
    def forward(self, x):
        turned = torch.view_as_complex(x.unflatten(-1, (4, 2))) * self.turns
        x = torch.view_as_real(turned).flatten(-2) * self.gain + self.on_host.to(x)
        return stranger(x @ self.listed[0] + self.nested["shift"][0])

    source, stranger = Function(forward), mlp()
    source.gain, source.listed = randn(8), [source.layer.weight]
    source.nested, source.turns = {"shift": (randn(8),)}, randn(4, dtype=torch.complex64)
    source.on_host = torch.zeros(8)
    compiled = follows(
        source,
        lambda: source.gain.neg_(),
        setter(source, "gain", randn(8)),
        lambda: source.nested.update(shift=(randn(8),)),
        lambda: source.on_host.add_(1),
        lambda: source.turns.neg_(),
        lambda: source.layer.weight.neg_(),
        lambda: stranger[2].bias.add_(1),
    )
    assert compiled.report().exports == 1
    assert compiled.requires_grad_(False)(randn(6, 8)).requires_grad  # for the stranger's sake


def test_a_tensor_that_changes_its_kind_or_its_ties():
    source = Function(lambda self, x: x @ self.listed[0] * self.first + self.second.to(x))
    source.listed = [source.layer.weight]
    source.first = source.second = randn(8)
    follows(
        source,
        setter(source, "second", randn(8)),
        setter(source, "first", randn(6, 1)),
        lambda: source.listed.__setitem__(0, randn(8, 8)),
        setter(source, "second", torch.ones(8, dtype=torch.float64)),
        lambda: source.second.neg_(),
        setter(source, "first", 3),
    )


def test_a_replaced_plain_tensor_and_a_dropped_module_are_freed():
    source, x = Function(lambda self, x: self.layer(x) * self.gain), randn(6, 8)
    source.gain = randn(8)
    compiled = trtcy.torch.compile(source, (x,))
    gc.collect()
    old, source.gain = weakref.ref(source.gain), randn(8)
    assert old() is None
    assert_matches(compiled, source, x)
    weight = weakref.ref(source.layer.weight)
    del source, compiled
    gc.collect()
    assert weight() is None


def test_a_schedule_of_floats_costs_one_more_export():
    def forward(self, x, mix):
        y = self.drop(self.layer(x)) / math.sqrt(self.temperature) * self.scales["a"][0]
        y = torch.lerp(y, x, mix).clamp(-9.0, 1 + mix) + (1 - mix) * torch.tensor(
            self.temperature, dtype=x.dtype
        )
        return (y if self.temperature > 0.1 else -y), mix**y, (y > 9) * mix, torch.full_like(y, mix)

    source, x = Function(forward).eval(), randn(6, 8)
    source.drop = nn.Dropout().eval()
    compiled = trtcy.torch.compile(source)
    for step in range(8):
        source.temperature, source.drop.p = 1 + 0.5 * numpy.cos(step), step / 10
        source.scales = {"a": [0.5 + step / 10]}
        assert_matches(compiled, source, x, 1 - step / 20)
    assert compiled.report().exports == 2
    assert type(source.temperature) is numpy.float64 and type(source.scales["a"][0]) is float
    source.temperature = 0.07
    assert_matches(compiled, source, x, 0.9, tolerance=2e-2)
    assert compiled.report().exports == 3


@pytest.mark.parametrize(
    "use",
    [
        lambda x, value: nn.functional.leaky_relu(x, value),
        lambda x, value: torch.add(x, x, alpha=value),
        lambda x, value: x * float(numpy.exp(value)),
        lambda x, value: x * int(value * 4),
        lambda x, value: x * value if type(value) is float else x,
        lambda x, value: x * len(f"{value}"),
    ],
    ids=["slope", "alpha", "numpy", "int", "type", "text"],
)
def test_a_float_that_cannot_be_an_input_is_guarded(use):
    source = Function(lambda self, x: use(x, self.value))
    source.value = 0.5
    follows(source, setter(source, "value", 0.25), setter(source, "value", 1.125))


def test_a_live_float_keeps_the_dtypes():
    source = Function(lambda self, x, n, by: (x * by, x.sum() / by, n * by, by - x, n < by))
    compiled = trtcy.torch.compile(source)
    x, n = randn(6, 8, dtype=torch.float16), torch.arange(6, device=DEVICE)
    for by in 0.5, 1.5, 2.5:
        assert_matches(compiled, source, x, n, by)
    assert compiled.report().exports == 2


@torch.fx.wrap
def a_leaf_for_fx(x):
    return x * 2


def test_a_global_that_fx_wraps_keeps_its_guard():
    source = Function(lambda self, x: a_leaf_for_fx(self.layer(x)))
    compiled = trtcy.torch.compile(source, fallback=False)
    for _ in range(2):
        assert_matches(compiled, source, randn(6, 8))
    assert compiled.report().exports == 1
