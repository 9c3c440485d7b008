"""The benchmarks need a GPU to run, but a broken import shows anywhere."""

import pkgutil

import pytest

import benchmarks
from tests import processes

NAMES = sorted(
    {module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - {"common", "networks"}
)


@pytest.mark.parametrize("name", NAMES)
def test_it_imports(name):
    status, _, err = processes.run(f"from benchmarks.{name} import main")
    if "No module named 'torch'" in err:
        pytest.skip("needs torch")
    assert status == 0, err
