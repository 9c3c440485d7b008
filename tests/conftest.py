"""`pytest` runs on the real library, and skips tests/device without a GPU.

`pytest --standins` runs tests/device on the stand-ins instead. A process has one TensorRT, so
these are two runs.
"""

import functools
import os
import sys
from pathlib import Path

import hypothesis
import pytest

from tests import models, standins
from trtcy.abi import gpus

pytest_plugins = ["tests.commands"]

# ONNX Runtime would upload events, from threads that ThreadSanitizer reports.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The tests start many Pythons, and without bytecode each would compile trtcy's modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

hypothesis.settings.register_profile(
    "trtcy",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("trtcy")


def pytest_addoption(parser):
    parser.addoption(
        "--standins",
        nargs="?",
        const="rtx1.6",
        metavar="VERSION",
        help="run tests/device on the stand-ins, in this TensorRT version's layout",
    )
    parser.addoption(
        "--stride",
        type=int,
        default=1,
        help="fail only every so many calls in turn, which is quicker",
    )
    parser.addoption(
        "--isolate",
        action="store_true",
        help="on the stand-ins too, start a child process for each build, which is slower",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "isolated: builds in a child process on the stand-ins too")
    if version := config.getoption("standins"):
        standins.install(version)


def pytest_ignore_collect(collection_path, config):
    needs_real_libraries = collection_path.name in ("host", "frameworks")
    return (config.getoption("standins") and needs_real_libraries) or None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """An idle builder serves only the environment that it started in."""
    os.environ.pop("PYTEST_CURRENT_TEST", None)


pytest_fixture_setup = pytest_pyfunc_call


@functools.cache
def has_gpu():
    import trtcy

    try:
        trtcy.Stream().close()
    except trtcy.CudaError:
        return False
    return True


def pytest_collection_modifyitems(config, items):
    on_standins = config.getoption("standins")
    elsewhere = "gpu_only" if on_standins else "standins_only"
    config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker(elsewhere)])
    items[:] = [item for item in items if not item.get_closest_marker(elsewhere)]
    for item in items:
        if Path(item.path).parent.name == "device" and not on_standins and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="no GPU; --standins runs it without one"))


@pytest.fixture(autouse=True)
def same_values():
    """A test's inputs do not depend on the tests that ran before it."""
    models.reseed()


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keep the tests away from the user's own cache and tables."""
    os.environ["TRTCY_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))
    os.environ.pop("TRTCY_CACHE_MIB", None)
    gpus.notice_path().parent.mkdir()
    gpus.notice_path().touch()  # or on an H100, whichever test came first would get that warning
