"""The Ray Data examples, on a Ray that they start themselves."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from tests import processes

EXAMPLE = Path(__file__).parents[2] / "examples" / "ray_batches.py"
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")


def test_actors_embed_every_row(minilm):
    command = [sys.executable, EXAMPLE, minilm, "--rows=200"]
    done = subprocess.run(command, capture_output=True, text=True, env=processes.environment())
    assert done.returncode == 0, done.stderr[-3000:]
    lines = done.stdout.partition("Embedded 200 rows")[2].splitlines()[1:7]
    scores = {line[7:]: float(line[:6]) for line in lines}
    assert len(scores) == 6 and scores["red cat"] == 1
    assert scores["red dog"] > scores["blue dog"]


def test_the_example_of_the_manual(tmp_path):
    pytest.importorskip("tokenizers")
    script = """
    import onnx
    from tests import manual
    sys.path.append(sys.argv[1])
    from ray_batches import local_ray

    os.chdir(sys.argv[2])
    onnx.save(models.mlp(), "model.onnx")
    with local_ray():
        import ray
        dataset = ray.data.from_items([{"x": row} for row in models.values(1, 8)])
        x = dataset.take_batch()["x"]
        given = dict(trtcy=trtcy, ray=ray, dataset=dataset, gpus=0)
        names = manual.run(manual.examples("processes"), **given)
        assert (names["results"].take_batch()["y"] == models.mlp_result(x)).all()
    """
    status, _, err = processes.run(script, EXAMPLE.parent, tmp_path)
    assert status == 0, err[-3000:]
