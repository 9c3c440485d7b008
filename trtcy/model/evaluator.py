"""`onnx.reference`, with a fault of its own mended."""

from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_max_pool


class MaxPool(op_max_pool.MaxPool):
    """With a stride of 1, onnx's counts the indices from each channel's start."""

    def _run(self, x: Any, **attributes: Any) -> Any:  # type: ignore[override]
        run: Any = self._max_pool if len(self.output) > 1 else super()._run
        return run(x, **attributes)


def evaluator(model: onnx.ModelProto) -> ReferenceEvaluator:
    """For a model that holds all its weights."""
    return ReferenceEvaluator(model, new_ops=[MaxPool])
