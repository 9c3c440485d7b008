"""Calls beside another thread that captures a graph, or waits for the whole GPU."""

import pytest

from tests import processes

pytestmark = pytest.mark.gpu_only

# A failed capture can break CUDA for its process. The shapes keep changing, so that the calls
# allocate, enqueue and capture. Nothing is left for torch to allocate during the other's capture.
SCRIPT = """
    import concurrent.futures, torch

    model = trtcy.load(sys.argv[1], graphs=sys.argv[3] == "True")
    other = trtcy.load(sys.argv[1])
    x = models.values(64, 8)
    given, out = torch.from_numpy(x).cuda(), torch.empty(64, 8, device="cuda")
    other(given), model(given), given * 2
    done = threading.Event()

    def synchronize():
        torch.cuda.synchronize()

    def capture(work=lambda: given * 2):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            work()
            time.sleep(0.002)

    def capture_a_model():
        capture(lambda: other(given))

    def repeat(action):
        while not done.is_set():
            action()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        bystander = pool.submit(repeat, globals()[sys.argv[2]])
        try:
            for rows in numpy.random.default_rng(0).integers(1, 65, 300).repeat(3):
                model(given[:rows], out=out[:rows])
                assert (model(x[:rows]) == models.mlp_result(x[:rows])).all()
        finally:
            done.set()
        bystander.result()
    assert (out[:rows].cpu().numpy() == models.mlp_result(x[:rows])).all()
    print(model.report().captures > 0)
"""


@pytest.mark.parametrize("graphs", [True, False])
@pytest.mark.parametrize("action", ["synchronize", "capture", "capture_a_model"])
def test_neither_thread_disturbs_the_other(mlp_plan, tmp_path, action, graphs):
    mlp_plan.save(path := tmp_path / "mlp.plan")
    status, out, err = processes.run(SCRIPT, path, action, graphs)
    assert (status, out) == (0, f"{graphs}\n"), err
