"""Streams Silero VAD and decodes distilgpt2 through sessions, beside ONNX Runtime on the CPU.

Both have their default settings. It fails if a result differs, or if the lengths need many engines.
"""

import argparse
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy
import torch

import trtcy
from benchmarks import common, fallback
from trtcy.verify.sessions import session_options

STEPS, MOST_BUILDS = 32, 2
PROMPT = [464, 2068, 7586, 21831, 18045, 625, 262]  # The quick brown fox jumps over the

Feed = dict[str, numpy.ndarray]


def agrees(
    path: Path, state: dict[str, str], zeros: Feed, feed: Callable[[int, numpy.ndarray], Feed]
) -> bool:
    """`feed` gives a step's inputs, from its number and from the first result of the one before."""
    import onnxruntime

    reference = onnxruntime.InferenceSession(path, session_options())
    names, problems, times = [each.name for each in reference.get_outputs()], [], []
    with trtcy.load(path) as model:
        session, ours, theirs = model.session(state=state), None, None
        for step in range(STEPS):
            given, start = feed(step, ours), time.perf_counter()
            (ours,) = session.run(given).values()
            times.append(time.perf_counter() - start)
            results = dict(zip(names, reference.run(None, feed(step, theirs) | zeros), strict=True))
            zeros, theirs = (
                {name: results[output] for output, name in state.items()},
                results[names[0]],
            )
            problems.append(fallback.differences([ours], [theirs]))
        problems.append(fallback.differences([session.state[x] for x in zeros], [*zeros.values()]))
        report = model.report()
    print(
        f"  {next(filter(None, problems), 'right')}; the first step takes {times[0]:.0f} s and the "
        f"median {1e3 * statistics.median(times):.2f} ms; {report}"
    )
    return not any(problems) and report.builds <= MOST_BUILDS


def silero(folder: Path | None, path: Path) -> bool:
    moments = numpy.arange(STEPS * 576).reshape(STEPS, 1, 576) / 16000
    vowel = sum(numpy.sin(2 * numpy.pi * 140 * n * moments) / n for n in range(1, 9))
    chunks = (vowel * numpy.sin(2 * numpy.pi * 2 * moments) ** 2 / 4).astype("float32")
    return agrees(
        fallback.silero(folder, path).path,
        {"stateN": "state"},
        {"state": numpy.zeros((2, 1, 128), "float32")},
        lambda step, _: {"input": chunks[step], "sr": numpy.array(16000)},
    )


class Decoder(torch.nn.Module):
    """A language model whose keys and values are tensors, in and out."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, ids: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        import transformers

        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.inner(ids, past_key_values=cache).logits[:, -1]
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def distilgpt2(folder: Path | None, path: Path) -> bool:
    """Greedily: each side goes on from its own token."""
    import transformers

    source = str(Path(folder or "", "distilbert/distilgpt2"))
    inner = transformers.GPT2LMHeadModel.from_pretrained(source, dtype=torch.float32)
    state = {f"present.{index}": f"past.{index}" for index in range(2 * inner.config.n_layer)}
    torch.onnx.export(
        Decoder(inner).eval(),
        (torch.tensor([PROMPT]), [torch.zeros(1, 12, 3, 64) for _ in state]),
        path,
        input_names=["ids", *state.values()],
        output_names=["logits", *state],
        dynamic_shapes=({1: "sequence_length"}, [{2: "past_sequence_length"}] * len(state)),
        verbose=False,
    )
    return agrees(
        path,
        state,
        dict.fromkeys(state.values(), numpy.zeros((1, 12, 0, 64), "float32")),
        lambda step, logits: {"ids": logits.argmax(-1)[None] if step else numpy.array([PROMPT])},
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, help="with copies of the hub's repositories")
    options, verdicts = parser.parse_args(), []
    print(common.machine())
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    for subject in silero, distilgpt2:
        print(subject.__name__)
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(subject(options.folder, Path(folder, "model.onnx")))
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
