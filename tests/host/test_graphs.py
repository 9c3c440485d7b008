"""Drawn graphs through the rewrites and the real builder. `tests.graphs` takes them to a GPU."""

import copy

import hypothesis
import pytest

import trtcy
from tests import graphs, models
from trtcy.graph.legalize import legalize


@hypothesis.settings(max_examples=40)
@hypothesis.given(graphs.cases())
def test_the_rewritten_graph_gives_the_same_results(case):
    assert graphs.FEWEST_NODES <= len(case.model.graph.node) <= graphs.MOST_NODES
    data = legalize(copy.deepcopy(case.model), {}, "", case.precision).data
    with trtcy.load(data, device="cpu", cache=False) as model:
        graphs.check(case, model, graphs.TOLERANCES["fp16"] if case.precision else 1e-4)


@hypothesis.settings(max_examples=6)
@hypothesis.given(graphs.cases())
def test_it_builds(case):
    assert trtcy.build(case.model, **case.options).line == "rtx"


def test_the_comparison_can_fail():
    case = graphs.Case(models.mlp(), (8,), True, None)
    other = trtcy.load(models.mlp(w2=-models.W2), device="cpu")
    with pytest.raises(AssertionError, match="at batch 3"):
        graphs.check(case, other, 1e-2)
