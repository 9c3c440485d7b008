"""A wrong engine is caught before its first result, and is repaired or refused.

The faults are planted: the builder is handed another model, unless the job has the remedy.
"""

import contextlib
import logging
import pickle
import threading

import numpy
import onnx
import pytest

import trtcy
from tests import graphs, models, operators, processes, standins
from tests.device.tensors import assert_equal, on_gpu, torch
from tests.miscompiling import with_abs_for
from tests.models import W1, W2, mlp_result, values
from trtcy.builder import plans
from trtcy.model import verifier
from trtcy.runtime.engine import handle_of
from trtcy.verify.reference import OnnxReference, Unavailable

RANGE = {"batch": (1, 4, 40)}
DRAWN = 32  # `python -m tests.graphs` takes more


@pytest.fixture(scope="module")
def drawn():
    return graphs.draw(DRAWN)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TRTCY_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def miscompile(monkeypatch):
    """Has the builder take Abs for Relu, in each job that `is_spared` does not pass."""

    def plant(is_spared):
        def run_job(job, gpu_uuid):
            if not is_spared(job):
                job = with_abs_for("Relu", job)
            return job.run(lambda *event: None)

        monkeypatch.setattr(plans, "run_job", run_job)

    return plant


def has_barrier(job):
    return "b" in job.repair.barriers


def is_fixed(job):
    return job.repair.fixed_shapes


def counts(model):
    report = model.report()
    return report.checks, report.repairs, report.unchecked


def assert_right(model, batch=4, convert=numpy.asarray):
    x = values(batch, 8)
    assert_equal(model(convert(x)), mlp_result(x))


def test_a_right_engine_is_checked_once_and_the_check_is_no_call():
    with trtcy.load(models.mlp(), dims=RANGE) as model:
        assert counts(model) == (0, 0, 0)
        for batch in 4, 4, 3:
            assert_right(model, batch)
        assert counts(model) == (1, 0, 0) and model.report().calls == 3


def test_a_warm_start_neither_checks_nor_imports_onnx_runtime(tmp_path):
    (path := tmp_path / "mlp.onnx").write_bytes(models.mlp().SerializeToString())
    script = """
        model = trtcy.load(sys.argv[1], dims={"batch": (1, 4, 40)})
        for batch in range(1, 7):
            model(models.values(batch, 8))
        print(model.report().checks, "onnxruntime" in sys.modules)
    """
    assert [processes.run(script, path)[1] for _ in range(2)] == ["2 True\n", "0 False\n"]


@pytest.mark.standins_only
@pytest.mark.parametrize(("then", "shapes"), [("nothing", 1), ("a shape", 4), ("a refit", 4)])
def test_a_warm_start_loads_the_kernels_of_the_check_only_if_they_may_serve(
    tmp_path, line, then, shapes
):
    def saved_shapes():
        return [each.read_bytes()[16:].count(b".") for each in tmp_path.glob("*/*/*.kernels")]

    with trtcy.load(models.mlp(label=then), dims=RANGE, refit=True) as model:
        assert_right(model)
        assert saved_shapes() == [1] * (line == "rtx")
        if then == "a refit":
            model.refit({"w1": W1, "w2": W2})
        assert_right(model, 1 if then == "a shape" else 4, on_gpu)
    assert saved_shapes() == [shapes] * (line == "rtx")


def test_without_the_check_the_planted_fault_shows(miscompile):
    miscompile(lambda job: False)
    with trtcy.load(models.mlp(4), verify=False) as model:
        assert_equal(model(x := values(4, 8)), abs(x @ W1) @ W2)
        assert counts(model) == (0, 0, 0)


@pytest.mark.parametrize("convert", [numpy.asarray, on_gpu])
def test_a_barrier_repairs_it_and_stays_hidden(miscompile, caplog, convert):
    miscompile(has_barrier)
    with trtcy.load(models.mlp(), dims=RANGE) as model:
        for batch in 4, 40, 1, *[4] * 6:
            assert_right(model, batch, convert)
        assert (
            list(model.run({"x": values(2, 8)})) == [each.name for each in model.outputs] == ["y"]
        )
        assert_equal(model.submit(x := values(3, 8)).result(), mlp_result(x))
        assert [each.name for each in model.engine.outputs] == ["y", "b"]
        assert model.report().repairs == 1 and model.report().replayed + model.report().relayed
        handle_of(model.engine).needs_full_order = True
        model.profiler = trtcy.LayerProfile()
        assert_right(model, 4, convert)
    (line,) = (each.message for each in caplog.records if each.levelno >= logging.WARNING)
    assert line.endswith("It is repaired with a barrier to fusion after 'b'")


def test_a_repair_is_cached_and_passes_to_a_wider_engine_and_a_copy(miscompile):
    miscompile(has_barrier)
    with trtcy.load(models.mlp()) as model:
        for batch in 2, 33:
            assert_right(model, batch)
        assert counts(model) == (2, 1, 0)
        with pickle.loads(pickle.dumps(model)) as copy:
            for batch in 2, 33:
                assert_right(copy, batch)
            assert counts(copy) == (0, 0, 0) and not copy.report().builds


def test_an_overflow_gets_float32():
    x = numpy.ones((4, 8), "float32")
    expected = trtcy.load(models.overflowing(), device="cpu")(x)
    with trtcy.load(models.overflowing(), precision="fp16") as model:
        numpy.testing.assert_allclose(model(x), expected, rtol=1e-2)
        assert counts(model) == (1, 1, 0)


def test_fixed_shapes_are_the_last_repair(miscompile):
    miscompile(is_fixed)
    for builds_any in True, False:
        with trtcy.load(models.mlp(), dims=RANGE, refit=True) as model:
            for batch in 3, 4, 3, 1:
                assert_right(model, batch, on_gpu)
            assert bool(model.report().builds) == builds_any and model.report().lanes == 3
            with pytest.raises(trtcy.ShapeError, match="profile 0 takes"):
                model(values(41, 8))
            model.refit({"w1": W2, "w2": W1})
            assert_equal(model.submit(x := values(3, 8)).result(), mlp_result(x, W2, W1))


def test_what_nothing_repairs_is_refused_by_node_at_every_call(miscompile):
    miscompile(lambda job: False)
    with trtcy.load(models.mlp(), dims=RANGE, fallback=False) as model:
        builds = []
        for batch in 4, 4, 2:
            with pytest.raises(trtcy.MismatchError, match=r"differ is node 'relu1' \(Relu\)"):
                model(values(batch, 8))
            builds.append(model.report().builds)
        assert len(set(builds)) == 1 and not model.report().calls


def test_a_warm_up_with_zeros_does_not_pass_a_wrong_engine(miscompile):
    miscompile(has_barrier)
    with trtcy.load(models.mlp(4)) as model:
        model(numpy.zeros((4, 8), "float32"))
        assert_right(model)


def test_a_later_failure_raises_once_and_is_repaired(miscompile):
    """The two operators agree until an input is negative."""
    miscompile(has_barrier)
    with trtcy.load(models.mlp(w1=abs(W1)), dims=RANGE) as model:
        for batch in 1, 2, 3:
            model(abs(values(batch, 8)))
        with pytest.raises(trtcy.MismatchError, match=r"so far may be wrong\. It is now repair"):
            model(x := values(4, 8))
        assert_equal(model(x), mlp_result(x, abs(W1)))
        assert counts(model) == (2, 1, 0)


def test_later_shapes_are_checked_on_a_back_off():
    with trtcy.load(models.mlp(), dims=RANGE) as model:
        checks = []
        for batch in range(1, 18):
            assert_right(model, batch)
            checks.append(model.report().checks)
    assert checks == [1] * 3 + [2] * 12 + [3] * 2


@pytest.mark.parametrize("through_the_engine", [False, True])
def test_a_refit_is_checked(through_the_engine):
    x, large = numpy.ones((4, 8), "float32"), abs(W1) * 2**14
    with trtcy.load(models.mlp(4), precision="fp16", refit=True) as model:
        model(x)
        refitter = trtcy.Refitter(model.engine) if through_the_engine else model
        refitter.refit({"w1": large}, partial=True)
        assert_equal(model(x), mlp_result(x, large))
        assert counts(model) == (2, 1, 0)
    with trtcy.load(models.mlp(4), precision="fp16", refit=True) as model:
        assert_equal(model(x), mlp_result(x))
        assert counts(model) == (0, 0, 0) and not model.report().builds


def test_threads_share_one_check(miscompile):
    miscompile(has_barrier)
    model, x, results = trtcy.load(models.mlp(), dims=RANGE), values(4, 8), []
    threads = [threading.Thread(target=lambda: results.append(model(x))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_equal(numpy.stack(results), numpy.stack([mlp_result(x)] * 4))
    assert counts(model) == (1, 1, 0)


def test_a_first_call_inside_a_capture_is_checked_on_generated_inputs(miscompile):
    miscompile(has_barrier)
    model, x, graph = trtcy.load(models.mlp(4)), on_gpu(values(4, 8)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)
    graph.replay()
    assert_equal(y, mlp_result(x.cpu().numpy()))


def test_a_model_that_the_reference_cannot_run_is_said_to_be_unchecked(monkeypatch, caplog):
    monkeypatch.setattr("trtcy.verify.reference._MEMORY_FACTOR", 1 << 50)
    with trtcy.load(models.mlp(), dims=RANGE) as model:
        for batch in range(1, 6):
            assert_right(model, batch)
        assert counts(model) == (0, 0, 1)
    assert caplog.text.count("runs unchecked, as ONNX Runtime cannot run it: it needs") == 1


@pytest.mark.gpu_only
def test_inputs_that_the_reference_rejects_are_the_callers_error():
    table = values(5, 3)
    nodes, ports = [("Gather", "table", "ids", "y")], ({"ids": ("int64", [2])}, {"y": [2, 3]})
    with trtcy.load(models.graph(nodes, *ports, {"table": table})) as model:
        with pytest.raises(trtcy.ShapeError, match="cannot run these inputs"):
            model(on_gpu(numpy.array([1, 7])))
        assert_equal(model(numpy.array([1, 4])), table[[1, 4]])
        assert counts(model) == (1, 0, 0)


@pytest.mark.parametrize("step", [(OnnxReference, "run"), (verifier, "find_repair")])
def test_ctrl_c_leaves_no_verdict(miscompile, monkeypatch, tmp_path, step):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    miscompile(has_barrier)
    with trtcy.load(models.mlp(4)) as model:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*step, interrupt)
            model(values(4, 8))
        assert not list(tmp_path.rglob("*.verdict"))
        assert_right(model)


def test_build_repairs_an_overflow_and_keeps_the_tensors():
    x, source = numpy.ones((4, 8), "float32"), models.mlp(4, w1=abs(W1) * 2**14)
    with trtcy.load(trtcy.build(source, precision="fp16")) as model:
        assert_equal(model(x), mlp_result(x, abs(W1) * 2**14))
        assert [each.name for each in model.engine.outputs] == ["y"]
        assert counts(model) == (0, 0, 0)


def test_build_points_to_load_for_a_repair_that_changes_the_tensors(miscompile):
    miscompile(has_barrier)
    with pytest.raises(trtcy.MismatchError, match=r"'relu1' .* trtcy.load has more repairs"):
        trtcy.build(models.mlp(), dims=RANGE)
    assert trtcy.build(models.mlp(), dims=RANGE, verify=False).line


def test_the_command_says_whether_it_checked(command, monkeypatch, tmp_path):
    def refuse(self):
        raise Unavailable("no such operator")

    (tmp_path / "m.onnx").write_bytes(models.mlp(4).SerializeToString())
    monkeypatch.chdir(tmp_path)
    assert "results match ONNX Runtime's" in command.text("build m.onnx")
    assert not command.json("build m.onnx --no-verify")["checked"]
    monkeypatch.setattr(OnnxReference, "open", refuse)
    status, out, _ = command("build m.onnx")
    assert status == 0 and "not checked (ONNX Runtime cannot run it: no such operator)" in out


@pytest.mark.gpu_only
@pytest.mark.parametrize("number", range(DRAWN))
def test_a_drawn_graph_is_right_and_raises_no_false_alarm(drawn, number):
    graphs.check_on_gpu(drawn[number])


@pytest.mark.gpu_only
@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("groups", [None, 13, 55], ids=["depthwise", "13 groups", "55 groups"])
def test_convolutions_with_a_workaround_need_no_repair(groups, refit):
    case = operators.narrow_groups(groups) if groups else operators.depthwise_filters()
    given = {each.name: onnx.numpy_helper.to_array(each) for each in case.model.graph.initializer}
    reference = trtcy.load(case.model, device="cpu", refit=True)
    with trtcy.load(case.model, dims={"b": (1, 2, 4)}, refit=refit) as model:
        for weights in None, {name: each[::-1] for name, each in given.items()}, case.model:
            if refit and weights is not None:
                assert trtcy.Refitter(model.engine).weights.keys() == given.keys()
                model.refit(weights)
                reference.refit(weights)
            for batch in 3, 4, 3, 1, 2:
                expected = reference(x := operators.normal(batch, *case.inputs[0].shape[1:]))
                assert abs(model(x) - expected).max() < 1e-2 * abs(expected).max()
        assert not model.report().repairs


@pytest.mark.standins_only
def test_wrong_specialized_kernels_are_done_without(monkeypatch, line):
    def probes_of(*arguments, genuine=verifier.probes_of, **options):
        generic, *specialized = genuine(*arguments, **options)
        wrong = contextlib.nullcontext(lambda arrays: [-mlp_result(*arrays)])
        return [generic, *(lambda: wrong for _ in specialized)]

    if line != "rtx":
        pytest.skip("only TensorRT-RTX compiles kernels for a shape")
    monkeypatch.setattr(verifier, "probes_of", probes_of)
    for expected in (1, 1, 0), (0, 0, 0):
        before = standins.count("specializations")
        with trtcy.load(models.mlp(), dims=RANGE) as model:
            for batch in 4, 3, 4:
                assert_right(model, batch)
            model.profiler = trtcy.LayerProfile()
            assert_right(model)
            assert counts(model) == expected and standins.count("specializations") == before
