"""Rewrites or refuses the operators that TensorRT gets wrong. Like `graph`, this imports onnx.

docs/operators.md lists them, and `rewrites` has the forms that take their place.
"""

import onnx
import onnx.inliner

from trtcy.abi._library import get_library
from trtcy.builder.rewrites import REWRITES
from trtcy.builder.splice import Facts, Splice, attribute, describe, graphs, with_types
from trtcy.errors import BuildError, UnsupportedError

STANDARD_DOMAINS = ("", "ai.onnx")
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


def opset_of(model: onnx.ModelProto) -> int:
    """The version of ONNX's own operators; for any that onnx does not know yet, the next one."""
    versions = (each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS)
    return int(min(max(versions, default=0), onnx.defs.onnx_opset_version() + 1))


def mend(model: onnx.ModelProto, label: str) -> onnx.ModelProto:
    """An equal model without the faulty forms. It may be `model` itself, changed."""
    opset = opset_of(model)
    for node in _nodes(model) if opset > _PARSERS_OPSET else ():
        _require_known_attributes(node, opset, label)
    if operators := {each.op_type for each in _nodes(model) if _is_misread(each, opset)}:
        model = _write_out(model, sorted(operators), label)
    for node in (node for graph in graphs(model.graph) for node in graph.node):
        if reason := _refusal(node, opset):
            raise UnsupportedError(f"{describe(node)} of {label} {reason}")
    facts = Facts(model, opset)
    for graph in list(graphs(model.graph)):
        replaced = [_rewrite(node, facts, label) for node in graph.node]
        if any(replaced):
            kept = [new or [old] for old, new in zip(graph.node, replaced, strict=True)]
            graph.ClearField("node")
            graph.node.extend(node for nodes in kept for node in nodes)
    return model


def _nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    nodes = (node for graph in graphs(model.graph) for node in graph.node)
    return [node for node in nodes if node.domain in STANDARD_DOMAINS]


def _is_misread(node: onnx.NodeProto, opset: int) -> bool:
    """Whether the node means something that the parser does not know of."""
    if node.op_type == "Attention" and any(node.input[6:]) and attribute(node, "is_causal"):
        return True  # the mask is not aligned to the end of the cache
    if opset <= _PARSERS_OPSET or not onnx.defs.has(node.op_type, _PARSERS_OPSET):
        return False
    if node.op_type == "HammingWindow":  # whose coefficients have other defaults now
        return "alpha" in onnx.defs.get_schema(node.op_type, opset).attributes
    known = onnx.defs.get_schema(node.op_type, _PARSERS_OPSET).attributes
    defined = onnx.defs.get_schema(node.op_type, opset).attributes
    value = onnx.helper.get_attribute_value
    later = (each for each in node.attribute if each.name in defined.keys() - known.keys())
    return any(value(each) != value(defined[each.name].default_value) for each in later)


def _require_known_attributes(node: onnx.NodeProto, opset: int, label: str) -> None:
    """Only onnx can write out what the parser does not know."""
    if not onnx.defs.has(node.op_type, opset):
        return
    defined = onnx.defs.get_schema(node.op_type, opset).attributes
    for each in node.attribute:
        if each.name not in defined and not each.name.lower().startswith("trt"):
            raise UnsupportedError(
                f"{describe(node)} of {label} has the attribute {each.name!r}, which TensorRT "
                f"would ignore, and which onnx {onnx.__version__} does not know; update onnx"
            )


def _write_out(model: onnx.ModelProto, operators: list[str], label: str) -> onnx.ModelProto:
    """Replace some operators with the graphs that define them, where ONNX has such."""
    functions = [("", operator) for operator in operators]
    try:
        return onnx.inliner.inline_selected_functions(with_types(model), functions, False, True)
    except Exception as error:  # onnx's errors have no common base
        raise BuildError(f"cannot rewrite the {operators} nodes of {label}: {error}") from None


def _refusal(node: onnx.NodeProto, opset: int) -> str | None:
    if node.domain not in STANDARD_DOMAINS:
        if not onnx.defs.has(node.op_type) or node.op_type in _NAMESAKES.get(node.domain, ()):
            return None
        return f"is of the domain {node.domain!r}, but TensorRT would take it for ONNX's operator"
    if node.op_type in _RANDOM:
        return "would get the same values from TensorRT on every call; pass the noise as an input"
    if node.op_type == "RoiAlign" and get_library().line == "rtx":  # its parser would abort
        return "needs a plugin that only full TensorRT has"
    if _is_misread(node, opset):
        return f"has attributes that TensorRT would ignore; export it for opset {_PARSERS_OPSET}"
    if opset < 7 and {"broadcast", "axis"} <= {each.name for each in node.attribute}:
        return "broadcasts along an axis, which TensorRT would ignore; export it for a later opset"
    return None


def _rewrite(node: onnx.NodeProto, facts: Facts, label: str) -> list[onnx.NodeProto] | None:
    rewrite = REWRITES.get(node.op_type) if node.domain in STANDARD_DOMAINS else None
    if rewrite is None:
        return None
    try:
        results = rewrite(splice := Splice(node, facts))
        return None if results is None else splice.finish(results)
    except UnsupportedError as error:
        raise UnsupportedError(f"{describe(node)} of {label} {error}") from None
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise BuildError(f"{describe(node)} of {label} is malformed: {error}") from None
