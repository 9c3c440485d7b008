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


def guard_after_product(new: Replacement) -> Outputs:
    """torch makes zeros of a softmax's NaN, where a row is masked whole, before it multiplies.

    TensorRT cannot build its fused attention with that in between. A softmax gives NaN in whole
    rows, and so does the product, which is therefore guarded in its place.
    """
    weights, values = new.inputs
    if (unguarded := _without_guard(new, weights)) is None:
        return None
    (product,) = new.again([unguarded, values])
    # What zeros would have given: NaN where the values are not finite.
    zeros = new.reduce("ReduceSum", new.add("Mul", values, new.scalar(0, values)), -2)
    return [new.add("Where", new.add("IsNaN", product), zeros, product)]


def _without_guard(new: Replacement, weights: ir.Value) -> ir.Value | None:
    """The softmax in `Where(IsNaN(softmax), 0, softmax)`, in the type of `weights`."""
    guarded = weights
    while analysis.operator(where := guarded.producer()) in ("Cast", "Identity"):
        guarded = where.inputs[0]
    if analysis.operator(where) != "Where":
        return None
    condition, zero, softmax = where.inputs
    test = condition.producer()
    if analysis.operator(test) != "IsNaN" or test.inputs[0] is not softmax or not _is_zero(zero):
        return None
    if analysis.operator(source := softmax.producer()) != "Softmax":
        return None
    last = (-1, len(softmax.shape) - 1) if softmax.shape is not None else (-1,)
    if analysis.attribute(source, "axis", -1 if new.opset >= 13 else 1) not in last:
        return None
    return softmax if guarded is weights else new.cast_like(softmax, weights)


def _is_zero(value: ir.Value) -> bool:
    while analysis.operator(node := value.producer()) in ("Cast", "CastLike", "Identity"):
        value = node.inputs[0]
    if analysis.operator(node) == "ConstantOfShape":
        filling = analysis.attribute(node, "value")
        return filling is None or not filling.numpy().any()
    known = analysis.constant(value)
    return known is not None and known.size == 1 and not known.any()
