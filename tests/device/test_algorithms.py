"""Reproducing a build. Only full TensorRT has the means, so this runs on its stand-ins."""

import json
import pickle

import pytest

import trtcy
from tests import models, standins


def build(fastest=0, **options):
    """A build whose timings favour one of the three algorithms."""
    standins.fail("the fastest algorithm", fastest)
    return bytes(trtcy.build(models.mlp(), dims={"batch": (1, 2, 4)}, isolate=False, **options))


class Selector:
    def __init__(self, choose):
        self.choose, self.offers, self.reports = choose, [], []

    def select_algorithms(self, context, choices):
        self.offers.append((context, choices))
        return self.choose()

    def report_algorithms(self, contexts, choices):
        self.reports += zip(contexts, choices, strict=True)


@pytest.fixture
def on_ten(line):
    if line != "10":
        pytest.skip("only TensorRT 10 has a selector")


@pytest.fixture
def on_full(line):
    if line == "rtx":
        pytest.skip("TensorRT-RTX has no timing cache")


def test_line_without_a_selector_says_how_to_reproduce_a_build(line):
    if line == "10":
        pytest.skip("TensorRT 10 has a selector")
    remedy = {"rtx": "RTX.*gives the same plan", "11": "TensorRT 11.*timing_cache"}[line]
    with pytest.raises(trtcy.UnsupportedError, match=remedy):
        trtcy.build(models.mlp(2), algorithm_selector=trtcy.AlgorithmRecorder())


@pytest.mark.standins_only
def test_selector_sees_each_algorithm_and_decides(on_ten):
    selector = Selector(lambda: [2])
    assert build(0, algorithm_selector=selector) == build(2) != build(0)
    context, choices = selector.offers[0]
    assert context.name == "matmul0"
    assert context.inputs == context.outputs == (((1, 8), (2, 8), (4, 8)),)
    assert [(c.implementation, c.tactic, c.timing_msec, c.workspace_size) for c in choices] == [
        (1 << 40, tactic, 0.5 * (1 + tactic), 1024 * tactic) for tactic in range(3)
    ]
    assert choices[0].inputs == (trtcy.AlgorithmIOInfo("float32", (8, 1), -1, 1),)
    assert choices[2].outputs == (trtcy.AlgorithmIOInfo("float16", (1, 1), 1, 8),)
    assert selector.reports == [(context, choices[2]) for context, choices in selector.offers]
    assert pickle.loads(pickle.dumps(selector.offers)) == selector.offers


@pytest.mark.standins_only
@pytest.mark.parametrize(
    ("choose", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: [3], IndexError), (lambda: [0.5], TypeError)],
)
def test_selector_that_fails_stops_the_build(on_ten, choose, error):  # L3
    with pytest.raises(error):
        build(algorithm_selector=Selector(choose))


@pytest.mark.standins_only
def test_recorder_replays_a_build(on_ten, tmp_path):
    path, recorder = tmp_path / "choices.json", trtcy.AlgorithmRecorder()
    first = build(2, algorithm_selector=recorder)
    recorder.save(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    replay = trtcy.AlgorithmRecorder.load(path)
    assert len(replay) == 3
    assert build(1, algorithm_selector=replay) == first != build(1)

    saved = json.loads(path.read_bytes())
    saved["choices"][1]["algorithm"]["tactic"] = 7
    path.write_text(json.dumps(saved))
    with pytest.raises(trtcy.BuildError, match="recorded for layer 'relu1' is not on offer"):
        build(algorithm_selector=trtcy.AlgorithmRecorder.load(path))


@pytest.mark.standins_only
def test_load_with_a_selector_always_builds(on_ten):
    for _ in range(2):
        recorder = trtcy.AlgorithmRecorder()
        with trtcy.load(models.mlp(2), algorithm_selector=recorder) as model:
            assert (model.report().builds, len(recorder)) == (1, 3)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 2, "choices": []}'])
def test_file_that_is_no_record(tmp_path, text):
    (tmp_path / "choices.json").write_text(text)
    with pytest.raises(trtcy.ArgumentError, match=r"choices\.json' is not a record"):
        trtcy.AlgorithmRecorder.load(tmp_path / "choices.json")


@pytest.mark.standins_only
@pytest.mark.isolated
def test_timing_cache_reproduces_a_build(on_full, tmp_path):
    path = tmp_path / "timings"
    assert build(1, timing_cache=path) == build(2, timing_cache=path) == build(1) != build(2)
    isolated = trtcy.build(models.mlp(), dims={"batch": (1, 2, 4)}, timing_cache=path)
    assert bytes(isolated) == build(1)
    path.write_text("my notes")
    with pytest.raises(trtcy.BuildError, match="timings"):
        build(timing_cache=path)
    assert path.read_text() == "my notes"
