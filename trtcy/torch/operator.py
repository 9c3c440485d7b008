"""A `Model` as a torch operator, which `torch.compile` keeps in its graph."""

from typing import Any

import torch

from trtcy.model.model import Model, find_model


def traced_call(model: Model, arrays: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """What `torch.compile` sees of a call; `None` leaves the call, or its error, to the model."""
    rest = model._input_names[len(arrays) :]
    if len(arrays) + len(named) != len(model._input_names) or set(named) != set(rest):
        return None
    tensors = [*arrays, *(named[name] for name in rest)]
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            return None
        if tensor.requires_grad and torch.is_grad_enabled():
            return None
    results = torch.ops.trtcy.call(model._token, tensors)
    return results[0] if len(results) == 1 else tuple(results)


def _call(token: str, tensors: list[Any]) -> list[Any]:
    results = find_model(token)(*tensors)
    return list(results) if isinstance(results, tuple) else [results]


def _describe(token: str, tensors: list[Any]) -> list[Any]:
    """Fake results. A size stays symbolic where the model names the output's as an input's."""
    from torch._subclasses.fake_tensor import unset_fake_temporarily

    model = find_model(token)
    dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in tensors]
    examples = [tuple(map(_example, tensor.shape)) for tensor in tensors]
    with unset_fake_temporarily():
        shapes = model._infer(examples, dtypes)
    named = {
        name: size
        for port, tensor in zip(model.inputs, tensors, strict=True)
        for name, size in zip(port.dimension_names, tensor.shape, strict=False)
        if name
    }
    lead = next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0])
    results = []
    for port, shape in zip(model.outputs, shapes, strict=True):
        sizes = list(shape)
        for axis, size in enumerate(shape):
            name = port.dimension_names[axis] if port.dimension_names else ""
            if name in named and _example(named[name]) == size:
                sizes[axis] = named[name]
            elif port.shape is None or port.shape[axis] == -1:
                for tensor in tensors:  # torch now traces again for any other shapes
                    tuple(map(int, tensor.shape))
        results.append(lead.new_empty(sizes, dtype=getattr(torch, port.dtype.name)))
    return results


def _example(size: Any) -> int:
    """The present value of a size, without fixing it."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


torch.library.define("trtcy::call", "(str token, Tensor[] tensors) -> Tensor[]")
torch.library.impl("trtcy::call", ("cpu", "cuda"), _call)
torch.library.register_fake("trtcy::call", _describe)
