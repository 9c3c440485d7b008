"""Exports a module's forward pass as a function of its inputs and of all its weights."""

import contextlib
import gc
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from trtcy import forking
from trtcy.errors import Error, UnsupportedError
from trtcy.torch import channels_last, floats, refusals
from trtcy.torch._module_state import WeightTable
from trtcy.torch.arguments import Arguments
from trtcy.torch.attention import LeanAttention
from trtcy.torch.branches import both_branches
from trtcy.torch.constants import CONSTANTS, same
from trtcy.torch.dense import SplitProducts
from trtcy.torch.guards import Guards
from trtcy.torch.interception import Interceptor
from trtcy.torch.internals import leaves_with_paths, pytree, without_fx_wrappers
from trtcy.torch.journal import Write
from trtcy.torch.precision import StrictestSettings, Tf32
from trtcy.torch.sources import MODES, Sources
from trtcy.torch.spectral import ProductTransform
from trtcy.torch.stand_ins import FloatHistory, LiveInputs, StandIns

_TRACE_LIMIT = 8  # for one export; each but the last has found more inputs

_turn = threading.RLock()
_exporters: list[int] = []  # the thread that has the turn
_undo_in_child: list[Callable[[], None]] = []  # which that thread will not live to do


@dataclass(frozen=True)
class Request:
    """What an export is made for, apart from the sizes of the inputs."""

    source: Any
    method: Callable[..., Any] | None  # the function to call in place of the module
    label: str  # what to call it in a message
    weight_table: WeightTable
    arguments: Arguments
    weights: list[Any]
    device: Any
    autocast: Any  # a dtype, or None
    as_eval: bool
    frozen: bool
    history: FloatHistory
    run_source: Callable[[], Any]  # the call itself, in torch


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


@dataclass(frozen=True)
class Trace:
    """An `ExportedProgram`. Its inputs are the arguments, the guards' tensors and the weights."""

    program: Any
    names: list[str]  # of those inputs
    examples: list[Any]  # for those of the guards
    result: Result
    guards: Guards
    tf32: Tf32
    nhwc_inputs: frozenset[int]  # the live weights that are channels-last, among those inputs
    nhwc_results: frozenset[int]


class FirstCallWrites(Exception):
    """The forward pass changes state, as in filling a cache, but a second one would not."""

    def __init__(self, refusal: UnsupportedError) -> None:
        self.refusal = refusal


class _TraceAgain(Exception):
    """The trace has found inputs or modes that it lacked."""


class _DataDependent(Exception):
    """Carries torch's error past the exporter, which would print the whole graph with it."""


def trace(
    request: Request, shapes: Sequence[Sequence[int]], dims: Sequence[dict[int, Any]]
) -> Trace:
    """Export for inputs of these shapes, with these dynamic dimensions."""
    refusals.check_global_hooks(request.label)
    tracer = _Tracer(request)
    for _ in range(_TRACE_LIMIT):
        with contextlib.suppress(_TraceAgain):
            return tracer.export(shapes, dims)
    raise UnsupportedError(f"each forward pass of {request.label} finds other tensors in its state")


def _after_fork() -> None:
    global _turn
    _turn = forking.lock_for_child(_turn, "an export by torch")
    for undo in _undo_in_child:
        undo()


os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Alone, as torch traces one graph at a time, and without the caller's modes.

    The caller's autocast would apply again each time that torch retraces a graph.
    """
    with _turn, torch.inference_mode(False), torch.no_grad(), contextlib.ExitStack() as stack:
        _exporters.append(threading.get_ident())
        stack.callback(_exporters.pop)
        stack.enter_context(without_fx_wrappers())
        if gc.isenabled():  # a trace's many new objects would start collection after collection
            gc.disable()
            _undo_in_child.append(gc.enable)
            stack.callback(lambda: _undo_in_child.pop()())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def wait_for_exports() -> None:
    """Return once no other thread is exporting, with torch's functions patched."""
    with _turn:
        pass


def is_exporting() -> bool:
    """Whether this thread is in an export. torch's own flag is raised for every thread."""
    return bool(torch.compiler.is_exporting()) and _exporters[:1] in ([], [threading.get_ident()])


def first_lines(error: BaseException) -> str:
    """torch's errors go on for pages; the whole one stays attached as the cause."""
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:600]


class _Tracer:
    """The traces of one export, each with what the one before has found."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._inputs = LiveInputs()
        self._callers_modes = {query: query() for query in MODES}
        self._modes: set[Any] = set()  # the queries to which the trace answers True
        self._outcome: tuple[StandIns, Result, Tf32] | None = None

    def export(self, shapes: Sequence[Sequence[int]], dims: Sequence[dict[int, Any]]) -> Trace:
        request, tracer = self._request, weakref.proxy(self)  # only the collector frees a class

        class Function(torch.nn.Module):  # type: ignore[misc]
            def forward(self, tensors: list[Any]) -> list[Any]:
                return tracer._forward(tensors)  # type: ignore[no-any-return]

        with exporting(), contextlib.ExitStack() as stack:
            pairs = zip(request.arguments.tensors, shapes, strict=True)
            examples = [tensor.new_empty(shape) for tensor, shape in pairs]
            examples += (live := self._inputs.examples(request.device))
            examples += [weight.detach() for weight in request.weights]
            dynamic = [each or None for each in dims] + [None] * (len(examples) - len(dims))
            for query in self._modes:
                stack.enter_context(MODES[query]())
            try:
                program = torch.export.export(
                    Function(),
                    (examples,),
                    dynamic_shapes=(dynamic,) if dynamic else None,
                    strict=False,
                )
            except (Error, FirstCallWrites, _TraceAgain):
                raise
            except Exception as error:
                cause = error.args[0] if isinstance(error, _DataDependent) else error
                raise UnsupportedError(
                    f"cannot export {_place(request, cause)}: {first_lines(cause)}"
                ) from cause
        assert self._outcome is not None
        stand_ins, result, tf32 = self._outcome
        refusals.drop_unused(program)
        refusals.check_program(program, request.label, request.weight_table, request.as_eval)
        refusals.check_constants(program, request.label, stand_ins.unbakeable())
        names = request.arguments.names() + stand_ins.names()
        names += [f"self.{name}" for name, *_ in request.weight_table.slots()]
        weights = () if request.frozen else request.weights
        results = []
        # An export's own strides are not those that cuDNN gives.
        if any(map(channels_last.holds, request.arguments.tensors + request.weights)):
            with torch.no_grad():
                results = list(filter(torch.is_tensor, pytree.tree_leaves(request.run_source())))
        nhwc = (
            frozenset(at for at, each in enumerate(tensors, first) if channels_last.holds(each))
            for tensors, first in ((weights, len(names) - len(weights)), (results, 0))
        )
        return Trace(program, _distinct(names), live, result, stand_ins.guards(), tf32, *nhwc)

    def _forward(self, tensors: list[Any]) -> list[Any]:
        request, count = self._request, len(self._request.arguments.tensors)
        stand_ins = StandIns(
            request.weight_table, request.device, self._inputs, tensors[count:], request.history
        )
        call = request.arguments.replaced(tensors[:count], stand_ins.argument_float)
        weights = () if request.frozen else tensors[len(tensors) - len(request.weights) :]
        settings = StrictestSettings()
        with contextlib.ExitStack() as stack:
            for mode in SplitProducts(request.device, weights), LeanAttention(), ProductTransform():
                stack.enter_context(mode)
            stack.enter_context(settings)
            stack.enter_context(both_branches())
            if request.autocast is not None:
                stack.enter_context(
                    torch.autocast(request.device.type, request.autocast, cache_enabled=False)
                )
            try:
                value = self._call_without_effects(call, stand_ins)
            except (Error, FirstCallWrites, _TraceAgain):
                raise
            except Exception as error:
                self._ask_for(stand_ins.wanted(failed=True))
                if isinstance(error, GuardOnDataDependentSymNode):
                    raise _DataDependent(error) from error
                raise
        self._ask_for(stand_ins.wanted(failed=False))
        leaves = list(leaves_with_paths(value := floats.pinned(value)))
        result = Result(
            pytree.tree_structure(value), [_constant(request, *leaf) for leaf in leaves]
        )
        self._outcome = stand_ins, result, settings.allowed
        return [leaf for _, leaf in leaves if isinstance(leaf, torch.Tensor)]

    def _ask_for(self, inputs: LiveInputs | None) -> None:
        if inputs is not None:
            self._inputs = inputs
            raise _TraceAgain

    def _call_without_effects(self, call: Any, stand_ins: StandIns) -> Any:
        """The result of the forward pass, which has to leave all state as it was."""
        with self._calling(call, stand_ins) as (value, writes):
            if not writes:
                return value
            refusal = refusals.written(self._request.label, writes[0])
            # With other tensors, as it may be one of these that was stored.
            leaves, structure = self._request.arguments.flatten(call)
            other = structure.unflatten(
                [at.clone() if torch.is_tensor(at) else at for at in leaves]
            )
            try:
                with self._calling(other, stand_ins) as (_, again):
                    if again:
                        refusal = refusals.written(self._request.label, again[0])
                    else:
                        raise FirstCallWrites(refusal)
            except (FirstCallWrites, _TraceAgain):
                raise
            except Exception as error:
                raise refusal from error
            raise refusal

    @contextlib.contextmanager
    def _calling(self, call: Any, stand_ins: StandIns) -> Iterator[tuple[Any, list[Write]]]:
        """Call the source on fake tensors. What it wrote stays until the end of the block."""
        request, (args, kwargs) = self._request, call
        sources = Sources(request.label)
        interceptor = Interceptor(request.weight_table, request.as_eval, stand_ins, sources)
        recorder, given = interceptor.recorder, _contents(request, call)
        try:
            try:
                with interceptor.recording(request.source):
                    if request.method is None:
                        value = request.source(*args, **kwargs)
                    else:
                        interceptor.follow(request.method, request.method.__name__)
                        value = request.method(request.source, *args, **kwargs)
            finally:
                leaks = recorder.journal.leaks()
                if sources.refusal is not None:
                    raise sources.refusal
            if leaks:
                refusal = refusals.written(request.label, leaks[0])
                raise FirstCallWrites(refusal) if all(at.is_memo for at in leaks) else refusal
            if constants := stand_ins.written_constants():
                raise refusals.changed(request.label, constants[0])
            for name, now in _contents(request, call).items():
                if not same(now, given[name]):
                    raise refusals.changed(request.label, name)
            if tagged := recorder.tagged_tensors():
                raise refusals.tagged(request.label, tagged[0])
            wanted = {query for query in sources.modes if self._callers_modes[query]}
            if wanted - self._modes:
                self._modes |= wanted
                raise _TraceAgain
            for query in sources.modes:
                name = f"torch.{query.__name__}()"
                recorder.read_query(query, self._callers_modes[query], name)
            default = torch.get_default_dtype
            recorder.read_query(default, default(), "torch.get_default_dtype()")
            yield value, recorder.journal.writes()
        finally:
            recorder.journal.undo()


def _contents(request: Request, call: Any) -> dict[str, Any]:
    """What each argument holds, by its name."""
    flat = {name: request.arguments.flatten(each) for name, each in request.arguments.named(*call)}
    return {name: (leaves, repr(structure)) for name, (leaves, structure) in flat.items()}


def _distinct(names: list[str]) -> list[str]:
    """An argument, a global and a variable of a closure may have the same name."""
    found: dict[str, None] = {}
    for index, name in enumerate(names):
        found[f"{name} ({index})" if name in found else name] = None
    return list(found)


def _constant(request: Request, path: tuple[Any, ...], leaf: Any) -> Any:
    """A leaf of the result, or `...` for a tensor."""
    subject = f"result{pytree.keystr(path)} of {request.label}"
    if isinstance(leaf, torch.Tensor):
        if leaf.device != request.device:
            raise UnsupportedError(f"{subject} is on {leaf.device}, not on {request.device}")
        if leaf.is_complex():
            raise UnsupportedError(
                f"{subject} is complex, which TensorRT lacks; return torch.view_as_real of it"
            )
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
    names = {id(module): name for name, module in request.weight_table.modules}
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    inner = [names[id(owner)] for owner in owners if names.get(id(owner))]
    return f"{inner[-1]!r} of {request.label}" if inner else request.label
