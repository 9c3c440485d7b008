"""The benchmarks need a GPU to run, but a broken import shows anywhere."""

import pkgutil

import pytest

import benchmarks
from tests import processes

# The others import these.
HELPERS = {"common", "floors", "networks", "peers", "timing", "workloads"}
NAMES = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - HELPERS)

# Each has a process of its own, forked from one that has paid for the import of torch.
IMPORT_EACH = """
import contextlib, pathlib, traceback
with contextlib.suppress(ImportError):
    import torch
for name in sys.argv[2:]:
    if os.fork() == 0:
        outcome = "imported"
        try:
            exec(f"from benchmarks.{name} import main")
        except Exception:
            outcome = traceback.format_exc()
        pathlib.Path(sys.argv[1], name).write_text(outcome)
        os._exit(0)
    os.wait()
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    status, _, err = processes.run(IMPORT_EACH, folder := tmp_path_factory.mktemp("each"), *NAMES)
    assert status == 0, err
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_it_imports(name, outcomes):
    outcome = (outcomes / name).read_text()
    for package in ("torch", "matplotlib"):
        if f"No module named '{package}'" in outcome:
            pytest.skip(f"needs {package}")
    assert outcome == "imported"
