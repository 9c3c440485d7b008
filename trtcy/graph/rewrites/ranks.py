"""Rewrites of the operators that TensorRT refuses for an operand with few axes."""

import onnx_ir as ir

from trtcy.graph.replacement import Outputs, Replacement


def along_a_vector(new: Replacement) -> Outputs:
    """TensorRT's softmax and its search for an extreme need two axes."""
    (x,) = new.inputs
    if _rank(x) != 1:
        return None
    (row,) = new.again([_as_row(new, x)], axis=1)
    return [new.add("Gather", row, new.constant(0))]


def of_a_scalar(new: Replacement) -> Outputs:
    """TensorRT's reductions need an axis."""
    return [new.add("Identity", new.inputs[0])] if _rank(new.inputs[0]) == 0 else None


def vector_times_batch(new: Replacement) -> Outputs:
    """The parser drops the product's first axis, where the vector's is the last but one."""
    vector, matrices = new.inputs
    if _rank(vector) != 1 or (rank := _rank(matrices) or 0) < 3:
        return None
    (product,) = new.again([_as_row(new, vector), matrices])
    return [new.add("Gather", product, new.constant(0), axis=rank - 2)]


def _rank(x: ir.Value) -> int | None:
    return None if x.shape is None else len(x.shape)


def _as_row(new: Replacement, vector: ir.Value) -> ir.Value:
    return new.add("Reshape", vector, new.constant([1, -1]))
