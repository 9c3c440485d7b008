"""Compiles the Cython modules, and copies include/ into the package."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

JOBS = os.cpu_count() or 1


class BuildPy(build_py):
    def run(self) -> None:
        super().run()
        self.copy_tree("include", str(Path(self.build_lib, "trtcy", "include")))


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        include_dirs=["include", numpy.get_include()],
        depends=sorted(map(str, Path("include").rglob("*.hpp"))),
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=[
            "-std=c++17",
            "-O2",
            "-g0",
            "-fvisibility=hidden",
            "-Wno-invalid-offsetof",
            *os.environ.get("TRTCY_CXXFLAGS", "").split(),  # last, so that they override these
        ],
    )


def sources() -> list[Path]:
    """The largest first, so that no core is left alone with one at the end."""
    if os.environ.get("TRTCY_SKIP_EXTENSIONS"):  # the Makefile compiles them in a step of its own
        return []
    return sorted(Path("trtcy").rglob("*.pyx"), key=lambda path: (-path.stat().st_size, path))


if __name__ == "__main__":  # cythonize's workers may import this file
    setup(
        ext_modules=cythonize(
            [extension(source) for source in sources()],
            build_dir="build/cython",
            include_path=["include"],
            nthreads=JOBS,
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "annotation_typing": False,  # or `str` and `type` would refuse their subclasses
            },
        ),
        cmdclass={"build_py": BuildPy},
        options={"build_ext": {"parallel": JOBS}},
    )
