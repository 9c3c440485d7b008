"""A call's arguments, as the tensors that an engine takes and the rest, which it bakes in."""

import inspect
from collections import UserDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from trtcy.errors import ArgumentError
from trtcy.torch import channels_last
from trtcy.torch._module_state import is_plain, require_plain
from trtcy.torch.constants import CONSTANTS
from trtcy.torch.internals import leaves_with_paths, pytree

Tensor = torch.Tensor
_LEAVES = (Tensor, *CONSTANTS)


class ForeignArgument(ArgumentError):
    """An argument is of a kind that an export cannot take."""


class _Unpacked(dict[Any, Any]):
    """The data of a `UserDict` such as a `BatchEncoding`, which pytree does not know."""

    kind: Any

    @staticmethod
    def of(value: UserDict[Any, Any]) -> "_Unpacked":
        unpacked = _Unpacked(_unpack(value.data))
        unpacked.kind = type(value)
        return unpacked

    @staticmethod
    def pack(values: Any, context: Any) -> Any:
        """It gets no other attribute, so a trace that needs one fails and cannot bake it in."""
        kind, keys = context
        packed = object.__new__(kind)
        packed.data = dict(zip(keys, values, strict=True))
        return packed


pytree.register_pytree_node(
    _Unpacked,
    lambda data: (list(data.values()), (data.kind, list(data))),
    _Unpacked.pack,
    flatten_with_keys_fn=lambda data: (
        [(pytree.MappingKey(key), value) for key, value in data.items()],
        (data.kind, list(data)),
    ),
)


class Arguments:
    """The arguments of one call of `function`. Keywords count in the alphabet's order."""

    __slots__ = ("args", "floats", "function", "kwargs", "leaves", "structure", "tensors")

    def __init__(
        self, function: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.function, self.args = function, args  # the former is asked only for the names
        self.kwargs = kwargs = dict(sorted(kwargs.items())) if len(kwargs) > 1 else kwargs
        self.leaves: Sequence[Any] = (*args, *kwargs.values()) if kwargs else args
        self.structure: Hashable = tuple(kwargs)
        for leaf in self.leaves:
            if not isinstance(leaf, _LEAVES):  # pytree is slow, so flat calls do without it
                self.leaves, structure = self.flatten((args, kwargs))
                self.structure = repr(structure)
                break
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        self.floats: Sequence[float] = ()
        if len(self.tensors) < len(self.leaves):
            self.floats = [leaf for leaf in self.leaves if isinstance(leaf, float)]

    @staticmethod
    def flatten(tree: Any) -> tuple[list[Any], Any]:
        """As `pytree.tree_flatten`, but it also looks into a `UserDict`."""
        leaves, structure = pytree.tree_flatten(tree)
        if any(isinstance(leaf, UserDict) for leaf in leaves):
            leaves, structure = pytree.tree_flatten(_unpack(tree))
        return leaves, structure

    def key(self) -> Hashable:
        """Equal for the calls that differ only in floats, and in tensors' sizes and values."""
        key: list[Any] = [self.structure]
        for leaf in self.leaves:
            if isinstance(leaf, Tensor) and is_plain(leaf) and not leaf.is_nested:
                is_nhwc = (rank := leaf.ndim) == 4 and channels_last.holds(leaf)
                key.append((leaf.dtype, leaf.get_device(), rank, is_nhwc))
            elif isinstance(leaf, float):
                key.append(type(leaf))
            elif isinstance(leaf, CONSTANTS):
                key.append((type(leaf), repr(leaf)))
            else:
                self._refuse(leaf, _name(self._paths()[len(key) - 1]))
        return tuple(key)

    def names(self) -> list[str]:
        """The name of each tensor, such as `x` or `batch['ids']`."""
        return [_name(path) for path in self._tensor_paths()]

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        """Each argument of a call like this one, with its name."""
        return [*zip(self._positional_names(len(args)), args, strict=True), *kwargs.items()]

    def replaced(self, tensors: Sequence[Any], number: Callable[[float, str], Any]) -> Any:
        """The positional and the keyword arguments, around other tensors and floats."""
        others, leaves = iter(tensors), []
        for path, leaf in zip(self._paths(), self.leaves, strict=True):
            leaf = next(others) if isinstance(leaf, Tensor) else leaf
            leaves.append(number(leaf, _name(path)) if isinstance(leaf, float) else leaf)
        return self.flatten((self.args, self.kwargs))[1].unflatten(leaves)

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
        parameters = inspect.signature(self.function()).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        return names[:count] + [f"args[{index}]" for index in range(len(names), count)]

    def _paths(self) -> list[tuple[Any, ...]]:
        """For each leaf, its argument's name and the steps into that."""
        return [
            (name, *steps)
            for name, value in self.named(self.args, self.kwargs)
            for steps, _ in leaves_with_paths(_unpack(value))
        ]

    def _tensor_paths(self) -> list[tuple[Any, ...]]:
        pairs = zip(self._paths(), self.leaves, strict=True)
        return [path for path, leaf in pairs if isinstance(leaf, Tensor)]

    def _refuse(self, leaf: Any, name: str) -> None:
        if isinstance(leaf, Tensor):
            require_plain(leaf, f"argument {name!r}")
        kind = "nested tensor" if isinstance(leaf, Tensor) else type(leaf).__name__
        raise ForeignArgument(
            f"argument {name!r} is a {kind}; a compiled module takes tensors, numbers, strings "
            "and None, and tuples, lists and dicts of them"
        )


def _unpack(tree: Any) -> Any:
    return pytree.tree_map_only(UserDict, _Unpacked.of, tree)


def _name(path: tuple[Any, ...]) -> str:
    return "".join(map(str, path))
