"""Files that users may have stored with release 22af216, which every later release must open.

That release wrote them, so they are never written again. A new format gets new files beside them.

Every model here computes `Relu(x @ w)` for `x` of the shape `["batch", 8]`. Its profile, where it
has one, is `BATCHES`. A refitted model has `-W`. The plans are TensorRT-RTX 1.6's, and the
snapshots and the recorder's choices come from the stand-ins.
"""

import os
import pickle
import shutil
from pathlib import Path

import numpy

FOLDER = Path(__file__).parent
W = numpy.arange(32, dtype="float32").reshape(8, 4) % 5 - 2
X = numpy.arange(16, dtype="float32").reshape(2, 8) % 7 - 3
Y, REFITTED_Y = numpy.maximum(X @ W, 0), numpy.maximum(X @ -W, 0)
BATCHES = ((1, 8), (2, 8), (4, 8))


def unpickle(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def put_side_file(folder):
    """Its pickles name it relative to the current folder, and some hold its modification time."""
    path = Path(shutil.copy(FOLDER / "weights.bin", folder))
    os.utime(path, (1_700_000_000, 1_700_000_000))
    return path
