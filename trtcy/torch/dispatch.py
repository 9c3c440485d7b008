"""Sends each call of a compiled module to torch, to the export that fits it, or to Dynamo."""

import contextlib
import logging
import os
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from trtcy import forking
from trtcy.errors import ArgumentError, BuildError, MismatchError, ShapeError, UnsupportedError
from trtcy.model._call import CallCounters, Executor
from trtcy.model.verifier import Irreparable, ReferenceNeeded
from trtcy.torch import accuracy, interception, internals, precision, tracing
from trtcy.torch._module_state import WeightTable
from trtcy.torch.arguments import Arguments, ForeignArgument
from trtcy.torch.eager import EagerCalls, evaluating
from trtcy.torch.frozen import FrozenGuard
from trtcy.torch.program import CompiledGraph, LoadedGraph, Options, Shapes
from trtcy.torch.reference import is_in_check
from trtcy.torch.specialization import GRAPH_LIMIT, Dims, Found, Specialization
from trtcy.torch.stand_ins import FloatHistory
from trtcy.torch.tracing import FirstCallWrites, Request

if TYPE_CHECKING:
    from trtcy.torch.fallback import DynamoRoute

SPECIALIZATION_LIMIT = 16
_EXPORT_LIMIT = 3  # for one call, while other threads change the state that it reads

logger = logging.getLogger("trtcy")


class CaptureRefusal(UnsupportedError):
    """A call needs an export while its stream is being captured."""


class _RefusedBefore(Exception):
    """The export has refused a call of this kind, and is not tried again."""


_REFUSALS = (UnsupportedError, BuildError, ForeignArgument, _RefusedBefore)


class Dispatcher:
    """All that a compiled module holds beside its source. A copy starts empty.

    With a `method`, it is that function which is called, on the source and the arguments.
    """

    def __init__(
        self, source: Any, options: Options, method: Callable[..., Any] | None = None
    ) -> None:
        self.source, self.options, self.method = source, options, method
        self.counters = CallCounters()
        self.in_torch = self.exports = 0
        self.models: weakref.WeakValueDictionary[str, LoadedGraph] = weakref.WeakValueDictionary()
        self.eager = is_eager()
        self.label = type(source).__name__ + (f".{method.__name__}" if method else "")
        self.dynamo: DynamoRoute | None = None  # once the export has refused a call
        self._refused: set[Hashable] = set()  # the kinds of those calls
        self._lock = threading.RLock()
        self._eager_calls = EagerCalls()
        self._weight_table: WeightTable | None = None
        self._frozen_guard = FrozenGuard()
        self._history = FloatHistory()
        self._specializations: dict[Hashable, Specialization] = {}
        self._said: set[str] = set()
        forking.reset_in_child(self, Dispatcher._after_fork)

    def _after_fork(self) -> None:
        self._lock = forking.lock_for_child(self._lock, f"a call of compiled {self.label}")
        self._eager_calls.forget_other_threads()

    def __reduce__(self) -> tuple[Any, ...]:
        return Dispatcher, (self.source, self.options, self.method)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._eager_calls.includes_this_thread() or tracing.is_exporting() or is_in_check():
            return self.run_source(args, kwargs)
        arguments, found, refusal = Arguments(self.function, args, kwargs), None, None
        first: list[Any] = []  # the result, if the source had to run before its export
        with self._lock:
            if self._weight_table is None or not self._weight_table.is_current():
                self._weight_table = WeightTable(self.source)
                self._specializations.clear()
            weight_table = self._weight_table
            shapes = self._shapes_for_engine(weight_table, arguments)
            if shapes is not None:
                try:
                    try:
                        found = self._choose(weight_table, arguments, shapes)
                    except FirstCallWrites:
                        first.append(self.run_source(args, kwargs))
                        weight_table, found = self._choose_after_first_call(arguments, shapes)
                except _REFUSALS as error:
                    if not self._falls_back(error):
                        raise
                    refusal = error
                else:
                    graph, live = found
                    if live and torch.is_grad_enabled() and any(x.requires_grad for x in live):
                        self._say_that_gradients_run_in_torch()
                        found = None
                    else:
                        arrays, bound = graph.gather(arguments.tensors + live, weight_table)
        if found is None:
            if refusal is not None and not first:
                try:
                    return self._run_through_dynamo(refusal, arguments, args, kwargs)
                finally:
                    refusal = None  # whose traceback holds this frame, and so the arguments
            self.in_torch += 1
            return first[0] if first else self.run_source(args, kwargs)
        try:
            result = graph.run(arrays, bound)
        except ReferenceNeeded:
            result = ...
        if result is ...:
            try:
                result = self._run_with_check(graph, (arrays, bound), arguments, weight_table)
            except Irreparable as error:
                if not self._falls_back(error):
                    raise
                with self._lock:
                    self._specializations.pop(self._key(weight_table, arguments), None)
                    self._refused.add(self._kind(arguments))
                if error.has_served:
                    raise
                if first:
                    return first[0]
                return self._run_through_dynamo(error, arguments, args, kwargs)
        if self.options.check and (how := self._difference(result, arguments, weight_table)):
            raise MismatchError(f"compiled {self.label} disagrees with its source: {how}")
        return first[0] if first else result

    def function(self) -> Any:
        """What has the parameters that a call fills."""
        return types.MethodType(self.method, self.source) if self.method else self.source.forward

    def run_source(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the source in torch."""
        with self.in_source():
            return (self.function() if self.method else self.source)(*args, **kwargs)

    @contextlib.contextmanager
    def in_source(self) -> Iterator[None]:
        """Run the source's code in this block: in the compiled module's mode, beside no export."""
        with contextlib.ExitStack() as stack:
            if (interceptor := interception.current()) is None:
                stack.enter_context(self._eager_calls.running(self._lock))
            else:  # it is part of a module that is being exported
                interceptor.follow(self.source, self.label)
                interceptor.follow(self.method, self.label)
            if self.options.as_eval:
                stack.enter_context(evaluating(self.source.modules()))
            yield

    def executors(self) -> list[Executor]:
        """Those that it holds now."""
        own = [each.caller.executor for each in list(self.models.values())]
        return own if self.dynamo is None else own + self.dynamo.shared.executors()

    def say_once(self, topic: str, text: str) -> None:
        """Log a warning, unless there has been one on this topic."""
        if topic not in self._said:
            self._said.add(topic)
            logger.warning("%s", text)

    def _shapes_for_engine(self, weight_table: WeightTable, arguments: Arguments) -> Shapes | None:
        """The shapes of the inputs, or `None` if the call is one for torch."""
        tensors = arguments.tensors
        if self.eager or torch.jit.is_tracing():
            return None
        if internals.is_in_forward_ad() or (
            torch.is_grad_enabled()
            and (weight_table.needs_gradient() or any(each.requires_grad for each in tensors))
        ):
            self._say_that_gradients_run_in_torch()
            return None
        for tensor in tensors:
            if not tensor.numel():  # torch's trace says nothing about empty tensors
                return None
        return tuple([() if tensor.is_nested else tensor.shape for tensor in tensors])

    def _choose(self, weight_table: WeightTable, arguments: Arguments, shapes: Shapes) -> Found:
        weight_table.update()
        if self.options.frozen:
            if self._frozen_guard.check(weight_table, self.label):
                self._specializations.clear()
        elif weight_table.unfit >= 0 and "copy" not in self._said:
            self.say_once(
                "copy",
                f"weight {weight_table.slots()[weight_table.unfit][0]!r} of {self.label} is "
                "strided or not aligned to 256 bytes, so it and any like it are copied on "
                "every call",
            )
        key = self._key(weight_table, arguments)
        specialization = self._specializations.get(key)
        if specialization is not None and (
            found := specialization.find(shapes, self.source, arguments.floats)
        ):
            return found
        if self._refused and (
            len(self._refused) >= SPECIALIZATION_LIMIT or self._kind(arguments) in self._refused
        ):
            raise _RefusedBefore

        specialization = specialization or Specialization(self.options)
        for _ in range(_EXPORT_LIMIT):
            tracing.wait_for_exports()
            self._extend(specialization, weight_table, arguments, tuple(map(tuple, shapes)))
            self._keep(key, specialization)
            if found := specialization.find(shapes, self.source, arguments.floats):
                return found
        raise UnsupportedError(
            f"{specialization.graphs[0].guards.failure!r}, which {self.label} reads, changes "
            "during each export; pass it as an argument, or change it only between calls"
        )

    def _choose_after_first_call(
        self, arguments: Arguments, shapes: Shapes
    ) -> tuple[WeightTable, Found]:
        """The source has now filled its caches in torch, which may have added submodules."""
        assert self._weight_table is not None
        if not self._weight_table.is_current():
            self._weight_table = WeightTable(self.source)
            self._specializations.clear()
        try:
            return self._weight_table, self._choose(self._weight_table, arguments, shapes)
        except FirstCallWrites as error:
            raise error.refusal from None

    @staticmethod
    def _key(weight_table: WeightTable, arguments: Arguments) -> Hashable:
        modes = _autocast("cuda"), _autocast("cpu"), precision.settings()
        return arguments.key(), weight_table.signature, modes

    def _kind(self, arguments: Arguments) -> Hashable:
        """What a refusal is taken to depend on."""
        assert self._weight_table is not None
        training = tuple([each.training for _, each in self._weight_table.modules])
        return self._key(self._weight_table, arguments), self.options.as_eval or training

    def _falls_back(self, error: Exception) -> bool:
        options = self.options
        return options.fallback and not options.frozen and not isinstance(error, CaptureRefusal)

    def _run_through_dynamo(
        self, refusal: Exception, arguments: Arguments, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        from trtcy.torch.fallback import DynamoRoute  # whose engines have dispatchers too

        kind = None
        with self._lock:
            self.dynamo = dynamo = self.dynamo or DynamoRoute(self)
            if not isinstance(refusal, _RefusedBefore):
                with contextlib.suppress(*_REFUSALS):  # an argument that has no key
                    kind = self._kind(arguments)
        with self.in_source():
            result = dynamo(args, kwargs)
        # Only now, as a mistake in the call also fails an export.
        if kind is not None:
            self._refused.add(kind)
        if not isinstance(refusal, _RefusedBefore):
            self.say_once(
                "dynamo",
                f"compiled {self.label} runs through torch.compile, at a higher cost for each "
                f"call, where its export is refused: {refusal}",
            )
        return result

    def _extend(
        self,
        specialization: Specialization,
        weight_table: WeightTable,
        arguments: Arguments,
        shapes: Shapes,
    ) -> None:
        """Get the specialization a graph for this call, by an export if need be."""
        weights, options = weight_table.weights(), self.options
        device = _device(arguments, weight_table, weights)
        request = Request(
            self.source,
            self.method,
            self.label,
            weight_table,
            arguments,
            weights,
            device,
            _autocast(device.type),
            options.as_eval,
            options.frozen,
            self._history,
            lambda: self._run_for_comparison(arguments.args, arguments.kwargs),
        )

        def export(example: Shapes, dims: Dims, earlier: Shapes | None) -> CompiledGraph:
            _refuse_capture(request)
            self._eager_calls.wait()
            graph = CompiledGraph(
                request, example, dims, options, self.models, self.counters, earlier
            )
            self.exports += 1
            return graph

        def agrees(graph: CompiledGraph) -> bool:
            _refuse_capture(request)
            if (live := graph.guards.bind(self.source, arguments.floats)) is None:
                return False
            try:
                with torch.no_grad():
                    gathered = graph.gather(arguments.tensors + live, weight_table)
                    result = self._run_with_check(graph, gathered, arguments, weight_table)
            except ShapeError:
                return False
            return self._difference(result, arguments, weight_table) is None

        specialization.choose(request, shapes, export, agrees)

    def _keep(self, key: Hashable, specialization: Specialization) -> None:
        self._specializations[key] = specialization
        if len(self._specializations) > SPECIALIZATION_LIMIT:
            del self._specializations[next(iter(self._specializations))]
            self.say_once(
                "specializations",
                f"{self.label} has been exported for more than {SPECIALIZATION_LIMIT} kinds of "
                "call; pass an integer that keeps changing as a tensor",
            )
        if specialization.overflow:
            self.say_once(
                "states",
                f"{self.label} has been exported more than {GRAPH_LIMIT} times, most recently as "
                f"{specialization.overflow!r} had changed; keep a value that keeps changing "
                "in a tensor",
            )

    def _run_with_check(
        self,
        graph: CompiledGraph,
        gathered: tuple[Any, Any],
        arguments: Arguments,
        weight_table: WeightTable,
    ) -> Any:
        with self._lock:  # which the source needs, and which comes before the caller's own
            weights = weight_table.weights()
            dtypes = _dtypes(arguments.tensors + weights)
            reference = graph.reference(self._run_for_comparison, arguments, weights, dtypes)
            return graph.run(*gathered, reference)

    def _run_for_comparison(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Autocast must not keep these casts of the weights, as they carry no gradient."""
        keeps_casts = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            return self.run_source(args, kwargs)
        finally:
            torch.set_autocast_cache_enabled(keeps_casts)

    def _difference(
        self, result: Any, arguments: Arguments, weight_table: WeightTable
    ) -> str | None:
        expected = self._run_for_comparison(arguments.args, arguments.kwargs)
        dtypes = _dtypes(arguments.tensors + weight_table.weights())
        return accuracy.difference(result, expected, dtypes)

    def _say_that_gradients_run_in_torch(self) -> None:
        self.say_once(
            "gradient",
            f"a call of compiled {self.label} needs a gradient, so such calls run in torch; "
            "under torch.no_grad() they use the engine",
        )


def is_eager() -> bool:
    """Whether the environment says that what is compiled from now on runs in torch."""
    return os.environ.get("TRTCY_EAGER", "") not in ("", "0")


def _autocast(kind: str) -> Any:
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _dtypes(tensors: list[Any]) -> set[Any]:
    """Those that a call with these tensors may compute in."""
    return {each.dtype for each in tensors} | {_autocast("cuda"), _autocast("cpu")}


def _device(arguments: Arguments, weight_table: WeightTable, weights: list[Any]) -> Any:
    """The one device of the call. As in torch, a scalar on the CPU goes with any."""
    names = [f"argument {name!r}" for name in arguments.names()]
    names += [f"weight {name!r}" for name, *_ in weight_table.slots()]
    places: dict[Any, str] = {}
    for name, tensor in zip(names, arguments.tensors + weights, strict=True):
        if tensor.ndim or not tensor.is_cpu:
            places.setdefault(tensor.device, name)
    if len(places) > 1 or any(device.type not in ("cpu", "cuda") for device in places):
        where = " and ".join(f"{name} is on {device}" for device, name in places.items())
        raise ArgumentError(f"a compiled module runs on the CPU or on one GPU, but {where}")
    return next(iter(places), torch.device("cpu"))


def _refuse_capture(request: Request) -> None:
    if request.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise CaptureRefusal(
            f"{request.label} is not compiled for such a call yet, and the stream is being "
            "captured into a CUDA graph; make the call once before the capture"
        )
