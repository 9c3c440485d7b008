"""Hands a trace the engine's inputs in place of the tensors and floats that it finds in state."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from trtcy.errors import UnsupportedError
from trtcy.torch import floats, guards, internals
from trtcy.torch._module_state import WeightTable, require_plain
from trtcy.torch.bytecode import CodeOrigin, frame_origin
from trtcy.torch.constants import FLOATS, same
from trtcy.torch.floats import FloatProgram, LiveFloat
from trtcy.torch.internals import FakeTensor, pytree
from trtcy.torch.state import StateRecorder

_REQUIRES_GRAD = torch.Tensor.requires_grad.__get__


class FloatHistory:
    """The numbers that a module's exports have met, to tell which of them change."""

    def __init__(self) -> None:
        self._first: dict[str, Any] = {}
        self._changed: set[str] = set()

    def has_changed(self, path: str, value: Any) -> bool:
        """Whether this is a float, in a place that has had more than one value."""
        if not same(self._first.setdefault(path, value), value):
            self._changed.add(path)
        return path in self._changed and isinstance(value, FLOATS)


@dataclass
class LiveInputs:
    """The inputs of an export besides arguments and weights. A trace finds them for the next."""

    tensors: list[Any] = field(default_factory=list)
    floats: int = 0  # the length of the last input, which has the live floats
    allows_floats: bool = True
    expects_floats: bool = False

    def examples(self, device: Any) -> list[Any]:
        """A tensor for each."""
        found = [each.detach() for each in self.tensors]
        found = [torch.view_as_real(each) if each.is_complex() else each for each in found]
        return found + [floats.vector([0.0] * self.floats, device)] * bool(self.floats)


class StandIns(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """The fake tensor for each weight and plain tensor, and a `LiveFloat` for a changed float.

    `fakes` are those of `inputs`, and then of the weights.
    """

    def __init__(
        self,
        weight_table: WeightTable,
        device: Any,
        inputs: LiveInputs,
        fakes: Sequence[Any],
        history: FloatHistory,
    ) -> None:
        super().__init__()
        self.floats = FloatProgram(device)
        self._strays: list[Any] = []  # trainable tensors that were found by no known way
        self._device, self._inputs, self._history = device, inputs, history
        self._allows_floats, self._has_floats = inputs.allows_floats, False
        slots = weight_table.slots()
        own, weights = fakes[: len(fakes) - len(slots)], fakes[len(fakes) - len(slots) :]
        self._vector = own[-1] if inputs.floats else None
        self._fakes = {
            id(real): torch.view_as_complex(fake) if real.is_complex() else fake
            for real, fake in zip(inputs.tensors, own, strict=False)
        }
        self._weights = {
            (id(table), key): (table[key], fake)
            for (_, table, key), fake in zip(slots, weights, strict=True)
        }
        self._slots = {id(table[key]): (name, table, key) for name, table, key in reversed(slots)}
        self._slots |= {id(fake): slot for slot, fake in zip(slots, weights, strict=True)}
        self._used: dict[int, Any] = {}  # the real tensors, by id
        self._copies: dict[int, tuple[str, Any]] = {}  # by the id of a real one: path and stand-in
        self._float_places: list[int] = []
        self._recorders: list[tuple[StateRecorder, Callable[[], Any]]] = []

    @contextlib.contextmanager
    def acting(self, recorder: StateRecorder, pausing: Callable[[], Any]) -> Iterator[None]:
        """Serve one forward pass. What the first one finds makes the guards."""
        self._recorders.append((recorder, pausing))
        with floats.live_math() if self._inputs.expects_floats else contextlib.nullcontext(), self:
            yield

    def weight(self, table: dict[str, Any], key: str) -> Any:
        """The fake for a parameter or buffer of the source, unless the trace has replaced it."""
        real, fake = self._weights.get((id(table), key), (None, None))
        if fake is None or table[key] is not real:
            return None
        self._recorders[-1][0].journal.stand_in(fake, real)
        self._recorders[-1][0].note_tensor(real, f"self.{self._slots[id(fake)][0]}")
        return fake

    def tensor(self, real: Any) -> Any:
        """The fake for a tensor that was found in some other way, if there is one yet."""
        recorder = self._recorders[-1][0]
        if isinstance(real, FakeTensor):
            return real
        if id(real) in self._slots:
            self._used[id(real)] = real
            _, table, key = self._slots[id(real)]
            return self._weights[id(table), key][1]
        if id(real) not in recorder.tensors:
            if isinstance(real, torch.nn.Parameter) or real.requires_grad:
                self._strays.append(real)
            return real
        path = recorder.guards[recorder.tensors[id(real)][0]].path
        require_plain(real, repr(path))
        if real.device not in (self._device, torch.device("cpu")) or real.layout != torch.strided:
            raise UnsupportedError(
                f"{path!r} is a {real.layout} tensor on {real.device}, and an engine on "
                f"{self._device} reads only dense ones that are there or on the CPU"
            )
        self._used[id(real)] = real
        recorder.note_tensor(real, path)
        fake = self._fakes.get(id(real))
        if fake is None:
            if id(real) not in self._copies:
                self._copies[id(real)] = path, self._copy(real)
            fake = self._copies[id(real)][1]
        recorder.journal.stand_in(fake, real)
        return fake

    def written_constants(self) -> list[str]:
        """The paths of the tensors that are no inputs, and that the trace has changed."""
        copies = self._copies.values()
        return [path for path, copy in copies if not isinstance(copy, FakeTensor) and copy._version]

    def argument_float(self, value: float, name: str) -> Any:
        """What to pass for a float argument. Call it for each, before the forward pass."""
        stand_in = self.floats.add(name, value)
        if self._history.has_changed(f"argument {name}", value) and self._allows_floats:
            self._has_floats = True
            return stand_in
        return stand_in.pin()

    def state_float(self, value: Any, path: str, guard: int) -> LiveFloat | None:
        """The stand-in for a number that has changed since an earlier export, or `None`."""
        if len(self._recorders) > 1:
            return None
        if not self._history.has_changed(path, value) or not self._allows_floats:
            return None
        self._has_floats = True
        self._float_places.append(guard)
        return self.floats.add(path, value)

    def distrust_floats(self) -> None:
        """Have the next trace take each float as a constant."""
        self._allows_floats = False

    def wanted(self, failed: bool) -> LiveInputs | None:
        """The inputs for another trace, unless this one had all that it needed."""
        had = self._inputs
        new = [each for each in self._plain() if id(each) not in self._fakes and self._fits(each)]
        if self._has_floats and (not self._allows_floats or (failed and not new)):
            return LiveInputs(had.tensors + new, 0, False)
        if new or len(self.floats.outputs) > had.floats or self._has_floats > had.expects_floats:
            count = max(len(self.floats.outputs), had.floats)
            return LiveInputs(had.tensors + new, count, had.allows_floats, self._has_floats)
        return None

    def names(self) -> list[str]:
        """Of the live inputs."""
        recorder = self._recorders[0][0]
        paths = [recorder.guards[self._places(each)[0]].path for each in self._inputs.tensors]
        return paths + ["live floats"] * bool(self._inputs.floats)

    def unbakeable(self) -> list[tuple[str, Any]]:
        """The tensors that must not be constants of the export, with what to call each."""
        recorder = self._recorders[0][0]
        found = [(f"a trainable tensor of shape {tuple(at.shape)}", at) for at in self._strays]
        for first, *_ in recorder.tensors.values():
            found.append((repr(recorder.guards[first].path), recorder.values[first]))
        return found + [(repr(name), table[key]) for name, table, key in self._slots.values()]

    def _constants(self) -> list[Any]:
        """The plain tensors that cannot be inputs, and so are guarded by their values."""
        return [each for each in self._plain() if not self._fits(each)]

    def guards(self) -> guards.Guards:
        """Those of the trace, once the export has ended."""
        recorder, found = self._recorders[0][0], []
        for real in self._inputs.tensors:
            found.append(
                guards.TensorGuard(self._places(real), guards.layout, guards.layout(real), True)
            )
        for real in self._constants():
            expected = guards.contents(real)
            found.append(guards.TensorGuard(self._places(real), guards.contents, expected, False))
        for real in self._used.values():
            if id(real) in self._slots:  # it has to stay the weight that it was taken for
                name, table, key = self._slots[id(real)]
                places = self._places(real)
                steps = [recorder.guards[place] for place in places]
                if any(recorder.values[at.parent] is not table or at.key != key for at in steps):
                    places = [*places, recorder.read_entry(table, key, f"self.{name}")]
                    found.append(guards.TensorGuard(places, type, type(real), False))
        self.floats.outputs += [lambda _: 0.0] * (self._inputs.floats - len(self.floats.outputs))
        return guards.Guards(recorder.finish(), found, self._float_places, self.floats)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        recorder, pausing = self._recorders[-1]
        caller = sys._getframe(1)
        is_torch = not hasattr(function, "__code__") or "torch" in str(function.__module__)
        with pausing() if is_torch else contextlib.nullcontext():
            if (
                function is internals.is_all_true
                and "torch.distributions" in caller.f_globals["__name__"]
            ):
                return True  # their check of arguments, which `torch.compile` leaves out too
            asks_user = frame_origin(caller) is CodeOrigin.USER
            if asks_user and function == _REQUIRES_GRAD and id(args[0]) in self._slots:
                return self._requires_grad(recorder, *self._slots[id(args[0])])
            leaves = pytree.tree_leaves((args, kwargs))
            if any(torch.is_tensor(each) and not isinstance(each, FakeTensor) for each in leaves):
                args, kwargs = pytree.tree_map_only(torch.Tensor, self.tensor, (args, kwargs))
            if function == torch.Tensor.data.__get__:
                return args[0].detach()
            if function == torch.Tensor.data.__set__:  # which the export would not show
                return args[0].copy_(args[1])
            if any(map(floats.is_live, leaves)):
                return floats.call_torch(function, args, kwargs or {}, self._as_tensor)
            return function(*args, **kwargs or {})

    def _copy(self, real: Any) -> Any:
        """What serves for a tensor that is no input, as torch would really write to that."""
        with internals.DisableTorchFunction():
            if self._fits(real):  # the next trace will have it
                return torch.empty(real.shape, dtype=real.dtype, device=real.device)
            with internals.disable_dispatch_modes(), torch.inference_mode(False):
                return real.detach().clone()

    def _as_tensor(self, number: LiveFloat) -> Any:
        index = len(self.floats.outputs)
        if len(self._recorders) == 1:
            self.floats.outputs.append(number.formula)
        if self._vector is None or index >= self._inputs.floats:  # another trace will have it
            return torch.ones((), device="cpu")
        return self._vector[index]

    def _requires_grad(self, recorder: StateRecorder, name: str, table: Any, key: str) -> bool:
        def query() -> bool:
            return bool(getattr(table.get(key), "requires_grad", False))

        recorder.read_query(query, value := query(), f"self.{name}.requires_grad")
        return value

    def _plain(self) -> list[Any]:
        return [each for each in self._used.values() if id(each) not in self._slots]

    def _fits(self, tensor: Any) -> bool:
        """Whether it can be an input."""
        is_double = tensor.dtype in (torch.float64, torch.complex128)
        return bool(tensor.numel()) and not (is_double and self._device.type != "cpu")

    def _places(self, real: Any) -> list[int]:
        recorder = self._recorders[0][0]
        return recorder.tensors.get(id(real)) or [recorder.root(real, "a tensor")]
