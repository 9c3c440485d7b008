"""ONNX Runtime's telemetry is off, unless the user has decided otherwise."""

import pytest

from tests import processes

# It ends the process at the import, so that nothing is sent whatever the setting.
WATCH = """
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
"""
LOAD = "trtcy.load(models.mlp(), device='cpu')"
COMPILE = "import torch; trtcy.torch.compile(torch.nn.ReLU(), (torch.ones(2),), cache=False)"


@pytest.mark.parametrize("use", [LOAD, COMPILE], ids=["load", "compile"])
def test_it_is_off_before_the_import(use, monkeypatch):
    if use is COMPILE:
        pytest.importorskip("onnxscript")
        pytest.importorskip("torch")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert processes.run(WATCH + use)[:2] == (0, "1\n")


def test_the_users_setting_stays():
    assert processes.run(WATCH + LOAD, ORT_DISABLE_TELEMETRY="0")[:2] == (0, "0\n")
