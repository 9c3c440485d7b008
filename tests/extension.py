"""Builds the manual's Cython module, as a user would."""

import subprocess
import sys

from tests import manual

MORE = """
cdef extern from "Python.h":
    int PyGILState_Check() nogil

def once(Enqueuer enqueuer not None):
    with nogil:
        enqueuer.enqueue()
        held = PyGILState_Check()
    return held
"""


def build(folder):
    (source,), (setup,) = manual.examples("cython", "cython"), manual.examples("cython")
    (folder / "client.pyx").write_text(source + MORE)
    subprocess.run([sys.executable, "-c", setup, "-q", "build_ext", "-i"], cwd=folder, check=True)
    return next(folder.glob("client*.so"))
