"""Releasing scratch memory (S10)."""

from tests.device.tensors import assert_equal, blank, on_gpu, stall, torch
from tests.models import mlp_result, values


def test_released_memory_is_free_and_comes_back(mlp):  # S10
    x, size = values(4, 8), mlp.engine.device_memory_size
    given = on_gpu(x)
    mlp(given)
    held = mlp.report().device_bytes
    stall()
    queued = mlp(given)
    mlp.release_scratch()
    assert mlp.report().device_bytes == held - size
    assert_equal(queued, mlp_result(x))
    for _ in range(3):
        for array in x, given:
            for _ in range(3):
                assert_equal(mlp(array), mlp_result(x))
        mlp.release_scratch()


def test_later_releases_neither_wait_nor_cost_a_graph(mlp):
    x = values(4, 8)
    given, out = on_gpu(x), blank(4, 8)
    for _ in range(4):
        mlp(given, out=out)
        mlp.release_scratch()
    before = mlp.report()
    stall(1)
    for _ in range(5):
        mlp(given, out=out)
        mlp.release_scratch()
    assert not torch.cuda.current_stream().query()
    assert mlp.report().replayed == before.replayed + 5
    assert_equal(out, mlp_result(x))


def test_borrowed_memory_does_not_follow_a_lane_to_another_stream(mlp):
    streams, x = [torch.cuda.Stream() for _ in range(6)], values(4, 8)
    given, results = on_gpu(x), []
    for turn in range(4):
        for stream in streams:
            with torch.cuda.stream(stream):
                results.append(mlp(given))
        if turn % 2 == 0:
            mlp.release_scratch()
    torch.cuda.synchronize()
    for result in results:
        assert_equal(result, mlp_result(x))
