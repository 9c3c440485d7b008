"""Rewrites or refuses the operators that TensorRT gets wrong. Like `graph`, this imports onnx.

docs/operators.md lists them. A rewrite returns its outputs, or `None` to leave the node alone.
"""

from collections.abc import Callable

import numpy
import onnx
import onnx.inliner

from trtcy.builder.splice import Splice, describe, graphs
from trtcy.errors import BuildError, UnsupportedError

Outputs = list[str] | None

_STANDARD_DOMAINS = ("", "ai.onnx")
_PARSERS_OPSET = 24  # it takes any later one too, and ignores the attributes that those added
_RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_NAMESAKES = {"com.microsoft": ("Gelu", *_QUANTIZERS), "trt": _QUANTIZERS}  # equal to ONNX's
_LEAST_SAFE_HIDDEN_SIZE = 8
_FLOAT = onnx.TensorProto.FLOAT


def mend(model: onnx.ModelProto, label: str) -> onnx.ModelProto:
    """An equal model without the faulty forms. It may be `model` itself, changed."""
    versions = (each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS)
    opset = max(versions, default=0)
    if operators := {each.op_type for each in _nodes(model) if _is_misread(each, opset)}:
        model = _write_out(model, sorted(operators), label)
    for node in (node for graph in graphs(model.graph) for node in graph.node):
        if reason := _refusal(node, opset):
            raise UnsupportedError(f"{describe(node)} of {label} {reason}")
    for graph in list(graphs(model.graph)):
        replaced = [_rewrite(node, opset, label) for node in graph.node]
        if any(replaced):
            kept = [new or [old] for old, new in zip(graph.node, replaced, strict=True)]
            graph.ClearField("node")
            graph.node.extend(node for nodes in kept for node in nodes)
    return model


def _nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    nodes = (node for graph in graphs(model.graph) for node in graph.node)
    return [node for node in nodes if node.domain in _STANDARD_DOMAINS]


def _is_misread(node: onnx.NodeProto, opset: int) -> bool:
    """Whether the node means something that the parser does not know of."""
    if node.op_type == "Attention" and any(node.input[6:]) and Splice(node, opset).get("is_causal"):
        return True  # the mask is not aligned to the end of the cache
    if opset <= _PARSERS_OPSET or not onnx.defs.has(node.op_type, _PARSERS_OPSET):
        return False
    if node.op_type == "HammingWindow":  # whose coefficients have other defaults now
        return "alpha" in onnx.defs.get_schema(node.op_type, opset).attributes
    known = onnx.defs.get_schema(node.op_type, _PARSERS_OPSET).attributes
    defined = onnx.defs.get_schema(node.op_type, opset).attributes
    return any(
        each.name not in defined or _value(each) != _value(defined[each.name].default_value)
        for each in node.attribute
        if each.name not in known and not each.name.lower().startswith("trt")
    )


def _value(attribute: onnx.AttributeProto) -> object:
    return onnx.helper.get_attribute_value(attribute)


def _write_out(model: onnx.ModelProto, operators: list[str], label: str) -> onnx.ModelProto:
    """Replace some operators with the graphs that define them, where ONNX has such."""
    functions = [("", operator) for operator in operators]
    for graph in graphs(model.graph):  # a definition may depend on the inputs' types
        graph.value_info.extend(
            onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims)
            for each in graph.initializer
        )
    try:
        typed = onnx.shape_inference.infer_shapes(model)
        return onnx.inliner.inline_selected_functions(typed, functions, False, True)
    except Exception as error:  # onnx's errors have no common base
        raise BuildError(f"cannot rewrite the {operators} nodes of {label}: {error}") from None


def _refusal(node: onnx.NodeProto, opset: int) -> str | None:
    if node.domain not in _STANDARD_DOMAINS:
        if not onnx.defs.has(node.op_type) or node.op_type in _NAMESAKES.get(node.domain, ()):
            return None
        return f"is of the domain {node.domain!r}, but TensorRT would take it for ONNX's operator"
    if node.op_type in _RANDOM:
        return "would get the same values from TensorRT on every call; pass the noise as an input"
    if _is_misread(node, opset):
        return f"has attributes that TensorRT would ignore; export it for opset {_PARSERS_OPSET}"
    if opset < 7 and {"broadcast", "axis"} <= {each.name for each in node.attribute}:
        return "broadcasts along an axis, which TensorRT would ignore; export it for a later opset"
    return None


def _rewrite(node: onnx.NodeProto, opset: int, label: str) -> list[onnx.NodeProto] | None:
    rewrite = _REWRITES.get(node.op_type) if node.domain in _STANDARD_DOMAINS else None
    if rewrite is None:
        return None
    try:
        results = rewrite(splice := Splice(node, opset))
        return None if results is None else splice.finish(results)
    except (TypeError, ValueError, IndexError) as error:
        raise BuildError(f"{describe(node)} of {label} is malformed: {error}") from None


def _trilu(splice: Splice) -> Outputs:
    """The parser's default is the lower triangle."""
    return splice.again(splice.inputs, upper=1) if splice.get("upper") is None else None


def _global_lp_pool(splice: Splice) -> Outputs:
    """The parser leaves out the absolute value."""
    return splice.again([splice.add("Abs", *splice.inputs)]) if splice.get("p", 2) % 2 else None


def _log_softmax(splice: Splice) -> Outputs:
    """The parser takes the logarithm of a softmax, which is -inf once that has underflowed."""
    (x,) = splice.inputs
    values, axis = splice.add("Cast", x, to=_FLOAT), splice.get("axis", -1)
    if splice.opset < 13:  # where the axis stands for all from it on
        values, axis = splice.add("Flatten", values, axis=splice.get("axis", 1)), 1
    shifted = splice.add("Sub", values, splice.reduce("ReduceMax", values, axis))
    total = splice.reduce("ReduceSum", splice.add("Exp", shifted), axis)
    result = splice.add("Sub", shifted, splice.add("Log", total))
    if splice.opset < 13:
        result = splice.add("Reshape", result, splice.add("Shape", x))
    return [splice.add("CastLike", result, x)]


def _log_sum_exp(splice: Splice) -> Outputs:
    """The parser takes the exponential of the input as it is, which overflows."""
    x, *axes = splice.inputs
    values, limit = splice.add("Cast", x, to=_FLOAT), numpy.finfo("float32").max
    (top,) = splice.again([values, *axes], "ReduceMax", keepdims=1)
    top = splice.add("Min", top, splice.constant(limit, "float32"))  # as inf - inf is NaN
    top = splice.add("Max", top, splice.constant(-limit, "float32"))
    (rest,) = splice.again([splice.add("Sub", values, top), *axes])
    (top,) = splice.again([top, *axes], "ReduceMax")
    return [splice.add("CastLike", splice.add("Add", rest, top), x)]


def _pool(splice: Splice) -> Outputs:
    """With `ceil_mode`, TensorRT keeps a last window that starts beyond the input."""
    if not splice.get("ceil_mode") or splice.get("auto_pad", b"NOTSET") != b"NOTSET":
        return None
    kernel = numpy.array(splice.get("kernel_shape"))
    ones, rank = [1] * len(kernel), len(kernel)
    strides, pads = splice.get("strides", ones), splice.get("pads", [0] * 2 * rank)
    reach = (kernel - 1) * splice.get("dilations", ones) + 1
    if all(numpy.add(pads[rank:], strides) <= reach):  # no window can
        return None
    axes = splice.constant(range(2, 2 + rank))
    sizes = splice.add("Gather", splice.add("Shape", splice.inputs[0]), axes)
    sizes = splice.add("Add", sizes, splice.constant(numpy.add(pads[:rank], strides) - 1))
    bounds = splice.constant([0] * rank), splice.add("Div", sizes, splice.constant(strides)), axes
    return [each and splice.add("Slice", each, *bounds) for each in splice.again(splice.inputs)]


def _pad(splice: Splice) -> Outputs:
    """ONNX crops by the negative pads before it wraps around, and TensorRT afterwards."""
    if splice.get("mode") != b"wrap":
        return None
    (x, pads, *rest), zero = splice.inputs, splice.constant([0])
    cropped = splice.add("Pad", x, splice.add("Min", pads, zero), *rest)
    return splice.again([cropped, splice.add("Max", pads, zero), *rest])


def _recurrent(splice: Splice) -> Outputs:
    """The parser ignores `layout`, and at batch 1 a tiny GRU takes minutes to compile."""
    batch_first = splice.get("layout")
    is_tiny = splice.get("hidden_size", _LEAST_SAFE_HIDDEN_SIZE) < _LEAST_SAFE_HIDDEN_SIZE
    widens = is_tiny and splice.node.op_type != "RNN"
    if not (batch_first or widens):
        return None
    inputs = splice.inputs
    for index, axis in ((0, 1), (4, 0), (5, 1), (6, 1)):  # X, the lengths, and the first states
        if not any(inputs[index : index + 1]):
            continue
        if batch_first and axis:
            inputs[index] = splice.add("Transpose", inputs[index], perm=[1, 0, 2])
        if widens:  # by a copy of the first sequence
            extra = splice.head(inputs[index], axis, 1)
            inputs[index] = splice.add("Concat", inputs[index], extra, axis=axis)
    outputs = splice.again(inputs, **({"layout": 0} if batch_first else {}))
    for index, order in enumerate([[2, 0, 1, 3], [1, 0, 2], [1, 0, 2]][: len(outputs)]):
        if outputs[index] and widens:
            outputs[index] = splice.head(outputs[index], order[0], -1)
        if outputs[index] and batch_first:
            outputs[index] = splice.add("Transpose", outputs[index], perm=order)
    return outputs


def _loop(splice: Splice) -> Outputs:
    """The parser renames the condition after the body's, even if it is an input of the model."""
    count, condition, *carried = splice.inputs
    if not condition:
        return None
    return splice.again([count, splice.add("Identity", condition), *carried])


_REWRITES: dict[str, Callable[[Splice], Outputs]] = {
    "AveragePool": _pool,
    "GRU": _recurrent,
    "GlobalLpPool": _global_lp_pool,
    "LSTM": _recurrent,
    "LogSoftmax": _log_softmax,
    "Loop": _loop,
    "LpPool": _pool,
    "MaxPool": _pool,
    "Pad": _pad,
    "RNN": _recurrent,
    "ReduceLogSumExp": _log_sum_exp,
    "Trilu": _trilu,
}
