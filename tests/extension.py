"""A Cython module as a user would write it. As a script, this builds it in the current folder."""

import subprocess
import sys
from pathlib import Path

SOURCE = """
from trtcy.capi cimport Enqueuer

cdef extern from "Python.h":
    int PyGILState_Check() nogil


def repeat(context, stream, int count):
    cdef Enqueuer enqueuer = Enqueuer(context, stream)
    cdef int held = 0
    with enqueuer, nogil:
        for _ in range(count):
            enqueuer.enqueue()
            held += PyGILState_Check()
    return held


def once(Enqueuer enqueuer not None):
    with nogil:
        enqueuer.enqueue()
"""
SETUP = """
import setuptools, trtcy
from Cython.Build import cythonize
setuptools.setup(ext_modules=cythonize("client.pyx", include_path=[trtcy.get_include()]))
"""


def build(folder):
    (folder / "client.pyx").write_text(SOURCE)
    subprocess.run([sys.executable, "-c", SETUP, "-q", "build_ext", "-i"], cwd=folder, check=True)
    return next(folder.glob("client*.so"))


if __name__ == "__main__":
    build(Path())
