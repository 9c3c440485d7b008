"""Embeds sentences with all-MiniLM-L6-v2 on Ray Data actors, one for each GPU, or two on the CPU.

It starts a Ray of its own, on this machine only. On a cluster, call `ray.init()` instead.
"""

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy
import platformdirs
from minilm import DIMS, REPOSITORY, encode, fetch, load_tokenizer, pool

import trtcy

COLOURS, ANIMALS = ("red", "green", "blue"), ("cat", "dog")


class Embedder:
    """Each actor loads the model once. On one machine, the first builds and the rest wait."""

    def __init__(self, folder: Path, device: str) -> None:
        self.tokenizer = load_tokenizer(folder)
        self.model = trtcy.load(folder / "onnx" / "model.onnx", device=device, dims=DIMS)

    def __call__(self, batch: dict[str, numpy.ndarray]) -> dict[str, numpy.ndarray]:
        feed = encode(self.tokenizer, batch["text"].tolist())
        return batch | {"embedding": pool(self.model(**feed), feed)}


@contextlib.contextmanager
def local_ray() -> Iterator[None]:
    """A Ray that listens on the loopback address, and contacts no other."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file in its home, Ray asks each cloud's metadata service where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        settings = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "XDG_CACHE_HOME": platformdirs.user_cache_dir(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
        }
        with mock.patch.dict(os.environ, settings):
            import ray

            cpus = max(os.cpu_count() or 1, 4)  # the actors must leave some for reading
            with ray.init("local", num_cpus=cpus, include_dashboard=False):
                yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, help=f"a local copy of {REPOSITORY}")
    parser.add_argument("--rows", type=int, default=1000)
    options = parser.parse_args()
    fetch(options.folder, "onnx/model.onnx")
    folder = fetch(options.folder, "tokenizer.json").parent.absolute()
    texts = [f"{COLOURS[row % 3]} {ANIMALS[row % 2]}" for row in range(options.rows)]

    with local_ray():
        import ray

        gpus = int(ray.cluster_resources().get("GPU", 0))
        embedded = ray.data.from_items([{"text": text} for text in texts]).map_batches(
            Embedder,
            fn_constructor_args=(folder, "cuda" if gpus else "cpu"),
            compute=ray.data.ActorPoolStrategy(size=gpus or 2),
            num_gpus=1 if gpus else 0,  # Ray shows each actor its own GPU, as cuda:0
            batch_size=DIMS["batch_size"][-1],
        )
        rows = embedded.take_all()
    query = next(row["embedding"] for row in rows if row["text"] == texts[0])
    scores = {row["text"]: row["embedding"] @ query for row in rows}
    print(f"Embedded {len(rows)} rows. Their likeness to {texts[0]!r}:")
    for text in sorted(scores, key=scores.get, reverse=True):
        print(f"{scores[text]:6.3f} {text}")


if __name__ == "__main__":
    main()
