"""TensorRT-RTX's compiled kernels: in the cache, and between the models of one plan."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import trtcy
from tests import models, processes, standins
from tests.device.tensors import assert_equal, on_gpu, stall
from tests.models import W1, W2, mlp_result, values


@pytest.fixture
def plan():
    """One that no other test has open."""
    return trtcy.build(models.mlp(label=uuid.uuid4().hex), dims={"batch": (1, 4, 300)}, refit=True)


def call(model, batches, times=1, **weights):
    for batch in batches:
        x = values(batch, 8)
        for _ in range(times):
            assert_equal(model(x), mlp_result(x, **weights))


def compiled():
    return standins.count("compilations") + standins.count("specializations")


def test_compiled_kernels_are_cached(plan, tmp_path, pytestconfig):
    trtcy.load(plan, cache=tmp_path).close()
    assert len(list(tmp_path.glob("*/*.kernels"))) == (plan.line == "rtx")
    if pytestconfig.getoption("standins"):
        before = standins.count("compilations")
        trtcy.load(plan, cache=tmp_path).close()
        assert standins.count("compilations") == before


@pytest.mark.standins_only
def test_a_plan_that_is_loaded_often_stops_saving_its_kernels(plan, tmp_path):  # L4
    def saves(loads, folder):
        before = standins.count("serialize")
        for _ in range(loads):
            trtcy.load(plan, cache=folder).close()
        return standins.count("serialize") - before

    is_rtx = plan.line == "rtx"
    assert saves(12, tmp_path / "first") == 9 * is_rtx
    assert saves(3, tmp_path / "first") == 0
    assert saves(1, tmp_path / "empty") == 2 * is_rtx


@pytest.mark.standins_only
def test_kernels_last_while_any_model_of_their_plan_is_open(plan):
    def load():
        before, model = compiled(), trtcy.load(plan, cache=False)
        call(model, range(1, 5))
        return model, compiled() - before

    objects = standins.count("tensorrt_objects")
    model, first = load()
    assert first == 5 * (plan.line == "rtx")
    alone = standins.count("tensorrt_objects")
    for _ in range(3):
        old, (model, more) = model, load()
        old.close()
        assert more == 0
        assert standins.count("tensorrt_objects") <= alone + 1  # the first runtime, not its engine
    model.close()
    assert standins.count("tensorrt_objects") == objects
    model, again = load()
    model.close()
    assert again == first


@pytest.mark.standins_only
def test_each_gpu_has_its_own_kernels(plan):
    before = compiled()
    with trtcy.load(plan, cache=False), trtcy.load(plan, cache=False, device="cuda:1"):
        assert compiled() - before == 2 * (plan.line == "rtx")


@pytest.mark.standins_only
def test_the_models_of_a_plan_share_the_bound_on_shapes(plan):
    before = standins.count("specializations")
    with trtcy.load(plan) as first, trtcy.load(plan) as second:
        call(first, range(1, 151), 32)
        call(second, range(151, 301), 32)
    assert standins.count("specializations") - before == 256 * (plan.line == "rtx")


def test_ever_new_shapes_take_bounded_memory(pytestconfig):
    on_standins = pytestconfig.getoption("standins")
    source = models.graph([("Neg", "x", "y")], {"x": ["rows", "columns"]}, {"y": None})
    source.graph.output[0].type.CopyFrom(source.graph.input[0].type)
    with trtcy.load(source, dims={"rows": (1, 8, 60), "columns": (1, 8, 40)}) as model:
        before, steady = on_standins and standins.count("cached_shapes"), values(60, 40)
        for columns in range(1, 11):  # on another lane, which then stays idle
            assert_equal(model(on_gpu(x := values(1, columns))), -x)
        for rows in range(1, 41 if on_standins else 4):
            for x in [values(rows, columns) for columns in range(1, 41)] + [steady] * 3:
                assert_equal(model(x), -x)
        if on_standins:
            assert processes.eventually(lambda: standins.count("cached_shapes") - before < 700)


def test_a_model_that_shares_kernels_fills_its_own_cache(plan, tmp_path):
    with trtcy.load(plan, cache=False), trtcy.load(plan, cache=tmp_path):
        assert len(list(tmp_path.glob("*/*.kernels"))) == (plan.line == "rtx")


def test_models_of_one_plan_keep_their_own_weights(plan):
    with trtcy.load(plan) as first, trtcy.load(plan) as second:
        first.refit({"w1": W2, "w2": W1})
        call(first, range(1, 5), 3, w1=W2, w2=W1)
        call(second, range(1, 5), 3)
        with trtcy.load(plan) as third:
            call(third, range(1, 5), 3)


@pytest.mark.standins_only
def test_a_refit_does_not_hold_up_another_model_of_the_plan(plan):
    with trtcy.load(plan) as first, trtcy.load(plan) as second, ThreadPoolExecutor(1) as pool:
        waits = standins.count("cuCtxSynchronize")
        stall(2)
        refit = pool.submit(first.refit, {"w1": W2, "w2": W1})
        assert processes.eventually(lambda: standins.count("cuCtxSynchronize") > waits)
        call(second, [3])
        assert standins.count("cuCtxSynchronize") == waits + 1  # its second wait is still to come
        refit.result()


def test_threads_with_models_of_one_plan_meet_new_shapes_at_once(plan):  # S4
    def work(_):
        with trtcy.load(plan) as model:
            for batch in range(1, 9):
                ready.wait(30)
                call(model, [batch])

    ready = threading.Barrier(4)
    with trtcy.load(plan), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_model_outlasts_the_one_that_began_to_compile_its_kernels(plan, tmp_path):  # L2
    script = """
    def call(model, batch, times):
        x = models.values(batch, 8)
        assert all((model(x) == models.mlp_result(x)).all() for _ in range(times))

    model = trtcy.load(sys.argv[1], cache=sys.argv[2])
    for batch in range(1, 9):
        old, model = model, trtcy.load(sys.argv[1], cache=sys.argv[2])
        call(old, batch, 1)
        call(model, batch, 1)
        old.close()
    for pause in 0, 1:
        time.sleep(pause)
        for batch in range(1, 13):
            call(model, batch, 70)
    """
    plan.save(tmp_path / "model.plan")
    # glibc then overwrites what is freed.
    result = processes.run(script, tmp_path / "model.plan", tmp_path, MALLOC_PERTURB_="165")
    assert result == (0, "", "")
