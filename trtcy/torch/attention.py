"""Attention in the form that TensorRT fuses into one kernel."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

_STOCK = functional.multi_head_attention_forward


class LeanAttention(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Traces `nn.MultiheadAttention` with the batch first, and so without most of its copies.

    Any mode also keeps torch's transformer layers off their fused operators, which ONNX lacks.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is _STOCK:
            call = inspect.signature(_STOCK).bind(*args, **kwargs or {})
            call.apply_defaults()
            if _is_ordinary(**call.arguments):
                return _multi_head(**call.arguments), None
        return function(*args, **kwargs or {})


def _is_ordinary(query: Any, need_weights: bool, add_zero_attn: bool, **given: Any) -> bool:
    has_extras = any(given[name] is not None for name in ("bias_k", "static_k", "static_v"))
    lacks_mask = given["is_causal"] and given["attn_mask"] is None  # torch has the error for that
    return query.ndim == 3 and not (need_weights or add_zero_attn or has_extras or lacks_mask)


def _multi_head(query: Any, key: Any, value: Any, num_heads: int, **given: Any) -> Any:
    packed, bias = given["in_proj_weight"], given["in_proj_bias"]
    if query is key is value and packed is not None:
        projected = functional.linear(query.transpose(0, 1), packed, bias).chunk(3, -1)
    else:
        separate = [given[f"{name}_proj_weight"] for name in "qkv"]
        weights = separate if packed is None else packed.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        inputs = [each.transpose(0, 1) for each in (query, key, value)]
        projected = map(functional.linear, inputs, weights, biases)
    q, k, v = (each.unflatten(-1, (num_heads, -1)).transpose(1, 2) for each in projected)

    mask, padding = (_additive(given[name], q) for name in ("attn_mask", "key_padding_mask"))
    causal = given["is_causal"] and padding is None  # a hint, which torch takes only then
    if mask is not None and mask.ndim == 3:
        mask = mask.unflatten(0, (-1, num_heads))
    if padding is not None:
        mask = padding[:, None, None] if mask is None else mask + padding[:, None, None]
    rate = given["dropout_p"] if given["training"] else 0.0
    heads = functional.scaled_dot_product_attention(q, k, v, None if causal else mask, rate, causal)
    joined = heads.transpose(1, 2).flatten(2)
    mixed = functional.linear(joined, given["out_proj_weight"], given["out_proj_bias"])
    return mixed.transpose(0, 1)


def _additive(mask: Any, like: Any) -> Any:
    if mask is None or mask.is_floating_point():
        return mask
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)


def scaled_dot_product(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """torch's `scaled_dot_product_attention` in ONNX: two products around a softmax."""
    import onnx_ir
    from onnxscript import opset18 as op

    def constant(number: float) -> Any:
        return op.Constant(value=onnx_ir.tensor(number, dtype=query.dtype))

    def size(tensor: Any, axis: int) -> Any:
        return op.Gather(op.Shape(tensor), op.Constant(value_int=axis))

    def indices(count: Any) -> Any:
        return op.Range(op.Constant(value_int=0), count, op.Constant(value_int=1))

    if scale is None and not isinstance(query.shape[-1], int):
        width = op.Cast(size(query, -1), to=onnx_ir.DataType.FLOAT)
        factor = op.Cast(op.Reciprocal(op.Sqrt(width)), to=query.dtype)
    else:
        factor = constant(query.shape[-1] ** -0.5 if scale is None else scale)
    rank = len(key.shape)
    if enable_gqa:
        heads = query.shape[-3]
        key, value = (
            op.Gather(each, [head * each.shape[-3] // heads for head in range(heads)], axis=-3)
            for each in (key, value)
        )
    # Scaling first keeps the product within the range of float16.
    flipped = op.Transpose(key, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores, sees_any = op.MatMul(op.Mul(query, factor), flipped), None
    if is_causal:
        rows, columns = op.Unsqueeze(indices(size(query, -2)), [1]), indices(size(key, -2))
        bias = op.Where(op.GreaterOrEqual(rows, columns), constant(0), constant(-math.inf))
        scores = op.Add(scores, bias)
    if attn_mask is not None:
        if attn_mask.dtype == onnx_ir.DataType.BOOL:
            bias = op.Where(attn_mask, constant(0), constant(-math.inf))
        else:
            bias = op.Cast(attn_mask, to=query.dtype)
        scores = op.Add(scores, bias)
        sees_any = op.Greater(op.ReduceMax(bias, [-1]), constant(-math.inf))
    result = op.MatMul(op.Softmax(scores, axis=-1), value)
    # torch gives zeros, not NaN, for a row that is masked whole.
    return result if sees_any is None else op.Where(sees_any, result, constant(0))
