"""The embedding service of examples/, as its clients see it."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnx
import onnxruntime
import pytest

from tests import models, processes

tokenizers = pytest.importorskip("tokenizers")
SERVICE = Path(__file__).parents[2] / "examples" / "service.py"
WORDS = ["red", "green", "blue", "cat", "dog"]


@pytest.fixture
def folder(tmp_path):
    """MiniLM if there is a copy, else a table of embeddings with its interface."""
    if "TRTCY_MINILM" in os.environ:
        return Path(os.environ["TRTCY_MINILM"])
    ids = ("int64", ["batch_size", "sequence_length"])
    model = models.graph(
        [("Gather", "table", "input_ids", "states")],
        dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], ids),
        {"states": [*ids[1], 16]},
        {"table": models.values(len(WORDS), 16)},
    )
    (tmp_path / "onnx").mkdir()
    onnx.save(model, tmp_path / "onnx" / "model.onnx")
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, WORDS[0]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def ask(port, lines):
    with socket.create_connection(("127.0.0.1", port)) as client, client.makefile("rb") as answers:
        client.sendall(b"".join(line + b"\n" for line in lines))
        return [json.loads(answers.readline()) for _ in lines]


def test_each_client_gets_its_own_embeddings(folder):
    random = numpy.random.default_rng(0)
    texts = [[" ".join(random.choice(WORDS, size)) for size in (1, 9, 40)] for _ in range(12)]
    command, pipe = [sys.executable, SERVICE, folder, "--port", "0"], subprocess.PIPE
    service = subprocess.Popen(
        command, stdout=pipe, stderr=pipe, text=True, env=processes.environment()
    )
    try:
        port = int(service.stdout.readline().split()[-1])
        assert "at most" in ask(port, [b"a" * ((1 << 16) + 1)])[0]["error"]
        with ThreadPoolExecutor(len(texts)) as pool:
            answers = list(pool.map(lambda own: ask(port, [t.encode() for t in own]), texts))
    finally:
        service.send_signal(signal.SIGINT)
        status, _, err = processes.finish(service)
    assert status == 0, err

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    session = onnxruntime.InferenceSession(folder / "onnx" / "model.onnx")
    for text, answer in zip(numpy.ravel(texts), numpy.ravel(answers), strict=True):
        ids = numpy.array([tokenizer.encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        expected = session.run(None, feed)[0][0].mean(0)
        assert expected @ answer["embedding"] / numpy.linalg.norm(expected) > 0.9999
