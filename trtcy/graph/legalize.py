"""Gives a model the form in which TensorRT computes what ONNX means, or refuses it."""

from collections.abc import Mapping
from typing import NamedTuple

import onnx
import onnx_ir as ir

from trtcy.errors import BuildError, UnsupportedError
from trtcy.graph import (
    analysis,
    caches,
    channels,
    depthwise,
    float64,
    functions,
    groups,
    indices,
    lowerings,
    operators,
    repairs,
    softmax_guards,
    tf32,
)
from trtcy.graph.optimizations import optimize
from trtcy.graph.precision import lower
from trtcy.graph.reading import NOT_NAMES, encode, external_extent, external_tensors
from trtcy.graph.replacement import replace
from trtcy.graph.rewrites import REWRITES
from trtcy.profiles import SIZE_LIMIT
from trtcy.values import NO_WORKAROUNDS, Workarounds, echo_name


class Legalized(NamedTuple):
    """A serialized model, and the size of the table that each input of indices looks into."""

    data: bytes
    index_limits: dict[str, int]


def legalize(
    proto: onnx.ModelProto,
    ranks: Mapping[str, int],
    label: str,
    precision: str | None = None,
    workarounds: Workarounds = NO_WORKAROUNDS,
) -> Legalized:
    """`ranks` serves the inputs whose rank the model does not give. Changes `proto`."""
    proto = functions.inline(proto, label)
    for tensor in external_tensors(proto):
        if all(entry.key != "length" for entry in tensor.external_data):  # it would read to the end
            tensor.external_data.add(key="length", value=str(external_extent(tensor, label)[2]))
    _declare_inputs(proto.graph, ranks, label)
    try:
        model, index_limits = _rewrite(ir.from_proto(proto), label, precision)
        if workarounds.optimize:
            optimize(model, label)
        if workarounds.equalize_filters:
            depthwise.equalize_filters(model, label)
        if workarounds.widen_groups:
            groups.widen_groups(model, label, workarounds.keep_weights)
        if workarounds.split:
            tf32.split_products(model, workarounds.split, workarounds.largest_shapes, label)
        if workarounds.state_channels:
            channels.state_channels(model, label)
        repairs.apply(model, workarounds.repair)
        caches.lower_scatters(model, label)
        return Legalized(encode(ir.to_proto(model), label), index_limits)
    except (ir.serde.SerdeError, TypeError, ValueError, LookupError, AttributeError) as error:
        while error.__cause__ is not None:
            error = error.__cause__
        raise BuildError(f"{label} is malformed: {error}") from None


def _rewrite(model: ir.Model, label: str, precision: str | None) -> tuple[ir.Model, dict[str, int]]:
    model.graph.sort()
    _refuse_long_dimensions(model, label)
    analysis.infer_types(model)
    lowerings.lower_operators(model, label)
    model = operators.write_out(model, label)
    operators.refuse_misread(model, label)
    if precision is None:
        float64.refuse_losses(model, label)
    index_limits = indices.limits(model.graph)
    indices.guard(model, label)
    for node in list(model.graph.all_nodes()):
        if rewrite := REWRITES.get(analysis.operator(node) or ""):
            replace(node, rewrite, model, label)
    # Also for "fp32", with which a refit looks for the constants of an engine in any precision.
    softmax_guards.move_guards(model, label, expects_casts=precision is not None)
    if precision in ("fp16", "bf16"):
        lower(model, precision)
    lowerings.lower_integers(model, label)
    return model, index_limits


def _declare_inputs(graph: onnx.GraphProto, ranks: Mapping[str, int], label: str) -> None:
    """Give each input a rank, only true names for its dimensions, and no output of its name."""
    weights = {tensor.name for tensor in graph.initializer}
    outputs = {value.name: value for value in graph.output}
    for value in graph.input:
        if value.name in weights:
            continue
        if (output := outputs.get(value.name)) is not None:
            output.name = echo_name(value.name)
            graph.node.append(onnx.helper.make_node("Identity", [value.name], [output.name]))
        tensor_type = value.type.tensor_type
        for dim in tensor_type.shape.dim:
            if dim.dim_param in NOT_NAMES:
                dim.ClearField("dim_param")
        if not tensor_type.HasField("shape"):  # TensorRT would make it a scalar
            if value.name not in ranks:
                raise BuildError(
                    f"input {value.name!r} of {label} has no rank; give trtcy.build its shape"
                )
            tensor_type.shape.SetInParent()
            for _ in range(ranks[value.name]):
                tensor_type.shape.dim.add()


def _refuse_long_dimensions(model: ir.Model, label: str) -> None:
    weights = (each for graph in model.graphs() for each in graph.initializers.values())
    for value in (*model.graph.inputs, *weights):
        if (size := max(analysis.static_shape(value), default=0)) > SIZE_LIMIT:
            raise UnsupportedError(
                f"{value.name!r} of {label} has a dimension of {size:,}, past TensorRT's limit of "
                f"{SIZE_LIMIT:,}; split the tensor, or give it more axes"
            )
