"""The manual's examples. Those of one page run in order, as one script."""

import re
from pathlib import Path

import onnx
import pytest

from tests import models
from tests.device.tensors import torch

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["buffers", "contexts", "callbacks", "inspection", "refitting"])
def test_examples(page, tmp_path, monkeypatch, capsys, line, version):
    if page == "callbacks" and line == "10" and version < (10, 12):
        pytest.skip("this version cannot report unfused tensors")
    monkeypatch.chdir(tmp_path)
    onnx.save(models.mlp(), "model.onnx")
    examples = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    assert len(examples) >= 3
    names = {}
    for number, example in enumerate(examples, 1):
        exec(compile(example, f"example {number} of {page}.md", "exec"), names)
    torch.cuda.synchronize()
    assert capsys.readouterr().out
