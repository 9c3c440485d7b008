"""What an engine would get wrong without a word, found in an exported program."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from trtcy.errors import UnsupportedError
from trtcy.torch._census import Census

_RATES = ("p", "dropout", "dropout_p")
_FLAGS = ("train", "training", "use_input_stats")
_REMEDY = 'Call eval() on it, or compile with mode="eval"'


class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees what an exported program no longer shows: writes to `.data`, and stray parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.trainable: set[int] = set()  # the storages of real tensors that the trace met

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__:
            return args[0].copy_(args[1])
        for leaf in pytree.tree_leaves((args, kwargs)):
            is_real = torch.is_tensor(leaf) and not isinstance(leaf, FakeTensor)
            if is_real and (isinstance(leaf, torch.nn.Parameter) or leaf.requires_grad):
                self.trainable.add(_storage(leaf))
        return function(*args, **kwargs or {})


def changed(label: str, name: str) -> UnsupportedError:
    """The error for a weight or an argument that `forward` changes."""
    return UnsupportedError(
        f"the forward pass of {label} changes {name!r}, and an engine only reads its inputs"
    )


def check_program(program: Any, label: str, census: Census, as_eval: bool, watch: Watch) -> None:
    """Refuse noise, running statistics, values read on the host, and weights held on the side."""
    for node in _operators(program):
        operator = node.target
        given = _arguments(node)
        flag = next((given[name] for name in _FLAGS if name in given), None)
        if flag and given.get("running_mean") is not None:
            culprit = _in_training(census, as_eval, "track_running_stats") or _line(node)
            raise UnsupportedError(
                f"{culprit} of {label} is a batch norm in training mode, which updates its "
                f"statistics. {_REMEDY}"
            )
        if torch.Tag.nondeterministic_seeded in operator.tags and flag is not False:
            is_dropout = "dropout" in operator.name() or given.keys() & {"dropout", "dropout_p"}
            if not is_dropout:
                raise UnsupportedError(
                    f"{_line(node)} of {label} is random ({operator}), and TensorRT would give "
                    "the same noise on every call; pass the noise as an argument"
                )
            if any(given.get(name) for name in _RATES):
                culprit = _in_training(census, as_eval, "p", "dropout") or _line(node)
                raise UnsupportedError(f"{culprit} of {label} has active dropout. {_REMEDY}")
        if torch.Tag.data_dependent_output in operator.tags:
            raise UnsupportedError(
                f"{_line(node)} of {label} reads a tensor's value on the host ({operator})"
            )
    weights = {_storage(table[key]): name for name, table, key in census.slots()}
    for constant in filter(torch.is_tensor, program.constants.values()):
        name = weights.get(_storage(constant)) if constant.numel() else None
        if name or (constant.numel() and _storage(constant) in watch.trainable):
            what = repr(name) if name else f"a trainable tensor of shape {tuple(constant.shape)}"
            raise UnsupportedError(
                f"{label} reaches {what} other than as a registered parameter or buffer, as "
                "through a plain list or attribute, so an engine would miss its updates"
            )


def _operators(program: Any) -> Iterator[Any]:
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if isinstance(node.target, torch._ops.OpOverload):
                yield node


def _arguments(node: Any) -> dict[str, Any]:
    declared = node.target._schema.arguments
    given = {each.name: each.default_value for each in declared}
    return given | dict(zip(given, node.args, strict=False)) | dict(node.kwargs)


def _in_training(census: Census, as_eval: bool, *switches: str) -> str | None:
    """The first submodule in training mode that has one of these attributes turned on."""
    for name, module in () if as_eval else census.modules:
        values = [vars(module).get(switch) for switch in switches]
        if module.training and any(isinstance(each, int | float) and each for each in values):
            return f"{name!r} ({type(module).__name__})" if name else "the whole"
    return None


def _line(node: Any) -> str:
    """The innermost line of source that made a node."""
    places = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return "line {1} in {0}".format(*places[-1]) if places else "an operator"


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())
