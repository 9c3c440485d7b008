"""The benchmarks need a GPU to run, but a broken import shows anywhere."""

import pkgutil

import pytest

import benchmarks
from tests import processes

# The others import these.
HELPERS = {"common", "floors", "networks", "peers", "timing", "workloads"}
NAMES = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - HELPERS)


@pytest.mark.parametrize("name", NAMES)
def test_it_imports(name):
    status, _, err = processes.run(f"from benchmarks.{name} import main")
    for package in ("torch", "matplotlib"):
        if f"No module named '{package}'" in err:
            pytest.skip(f"needs {package}")
    assert status == 0, err
