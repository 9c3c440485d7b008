"""Compares and times public models that have nodes which TensorRT lacks, beside ONNX Runtime.

Both have their default settings, and NumPy arrays in and out. It fails if a result is wrong.
"""

import argparse
import importlib.metadata
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy
import torch

import trtcy
from benchmarks import common, networks, timing
from trtcy.comparison import Tolerance, measure
from trtcy.verify.sessions import session_options

Arrays = list[numpy.ndarray]
random = numpy.random.default_rng(0)


def differences(results: Arrays, expected: Arrays, share: float = 1e-2) -> str:
    found = (measure("", *x, Tolerance(share, None)) for x in zip(results, expected, strict=True))
    return "; ".join(each.problem for each in found if each.problem)


class Subject(NamedTuple):
    """`calls` has the inputs of each call, of which the first is timed."""

    path: Path
    calls: list[Arrays]
    compare: Callable[[Arrays, Arrays], str] = differences


def export(module: torch.nn.Module, inputs: Arrays, path: Path, **axes: dict[int, str]) -> Path:
    """With the TorchScript exporter, which is the one that takes these models."""
    example = tuple(map(torch.from_numpy, inputs))
    options = {"input_names": list(axes), "dynamic_axes": axes, "opset_version": 18}
    torch.onnx.export(module.eval(), example, path, dynamo=False, **options)
    return path


def piper(folder: Path | None, path: Path) -> Subject:
    """With its noise scales at 0. Its phonemes have a pad between them, and a mark at each end."""

    def speak(count: int) -> Arrays:
        phonemes = numpy.stack([random.integers(14, 39, count), numpy.zeros(count, "int64")], 1)
        ids = numpy.array([[1, 0, *phonemes.ravel(), 2]])
        return [ids, numpy.array([ids.size]), numpy.array([0, 1, 0], "float32")]

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Subject(
        common.published(folder, "rhasspy/piper-voices", name), [speak(60), speak(45)], sounds
    )


def sounds(results: Arrays, expected: Arrays) -> str:
    """By their spectrograms, as rounding to TF32 alone shifts the waveform's phase."""
    ours, theirs = (torch.from_numpy(sound).ravel() for (sound,) in (results, expected))
    if ours.shape != theirs.shape:
        return f"it has {len(ours)} samples, for {len(theirs)}"
    window = torch.hann_window(1024)
    a, b = (x.stft(1024, window=window, return_complex=True).abs() for x in (ours, theirs))
    error, in_time = (a - b).norm() / b.norm(), (ours - theirs).norm() / theirs.norm()
    print(f"  the spectrogram is off by {error:.2g} of its norm, and the waveform by {in_time:.2g}")
    return "" if error < 0.1 else "the sound differs"


def quantized_minilm(folder: Path | None, path: Path) -> Subject:
    def sentences(*shape: int) -> Arrays:
        ids = random.integers(2000, 20000, shape)
        return [ids, numpy.ones_like(ids), numpy.zeros_like(ids)]

    path = common.published(folder, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    return Subject(path, [sentences(8, 32), sentences(3, 19)], embeddings)


def embeddings(results: Arrays, expected: Arrays) -> str:
    """Each sentence's vector. Rounding to TF32 alone moves it to a cosine of about 0.99."""
    ours, theirs = (torch.from_numpy(states.mean(1)) for (states,) in (results, expected))
    cosine = float(torch.cosine_similarity(ours, theirs).min())
    print(f"  the lowest cosine is {cosine:.5f}")
    return "" if cosine > 0.98 else "the sentence vectors differ"


def silero(folder: Path | None, path: Path) -> Subject:
    def chunk(rate: int, size: int) -> Arrays:
        sound = numpy.sin(numpy.arange(size)[None] * 0.1) + random.normal(0, 0.1, (1, size))
        state = random.normal(0, 0.1, (2, 1, 128))
        return [sound.astype("float32"), state.astype("float32"), numpy.array(rate)]

    found = importlib.metadata.distribution("silero-vad")
    path = Path(str(found.locate_file("silero_vad/data/silero_vad.onnx")))
    return Subject(path, [chunk(16000, 576), chunk(8000, 288), chunk(16000, 576)])


def faster_rcnn(folder: Path | None, path: Path) -> Subject:
    """Its backbone is trained, as a random one magnifies rounding until other boxes win.

    The rest has random weights, whose scores are spread out as a trained model's are.
    """
    import torchvision

    class Detector(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            create = torchvision.models.detection.fasterrcnn_resnet50_fpn
            self.inner = create(weights=None, weights_backbone=None)

        def forward(self, picture: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return tuple(self.inner([picture])[0].values())

    def picture() -> Arrays:
        patches = random.random((3, 12, 16), "float32")
        return [patches.repeat(40, 1).repeat(40, 2)]

    detector = Detector()
    trained = networks.trained_resnet50(folder).state_dict()
    assert not detector.inner.backbone.body.load_state_dict(trained, strict=False).missing_keys
    detector.inner.roi_heads.box_predictor.cls_score.weight.mul_(10)
    calls = [picture(), picture()]
    return Subject(export(detector, calls[0], path, picture={}), calls, detections)


def detections(results: Arrays, expected: Arrays) -> str:
    """In any order. Near-ties change which boxes are kept, so a few may have no partner."""
    (boxes, labels, scores), (their_boxes, their_labels, their_scores) = results, expected
    is_same = their_labels[:, None] == labels
    is_same &= abs(their_boxes[:, None] - boxes).max(-1) < 2  # pixels
    is_same &= abs(their_scores[:, None] - scores) < 0.02
    print(f"  {(found := is_same.any(1).sum())} of {len(their_labels)} detections are the same")
    return "" if found >= 0.8 * max(len(labels), len(their_labels), 1) else "they differ"


def gcn(folder: Path | None, path: Path) -> Subject:
    from torch_geometric.nn import GCN

    def graph(nodes: int, edges: int) -> Arrays:
        return [random.random((nodes, 128), "float32"), random.integers(nodes, size=(2, edges))]

    calls = [graph(2000, 8000), graph(1500, 5000)]
    axes = {"x": {0: "nodes"}, "edge_index": {1: "edges"}}
    return Subject(export(GCN(128, 128, 2, 16), calls[0], path, **axes), calls)


def embedding_bag(folder: Path | None, path: Path) -> Subject:
    class Classifier(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bags, self.head = torch.nn.EmbeddingBag(5000, 128), torch.nn.Linear(128, 64)

        def forward(self, ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
            return self.head(self.bags(ids, offsets))

    def bags(count: int) -> Arrays:
        sizes = random.integers(1, 20, count)
        return [random.integers(5000, size=sizes.sum()), sizes.cumsum() - sizes]

    calls = [bags(32), bags(7)]
    return Subject(export(Classifier(), calls[0], path, ids={0: "n"}, offsets={0: "bags"}), calls)


SUBJECTS = piper, faster_rcnn, quantized_minilm, silero, gcn, embedding_bag


def is_right(subject: Subject, seconds: float) -> bool:
    """Also prints the parts, and with `seconds` the median time of a call on each side."""
    import onnxruntime

    session = onnxruntime.InferenceSession(subject.path, session_options())
    start = time.perf_counter()
    with trtcy.load(subject.path) as model:
        names = [tensor.name for tensor in model.inputs]
        feeds = [dict(zip(names, each, strict=True)) for each in subject.calls]
        problems = [
            subject.compare(list(model.run(feed).values()), session.run(None, feed))
            for feed in feeds
        ]
        report, on_cpu = model.report(), [each for each in model.parts if each.reason]
        print(
            f"  {'; '.join(filter(None, problems)) or 'right'}, after "
            f"{time.perf_counter() - start:.0f} s, {report.builds} builds and {report.repairs} "
            f"repairs; {len(model.parts) - len(on_cpu)} engines, {len(on_cpu)} parts on the CPU",
            *on_cpu,
            sep="\n    ",
        )
        if seconds:
            with timing.alone():
                ours = _median(lambda: model.run(feeds[0]), seconds)
                theirs = _median(lambda: session.run(None, feeds[0]), seconds)
            print(f"  {ours:.3g} ms, and {theirs:.3g} in ONNX Runtime: {theirs / ours:.2f} times")
    return not any(problems)


def _median(call: Callable[[], object], seconds: float) -> float:
    """In milliseconds, over the second half of the calls."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < 6 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[len(times) // 2 :])


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default="", help="only the models with such a name")
    parser.add_argument("--folder", type=Path, help="with copies of the hub's repositories")
    parser.add_argument("--seconds", type=float, default=3, help="to time each; 0 only checks")
    options, verdicts = parser.parse_args(), []
    print(common.machine())
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    for create in (each for each in SUBJECTS if re.search(options.pattern, each.__name__)):
        print(create.__name__)
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            subject = create(options.folder, Path(folder, "model.onnx"))
            verdicts.append(is_right(subject, options.seconds))
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
