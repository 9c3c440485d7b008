"""`submit` and `map` on a GPU."""

import gc

import numpy
import pytest

import trtcy
from tests import models, processes, standins
from tests.device.contexts import stall_on
from tests.device.tensors import assert_equal, blank, each_kind, on_gpu, stall, torch
from tests.models import mlp_result, values
from tests.pipelines import Pipelines, assert_results, pooled


class TestOnTheGpu(Pipelines):
    @pytest.fixture
    def load(self):
        return trtcy.load

    @pytest.fixture
    def hold(self, stream, pytestconfig):
        def hold(model):
            """A call on a device array runs on the stream that host batches use."""
            x = pooled(values(2, 8))
            model(x.to_device()).synchronize()
            stall_on(stream, 0.3 if pytestconfig.getoption("standins") else 1)
            model(x.to_device(stream=stream))

        return hold

    @each_kind
    def test_each_kind_is_replayed(self, model, make):
        batches = [values(4, 8) for _ in range(40)]
        for y, x in zip(model.map(map(make, batches)), batches, strict=True):
            assert type(y) is type(make(x))
            assert_equal(y, mlp_result(x))
        assert model.report().enqueued <= 12

    def test_uploads_overlap_earlier_compute(self, model, hold):
        batches = [values(2000, 8) for _ in range(4)]
        given = [pooled(x) for x in batches]
        hold(model)
        list(model.map(given * 3))
        hold(model)
        futures = [model.submit(x) for x in given]  # each returns once its upload has ended
        assert not futures[0].done()
        assert_results([future.result() for future in futures], batches)

    @pytest.mark.parametrize("make", [None, numpy.array, pooled, lambda x: pooled(x).to_device()])
    def test_device_inputs_follow_their_stream(self, model, make):
        final, given = on_gpu(x := values(2000, 8)), blank(2000, 8)
        out = make and make(x)
        with torch.cuda.stream(side := torch.cuda.Stream()):
            for _ in range(3):
                model.submit(given, out=out).result()
            stall(1)
            given.copy_(final)
            future = model.submit(given, out=out)
        assert not future.done()
        y = future.result()
        assert side.query()
        assert_equal(y.to_numpy() if hasattr(y, "to_numpy") else y, mlp_result(x))

    def test_a_profiler_cannot_submit(self, model):
        class Submits:
            def report_layer_time(self, name, milliseconds):
                model.submit(values(2, 8))

        model.profiler = Submits()
        assert isinstance(model.submit(values(2, 8)).exception(), trtcy.ConcurrencyError)

    @pytest.mark.standins_only
    @pytest.mark.parametrize(
        ("function", "status", "skip", "error"),
        [
            ("cuMemAlloc", 2, 0, MemoryError),
            ("cuMemcpyAsync", 1, 2, trtcy.CudaError),
            ("cuMemcpyAsync", 1, 3, trtcy.CudaError),
            ("enqueueV3", 1, 1, trtcy.LibraryError),
        ],
    )
    def test_a_failure_spares_the_neighbours(self, model, function, status, skip, error):
        batches = [values(2000, 8) for _ in range(8)]
        standins.fail(function, status, skip)
        results = list(model.map(map(pooled, batches), return_exceptions=True))
        [bad] = [index for index, y in enumerate(results) if isinstance(y, error)]
        del results[bad], batches[bad]
        assert_results(results, batches)

    @pytest.mark.standins_only
    def test_nothing_is_left(self, load, hold):
        gc.collect()
        before = standins.live()
        gc.disable()
        try:
            model = load(models.mlp(), dims={"batch": (0, 4, 4096)})
            hold(model)
            next(model.map(values(2000, 8) for _ in range(8)))
            assert model.report().pinned_bytes >= 4 * 2000 * 8 * 4
            del model
            assert processes.eventually(lambda: standins.live() == before), standins.live()
        finally:
            gc.enable()


@pytest.mark.parametrize("stalled", ["stall(0.3)", ""])
def test_exit_with_batches_and_readbacks_in_flight(mlp_plan, tmp_path, stalled):
    script = f"""
from tests.device.tensors import blank, stall
model, given = trtcy.load(sys.argv[1]), blank(2, 8)
out = trtcy.SharedArrayTensorData((2, 8), models.values(16)).pin()
results = model.map(models.values(2, 8) for _ in range(100))
next(results)
threading.Thread(target=lambda: [0 for _ in model.map(iter(out.clone, 0))], daemon=True).start()
capsules = out.__dlpack__(), out.to_device().__dlpack__()
{stalled}
future = model.submit(given)
out.to_aligned().request_readback(bool, given)
sys.exit(7)
"""
    mlp_plan.save(tmp_path / "mlp.plan")
    assert processes.run(script, tmp_path / "mlp.plan") == (7, "", "")
