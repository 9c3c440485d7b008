"""A call's arguments, as the tensors that an engine takes and the rest, which it bakes in."""

import enum
import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from trtcy.errors import ArgumentError
from trtcy.torch._census import is_plain, require_plain

Tensor = torch.Tensor
# What cannot change behind the back of an export:
CONSTANTS = (type(None), bool, int, float, str, bytes, enum.Enum, torch.dtype, torch.device)
_LEAVES = (Tensor, *CONSTANTS)


class Arguments:
    """The arguments of one call of `module`. Keywords count in the alphabet's order."""

    __slots__ = ("args", "kwargs", "leaves", "module", "structure", "tensors")

    def __init__(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module, self.args = module, args
        self.kwargs = kwargs = dict(sorted(kwargs.items())) if len(kwargs) > 1 else kwargs
        self.leaves: Sequence[Any] = (*args, *kwargs.values()) if kwargs else args
        self.structure: Hashable = tuple(kwargs)
        for leaf in self.leaves:
            if not isinstance(leaf, _LEAVES):  # pytree is slow, so flat calls do without it
                self.leaves, structure = pytree.tree_flatten((args, kwargs))
                self.structure = repr(structure)
                break
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]

    def key(self) -> Hashable:
        """Equal for the calls that differ only in their tensors' sizes and values."""
        key: list[Any] = [self.structure]
        for leaf in self.leaves:
            if isinstance(leaf, Tensor) and is_plain(leaf) and not leaf.is_nested:
                key.append((leaf.dtype, leaf.get_device(), leaf.ndim))
            elif isinstance(leaf, CONSTANTS):
                key.append((type(leaf), repr(leaf)))  # which tells 0.0 from -0.0, and equates NaNs
            else:
                self._refuse(leaf, _name(self._paths()[len(key) - 1]))
        return tuple(key)

    def names(self) -> list[str]:
        """The name of each tensor, such as `x` or `batch['ids']`."""
        return [_name(path) for path in self._tensor_paths()]

    def with_tensors(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments, around other tensors."""
        others = iter(tensors)
        args, kwargs = pytree.tree_map_only(
            Tensor, lambda _: next(others), (self.args, self.kwargs)
        )
        return args, kwargs

    def declared(self, dynamic_shapes: Mapping[str, Any] | Sequence[Any]) -> list[dict[int, Any]]:
        """Each tensor's dynamic dimensions, from the `dynamic_shapes` of `torch.export`."""
        if not isinstance(dynamic_shapes, Mapping):
            names = self._positional_names(len(dynamic_shapes))
            dynamic_shapes = dict(zip(names, dynamic_shapes, strict=False))
        found = []
        for path, tensor in zip(self._tensor_paths(), self.tensors, strict=True):
            try:
                entry = dynamic_shapes.get(path[0])
                for step in path[1:]:
                    entry = None if entry is None else step.get(entry)
                dims = entry if isinstance(entry, Mapping) else dict(enumerate(entry or ()))
                axes = range(tensor.ndim)
                found.append({axes[axis]: dim for axis, dim in dims.items() if dim is not None})
            except (LookupError, TypeError, AttributeError):
                raise ArgumentError(
                    f"dynamic_shapes does not fit argument {_name(path)!r}, which has "
                    f"{tensor.ndim} dimensions: {dynamic_shapes[path[0]]!r}"
                ) from None
        return found

    def _positional_names(self, count: int) -> list[str]:
        parameters = inspect.signature(self.module.forward).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        return names[:count] + [f"args[{index}]" for index in range(len(names), count)]

    def _paths(self) -> list[tuple[Any, ...]]:
        """For each leaf, its argument's name and the steps into that."""
        named = [*zip(self._positional_names(len(self.args)), self.args, strict=True)]
        return [
            (name, *steps)
            for name, value in [*named, *self.kwargs.items()]
            for steps, _ in pytree.tree_flatten_with_path(value)[0]
        ]

    def _tensor_paths(self) -> list[tuple[Any, ...]]:
        pairs = zip(self._paths(), self.leaves, strict=True)
        return [path for path, leaf in pairs if isinstance(leaf, Tensor)]

    def _refuse(self, leaf: Any, name: str) -> None:
        if isinstance(leaf, Tensor):
            require_plain(leaf, f"argument {name!r}")
        kind = "nested tensor" if isinstance(leaf, Tensor) else type(leaf).__name__
        raise ArgumentError(
            f"argument {name!r} is a {kind}; a compiled module takes tensors, numbers, strings "
            "and None, and tuples, lists and dicts of them"
        )


def _name(path: tuple[Any, ...]) -> str:
    return "".join(map(str, path))
