"""Refuses the float64 that would lose something, as TensorRT computes it in float32."""

import numpy
import onnx_ir as ir

from trtcy.arrays.borrow import Array
from trtcy.errors import UnsupportedError
from trtcy.graph import analysis

_DOUBLE = ir.DataType.DOUBLE
# Their results are among their operands, or have those magnitudes.
_SELECTIONS = analysis.MOVES | {"Abs", "Clip", "GatherElements", "GatherND", "Max", "Min", "Neg"}
_SELECTIONS |= {"ReduceMax", "ReduceMin", "Relu"}
# These give exact results for operands that float32 holds exactly.
_DECISIONS = {
    "ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "IsInf", "IsNaN",
    "Less", "LessOrEqual", "Round", "Sign", "TopK",
}  # fmt: skip
# These make a tensor out of a few numbers.
_GENERATORS = {"ConstantOfShape", "Expand", "OneHot", "Range", "Tile"}
_MOST_SIZES = 16  # a shape has at most 8, and its pads 16
_LARGEST_WHOLE = 2**24  # in float32


def refuse_losses(model: ir.Model, label: str) -> None:
    """Raise for the first node or output whose float64 values float32 could not stand in for."""
    sizes: set[ir.Value] = set()  # shapes, small constants, and what is computed from them alone
    exact: set[ir.Value] = set()  # float64 that holds only values of float32
    for node in model.graph.all_nodes():
        operator = analysis.operator(node)
        inputs = [each for each in node.inputs if each is not None]
        read = inputs[:1] if operator == "CastLike" else inputs
        if operator == "Constant":
            continue
        if operator in ("Shape", "Size"):
            sizes.update(node.outputs)
            continue
        on_sizes = all(each in sizes or _is_small(each) for each in read)
        if on_sizes and operator not in _GENERATORS and not list(analysis.subgraphs(node)):
            sizes.update(node.outputs)
            continue
        doubles = [each for each in read if each.dtype == _DOUBLE]
        if not doubles and all(each.dtype != _DOUBLE for each in node.outputs):
            continue
        is_exact = all(each in exact or _is_exact_constant(each) for each in doubles)
        if operator in ("Cast", "CastLike"):
            is_exact = is_exact if doubles else _fits_float32(read[0].dtype)
            target = node.outputs[0].dtype
            is_harmless = is_exact or (target is not None and target.is_floating_point())
        elif operator == "ConstantOfShape":
            is_exact, is_harmless = _holds(analysis.attribute(node, "value").numpy()), True
        elif list(analysis.subgraphs(node)):  # whose own nodes are visited too
            is_exact, is_harmless = False, True
        else:
            is_harmless = operator in _SELECTIONS or (is_exact and operator in _DECISIONS)
        if not is_harmless:
            raise _refusal(f"{analysis.describe(node)} of {label} computes in")
        if is_exact:
            exact.update(node.outputs)
    for value in model.graph.outputs:
        if value.dtype == _DOUBLE and not (value in exact or _is_exact_constant(value)):
            node = value.producer()
            source = "" if node is None else f", from {analysis.describe(node)},"
            raise _refusal(f"output {value.name!r} of {label}{source} needs")


def _is_small(value: ir.Value) -> bool:
    """Whether it is a constant such as shape arithmetic has."""
    if not analysis.is_constant(value) or value.shape is None or not value.shape.is_static():
        return False
    if numpy.prod(value.shape.numpy()) > _MOST_SIZES:
        return False
    values = analysis.constant(value)
    if values is None or values.dtype != "float64":
        return values is not None
    return bool((abs(values) <= _LARGEST_WHOLE).all())


def _is_exact_constant(value: ir.Value) -> bool:
    return (values := analysis.constant(value)) is not None and _holds(values)


def _holds(values: Array) -> bool:
    with numpy.errstate(over="ignore"):
        return numpy.array_equal(values.astype("float32"), values, equal_nan=True)


def _fits_float32(dtype: ir.DataType | None) -> bool:
    return dtype is not None and (dtype == ir.DataType.FLOAT or dtype.bitwidth <= 16)


def _refusal(subject: str) -> UnsupportedError:
    return UnsupportedError(
        f"{subject} float64, which TensorRT lacks; "
        'precision="fp32" allows float32 in its place, with about 7 digits instead of 16'
    )
