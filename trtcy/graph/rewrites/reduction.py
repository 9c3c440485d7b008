"""Rewrites of reductions."""

from string import ascii_lowercase

import numpy

from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement

_BESIDE_THE_SUM = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}


def einsum(new: Replacement) -> Outputs:
    """TensorRT takes no capitals. The letters keep their order, which an implicit result has."""
    equation = new.get("equation")
    letters = sorted(filter(str.isalpha, set(equation)))
    if equation == equation.lower() or len(letters) > len(ascii_lowercase):
        return None
    renaming = str.maketrans(dict(zip(letters, ascii_lowercase, strict=False)))
    return new.again(new.inputs, equation=equation.translate(renaming))


def global_lp_pool(new: Replacement) -> Outputs:
    """The parser leaves out the absolute value."""
    return new.again([new.add("Abs", *new.inputs)]) if new.get("p", 2) % 2 else None


def log_sum_exp(new: Replacement) -> Outputs:
    """The parser takes the exponential of the input as it is, which overflows."""
    x, *axes = new.inputs
    values, limit = new.float32(x), numpy.finfo("float32").max
    (top,) = new.again([values, *axes], "ReduceMax", keepdims=1)
    top = new.add("Min", top, new.constant(limit, "float32"))  # as inf - inf is NaN
    top = new.add("Max", top, new.constant(-limit, "float32"))
    (rest,) = new.again([new.add("Sub", values, top), *axes])
    (top,) = new.again([top, *axes], "ReduceMax")
    return [new.cast_like(new.add("Add", rest, top), x)]


def over_no_axes(new: Replacement) -> Outputs:
    """Over no axes, the parser leaves out the step before or after the sum as well."""
    x, axes = new.operands(2)
    is_empty = axes is None or getattr(analysis.constant(axes), "size", None) == 0
    if not (new.get("noop_with_empty_axes") and is_empty):
        return None
    if operator := _BESIDE_THE_SUM.get(new.node.op_type):
        return [new.add(operator, x)]
    return [new.add("Mul", x, x)]
