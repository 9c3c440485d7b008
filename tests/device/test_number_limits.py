"""Indices outside their tables, TF32, and the size of a loop's result."""

import numpy
import pytest

import trtcy
from tests import models, operators
from tests.device.tensors import assert_equal, on_gpu, stall, torch

pytestmark = pytest.mark.gpu_only
WEIGHTS = models.values(2, 256, 256)


@pytest.mark.parametrize("stray", [5, -6, 2**32 + 1])
@pytest.mark.parametrize("case", operators.GATHERS, ids=lambda case: case.name)
def test_a_stray_index_on_the_gpu_spoils_only_its_own_results(case, stray):
    (indices,), (expected,) = case.inputs, operators.expected(case)
    model = trtcy.load(case.model)
    assert_equal(model(on_gpu(indices)), expected)
    wrong = indices.copy()
    wrong[1, 0] = stray
    result = model(on_gpu(wrong)).cpu().numpy()
    marked = numpy.isnan(result)
    assert marked[case.spoiled].all() and marked.sum() == marked[case.spoiled].size
    assert_equal(result[~marked], expected[~marked])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_stray_index_on_the_host_raises(dtype, tmp_path):
    table, x = models.values(5, 3), models.values(4, 3)
    nodes = [("Gather", "table", "ids", "rows"), ("Add", "x", "rows", "y")]
    source = models.graph(
        nodes, {"x": [4, 3], "ids": (dtype, [4])}, {"y": [4, 3]}, {"table": table}
    )
    trtcy.build(source).save(tmp_path / "model.plan")
    for model in trtcy.load(source, refit=True), trtcy.load(tmp_path / "model.plan"):
        for stray in 5, -6:
            ids = numpy.array([0, 9, 4, 9, stray, 9, -5, 9], dtype)[::2]
            with pytest.raises(
                trtcy.BoundsError, match=f"'ids' holds the index {stray}, .* 5 entr"
            ):
                model(on_gpu(x), ids)
            assert isinstance(model.submit(x, ids).exception(), trtcy.BoundsError)
        assert_equal(model(x, [0, 4, -1, -5]), x + table[[0, 4, -1, -5]])
        given = on_gpu(x), on_gpu(ids)
        model(*given)
        stall()
        result = model(*given)
        assert not torch.cuda.current_stream().query()
        assert result[2].isnan().all()


def test_a_guarded_table_can_be_refitted():
    table, ids = models.values(5, 3), numpy.array([4, 0])
    nodes, ports = [("Gather", "table", "ids", "y")], ({"ids": ("int64", [2])}, {"y": [2, 3]})
    source, other = (models.graph(nodes, *ports, {"table": each}) for each in (table, 2 * table))
    model = trtcy.load(trtcy.build(source, refit=True))
    for weights, expected in ({"table": -table}, -table), (other, 2 * table):
        model.refit(weights)
        assert_equal(model(ids), expected[ids])
        assert model(on_gpu(ids + 1))[0].isnan().all()


@pytest.mark.parametrize("case", operators.PRODUCTS, ids=lambda case: case.name)
def test_without_tf32_products_have_all_their_digits(case):
    (expected,), result = operators.expected(case), trtcy.load(case.model, tf32=False)(*case.inputs)
    assert abs(result - expected).max() < 1e-5 * abs(expected).max()


@pytest.mark.parametrize("rows", [4, 256], ids=["summed", "split"])
def test_a_product_without_tf32_can_be_refitted(rows):
    first, second = (operators.case("MatMul", models.values(rows, 256), w) for w in WEIGHTS)
    with trtcy.load(first.model, tf32=False, refit=True) as model:
        for weights, case in (second.model, second), ({"w0": WEIGHTS[0]}, first):
            model.refit(weights)
            assert_equal(model(*case.inputs), *operators.expected(case))


def test_a_loop_gives_as_many_rows_as_it_made():
    model = trtcy.load(operators.counting_loop(0).model)
    for start in 0, 3, 0, -50, 0, 0:
        for make in numpy.asarray, lambda x: torch.from_numpy(x).cuda():
            rows, _ = model(make(numpy.array(start, "float32")))
            assert_equal(rows, numpy.arange(start + 1, 6, dtype="float32"))
