"""Turns an exported program into ONNX, by way of the cache."""

import importlib.metadata
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import onnx
import torch
from onnx_ir.passes import PassError
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from trtcy.arrays._transfers import host_copy
from trtcy.cache import Cache, digest, entry_name
from trtcy.errors import UnsupportedError
from trtcy.torch import (
    attention,
    caches,
    channels_last,
    decompositions,
    internals,
    nans,
    precision,
    refusals,
)
from trtcy.torch.tracing import Request, Trace, exporting, first_lines

OPSET, OPSET_WITH_CACHE = 20, 24
BAKED_LIMIT = 2_000_000_000  # an ONNX message holds 2 GiB


def lower(trace: Trace, request: Request, cache: Cache) -> onnx.ModelProto:
    """The program, with those of the request's tensors that it reads, and with its `ShapeGuard`."""
    program = trace.program
    exact_head = precision.has_small_head(program, trace.tf32)
    graphs = [module.code for module in program.graph_module.modules()]
    tensors = [f"{each.dtype} {each.shape} {each.stride()}" for each in _inputs(program)]
    constants = [
        [name, str(value.dtype), value.shape, digest(host_copy(value, name).tobytes())]
        for name, value in program.constants.items()
    ]
    entry = entry_name(
        "export",
        [torch.__version__, importlib.metadata.version("onnxscript")],
        re.sub(r"index=\d+", "", "".join(graphs)),  # so that the ranks of a job share it
        [trace.names, tensors, constants, _guard(program, request), exact_head],
        [sorted(trace.nhwc_inputs), sorted(trace.nhwc_results)],
    )
    data = cache.get_or_make(entry, lambda: _convert(trace, request, exact_head))
    return onnx.load_from_string(data)


def bake(model: onnx.ModelProto, weights: Mapping[str, Any]) -> None:
    """Make constants of the inputs that `weights` names."""
    for each in [each for each in model.graph.input if each.name in weights]:
        values = host_copy(weights[each.name], each.name)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, each.name))
        model.graph.input.remove(each)


def check_bakeable(request: Request) -> None:
    """Refuse more weights than `bake` can take."""
    if (size := sum(each.nbytes for each in request.weights)) > BAKED_LIMIT:
        raise UnsupportedError(
            f'{request.label} has {size:,} bytes of weights, and weights="frozen" takes up to '
            f'{BAKED_LIMIT:,}; weights="live" has no limit'
        )


class ShapeGuard:
    """The conditions on the inputs' sizes under which a trace holds, as torch words them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._code = compile(model.doc_string, "<guard>", "eval")

    def holds(self, shapes: Sequence[Sequence[int]]) -> bool:
        """torch takes each dynamic size to be at least 2."""
        sizes = [size for shape in shapes for size in shape]
        names = {"L": {f"t{index}": size for index, size in enumerate(sizes)}}
        return bool(eval(self._code, dict(SYMPY_INTERP), names))


def _inputs(program: Any) -> list[Any]:
    """The fake tensor for each of the request's."""
    nodes = {node.name: node for node in program.graph.nodes}
    return [nodes[name].meta["val"] for name in program.graph_signature.user_inputs]


def _guard(program: Any, request: Request) -> str:
    arguments = _inputs(program)[: len(request.arguments.tensors)]
    sizes = [size for tensor in arguments for size in tensor.shape]
    for size in sizes:
        if isinstance(size, torch.SymInt):
            return size.node.shape_env.produce_guards_expression(sizes) or "True"
    return f"list(L.values()) == {sizes}"


def _convert(trace: Trace, request: Request, exact_head: bool) -> bytes:
    table: dict[Any, Any] = {
        torch.ops.aten.scaled_dot_product_attention.default: attention.scaled_dot_product
    }
    if exact_head:
        table[torch.ops.aten.linear.default] = precision.exact_linear
    if has_cache := caches.is_in(trace.program):
        table[caches.OPERATOR] = caches.in_onnx
    (returned,) = trace.program.graph.output_node().args
    dtypes = [node.meta["val"].dtype for node in returned]
    trace.program.example_inputs = None  # torch would write guards for them, in quadratic time
    try:
        with (
            exporting(),
            _quietly(),
            internals.with_sound_rules(),
            internals.decomposing(decompositions.STOCK, decompositions.own()),
        ):
            converted = torch.onnx.export(
                trace.program,
                dynamo=True,
                opset_version=OPSET_WITH_CACHE if has_cache else OPSET,
                custom_translation_table=table,
                verbose=False,
            )
    except (torch.onnx.OnnxExporterError, PassError) as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise UnsupportedError(
            f"cannot export {request.label} to ONNX: {first_lines(cause)}"
        ) from error
    names, signature = trace.names, converted.exported_program.graph_signature
    for changed in signature.user_inputs_to_mutate.values():
        raise refusals.changed(request.label, names[signature.user_inputs.index(changed)])

    nans.propagate(converted.model, request.label)
    graph = converted.model.graph
    _cast_results(graph, dtypes)
    channels_last.transpose_ends(graph, trace.nhwc_inputs, trace.nhwc_results)
    for value, name in zip(list(graph.inputs), names, strict=True):
        value.name = name
        if not value.uses():
            graph.inputs.remove(value)
    for index, value in enumerate(graph.outputs):
        value.name = f"result {index}"
    precision.note_operators(converted.model)
    model = converted.model_proto
    # These name the source's files, and would keep equal graphs from sharing a plan.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    for dim in (dim for io in model.graph.input for dim in io.type.tensor_type.shape.dim):
        if dim.dim_param.isdecimal():  # a size that the conversion has fixed
            dim.dim_value = int(dim.dim_param)
    model.doc_string = _guard(converted.exported_program, request)  # which may have grown
    return bytes(model.SerializeToString())


def _cast_results(graph: Any, dtypes: list[Any]) -> None:
    """The exporter sums 16 bits in float32, and casts the sum back only for another operator."""
    import onnx_ir as ir

    narrow = {torch.float16: ir.DataType.FLOAT16, torch.bfloat16: ir.DataType.BFLOAT16}
    for index, (value, dtype) in enumerate(zip(list(graph.outputs), dtypes, strict=True)):
        if value.dtype != (wanted := narrow.get(dtype, value.dtype)):
            result = ir.val(f"result {index}", wanted, value.shape)
            graph.append(ir.node("Cast", [value], {"to": wanted}, outputs=[result]))
            graph.outputs[index] = result


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the exporter's remarks on its own steps, and on torchvision's absence."""
    nothing = logging.Filter("none")
    with warnings.catch_warnings(action="ignore", category=FutureWarning), ExitStack() as stack:
        for logger in map(logging.getLogger, internals.EXPORTER_LOGGERS):
            logger.addFilter(nothing)
            stack.callback(logger.removeFilter, nothing)
        yield
