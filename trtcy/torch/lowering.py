"""Turns an exported program into ONNX, by way of the cache."""

import importlib.metadata
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from trtcy import dtypes
from trtcy.arrays import libraries
from trtcy.cache import Cache, digest, entry_name
from trtcy.errors import UnsupportedError
from trtcy.torch import attention, refusals
from trtcy.torch.tracing import exporting, first_lines, without_autocast

OPSET = 20
BAKED_LIMIT = 2_000_000_000  # an ONNX message holds 2 GiB


def lower(program: Any, names: Sequence[str], label: str, cache: Cache) -> onnx.ModelProto:
    """The program, with those of the inputs in `names` that it reads. See also `Guard`."""
    graphs = [module.code for module in program.graph_module.modules()]
    tensors = [f"{each.dtype} {each.shape} {each.stride()}" for each in _inputs(program)]
    constants = [
        [name, str(value.dtype), value.shape, digest(_to_numpy(value).tobytes())]
        for name, value in program.constants.items()
    ]
    entry = entry_name(
        "export",
        [
            torch.__version__,
            importlib.metadata.version("onnxscript"),
            os.environ.get("X_SDPA"),
            os.environ.get("X_LIN"),
        ],
        re.sub(r"index=\d+", "", "".join(graphs)),  # so that the ranks of a job share it
        [names, tensors, constants, _guard(program)],
    )
    return onnx.load_from_string(cache.get_or_make(entry, lambda: _convert(program, names, label)))


def bake(model: onnx.ModelProto, weights: Mapping[str, Any], label: str) -> None:
    """Make constants of the inputs that `weights` names."""
    baked = [each for each in model.graph.input if each.name in weights]
    if (size := sum(weights[each.name].nbytes for each in baked)) > BAKED_LIMIT:
        raise UnsupportedError(
            f'{label} has {size:,} bytes of weights, and weights="frozen" takes {BAKED_LIMIT:,}'
        )
    for each in baked:
        values = _to_numpy(weights[each.name])
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, each.name))
        model.graph.input.remove(each)


class Guard:
    """The conditions on the inputs' sizes under which the trace holds, as torch words them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.text = model.doc_string

    def holds(self, shapes: Sequence[Sequence[int]]) -> bool:
        """torch takes each dynamic size to be at least 2."""
        sizes = [size for shape in shapes for size in shape]
        names = {"L": {f"t{index}": size for index, size in enumerate(sizes)}}
        return bool(eval(self.text, dict(SYMPY_INTERP), names))


def _inputs(program: Any) -> list[Any]:
    """The fake tensor for each of `names`."""
    nodes = {node.name: node for node in program.graph.nodes}
    return [nodes[name].meta["val"] for name in program.graph_signature.user_inputs]


def _guard(program: Any) -> str:
    """An expression over the sizes, up to the last tensor with a dynamic one."""
    shapes = [each.shape for each in _inputs(program)]
    while shapes and not any(isinstance(size, torch.SymInt) for size in shapes[-1]):
        shapes.pop()
    sizes = [size for shape in shapes for size in shape]
    symbols = [size for size in sizes if isinstance(size, torch.SymInt)]
    return (symbols and symbols[0].node.shape_env.produce_guards_expression(sizes)) or "True"


def _linear(input, weight, bias=None):
    from onnxscript import opset18 as op

    if os.environ["X_LIN"] == "conv":
        flat = op.Transpose(op.Reshape(input, [1, -1, 1, weight.shape[1]]), perm=[0, 3, 1, 2])
        y = op.Transpose(
            op.Conv(flat, op.Reshape(weight, [*weight.shape, 1, 1]), bias), perm=[0, 2, 3, 1]
        )
        return op.Reshape(
            y, op.Concat(op.Shape(input, end=-1), op.Constant(value_ints=[weight.shape[0]]), axis=0)
        )
    if os.environ["X_LIN"] == "b3":
        flat = op.Reshape(input, [1, -1, weight.shape[1]])
        y = op.Add(
            op.MatMul(flat, op.Transpose(op.Unsqueeze(weight, [0]), perm=[0, 2, 1])),
            op.Reshape(bias, [1, 1, -1]),
        )
        return op.Reshape(
            y, op.Concat(op.Shape(input, end=-1), op.Constant(value_ints=[weight.shape[0]]), axis=0)
        )
    flat = op.Reshape(input, [-1, weight.shape[1]])
    return op.Reshape(
        op.Gemm(flat, weight, bias, transB=1),
        op.Concat(op.Shape(input, end=-1), op.Constant(value_ints=[weight.shape[0]]), axis=0),
    )


def _convert(program: Any, names: Sequence[str], label: str) -> bytes:
    table = {torch.ops.aten.scaled_dot_product_attention.default: attention.scaled_dot_product}
    if os.environ.get("X_SDPA") == "stock":
        table = {}
    if os.environ.get("X_LIN"):
        table[torch.ops.aten.linear.default] = _linear
    try:
        with exporting, torch.inference_mode(False), torch.no_grad(), without_autocast():
            converted = torch.onnx.export(
                program,
                dynamo=True,
                opset_version=23
                if os.environ.get("X_SDPA") == "stock" and os.environ.get("X_23")
                else OPSET,
                custom_translation_table=table,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise UnsupportedError(f"cannot export {label} to ONNX: {first_lines(cause)}") from error
    signature = converted.exported_program.graph_signature
    for changed in signature.user_inputs_to_mutate.values():
        raise refusals.changed(label, names[signature.user_inputs.index(changed)])

    graph = converted.model.graph
    for value, name in zip(list(graph.inputs), names, strict=True):
        value.name = name
        if not value.uses():
            graph.inputs.remove(value)
    for index, value in enumerate(graph.outputs):
        value.name = f"result {index}"
    model = converted.model_proto
    # The rest names files of this machine, and would keep equal graphs from sharing a plan.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    model.doc_string = _guard(converted.exported_program)  # the conversion may have added to it
    return bytes(model.SerializeToString())


def _to_numpy(tensor: Any) -> Any:
    dtype = dtypes.named(str(tensor.dtype).removeprefix("torch."))
    return libraries.Torch().to_numpy(tensor.detach().cpu().contiguous(), dtype)
