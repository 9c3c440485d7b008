"""The Ray Data example, on the Ray that it starts itself."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from tests import processes

EXAMPLE = Path(__file__).parents[2] / "examples" / "ray_batches.py"


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
def test_actors_embed_every_row(minilm):
    command = [sys.executable, EXAMPLE, minilm, "--rows=200"]
    done = subprocess.run(command, capture_output=True, text=True, env=processes.environment())
    assert done.returncode == 0, done.stderr[-3000:]
    lines = done.stdout.partition("Embedded 200 rows")[2].splitlines()[1:7]
    scores = {line[7:]: float(line[:6]) for line in lines}
    assert len(scores) == 6 and scores["red cat"] == 1
    assert scores["red dog"] > scores["blue dog"]
