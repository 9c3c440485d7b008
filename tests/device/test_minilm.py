"""A real model against ONNX Runtime.

TRTCY_MINILM names a folder with onnx/model.onnx and tokenizer.json of Xenova/all-MiniLM-L6-v2.
"""

import os
from pathlib import Path

import numpy
import pytest

import trtcy
from tests import processes
from tests.device.tensors import on_gpu

pytestmark = [
    pytest.mark.gpu_only,
    pytest.mark.skipif("TRTCY_MINILM" not in os.environ, reason="TRTCY_MINILM is not set"),
]
WORDS = "the a cat dog river bank sat ran quickly under over engine stream graph money".split()  # noqa: SIM905
LENGTHS = (3, 7, 16, 33, 64, 100, 128, 255, 256)


@pytest.fixture(scope="module")
def path():
    return Path(os.environ["TRTCY_MINILM"], "onnx", "model.onnx")


@pytest.fixture(scope="module")
def batches(path):
    """Padded batches of each size from 1 to 32, with their embeddings from ONNX Runtime."""
    onnxruntime, tokenizers = pytest.importorskip("onnxruntime"), pytest.importorskip("tokenizers")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    tokenizer = tokenizers.Tokenizer.from_file(str(path.parents[1] / "tokenizer.json"))
    random, made = numpy.random.default_rng(0), []
    for size in range(1, 33):
        length = LENGTHS[(size + 3) % len(LENGTHS)]
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length)
        counts = [length, *random.integers(1, length, size - 1)]
        encoded = tokenizer.encode_batch([" ".join(random.choice(WORDS, n)) for n in counts])
        fields = {
            "input_ids": "ids",
            "attention_mask": "attention_mask",
            "token_type_ids": "type_ids",
        }
        feed = {
            name: numpy.array([getattr(each, field) for each in encoded])
            for name, field in fields.items()
        }
        made.append((feed, embed(session.run(None, feed)[0], feed)))
    assert made[-1][0]["input_ids"].shape == (32, 256)
    return made


def embed(states, feed):
    states = states if isinstance(states, numpy.ndarray) else states.cpu().numpy()
    summed = (states.astype("float64") * feed["attention_mask"][..., None]).sum(axis=1)
    return summed / numpy.linalg.norm(summed, axis=1, keepdims=True)


@pytest.mark.parametrize("make", [numpy.array, on_gpu], ids=["numpy", "torch"])
def test_agrees_with_onnx_runtime_on_every_path(path, batches, make):
    dims = {"batch_size": (1, 8, 32), "sequence_length": (1, 64, 256)}
    with trtcy.load(path, dims=dims) as model:
        calls = [({name: make(x) for name, x in feed.items()}, feed, e) for feed, e in batches]
        worst = 1.0
        for _ in range(6):
            before = model.report()
            for given, feed, expected in calls:
                cosines = (embed(model(**given), feed) * expected).sum(axis=1)
                assert (cosines >= 0.9999).all()
                worst = min(worst, cosines.min())
        assert model.report().enqueued == before.enqueued  # the last round was all graphs
        print(f"lowest cosine {worst:.7f}, {model.report()}")


@pytest.mark.parametrize(("precision", "least"), [("fp16", 0.999), ("bf16", 0.995)])
def test_a_lower_precision_keeps_the_embeddings(path, batches, precision, least):
    dims = {"batch_size": (1, 8, 32), "sequence_length": (1, 64, 256)}
    with trtcy.load(path, dims=dims, precision=precision) as model:
        found = [(embed(model(**feed), feed) * e).sum(axis=1) for feed, e in batches * 3]
    cosines = numpy.concatenate(found)
    assert cosines.min() >= least
    print(f"lowest cosine in {precision} {cosines.min():.7f}")


def test_exit_while_kernels_compile(path):  # L1
    script = """
    model = trtcy.load(sys.argv[1], dims={"batch_size": (1, 2, 4), "sequence_length": (1, 8, 64)})
    for length in (7, 32, 61):
        ids = numpy.full((3, length), 2000)
        model(ids, ids // 2000, ids * 0)
    sys.exit(7)
    """
    assert processes.run(script, path) == (7, "", "")


def test_widens_up_to_the_longest_sentence(path):
    with trtcy.load(path) as model:
        for length in (300, 512):
            ids = numpy.full((1, length), 2000)
            assert numpy.isfinite(model(ids, ids // 2000, ids * 0)).all()
        ids = numpy.full((1, 513), 2000)
        with pytest.raises(trtcy.ShapeError):
            model(ids, ids // 2000, ids * 0)
        assert model.report().builds == 1
