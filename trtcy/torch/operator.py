"""A `Model` as a torch operator, which `torch.compile` keeps in its graph."""

from typing import Any

import torch

from trtcy.model._call import Caller
from trtcy.torch import internals


def traced_call(
    token: str, input_names: tuple[str, ...], arrays: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    """What `torch.compile` sees of a call; `None` leaves the call, or its error, to the model."""
    rest = input_names[len(arrays) :]
    if len(arrays) + len(named) != len(input_names) or set(named) != set(rest):
        return None
    tensors = [*arrays, *(named[name] for name in rest)]
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            return None
        if tensor.requires_grad and torch.is_grad_enabled():
            return None
    results = torch.ops.trtcy.call(token, tensors)
    return results[0] if len(results) == 1 else tuple(results)


def _call(token: str, tensors: list[Any]) -> list[Any]:
    executor = (caller := Caller.find(token)).executor
    if states := executor.in_place.values():  # an operator's result may not be its argument
        pairs = zip(executor.input_names, tensors, strict=True)
        tensors = [tensor.clone() if name in states else tensor for name, tensor in pairs]
    results = caller(*tensors)
    return list(results) if isinstance(results, tuple) else [results]


def _describe(token: str, tensors: list[Any]) -> list[Any]:
    """Fake results. A size stays symbolic where the model names the output's as an input's."""
    caller = Caller.find(token)
    dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in tensors]
    examples = [tuple(map(_example, tensor.shape)) for tensor in tensors]
    with internals.unset_fake_temporarily():
        shapes = caller.infer(examples, dtypes)
    named = {
        name: size
        for io, tensor in zip(caller.executor.inputs, tensors, strict=True)
        for name, size in zip(io.dimension_names, tensor.shape, strict=False)
        if name
    }
    result_like = next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0])
    results = []
    for io, shape in zip(caller.executor.outputs, shapes, strict=True):
        sizes = list(shape)
        for axis, size in enumerate(shape):
            name = io.dimension_names[axis] if io.dimension_names else ""
            if name in named and _example(named[name]) == size:
                sizes[axis] = named[name]
            elif io.shape is None or io.shape[axis] == -1:
                for tensor in tensors:  # torch now traces again for any other shapes
                    tuple(map(int, tensor.shape))
        results.append(result_like.new_empty(sizes, dtype=getattr(torch, io.dtype.name)))
    return results


def _example(size: Any) -> int:
    """The present value of a size, without fixing it."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


torch.library.define("trtcy::call", "(str token, Tensor[] tensors) -> Tensor[]")
torch.library.impl("trtcy::call", ("cpu", "cuda"), _call)
torch.library.register_fake("trtcy::call", _describe)
