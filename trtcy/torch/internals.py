"""The private names of torch and its exporter that this package uses. Check each at a new version.

They hold for torch 2.11 to 2.14.
"""

import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch._dynamo import config as dynamo_config
from torch._dynamo.backends import registry
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree
from torch.utils._contextlib import context_decorator
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as disable_dispatch_modes
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

__all__ = [
    "FakeTensor",
    "TorchDispatchMode",
    "context_decorator",
    "disable_dispatch_modes",
    "pytree",
    "unset_fake_temporarily",
]

LIBRARY = torch._C.__file__  # through which the stable C interface is found
DisableTorchFunction = torch._C.DisableTorchFunction
OpOverload = torch._ops.OpOverload
HigherOrderOperator = torch._ops.HigherOrderOperator
log_usage = torch._C._log_api_usage_once
enter_autocast, exit_autocast = torch.amp._enter_autocast, torch.amp._exit_autocast
fp32_precision = torch._C._get_fp32_precision_getter
copy_each = torch._foreach_copy_  # in one launch
is_all_true = torch._is_all_true
EXPORTER_LOGGERS = (
    "torch.onnx._internal.exporter._registration",
    "onnxscript.optimizer._constant_folding",
    "onnx_ir.passes.common.initializer_deduplication",
)

# The attributes of a module:
CHILDREN = "_modules"
WEIGHT_TABLES = ("_parameters", "_buffers")
FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
STATE_DICT_SETTINGS = ("_non_persistent_buffers_set", "_load_state_dict_post_hooks")

implementation_address = operator.attrgetter("_cdata")  # of a tensor's c10::TensorImpl
write_count = operator.attrgetter("_version")  # of a tensor
schema = operator.attrgetter("_schema")  # of an `OpOverload`


def operator_name(target: Any) -> str:
    """Without its namespace and overload; empty for a node's target that is no operator."""
    return getattr(target, "_opname", "")


def leaves_with_paths(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """Unlike pytree, it also takes a class that is registered without keys, as in diffusers."""
    if (node := pytree.SUPPORTED_NODES.get(pytree._get_node_type(tree))) is None:
        yield path, tree
        return
    if node.flatten_with_keys_fn:
        children = node.flatten_with_keys_fn(tree)[0]
    else:
        children = [(pytree.SequenceKey(at), x) for at, x in enumerate(node.flatten_fn(tree)[0])]
    for key, child in children:
        yield from leaves_with_paths(child, (*path, key))


def is_in_forward_ad() -> bool:
    """Whether forward-mode differentiation is under way."""
    return bool(forward_ad._current_level >= 0)


def register_backend(name: str, backend: Any) -> None:
    """Unless Dynamo knows the name from an entry point, as it then registers that itself."""
    if name not in registry._BACKENDS:
        registry.register_backend(backend, name)


def guarding_hooks() -> Any:
    """A context in which Dynamo notices a hook that is added after its trace."""
    return dynamo_config.patch(skip_nnmodule_hook_guards=False)


def without_fx_wrappers() -> Any:
    """A context in which a trace leaves in place the globals that were given to `torch.fx.wrap`.

    Their wrappers would fail the guards. They act only on proxies, and an export passes none.
    """
    return mock.patch("torch.fx._symbolic_trace._patch_wrapped_functions", lambda patcher: None)


def with_sound_rules() -> Any:
    """A context without the rewrites of the ONNX exporter that are wrong or slow."""
    from onnxscript import rewriter
    from onnxscript.rewriter.rules import common
    from onnxscript.rewriter.rules.common import _no_op

    def exact(operation: Any, neutral: int) -> Any:
        constant = rewriter.pattern.Constant(neutral, rel_tol=0, abs_tol=0)
        return rewriter.RewriteRule(lambda op, x: operation(x, constant), _no_op.identity)

    unsound = {
        *_no_op.rules,  # match `x + 0` within a tolerance, and so drop an epsilon of 1e-8
        *common._broadcast_to_matmul.rules,  # take any reshapes around a product for a broadcast
        *common._fuse_relus_clips.rules,  # miss bounds that cross
        *common._min_max_to_clip.rules,  # miss bounds that add axes
        common.no_op_static_scatter_nd_rule,  # takes a sum into every row for a copy
        common.slice_split_rule,  # tries each pair of a graph's slices
    }
    rules = [*exact(operator.add, 0).commute(), *exact(operator.mul, 1).commute()]
    rules += exact(operator.sub, 0), exact(operator.truediv, 1)
    rules += _no_op.dropout_zero_rule, _no_op.dropout_inference_rule
    rules += [each for each in rewriter._DEFAULT_REWRITE_RULES if each not in unsound]
    return mock.patch.object(rewriter, "_DEFAULT_REWRITE_RULES", rules)


def decomposing(stock: set[Any], own: Mapping[Any, Any]) -> Any:
    """A context in which the ONNX exporter decomposes these operators, by torch's rule or ours."""
    from torch.onnx._internal.exporter import _decomp

    table = _decomp.create_onnx_friendly_decomposition_table
    return mock.patch.object(
        _decomp, table.__name__, lambda translated: table(translated - stock) | dict(own)
    )


def is_static_input(tensor: Any) -> bool:
    """Whether Dynamo expects a tensor to keep its address, as it does a module's buffer."""
    return bool(getattr(tensor, "_dynamo_static_input_type", None))


def _recorded(function: Any) -> Any:
    """A step of `sympy_interp` that adds a call of `function` to the graph of a proxy."""
    return staticmethod(lambda x, dtype: x.tracer.create_proxy("call_function", function, (x,), {}))


class _ProxyAnalysis(PythonReferenceAnalysis):  # type: ignore[misc]
    """With the steps through floats, as in `math.ceil(length / 2)`, which torch's own lacks."""

    int_truediv = truediv = operator.truediv
    to_dtype, round_to_int = _recorded(torch.sym_float), _recorded(round)
    ceil_to_int, floor_to_int = _recorded(math.ceil), _recorded(math.floor)
    trunc_to_int = _recorded(math.trunc)


def evaluate(expression: Any, symbols: Mapping[Any, Any]) -> Any:
    """A symbolic size, computed from a `torch.fx.Proxy` for each of its symbols."""
    return sympy_interp(_ProxyAnalysis, dict(symbols), expression)
