import gc
import weakref

import ml_dtypes
import numpy
import pytest
from numpy.testing import assert_array_equal

import trtcy
from tests import models

jax = pytest.importorskip("jax")


@pytest.fixture(scope="module")
def device():
    return "cpu" if jax.default_backend() == "cpu" else "cuda"


@pytest.fixture(scope="module")
def mlp(device):
    return trtcy.load(models.mlp(), device=device, dims={"batch": (0, 4, 64)})


def test_jax_in_and_jax_out(mlp):
    for rows in 4, 4, 7, 0:
        given = jax.numpy.asarray(x := models.values(rows, 8))
        for result in mlp(given), mlp.run({"x": given})["y"], mlp.submit(given).result():
            assert isinstance(result, jax.Array) and result.devices() == given.devices()
            assert_array_equal(result, models.mlp_result(x))


def test_it_is_ordered_with_the_work_around_it_under_jit(mlp):
    call = trtcy.jax.wrap(mlp)

    @jax.jit
    def function(x):
        busy = jax.lax.fori_loop(0, 20, lambda _, m: m @ m, jax.numpy.eye(512) + 0 * x[0, 0])
        return call(x=call(x * busy[0, 0]).clip(-3, 3)) + 1

    inputs = [models.values(5, 8) for _ in range(20)]
    for x, result in zip(inputs, [function(x) for x in inputs], strict=True):
        assert_array_equal(result, models.mlp_result(models.mlp_result(x).clip(-3, 3)) + 1)
    assert mlp.report().pinned_bytes == 0  # nothing went through the host


def test_vmap_and_scan(mlp):
    call, x = trtcy.jax.wrap(mlp), models.values(3, 5, 8)
    assert_array_equal(jax.jit(jax.vmap(call))(x), models.mlp_result(x))
    assert_array_equal(jax.lax.map(mlp, x), models.mlp_result(x))


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "int32"])
def test_several_outputs_and_a_build_while_tracing(device, dtype):
    model = trtcy.load(models.pair(dtype), device=device)
    x, b = (models.values(3, 4, dtype=dtype) for _ in range(2))
    total, difference = jax.jit(lambda x: trtcy.jax.wrap(model)(x, b))(x)
    assert total.dtype == dtype
    assert_array_equal(numpy.array([total, difference], "float32"), numpy.float32([x + b, x - b]))


def test_mistakes_are_refused_while_tracing(mlp, device):
    function, x = jax.jit(trtcy.jax.wrap(mlp)), jax.numpy.ones((4, 8))
    with pytest.raises(trtcy.ShapeError, match=r"\(65, 8\)"):
        function(jax.numpy.ones((65, 8)))
    with pytest.raises(trtcy.DTypeError, match="takes float32, not float16"):
        function(x.astype("float16"))
    with pytest.raises(trtcy.ArgumentError, match="take no out"):
        mlp(x, out=x)
    with pytest.raises(ValueError, match="JVP"):
        jax.grad(lambda x: function(x).sum())(x)
    with pytest.raises(trtcy.DTypeError, match="jax_enable_x64"):
        trtcy.load(models.pair("int64"), device=device)(*[x.astype("int32")] * 2)


def test_a_call_does_not_keep_the_model_alive(device):
    model, x = trtcy.load(models.mlp(), device=device), models.values(4, 8)
    result, gone = model(jax.numpy.asarray(x)), weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None
    assert_array_equal(result, models.mlp_result(x))
