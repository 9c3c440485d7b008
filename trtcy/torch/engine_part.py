"""Runs a part of Dynamo's graph as a compiled module, or in torch if that is refused."""

import bisect
import dataclasses
import logging
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from trtcy import forking
from trtcy.cache import Cache
from trtcy.errors import ConcurrencyError, CudaError, MismatchError, ShapeError
from trtcy.model._call import CallCounters, Executor
from trtcy.model.verifier import Irreparable
from trtcy.torch import internals, probing
from trtcy.torch.dispatch import Dispatcher
from trtcy.torch.partition import Partition, device_of, names_of
from trtcy.torch.program import Options
from trtcy.torch.subgraph import Subgraph, inverse
from trtcy.torch.tracing import first_lines
from trtcy.values import Part

EXPORT_LIMIT = 8  # for one part
_address = torch.Tensor.data_ptr

logger = logging.getLogger("trtcy")


class Shared:
    """What the parts of one backend have in common."""

    def __init__(self, options: Options, counters: CallCounters) -> None:
        self.options, self.counters = options, counters
        self.in_torch = self.exports = 0
        self.refused: dict[Hashable, str] = {}  # the reason for each kind of node
        self.dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()

    def executors(self) -> list[Executor]:
        """Those of all the parts."""
        return [executor for each in list(self.dispatchers) for executor in each.executors()]


class EnginePart:
    """Takes the inputs of a subgraph, gives its outputs, and writes back what it changes.

    A call that fails on the engine can still be made in torch. Only a cache is written in place,
    and that write can be repeated, as nothing reads what it replaces.
    """

    def __init__(self, subgraph: Subgraph, shared: Shared, options: Options) -> None:
        self._subgraph, self._shared = subgraph, shared
        self._options = dataclasses.replace(options, dynamic_shapes=subgraph.dynamic_shapes())
        self._device = device_of(subgraph.analysis, subgraph.nodes[0])
        positions = {node: index for index, node in enumerate(subgraph.inputs)}
        self._arguments, self._weights, self._written = (
            [(positions[node], subgraph.order(node)) for node in nodes]
            for nodes in (subgraph.arguments, subgraph.weights, subgraph.written)
        )
        self._counters = [positions[node] for node in subgraph.counters]
        changed = subgraph.written + subgraph.counters
        self._only_read = [positions[at] for at in subgraph.arguments if at not in changed]
        self._is_static = all(subgraph.layout(each).is_static for each in changed)
        self._apart: tuple[list[int], list[int]] = [], []  # their addresses, and the same sorted
        self._output_orders = [inverse(subgraph.order(node)) for node in subgraph.outputs]
        self._in_torch: Callable[..., Any] = subgraph.in_torch().forward
        self._reason: str | None = None  # why all of it runs in torch
        self._split: Partition | None = None  # what has taken its place
        self._dispatcher: Dispatcher | None = None
        self._addresses: list[int] = []  # of the weights that the dispatcher's source has
        self._storages: set[int] = set()  # likewise
        self._owner: Any = None  # a weak reference to one of those weights
        self._lock = threading.RLock()
        forking.reset_in_child(self, EnginePart._after_fork)

    def _after_fork(self) -> None:
        self._lock = forking.lock_for_child(self._lock, "a call of a compiled graph")

    def __call__(self, *inputs: Any) -> Any:
        if self.has_engine() and self._split is None and not _needs_gradient(inputs):
            with self._lock:  # as another thread may bring other weights
                if self._dispatcher is None and self._reason is None and self._split is None:
                    self._split_at_refused()
                if self._reason is None and self._split is None:
                    outputs = self._try_engine(inputs)
                    if outputs is not None:
                        return outputs
        return self._in_torch(*inputs) if self._split is None else self._split.run(*inputs)

    def parts(self) -> list[Part]:
        """Where its nodes run now."""
        if self._split is not None:
            return self._split.parts()
        return [Part(self._device, names_of(self._subgraph.nodes), self._reason)]

    def has_engine(self) -> bool:
        """Whether any of them is on an engine."""
        return self._reason is None if self._split is None else self._split.has_engine()

    def _try_engine(self, inputs: Sequence[Any]) -> Any:
        """The outputs, or `None` if the call is yet to be made in another way."""
        dispatcher = self._bind(inputs)
        arguments = tuple(_permuted(inputs, self._arguments))
        written, counters = _permuted(inputs, self._written), [inputs[at] for at in self._counters]
        if not self._can_write_back(inputs, written + counters):
            return self._give_up("it writes to a tensor that is strided or shares its memory")
        arguments += (torch.stack(counters),) if counters else ()
        exports = dispatcher.exports
        try:
            results = dispatcher(arguments, {})
        except (CudaError, ConcurrencyError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # torch's own have no common base
            return self._recover(error, inputs)
        finally:
            self._shared.exports += dispatcher.exports - exports
        if dispatcher.exports > EXPORT_LIMIT:
            self._give_up(f"it has needed more than {EXPORT_LIMIT} exports")
        count = len(self._output_orders)
        for tensor, result in zip(written, results[count:], strict=False):
            if result is not tensor:
                tensor.copy_(result)
        if counters:
            internals.copy_each(counters, results[-1].unbind())
        return _permuted(results, list(enumerate(self._output_orders)))

    def _bind(self, inputs: Sequence[Any]) -> Dispatcher:
        """The dispatcher, with the weights of this call in its source.

        Dynamo keeps a graph after its module is gone. So the source has only aliases of the
        weights, and is dropped when a parameter is.
        """
        weights, dispatcher = [inputs[at] for at, _ in self._weights], self._dispatcher
        addresses = list(map(_address, weights))
        if dispatcher is not None and addresses == self._addresses:
            return dispatcher
        with torch.inference_mode(False):
            aliases = [each.detach() for each in _permuted(inputs, self._weights)]
        if dispatcher is None:
            dispatcher = Dispatcher(self._subgraph.functional(aliases), self._options)
            dispatcher.counters = self._shared.counters
            self._shared.dispatchers.add(dispatcher)
        for index, alias in enumerate(aliases):
            setattr(dispatcher.source, f"w{index}", alias)
        owner = next((each for each in weights if isinstance(each, torch.nn.Parameter)), None)
        self._owner = None if owner is None else weakref.ref(owner, self._drop_engine)
        self._addresses, self._storages = addresses, set(map(_storage, weights))
        self._dispatcher, self._apart = dispatcher, ([], [])
        return dispatcher

    def _drop_engine(self, _: object = None) -> None:
        self._dispatcher = None

    def _can_write_back(self, inputs: Sequence[Any], written: list[Any]) -> bool:
        """An engine would miss a write's effect on another of its inputs.

        A decoder writes dozens of tensors, so those are looked at only when they have moved.
        """
        if not written:
            return True
        if (addresses := list(map(_address, written))) != self._apart[0] or not self._is_static:
            storages = set(map(_storage, written))
            is_plain = all(each.is_contiguous() for each in written)
            if len(storages) < len(written) or storages & self._storages or not is_plain:
                return False
            self._apart = addresses, sorted(addresses)
        for tensor in (inputs[at] for at in self._only_read if torch.is_tensor(inputs[at])):
            start = _storage(tensor)
            span = start, start + tensor.untyped_storage().nbytes()
            if len({bisect.bisect_left(self._apart[1], each) for each in span}) > 1:
                return False
        return True

    def _recover(self, error: Exception, inputs: Sequence[Any]) -> Any:
        """As `_try_engine`, after an error."""
        reason = first_lines(error)
        if isinstance(error, Irreparable):
            self._give_up(error.finding)
            if error.has_served:
                raise error
        elif isinstance(error, MismatchError):
            raise error
        elif self._device != "cpu" and torch.cuda.is_current_stream_capturing():
            logger.info("a part of a graph is captured in torch: %s", reason)
        elif isinstance(error, ShapeError):
            outputs = self._in_torch(*inputs)  # which raises if the inputs are at fault
            if any(self._options.dynamic_shapes or ()):  # an export's guards are too narrow
                self._options = dataclasses.replace(self._options, dynamic_shapes=None)
                self._drop_engine()
            else:
                self._give_up(reason)
            return outputs
        else:
            logger.info("searching a part of a graph for what is refused: %s", reason)
            cache = Cache.choose(self._options.cache)
            self._shared.refused.update(probing.find_refused(self._subgraph, cache))
            if not self._split_at_refused():
                self._give_up(reason)
        return None

    def _split_at_refused(self) -> bool:
        """Split the part, if it has a kind of node that is known to be refused."""
        subgraph, refused = self._subgraph, self._shared.refused
        if not refused or not any(subgraph.analysis.kind(at) in refused for at in subgraph.nodes):
            return False
        self._split = Partition(
            subgraph.analysis,
            subgraph.nodes,
            subgraph.inputs,
            subgraph.outputs,
            refused,
            lambda each: EnginePart(each, self._shared, self._options),
        )
        self._drop_engine()
        return True

    def _give_up(self, reason: str) -> None:
        logger.warning("a part of a compiled graph runs in torch: %s", reason)
        self._reason = reason
        self._drop_engine()


def _permuted(values: Sequence[Any], places: list[tuple[int, tuple[int, ...]]]) -> list[Any]:
    return [values[at].permute(order) if order else values[at] for at, order in places]


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _needs_gradient(inputs: Sequence[Any]) -> bool:
    return internals.is_in_forward_ad() or (
        torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in inputs)
    )
