"""A child that is forked in the middle of an export raises, and does not wait for its end (S7)."""

import pytest

from tests import processes
from tests.host.test_fork import PRELUDE

pytest.importorskip("torch")
pytest.importorskip("onnxscript")


def test_fork_during_an_export():
    script = """
import gc, torch
torch.set_num_threads(1)
class Slow(torch.nn.Module):
    def forward(self, x):
        pause()
        return -x
slow, ready, fresh = map(trtcy.torch.compile, [Slow(), torch.nn.ReLU(), torch.nn.Tanh()])
given = torch.tensor(x)
ready(given)
def check_idle():
    assert torch.equal(ready(given), given.relu())
in_child(check_idle)
def check():
    assert gc.isenabled()
    assert is_refused(lambda: slow(given))
    assert is_refused(lambda: fresh(given)) or torch.equal(fresh(given), given.tanh())
fork_during(lambda: slow(given), check)
assert torch.equal(slow(given), -given)
"""
    assert processes.run(PRELUDE + script, CUDA_VISIBLE_DEVICES="") == (0, "", "")
