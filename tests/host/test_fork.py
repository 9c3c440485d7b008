"""A forked child never waits for a thread of its parent's (S7)."""

import pytest

from tests import processes

PRELUDE = """
import signal, traceback, warnings
warnings.simplefilter("ignore", DeprecationWarning)
model, x = trtcy.load(models.mlp(), device="cpu", refit=True), models.values(2, 8)
y = models.mlp_result(x)
inside, go_on = threading.Event(), threading.Event()

def pause():
    inside.set()
    go_on.wait()

def in_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        try:
            check()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def fork_during(action, check):
    (thread := threading.Thread(target=action)).start()
    inside.wait()
    try:
        in_child(check)
    finally:
        go_on.set()
    thread.join()

def is_refused(action):
    try:
        action()
    except trtcy.ConcurrencyError as error:
        return "spawn" in str(error)

def use_the_model():
    assert (model.submit(x).result() == y).all()
    assert all((each == y).all() for each in model.map([x] * 9))
    model.refit({"w1": -models.W1}, partial=True)
    assert (model(x) == models.mlp_result(x, -models.W1)).all()
    model.close()
"""


def run(script):
    assert processes.run(PRELUDE + script + "use_the_model()") == (0, "", "")


@pytest.mark.parametrize(
    "action", ["model.submit(slow)", "model.refit({'w2': slow}, partial=True)"]
)
def test_while_another_thread_holds_a_lock(action):
    run(f"""
class Slow:
    def __dlpack__(self, **options):
        pause()
        return models.W2.__dlpack__(**options)
    def __dlpack_device__(self):
        return models.W2.__dlpack_device__()
slow = Slow()
fork_during(lambda: {action}, use_the_model)
""")


def test_with_every_seat_taken():
    run("""
evaluate, out = model._caller.executor._evaluate, numpy.zeros_like(y)
model._caller.executor._evaluate = lambda *given: pause() or evaluate(*given)
futures = [model.submit(x, out=out), *(model.submit(x) for _ in range(3))]
def check():
    assert all(is_refused(future.result) for future in futures)
    assert (model.submit(x).result() == y).all()
    assert is_refused(lambda: model(out))
    use_the_model()
fork_during(futures[0].result, check)
assert all((future.result() == y).all() for future in futures)
""")


def test_while_a_futures_callback_runs():
    run("""
evaluate, attached = model._caller.executor._evaluate, threading.Event()
model._caller.executor._evaluate = lambda *given: attached.wait() and evaluate(*given)
(future := model.submit(x)).add_done_callback(lambda _: pause())
def check():
    assert (future.result() == y).all()
    use_the_model()
fork_during(attached.set, check)
""")


def test_while_a_readbacks_callback_runs():
    run("""
tensor = trtcy.SharedArrayTensorData(x.shape, x)
fork_during(lambda: tensor.request_readback(lambda _: pause()), tensor.synchronize)
""")


def test_again_and_again_while_map_runs():
    run("""
def batches():
    while not go_on.is_set():
        yield numpy.tile(x, (1000, 1))
(thread := threading.Thread(target=lambda: [None for _ in model.map(batches())])).start()
try:
    for _ in range(40):
        in_child(use_the_model)
finally:
    go_on.set()
thread.join()
""")


def test_a_child_does_not_keep_its_parents_lock_on_a_cache_entry(tmp_path):
    script = """
from trtcy.cache import Cache
cache = Cache.choose(sys.argv[1])
threading.Thread(target=cache.get_or_make, args=["a.plan", pause]).start()
inside.wait()
if os.fork() == 0:
    signal.alarm(100)
    print(cache.get_or_make("a.plan", lambda: b"made"), flush=True)
os._exit(0)
"""
    assert processes.run(PRELUDE + script, tmp_path) == (0, "b'made'\n", "")
