"""What buckets, a batcher and a session must do on any device.

A subclass gives the fixture `load`, and `make`, which turns a NumPy array into each kind in turn.
"""

import asyncio
import concurrent.futures
import pickle
import threading

import numpy
import pytest
from numpy.testing import assert_array_equal

import trtcy
from tests import manual, models, operators, processes
from tests.models import W1, W2, mlp_result, values
from trtcy.arrays._transfers import host_copy

BUCKETS = {"rows": [1, 4, 8], "columns": [2, 6]}


def assert_same(found, expected):
    assert_array_equal(host_copy(found, ""), expected, strict=True)


def row_products():
    """Each row of its result depends on all the rows, but not on rows of zeros."""
    nodes = [("Transpose", "x", "t"), ("MatMul", "t", "x", "g"), ("MatMul", "x", "g", "y")]
    return models.graph(nodes, {"x": ["batch", 8]}, {"y": ["batch", 8]})


def products_of_zeros():
    """Rows of zeros change it too."""
    text = """(float[batch, 8] x) => (float[batch, 8] y) {
        b = Cast<to=9>(x)  n = Not(b)  s = Cast<to=1>(n)  t = Transpose(s)  g = MatMul(t, s)
        y = MatMul(x, g)
    }"""
    return operators.written("", text).model


def recurrence():
    nodes = [("Add", "x", "h", "next"), ("MatMul", "next", "w1", "y")]
    ports = {"x": ["batch", 8], "h": ["batch", 8]}, {"y": ["batch", 8], "next": ["batch", 8]}
    return models.graph(nodes, *ports, {"w1": W1})


class Buckets:
    @pytest.fixture
    def pair(self, load):
        with load(models.pair(), buckets=BUCKETS) as loaded:
            yield loaded

    def test_results_are_cut_back(self, pair, make):
        for shape in (3, 5), (4, 6), (1, 1), (8, 3), (5, 2), (3, 5):
            x, b = values(*shape), values(*shape)
            for results in pair(make(x), make(b)), pair.submit(make(x), make(b)).result():
                assert {type(each) for each in results} == {type(make(x))}
                assert_same(results[0], x + b)
                assert_same(results[1], x - b)

    @pytest.mark.parametrize("shape", [(3, 5), (4, 6)])
    def test_out(self, pair, make, shape):
        x, b, out = values(*shape), values(*shape), make(values(*shape))
        assert pair(make(x), make(b), out={"sum": out})[0] is out
        assert_same(out, x + b)
        assert pair.submit(b, b, out={"sum": out}).result()[0] is out
        assert_same(out, b + b)
        with pytest.raises(trtcy.ShapeError, match="its array has"):
            pair(x[:2], b[:2], out={"sum": out})

    def test_the_largest_bucket_is_the_limit(self, pair):
        assert pair.inputs[0].range == ((0, 0), (4, 6), (8, 6))
        with pytest.raises(trtcy.ShapeError, match="'rows' is 9, but its largest bucket is 8"):
            pair(values(9, 2), values(9, 2))
        assert pair(values(0, 3), values(0, 3))[0].shape == (0, 3)

    def test_a_model_that_padding_changes_is_refused_even_at_a_listed_size(self, load):
        with load(products_of_zeros(), buckets={"batch": [4]}) as model:
            for x in values(4, 8), numpy.zeros((4, 8), "float32"):
                with pytest.raises(trtcy.MismatchError, match="padding to the buckets changes"):
                    model(x)
        with pytest.raises(trtcy.MismatchError, match="padding to the buckets changes"):
            load(products_of_zeros(), buckets={"batch": [4]}).warm_up()
        with load(row_products(), buckets={"batch": [4]}) as model:
            assert_same(model(x := values(3, 8)), x @ (x.T @ x))

    def test_a_refit_and_a_copy(self, load):
        with load(models.mlp(), buckets={"batch": [4]}, refit=True) as model:
            model.refit({"w1": W2, "w2": W1})
            for each in model, pickle.loads(pickle.dumps(model)):
                assert_same(each(x := values(3, 8)), mlp_result(x, W2, W1))

    def test_after_a_warm_up_no_call_builds_checks_or_captures(self, load):
        """With few buckets, as full TensorRT keeps only 16 graphs."""
        pair = load(models.pair(), buckets={"rows": [1, 4, 8], "columns": [6]})
        pair.warm_up()
        before = pair.report()
        for shape in (3, 5), (1, 1), (8, 3), (5, 2), (2, 2), (1, 6):
            assert_same(pair(x := values(*shape), x)[0], x + x)
        after = pair.report()
        assert (after.builds, after.checks) == (before.builds, before.checks)
        assert (after.enqueued, after.calls) == (before.enqueued, before.calls + 6)

    def test_a_warm_up_needs_sizes(self, load):
        with pytest.raises(trtcy.ShapeError, match="with buckets, dims or shapes"):
            load(models.mlp()).warm_up()
        with load(models.mlp(), dims=[{"batch": 2}, {"batch": (3, 5, 9)}]) as model:
            model.warm_up()
            assert model.report().calls >= 2

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"buckets": {"batch": []}}, "gives named dimensions their sizes"),
            ({"buckets": {"batch": [0, 2]}}, "gives named dimensions their sizes"),
            ({"buckets": {"batch": 4}}, "gives named dimensions their sizes"),
            ({"buckets": [1, 2]}, "gives named dimensions their sizes"),
            ({"buckets": {"rows": [2]}}, r"named dimensions are \['batch'\]"),
            ({"buckets": {"batch": [2]}, "dims": {"batch": 2}}, "drop it from dims"),
            ({"buckets": {"batch": range(1, 300)}}, "past the limit of 256"),
        ],
    )
    def test_mistakes(self, load, options, message):
        with pytest.raises(trtcy.Error, match=message):
            load(models.mlp(), **options)


class Batchers:
    @pytest.fixture
    def model(self, load):
        with load(models.mlp(), dims={"batch": (1, 4, 16)}) as loaded:
            yield loaded

    @pytest.fixture
    def busy(self):
        """Keeps both workers in a callback until the event is set, so that requests pile up."""
        go = threading.Event()

        def occupy(batcher, *arrays):
            for _ in range(2):
                started = threading.Event()
                with batcher._model_lock:
                    future = batcher.submit(*arrays)
                    future.add_done_callback(lambda _, at=started: (at.set(), go.wait(30)))
                assert started.wait(60)
            return go

        yield occupy
        go.set()

    def test_requests_are_joined_up_to_the_limit(self, model, busy):
        requests = [values(1 + index % 3, 8) for index in range(12)]
        with trtcy.Batcher(model, max_batch=6) as batcher:
            go = busy(batcher, values(1, 8))
            futures = [batcher.submit(x) for x in requests]
            assert batcher.report().queued == 12
            go.set()
        assert all(each.done() for each in futures)
        for future, x in zip(futures, requests, strict=True):
            assert_same(future.result(), mlp_result(x))
        report = batcher.report()
        assert (report.served, report.batch_sizes) == (14, {1: 2, 6: 4})
        assert 0 < report.p50 <= report.p90 <= report.p99
        with pytest.raises(trtcy.ClosedError):
            batcher.submit(requests[0])

    def test_a_lone_request_does_not_wait(self, model):
        async def ask(x):
            return await asyncio.wait_for(batcher.submit(x=x), 100)

        with trtcy.Batcher(model, max_batch=8, max_wait=1000) as batcher:
            for _ in range(3):
                assert_same(asyncio.run(ask(x := values(1, 8))), mlp_result(x))

    @pytest.mark.parametrize("has_buckets", [True, False])
    def test_other_lengths_join_only_with_buckets(self, load, busy, has_buckets):
        dims = {"rows": (1, 4, 8), "columns": (1, 2, 6)}
        model = load(models.pair(), **{"buckets": BUCKETS} if has_buckets else {"dims": dims})
        requests = [(values(1, size), values(1, size)) for size in (1, 5, 3, 5, 2)]
        with model, trtcy.Batcher(model, max_batch=8) as batcher:
            go = busy(batcher, *requests[0])
            futures = [batcher.submit(*each) for each in requests]
            go.set()
        for future, (x, b) in zip(futures, requests, strict=True):
            assert_same(future.result()[1], x - b)
        assert batcher.report().batch_sizes == ({1: 2, 5: 1} if has_buckets else {1: 5, 2: 1})

    def test_a_bad_request_fails_alone_and_a_cancelled_one_is_dropped(self, model, busy):
        x = values(2, 8)
        with trtcy.Batcher(model, max_batch=16, max_queue=3) as batcher:
            go = busy(batcher, x)
            wrong = [batcher.submit(bad) for bad in (x.astype("f2"), values(2, 9))]
            first, large, dropped = map(batcher.submit, (x, values(17, 8), x))
            with pytest.raises(trtcy.QueueFullError, match="3 requests are waiting"):
                batcher.submit(x)
            assert dropped.cancel()
            last = batcher.submit(given := x.copy())
            given[:] = 0
            go.set()
        errors = [type(each.exception()) for each in (*wrong, large)]
        assert errors == [trtcy.DTypeError, trtcy.ShapeError, trtcy.ShapeError]
        for future in first, last:
            assert_same(future.result(), mlp_result(x))
        report = batcher.report()
        assert (report.served, report.failed, report.cancelled, report.refused) == (4, 3, 1, 1)

    def test_a_model_that_mixes_its_rows_is_not_given_joined_requests(self, load, busy, caplog):
        requests = [values(1, 8) for _ in range(6)]
        with trtcy.Batcher(load(row_products(), dims={"batch": (1, 2, 4)}), max_batch=2) as batcher:
            go = busy(batcher, requests[0])
            futures = [batcher.submit(x) for x in requests]
            go.set()
        for future, x in zip(futures, requests, strict=True):
            assert_same(future.result(), x @ (x.T @ x))
        assert "runs each request by itself" in caplog.text

    def test_nor_is_one_that_mixes_them_only_a_little(self, load, busy, caplog):
        nodes = [("Transpose", "x", "t"), ("MatMul", "t", "x", "g"), ("MatMul", "x", "g", "m")]
        nodes += [("Mul", "x", "large", "a"), ("Add", "a", "m", "y")]
        shape, weights = ["batch", 8], {"large": numpy.full(8, 2.0**16, "float32")}
        source = models.graph(nodes, {"x": shape}, {"y": shape}, weights)
        requests = [values(1, 8) for _ in range(3)]
        with trtcy.Batcher(load(source, dims={"batch": (1, 2, 4)}), max_batch=3) as batcher:
            go = busy(batcher, requests[0])
            futures = [batcher.submit(x) for x in requests]
            go.set()
        for future, x in zip(futures, requests, strict=True):
            assert_same(future.result(), x * 2.0**16 + x @ (x.T @ x))
        assert "runs each request by itself" in caplog.text

    def test_the_model_is_replaced_under_load(self, load):
        def fresh(weights):
            return load(models.mlp("batch", *weights), dims={"batch": (1, 4, 16)})

        def client(x):
            known = [mlp_result(x, *weights).tolist() for weights in ((W1, W2), (W2, W1))]
            while not done.is_set():
                assert batcher.submit(x).result().tolist() in known
            assert batcher.submit(x).result().tolist() == known[1]

        done = threading.Event()
        with (
            trtcy.Batcher(fresh((W1, W2)), max_batch=4) as batcher,
            concurrent.futures.ThreadPoolExecutor(4) as pool,
        ):
            clients = [pool.submit(client, values(1, 8)) for _ in range(4)]
            try:
                for weights in (W2, W1), (W1, W2), (W2, W1):
                    served = batcher.report().served
                    assert processes.eventually(lambda n=served: batcher.report().served > n + 8)
                    old, batcher.model = batcher.model, fresh(weights)
                    old.close()
            finally:
                done.set()
            for each in clients:
                each.result()
            with pytest.raises(trtcy.ArgumentError, match="has other tensors"):
                batcher.model = load(models.pair(), buckets=BUCKETS)

    def test_a_callback_may_close_it(self, model):
        batcher = trtcy.Batcher(model, max_batch=4)
        closed = threading.Event()
        batcher.submit(values(1, 8)).add_done_callback(lambda _: (batcher.close(), closed.set()))
        assert closed.wait(60)

    def test_mistakes(self, load, model):
        for given, options, message in (
            (model, {"max_batch": 17}, "at most 16 rows"),
            (model, {"max_batch": 0}, "max_batch is a whole number"),
            (model, {"max_batch": 2, "max_wait": -1}, "max_wait is a number"),
            (load(models.mlp(4)), {"max_batch": 2}, "with a dynamic batch"),
            ("model.onnx", {"max_batch": 2}, "takes a Model"),
        ):
            with pytest.raises(trtcy.ArgumentError, match=message):
                trtcy.Batcher(given, **options)

    def test_the_manual(self, load, monkeypatch):
        monkeypatch.setattr(trtcy, "load", lambda path, **options: load(models.mlp(), **options))
        names = manual.run(manual.examples("serving"), trtcy=trtcy, x=(x := values(3, 8)))
        for result in names["y"], *names["results"]:
            assert_same(result, mlp_result(x))


class Sessions:
    @pytest.fixture
    def model(self, load):
        with load(recurrence()) as loaded:
            yield loaded

    def test_the_state_is_fed_back(self, model, make):
        session, total = model.session(state={"next": "h"}), numpy.zeros((2, 8), "float32")
        assert session.state == {}
        kept = []  # so that which graphs are captured does not depend on the allocator
        for step in range(12):
            total += (x := values(2, 8))
            given = make(x)
            y = session(given) if step % 2 else session.run({"x": given})["y"]
            kept += given, y
            assert type(y) is type(make(x))
            assert_same(y, total @ W1)
        assert_same(session.state["h"], total)
        assert model.report().enqueued <= 6
        session.reset()
        x, out = values(3, 8), make(values(3, 8))
        assert session(make(x), out=out) is out
        assert_same(out, x @ W1)

    def test_a_refused_call_leaves_the_state(self, model, make):
        session = model.session({"next": "h"}, initial={"h": make(h := values(2, 8))})
        session(x := values(2, 8))
        for bad in values(3, 8), values(2, 9), x.astype("float16"):
            with pytest.raises(trtcy.Error):
                session(bad)
        assert_same(session(x), (h + 2 * x) @ W1)

    def test_sessions_are_independent_on_several_threads(self, model):
        def work(inputs):
            session = model.session({"next": "h"})
            assert_same([session(x) for x in inputs][-1], sum(inputs) @ W1)

        shares = [[values(rows, 8) for _ in range(10)] for rows in (2, 2, 1)]
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            list(pool.map(work, shares))

    @pytest.mark.parametrize(
        ("state", "initial", "message"),
        [
            ({"h": "next"}, None, "must map outputs to distinct inputs"),
            ({"next": "h", "y": "h"}, None, "must map outputs to distinct inputs"),
            (["h"], None, "state is a dict"),
            ({"next": "h"}, {"x": values(2, 8)}, r"some of the inputs \['h'\]"),
            ({"next": "h"}, {"h": values(2, 7)}, "does not fit input 'h'"),
            ({"next": "h"}, {"h": numpy.zeros((2, 8))}, "takes float32, not float64"),
        ],
    )
    def test_mistakes(self, model, state, initial, message):
        with pytest.raises(trtcy.Error, match=message):
            model.session(state, initial=initial)

    def test_an_output_that_does_not_fit_its_input(self, load):
        nodes, weights = [("MatMul", "x", "w", "y")], {"w": values(8, 3)}
        model = load(models.graph(nodes, {"x": [2, 8]}, {"y": [2, 3]}, weights))
        with pytest.raises(trtcy.ShapeError, match="cannot feed input 'x'"):
            model.session({"y": "x"})

    @pytest.mark.gpu_only
    def test_a_state_that_grows_starts_empty_and_builds_once(self, load):
        nodes = [("Concat", "past", "x", "present"), ("ReduceMax", "present", "y")]
        inputs = {"x": ["length", 8], "past": ["past_length", 8]}
        source = models.graph(nodes, inputs, {"y": [1, 1], "present": ["past_length + length", 8]})
        source.graph.node[0].attribute.add(name="axis", i=0, type="INT")
        session, rows = (model := load(source)).session({"present": "past"}), values(20, 8)
        for count, row in enumerate(rows, 1):
            assert session(row[None]) == rows[:count].max()
        assert_same(session.state["past"], rows)
        assert model.report().builds <= 1
