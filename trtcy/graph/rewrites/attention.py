"""Rewrites that let TensorRT build attention."""

import onnx_ir as ir

from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement


def decomposable(new: Replacement) -> Outputs:
    """Without this mark, TensorRT refuses attention that it has no fused kernel for.

    In float32, its builder also crashes if one tensor is both the query and the key. Its
    decomposed form gives NaN for a row that is masked whole, where ONNX has zeros.
    """
    query, key, *rest = new.inputs
    if query is key and query.dtype == ir.DataType.FLOAT:
        query, key = (new.add("Mul", query, new.scalar(factor, query)) for factor in (0.5, 2))
    result, *others = new.again(
        [query, key, *rest], TRT_decomposable=new.get("TRT_decomposable", 1)
    )
    if new.operands(4)[3] is None:
        return [result, *others]
    # Zero for each item of the batch, or NaN where its operands are not finite.
    rank = len(analysis.static_shape(new.inputs[0])) or (3 if new.get("q_num_heads") else 4)
    axes = range(1, rank)
    zeros = [
        new.add("ReduceSum", new.add("Mul", each, new.scalar(0, each)), new.constant(axes))
        for each in (query, key, rest[0])
    ]
    filling = new.add("Add", new.add("Add", *zeros[:2]), new.cast_like(zeros[2], query))
    return [new.add("Where", new.add("IsNaN", result), filling, result), *others]


def single_head(new: Replacement) -> Outputs:
    """The builder crashes if attention with one head and fixed shapes ends in a Transpose."""
    (x,), shape = new.inputs, analysis.static_shape(new.inputs[0])
    if tuple(new.get("perm", ())) != (0, 2, 1, 3) or shape[1:2] != [1] or not all(shape):
        return None
    if analysis.operator(product := x.producer()) != "MatMul":
        return None
    if analysis.operator(product.inputs[0].producer()) != "Softmax":
        return None
    return [new.add("Reshape", x, new.constant([shape[axis] for axis in (0, 2, 1, 3)]))]


def rotary_embedding(new: Replacement) -> Outputs:
    """torch gives the whole batch one row of angles, which TensorRT does not broadcast."""
    x, *tables, positions = new.operands(4)
    if positions is not None or analysis.static_shape(tables[0])[:1] != [1]:
        return None
    batch = new.add(
        "Concat", new.slice(new.add("Shape", x), 0, end=1), new.constant([1, 1]), axis=0
    )
    return new.again([x, *(new.add("Expand", table, batch) for table in tables)])
