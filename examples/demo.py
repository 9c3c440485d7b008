"""Ranks sentences against a query with all-MiniLM-L6-v2, on the GPU if there is one."""

import argparse
import statistics
import sys
import time
from pathlib import Path

from minilm import DIMS, REPOSITORY, encode, fetch, load_tokenizer, pool

import trtcy

SENTENCES = [
    "Replaying a CUDA graph takes the launch overhead out of inference.",
    "The bread needs another ten minutes in the oven.",
    "Half precision speeds up neural networks on a GPU.",
    "Our train to the coast leaves at nine.",
    "Batching requests raises a model server's throughput.",
    "The cat slept on the windowsill all afternoon.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help=f"a local copy of {REPOSITORY}")
    parser.add_argument("--query", default="How can I make my model run faster?")
    options = parser.parse_args()
    path = fetch(options.folder, "onnx/model.onnx")
    tokenizer = load_tokenizer(options.folder)

    start = time.perf_counter()
    with trtcy.load(path, device="auto", dims=DIMS) as model:
        verb = "Built and loaded" if model.report().builds else "Loaded"
        print(f"{verb} {REPOSITORY} in {time.perf_counter() - start:.1f} s")
        if model.device == "cpu":
            start = time.perf_counter()
            plan = trtcy.build(path, dims=DIMS)
            print(f"Built {plan} in {time.perf_counter() - start:.1f} s; running it needs a GPU")

        texts, times = [options.query, *SENTENCES], []
        for _ in range(100):
            start = time.perf_counter()
            inputs = encode(tokenizer, texts)
            query, *vectors = pool(model(**inputs), inputs)
            times.append(time.perf_counter() - start)
        print(f"\n{options.query}")
        for score, sentence in sorted(zip(vectors @ query, SENTENCES, strict=True), reverse=True):
            print(f"  {score:5.2f}  {sentence}")
        report, milliseconds = model.report(), statistics.median(times) * 1e3
        print(f"\nRan on {model.device}: {milliseconds:.2f} ms to embed {len(texts)} sentences")
        if model.engine:
            print(f"{report.replayed} of {report.calls} calls were CUDA graph replays")


if __name__ == "__main__":
    try:
        main()
    except (trtcy.Error, OSError) as error:
        sys.exit(f"demo: {error}")
