"""Exports a module's forward pass as a function of its inputs and of all its weights."""

import contextlib
import os
import threading
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from trtcy import forking
from trtcy.errors import Error, UnsupportedError
from trtcy.torch import refusals
from trtcy.torch._census import Census
from trtcy.torch.arguments import CONSTANTS, Arguments
from trtcy.torch.attention import LeanAttention
from trtcy.torch.dense import SplitProducts

_turn = threading.RLock()
_FAKES = (FakeTensor, torch.SymInt)


@dataclass(frozen=True)
class Request:
    """What an export is made for, apart from the sizes of the inputs."""

    census: Census
    arguments: Arguments
    weights: list[Any]
    device: Any
    autocast: Any  # a dtype, or None
    as_eval: bool
    frozen: bool

    @property
    def label(self) -> str:
        """What to call the module in a message."""
        return type(self.arguments.module).__name__

    def names(self) -> list[str]:
        """Of the inputs, then of the weights."""
        return self.arguments.names() + [f"self.{name}" for name, *_ in self.census.slots()]


@dataclass(frozen=True)
class Result:
    """What `forward` returns, around its tensors."""

    structure: Any
    leaves: list[Any]  # the constants, and `...` for each tensor

    def __call__(self, tensors: list[Any]) -> Any:
        """The result that holds a model's outputs."""
        if self.structure.num_nodes == 1:
            return tensors[0]
        rest = iter(tensors)
        return self.structure.unflatten([next(rest) if at is ... else at for at in self.leaves])


def trace(
    request: Request, shapes: Sequence[Sequence[int]], dims: Sequence[dict[int, Any]]
) -> tuple[Any, Result]:
    """The `ExportedProgram` for inputs of these shapes, with these dynamic dimensions."""
    results, watch = [], refusals.Watch()

    class Function(torch.nn.Module):  # type: ignore[misc]
        def forward(self, tensors: list[Any]) -> list[Any]:
            live = () if request.frozen else tensors[len(shapes) :]
            with watch, SplitProducts(request.device, live), LeanAttention():
                leaves, structure = pytree.tree_flatten_with_path(_run(request, tensors))
            results.append(Result(structure, [_constant(request, *leaf) for leaf in leaves]))
            return [leaf for _, leaf in leaves if isinstance(leaf, torch.Tensor)]

    dynamic = [each or None for each in dims] + [None] * len(request.weights)
    with exporting():
        pairs = zip(request.arguments.tensors, shapes, strict=True)
        examples = [tensor.new_empty(shape) for tensor, shape in pairs]
        examples += [weight.detach() for weight in request.weights]
        try:
            program = torch.export.export(
                Function(), (examples,), dynamic_shapes=(dynamic,), strict=False
            )
        except Error:
            raise
        except Exception as error:
            raise UnsupportedError(
                f"cannot export {_place(request, error)}: {first_lines(error)}"
            ) from error
    refusals.check_program(program, request.label, request.census, request.as_eval, watch)
    return program, results[0]


def _after_fork() -> None:
    global _turn
    _turn = forking.lock_for_child(_turn, "an export by torch")


os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Alone, as torch traces one graph at a time, and without the caller's modes.

    The caller's autocast would apply again each time that torch retraces a graph.
    """
    with _turn, torch.inference_mode(False), torch.no_grad(), contextlib.ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextlib.contextmanager
def evaluating(modules: Iterable[Any]) -> Iterator[None]:
    """Take modules out of training mode for a while."""
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def first_lines(error: BaseException) -> str:
    """torch's errors go on for pages; the whole one stays attached as the cause."""
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:600]


def _run(request: Request, tensors: list[Any]) -> Any:
    """Call the module on fake tensors, and leave none of them in it."""
    count = len(request.arguments.tensors)
    args, kwargs = request.arguments.with_tensors(tensors[:count])
    slots = request.census.slots()
    modules = [module for _, module in request.census.modules]
    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(_free_of_fakes(vars(module)))
        stack.enter_context(evaluating(modules if request.as_eval else ()))
        if request.autocast is not None:
            stack.enter_context(
                torch.autocast(request.device.type, request.autocast, cache_enabled=False)
            )
        for (_, table, key), weight in zip(slots, tensors[count:], strict=True):
            table[key] = weight
        result = request.arguments.module(*args, **kwargs)
        for (name, table, key), weight in zip(slots, tensors[count:], strict=True):
            if table.get(key) is not weight:
                raise refusals.changed(request.label, f"self.{name}")
        return result


@contextlib.contextmanager
def _free_of_fakes(state: dict[str, Any]) -> Iterator[None]:
    """Put a module's weights back, and all its attributes if the trace left a fake in one.

    Other changes stay, as after any call: one may be the note that a hook is installed.
    """
    weights = [(state[name], dict(state[name])) for name in ("_parameters", "_buffers")]
    before = dict(state)
    try:
        yield
    finally:
        changed = [value for name, value in state.items() if value is not before.get(name)]
        changed += [table[key] for table, old in weights for key in table.keys() - old.keys()]
        spoiled = any(isinstance(leaf, _FAKES) for leaf in pytree.tree_leaves(changed))
        for table, old in [*weights, (state, before)] if spoiled else weights:
            table.update(old)
            for key in table.keys() - old.keys() if spoiled else ():
                del table[key]


def _constant(request: Request, path: tuple[Any, ...], leaf: Any) -> Any:
    """A leaf of the result, or `...` for a tensor."""
    subject = f"result{pytree.keystr(path)} of {request.label}"
    if isinstance(leaf, torch.Tensor):
        if leaf.device != request.device:
            raise UnsupportedError(f"{subject} is on {leaf.device}, not on {request.device}")
        return ...
    if not isinstance(leaf, CONSTANTS):
        raise UnsupportedError(
            f"{subject} is a {type(leaf).__name__}, which an engine cannot give. Leave it out "
            "(use_cache=False does that for a key-value cache), or register its class with "
            "torch.export.register_dataclass"
        )
    return leaf


def _place(request: Request, error: Exception) -> str:
    """The innermost submodule that an error passed through."""
    names = {id(module): name for name, module in request.census.modules}
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    inner = [names[id(owner)] for owner in owners if names.get(id(owner))]
    return f"{inner[-1]!r} of {request.label}" if inner else request.label
