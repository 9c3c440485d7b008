"""Closing, dropping, exiting and forking."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import trtcy
from tests import processes, standins
from tests.device.tensors import assert_equal, blank, on_gpu, stall, torch
from tests.models import mlp_result, values


@pytest.mark.parametrize("how", ["close", "drop"])
def test_any_order_with_work_queued(mlp_plan, how):  # L2
    orders = list(itertools.permutations(["engine", "context", "inspector", "stream"]))
    for order in orders[::5]:
        x, out = values(2, 8), blank(2, 8)
        held = {"engine": trtcy.Engine(mlp_plan), "stream": trtcy.Stream()}
        held["context"] = held["engine"].create_context()
        held["inspector"] = held["engine"].create_inspector(held["context"])
        held["context"].set_input_shape("x", x.shape)
        held["context"].set_tensor_address("x", on_gpu(x))
        held["context"].set_tensor_address("y", out)
        stall(0.05)
        held["context"].enqueue(held["stream"])
        for name in order:
            if how == "close":
                held[name].close()
                held[name].close()
                assert "closed" in repr(held[name])
            del held[name]
            if "inspector" in held:
                assert held["inspector"].get_engine_information()
        assert_equal(out, mlp_result(x))


def test_use_after_close(mlp):  # L2
    engine = mlp.engine
    context = engine.create_context()
    inspector = engine.create_inspector()
    engine.close()
    x = values(2, 8)
    assert_equal(mlp(x), mlp_result(x))
    context.set_input_shape("x", (2, 8))
    assert context.get_tensor_shape("y") == (2, 8)
    for each in (context, inspector, mlp, mlp):
        each.close()
    for use in (
        engine.create_context,
        lambda: engine.num_layers,
        lambda: context.enqueue(0),
        lambda: context.get_tensor_shape("x"),
        lambda: context.device_memory,
        inspector.get_engine_information,
        lambda: mlp(x),
        mlp.report,
    ):
        with pytest.raises(trtcy.ClosedError):
            use()


@pytest.mark.parametrize("how", ["close", "collect"])
def test_model_goes_with_work_queued(mlp_plan, how):  # L2
    model, x = trtcy.load(mlp_plan), values(4, 8)
    given = on_gpu(x)
    for _ in range(6):
        model(given)
    stall()
    results = [model(given) for _ in range(6)]
    if how == "close":
        model.close()
    model.cycle = model
    del model
    gc.collect()
    for y in results:
        assert_equal(y, mlp_result(x))


def test_close_while_threads_call(mlp):  # L2
    started = threading.Barrier(7)

    def work(x):
        mlp(x)
        started.wait()
        with pytest.raises(trtcy.ClosedError):
            while True:
                assert_equal(mlp(x), mlp_result(x))

    with ThreadPoolExecutor(6) as pool:
        workers = [pool.submit(work, values(2, 8)) for _ in range(6)]
        started.wait()
        mlp.close()
        for worker in workers:
            worker.result()


@pytest.mark.standins_only
@pytest.mark.parametrize("how", ["close", "drop"])
def test_nothing_is_left_even_without_the_collector(mlp_plan, how):  # L4
    side = torch.cuda.Stream()
    gc.collect()
    before = standins.live()
    gc.disable()
    try:
        pinned = set()
        for _ in range(100):
            model = trtcy.load(mlp_plan)
            with torch.cuda.stream(side):
                kept = [(model(on_gpu(values(2, 8))), model(values(2, 8))) for _ in range(6)]
            assert len(kept) == 6
            if how == "close":
                model.close()
            else:
                del model
            pinned.add(standins.count("pinned_bytes"))
            assert processes.eventually(lambda: standins.live() == before)
        assert len(pinned) == 1
    finally:
        gc.enable()


ALIVE = """
from tests.device.tensors import blank, stall
model = trtcy.load(sys.argv[1])
engine = trtcy.Engine(sys.argv[1])
context, stream, event = engine.create_context(), trtcy.Stream(), trtcy.Event()
inspector = engine.create_inspector(context)
x = models.values(4, 8)
context.set_input_shape("x", x.shape)
context.set_tensor_address("x", blank(4, 8))
context.set_tensor_address("y", blank(4, 8))
context.enqueue(stream)
for _ in range(3):
    model(x)
"""
ENDINGS = {
    "globals": "sys.exit(7)",
    "work queued": """
given = blank(5, 8)
stall(0.3)
model(given)
context.enqueue(stream)
context.set_tensor_address("x", None)
sys.exit(7)
""",
    "new shapes compiling": """
for batch in range(1, 60):
    model(models.values(batch, 8))
sys.exit(7)
""",
    "cycles": """
cycle = [model, context, inspector]
cycle.append(cycle)
del model, context, inspector, engine, cycle
sys.exit(7)
""",
    "daemon threads": """
def forever(work):
    while True:
        work()
for work in (lambda: model(x), lambda: context.enqueue(stream), engine.create_context):
    threading.Thread(target=forever, args=(work,), daemon=True).start()
time.sleep(0.5)
sys.exit(7)
""",
    "exception": """
sys.excepthook = lambda *error: None
raise KeyError
""",
}


@pytest.fixture
def plan_path(mlp_plan, tmp_path):
    mlp_plan.save(tmp_path / "mlp.plan")
    return tmp_path / "mlp.plan"


@pytest.mark.parametrize("ending", ENDINGS)
def test_exit_with_objects_alive(plan_path, ending):  # L1
    status = 1 if ending == "exception" else 7
    assert processes.run(ALIVE + ENDINGS[ending], plan_path) == (status, "", "")


def test_forked_child(plan_path):  # S7
    script = """
import gc, warnings
warnings.simplefilter("ignore", DeprecationWarning)
if os.fork() == 0:
    for use in (
        lambda: model(x),
        lambda: context.enqueue(stream),
        engine.create_context,
        inspector.get_engine_information,
        stream.synchronize,
        lambda: trtcy.load(sys.argv[1]),
    ):
        try:
            use()
        except trtcy.CudaError as error:
            print("spawn" in str(error), flush=True)
    for each in (model, context, stream):
        each.close()
    del model, engine, context, inspector, stream, event, each
    gc.collect()
    os._exit(0)
assert os.wait()[1] == 0
assert (model(x) == models.mlp_result(x)).all()
"""
    assert processes.run(ALIVE + script, plan_path) == (0, "True\n" * 6, "")
