"""Another Cython module, built against `trtcy.get_include()`, runs an engine without the GIL."""

import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import trtcy
from tests import extension, standins
from tests.device.tensors import assert_equal, blank, on_gpu
from tests.models import mlp_result, values
from trtcy.capi import Enqueuer


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    path = extension.build(tmp_path_factory.mktemp("client"))
    specification = importlib.util.spec_from_file_location("client", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def bind(context):
    x, y = values(4, 8), blank(4, 8)
    context.set_input_shape("x", x.shape)
    context.set_tensor_address("x", on_gpu(x))
    context.set_tensor_address("y", y)
    return y, mlp_result(x)


def test_it_runs_without_the_gil(client, context, stream):
    for target in stream, 0:
        y, expected = bind(context)
        client.repeat(context, target, 20)
        context.set_tensor_address("x", None)  # which the runs have leased
        stream.synchronize()
        assert_equal(y, expected)


def test_the_context_is_checked_and_then_held(client, context, stream):
    with pytest.raises(trtcy.ShapeError, match="needs a shape"):
        client.repeat(context, stream, 1)
    y, expected = bind(context)
    with Enqueuer(context, stream) as enqueuer, ThreadPoolExecutor(1) as pool:
        with pytest.raises(trtcy.ConcurrencyError):
            context.set_tensor_address("x", None)
        with pytest.raises(trtcy.ConcurrencyError):
            context.close()
        with pytest.raises(trtcy.ConcurrencyError, match="own thread"):
            pool.submit(client.once, enqueuer).result()
        assert client.once(enqueuer) == 0  # whether it had the GIL
    with pytest.raises(trtcy.ConcurrencyError, match="own thread"):
        client.once(enqueuer)
    stream.synchronize()
    assert_equal(y, expected)
    context.profiler = trtcy.LayerProfile()
    with pytest.raises(trtcy.UnsupportedError, match="callbacks"):
        client.repeat(context, stream, 1)


@pytest.mark.standins_only
def test_a_failure_is_raised(client, context, stream):
    y, expected = bind(context)
    standins.fail("enqueueV3", skip=2)
    with pytest.raises(trtcy.LibraryError, match="enqueueV3"):
        client.repeat(context, stream, 5)
    thread = threading.Thread(target=client.repeat, args=(context, stream, 1))
    thread.start()
    thread.join()
    stream.synchronize()
    assert_equal(y, expected)
