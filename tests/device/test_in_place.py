"""Engines whose outputs share an input's memory."""

import numpy
import pytest

import trtcy
from tests import models
from tests.device.tensors import assert_equal, blank, on_gpu, torch
from tests.pipelines import pooled
from trtcy.runtime.engine import handle_of

SHAPE, LENGTH = (2, 2, 64, 8), 64


class Sum:
    """For the stand-in. It adds to its state, so a second run would show."""

    def __init__(self):
        nodes = [("Add", "cache", "x", "next"), ("Neg", "next", "y")]
        self.graph = models.graph(
            nodes, {"cache": [*SHAPE], "x": [8]}, {"next": [*SHAPE], "y": [*SHAPE]}
        )
        self.graph.graph.node[0].name = "in place"

    def step(self, cache, number):
        """A call's other inputs. It updates `cache` as that call would."""
        cache += (x := models.values(8))
        return [x]


class Scatter:
    def __init__(self):
        nodes = [("TensorScatter", "cache", "x", "at", "next"), ("Neg", "next", "y")]
        inputs = {"cache": [*SHAPE], "x": [2, 2, 1, 8], "at": ("int64", [2])}
        self.graph = models.graph(nodes, inputs, {"next": [*SHAPE], "y": [*SHAPE]}, opset=24)

    def step(self, cache, number):
        x, at = models.values(2, 2, 1, 8), numpy.array([number, number + 3]) % LENGTH
        cache[[0, 1], :, at] = x[:, :, 0]
        return [x, at]


@pytest.fixture(scope="module")
def subject(pytestconfig):
    return Sum() if pytestconfig.getoption("standins") else Scatter()


@pytest.fixture
def model(subject, line, version):
    if line == "10" and version < (10, 15):
        pytest.skip("it has no such engines")
    with trtcy.load(subject.graph, verify=isinstance(subject, Scatter), fallback=False) as loaded:
        yield loaded


@pytest.mark.parametrize("twice", [False, True], ids=["plain", "in full order"])
def test_a_device_array_is_updated_once_and_is_the_result(model, subject, twice):
    handle_of(model.engine).needs_full_order = twice
    cache, kept = on_gpu(expected := models.values(*SHAPE)), []
    for number in range(12):
        kept.append(others := [on_gpu(each) for each in subject.step(expected, number)])
        result, y = model(cache, *others)
        assert result is cache
        assert_equal(cache, expected)
        assert_equal(y, -expected)
    assert model.report().relayed >= 4  # as the other inputs move


def test_two_caches_do_not_share_a_graph(model, subject):
    pairs = [(on_gpu(values), values) for values in (models.values(*SHAPE) for _ in "ab")]
    kept = []
    for number, (cache, expected) in enumerate(pairs * 12):
        kept.append(others := [on_gpu(each) for each in subject.step(expected, number)])
        model(cache, *others)
        assert_equal(cache, expected)


@pytest.mark.parametrize("make", [numpy.array, on_gpu])
def test_a_host_array_stays_as_it_is(model, subject, make):
    cache = models.values(*SHAPE)
    for number in range(4):
        before, expected = cache.copy(), cache.copy()
        arrays = cache, *map(make, subject.step(expected, number))
        for result, y in model(*arrays), model.submit(*arrays).result():
            assert isinstance(result, numpy.ndarray)
            assert_equal(result, expected)
            assert_equal(y, -expected)
        assert_equal(cache, before)
        cache = result


def test_a_session_has_one_array_for_it(model, subject):
    session, expected = model.session({"next": "cache"}), numpy.zeros(SHAPE, "float32")
    arrays = set()
    for number in range(12):
        others = subject.step(expected, number)
        assert_equal(session(*others), -expected)
        arrays.add(id(session._executor._state["cache"]))
        with pytest.raises(trtcy.ShapeError):
            session(*(each[..., :1] for each in others))
    assert_equal(session.state["cache"], expected)
    assert len(arrays) == model.report().graphs == 1


def test_a_capture_does_not_update_it(model, subject):
    cache = on_gpu(expected := models.values(*SHAPE))
    before, others = expected.copy(), [on_gpu(each) for each in subject.step(expected, 5)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(cache, *others)
    assert_equal(cache, before)
    graph.replay()
    assert_equal(cache, expected)


def test_out_cannot_hold_it_and_no_input_may_overlap_it(model, subject):
    cache = pooled(before := models.values(*SHAPE)).to_device()
    x, *rest = subject.step(before.copy(), 0)
    with pytest.raises(trtcy.ArgumentError, match="into the array of input 'cache'"):
        model(cache, x, *rest, out={"next": blank(*SHAPE)})
    assert_equal(cache.to_numpy(), before)
    cache = on_gpu(before)
    with pytest.raises(trtcy.ArgumentError, match="'cache' is updated in place"):
        model(cache, cache.reshape(-1)[: x.size].reshape(*x.shape), *rest)


@pytest.mark.gpu_only
@pytest.mark.parametrize(("at", "marked"), [(LENGTH, -1), (2**40, -1), (-1, 0)])
def test_a_write_past_the_end_gives_nan_and_stays_inside(model, subject, at, marked):
    model(cache := models.values(*SHAPE), *subject.step(cache, 0))  # ONNX Runtime would raise
    room, x = blank(3, *SHAPE), models.values(2, 2, 1, 8)
    model(room[1], x, numpy.array([4, at]))
    expected = numpy.full((3, *SHAPE), 99, "float32")
    expected[1, 0, :, 4], expected[1, 1, :, marked] = x[0, :, 0], numpy.nan
    assert_equal(room, expected)


@pytest.mark.gpu_only
def test_a_cache_whose_old_contents_are_read_is_copied():
    graph = Scatter().graph
    graph.graph.node[1].input[0] = "cache"
    cache, expected = on_gpu(before := models.values(*SHAPE)), before.copy()
    result, y = trtcy.load(graph, fallback=False)(cache, *Scatter().step(expected, 1))
    for array, values in (cache, before), (y, -before), (result, expected):
        assert_equal(array, values)
