"""The lowered operators and types on a GPU."""

import numpy
import pytest
from onnx import helper

from tests import conformance, lowerings
from trtcy import backend

pytestmark = pytest.mark.gpu_only


@pytest.mark.parametrize("case", lowerings.CASES, ids=lambda case: case.name)
def test_a_lowering_gives_onnx_runtimes_result(case):
    fallback = "inside a branch" in case.name  # where Hopper has no kernel for the product
    results = backend.run_model(case.model, case.inputs, isolate=False, fallback=fallback)
    expected = lowerings.run_on_cpu(case.model, case.inputs)
    for result, wanted in zip(results, expected, strict=True):
        conformance.check([result], [wanted], 1e-2, 3e-3 * abs(wanted.astype("d")).max())


def test_an_index_outside_a_quantized_table_is_not_a_number():
    case = lowerings.embedding("uint8")
    case.model.graph.node[0].input[1] = "shifted"  # so that the call cannot check it on the host
    case.model.graph.node.insert(0, helper.make_node("Add", ["ids", "ids"], ["shifted"]))
    (rows,) = backend.run_model(case.model, case.inputs, isolate=False, verify=False)
    assert numpy.isnan(rows).all(1).tolist() == [False, False, True, False]
