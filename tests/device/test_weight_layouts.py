"""A weight that the graph rearranges before a product, at each stage from a build to a refit."""

import numpy
import onnx
import pytest

import trtcy
from tests import models
from tests.models import values

pytestmark = pytest.mark.gpu_only

# The end of a feed-forward block. Sums this long stay within float16's whole numbers.
ROWS, INNER, WIDTH = 1024, 1536, 384


def dense(form, w, bias):
    """`x @ w.T + bias`: as one product, or as two halves, the way a compiled module splits it."""
    weights = {"w": w, "bias": bias}
    if form == "whole":
        nodes = [("Transpose", "w", "right"), ("MatMul", "x", "right", "total")]
        orders = {"right": [1, 0]}
    else:
        nodes = [
            ("Reshape", "x", "x shape", "x halves"),
            ("Transpose", "x halves", "left"),
            ("Reshape", "w", "w shape", "w halves"),
            ("Transpose", "w halves", "right"),
            ("MatMul", "left", "right", "products"),
            ("Slice", "products", "0", "1", "0", "first"),
            ("Slice", "products", "1", "2", "0", "second"),
            ("Add", "first", "second", "sum"),
            ("Squeeze", "sum", "0", "total"),
        ]
        orders = {"left": [1, 0, 2], "right": [1, 2, 0]}
        weights |= {str(index): numpy.array([index]) for index in range(3)}
        weights["x shape"] = numpy.array([ROWS, 2, INNER // 2])
        weights["w shape"] = numpy.array([WIDTH, 2, INNER // 2])
    nodes.append(("Add", "total", "bias", "y"))
    model = models.graph(nodes, {"x": [ROWS, INNER]}, {"y": [ROWS, WIDTH]}, weights, "float16")
    for node in model.graph.node:
        if node.op_type == "Transpose":
            node.attribute.append(onnx.helper.make_attribute("perm", orders[node.output[0]]))
    return model


def draw_weights():
    return {"w": values(WIDTH, INNER, dtype="float16"), "bias": values(WIDTH, dtype="float16")}


@pytest.mark.parametrize("stage", ["built", "built to refit", "from arrays", "from onnx"])
@pytest.mark.parametrize("form", ["whole", "halves"])
def test_a_rearranged_weight_gives_the_product(form, stage):
    x, weights = values(ROWS, INNER, dtype="float16"), draw_weights()
    with trtcy.load(dense(form, **weights), refit=stage != "built") as model:
        model(x)
        if stage.startswith("from"):
            weights = draw_weights()
            model.refit(dense(form, **weights) if stage == "from onnx" else weights, partial=True)
        expected = x.astype("float32") @ weights["w"].T + weights["bias"]
        numpy.testing.assert_array_equal(model(x), expected)
