"""What an engine would get wrong without a word, found in an exported program."""

import re
from collections.abc import Iterator
from typing import Any

import torch

from trtcy.errors import UnsupportedError
from trtcy.torch import internals
from trtcy.torch._module_state import WeightTable, is_plain
from trtcy.torch.journal import Write

_RATES = ("p", "dropout", "dropout_p")
_FLAGS = ("train", "training", "use_input_stats")
_REMEDY = 'Call eval() on it, or compile with mode="eval"'


def changed(label: str, name: str) -> UnsupportedError:
    """The error for a weight or an argument that `forward` changes."""
    return UnsupportedError(
        f"the forward pass of {label} changes {name!r}, and an engine only reads its inputs"
    )


def written(label: str, write: Write) -> UnsupportedError:
    """The error for Python state that `forward` changes at every call."""
    what = "stores a tensor there" if write.escapes else "changes it"
    return UnsupportedError(
        f"the forward pass of {label} changes {write.path!r}: {write.place or 'its code'} {what}, "
        "which an engine would not do at each call. Return the value instead, pass state as an "
        "argument, or call the source for such a pass"
    )


def tagged(label: str, path: str) -> UnsupportedError:
    """The error for an attribute of a tensor that `forward` reads."""
    return UnsupportedError(
        f"the forward pass of {label} reads {path!r}, an attribute that was set on a tensor, "
        "which an export cannot see; keep it on a module instead"
    )


def check_global_hooks(label: str) -> None:
    """Refuse hooks on all modules, which torch would also run on those of its own tracer."""
    registry = torch.nn.modules.module
    for hook in (
        *registry._global_forward_pre_hooks.values(),
        *registry._global_forward_hooks.values(),
    ):
        raise UnsupportedError(
            f"{label} cannot be exported while {getattr(hook, '__qualname__', hook)} is a forward "
            "hook on all modules; register it on those that need it"
        )


def drop_unused(program: Any) -> None:
    """Remove the operators that cannot change the result, such as the draw of a layer drop."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:  # torch can forget users where a grad mode begins
            for each in node.all_input_nodes:
                each.users.setdefault(node)
        for node in reversed(module.graph.nodes):
            if isinstance(node.target, internals.OpOverload) and not node.users:
                schema = internals.schema(node.target)
                if not schema.is_mutable and (schema.returns or "tensor_metadata" in schema.name):
                    module.graph.erase_node(node)
        module.recompile()


def check_program(program: Any, label: str, weight_table: WeightTable, as_eval: bool) -> None:
    """Refuse noise, running statistics, and values that are read on the host."""
    for node in _operators(program):
        operator = node.target
        given = named_arguments(operator, node.args, node.kwargs)
        if updates_statistics(given):
            culprit = _in_training(weight_table, as_eval, "track_running_stats") or _line(node)
            raise UnsupportedError(
                f"{culprit} of {label} is a batch norm in training mode, which updates its "
                f"statistics. {_REMEDY}"
            )
        if is_random(operator, given):
            if not _is_dropout(operator, given):
                raise UnsupportedError(
                    f"{_line(node)} of {label} is random ({operator}), and TensorRT would give "
                    "the same noise on every call; pass the noise as an argument"
                )
            culprit = _in_training(weight_table, as_eval, "p", "dropout") or _line(node)
            raise UnsupportedError(f"{culprit} of {label} has active dropout. {_REMEDY}")
        if torch.Tag.data_dependent_output in operator.tags:
            raise UnsupportedError(
                f"{_line(node)} of {label} reads a tensor's value on the host ({operator})"
            )


def check_constants(program: Any, label: str, tensors: list[tuple[str, Any]]) -> None:
    """Refuse an export that has the memory of one of these tensors as a constant."""
    names = {_storage(tensor): name for name, tensor in tensors}
    for constant in filter(torch.is_tensor, program.constants.values()):
        if constant.numel() and (name := names.get(_storage(constant))):
            raise UnsupportedError(
                f"{label} reaches {name} by a way that cannot be followed, as through a cache or "
                "TorchScript, so an engine would miss its updates; read it as a module's attribute"
            )


def named_arguments(operator: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """All those of a call of an operator, with the defaults."""
    given = {each.name: each.default_value for each in internals.schema(operator).arguments}
    return given | dict(zip(given, args, strict=False)) | dict(kwargs)


def updates_statistics(given: dict[str, Any]) -> bool:
    """Whether these are the arguments of a norm that writes its running statistics."""
    return bool(_training_flag(given)) and given.get("running_mean") is not None


def is_random(operator: Any, given: dict[str, Any]) -> bool:
    """Whether an operator draws from a generator when it has these arguments."""
    if torch.Tag.nondeterministic_seeded not in operator.tags or _training_flag(given) is False:
        return False
    return not _is_dropout(operator, given) or any(given.get(name) for name in _RATES)


def _operators(program: Any) -> Iterator[Any]:
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if isinstance(node.target, internals.OpOverload):
                yield node


def _training_flag(given: dict[str, Any]) -> Any:
    return next((given[name] for name in _FLAGS if name in given), None)


def _is_dropout(operator: Any, given: dict[str, Any]) -> bool:
    return "dropout" in operator.name() or bool(given.keys() & {"dropout", "dropout_p"})


def _in_training(weight_table: WeightTable, as_eval: bool, *switches: str) -> str | None:
    """The first submodule in training mode that has one of these attributes turned on."""
    for name, module in () if as_eval else weight_table.modules:
        values = [vars(module).get(switch) for switch in switches]
        if module.training and any(isinstance(each, int | float) and each for each in values):
            return f"{name!r} ({type(module).__name__})" if name else "the whole"
    return None


def _line(node: Any) -> str:
    """The innermost line of source that made a node."""
    places = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return "line {1} in {0}".format(*places[-1]) if places else "an operator"


def _storage(tensor: Any) -> int:
    is_dense = is_plain(tensor) and tensor.layout == torch.strided
    return int(tensor.untyped_storage().data_ptr()) if is_dense else -id(tensor)
