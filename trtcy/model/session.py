"""`Session`: calls of a model in which some outputs are the next call's inputs."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy

from trtcy import forking, profiles
from trtcy.arrays._device_data import DeviceTensorData
from trtcy.arrays._transfers import host_copy, upload
from trtcy.arrays._view import ArrayView
from trtcy.arrays.borrow import Array
from trtcy.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from trtcy.model._call import Caller, Executor, ModelBase, is_captured
from trtcy.model.widening import is_cache
from trtcy.values import Shape, TensorInfo

Initial = Mapping[str, Any] | None


class Session(ModelBase):
    """From `Model.session`. It is called as its model is, without the state's inputs and outputs.

    The state stays on the GPU. A call that raises leaves it as it was. Sessions of one model are
    independent, and may run on several threads.
    """

    def __init__(self, executor: "SessionExecutor") -> None:
        if not isinstance(executor, SessionExecutor):
            raise ArgumentError("use Model.session")
        self._executor, self._caller = executor, Caller(executor, _refuse_jax)

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state as a NumPy array, by its input's name. This waits for the GPU.

        One that starts from zeros is absent until the first call has given it a shape.
        """
        return self._executor.read()

    def reset(self, initial: Initial = None) -> None:
        """Start again, from these values by input name, and from zeros for the other states."""
        self._executor.reset(initial)


class SessionExecutor(Executor):
    """`feeds` has, for each output that is a state, the input that it becomes."""

    def __init__(self, model: Caller, feeds: Mapping[str, str], initial: Initial) -> None:
        own = model.executor
        self._model, self._pairs = model, _read_pairs(own, feeds)
        inputs = tuple(each for each in own.inputs if each.name not in self._pairs)
        outputs = tuple(each for each in own.outputs if each.name not in feeds)
        super().__init__(inputs, outputs, own.ordinal, own.counters)
        self._lock: Any = threading.RLock()
        forking.reset_in_child(self, SessionExecutor._after_fork)
        self.reset(initial)

    def _after_fork(self) -> None:
        self._lock = forking.lock_for_child(self._lock, "a call of this session")

    def read(self) -> dict[str, Array]:
        """As `Session.state`."""
        with self._lock:
            return {name: host_copy(array, name) for name, array in self._state.items()}

    def reset(self, initial: Initial) -> None:
        """As `Session.reset`."""
        if not isinstance(initial, Mapping | None) or not self._pairs.keys() >= {*(initial or ())}:
            raise ArgumentError(
                f"initial is a dict with arrays for some of the inputs {list(self._pairs)}"
            )
        state = {name: host_copy(array, name) for name, array in (initial or {}).items()}
        for name, array in state.items():
            if array.dtype != (tensor := self._pairs[name][0]).dtype:
                raise DTypeError(f"input {name!r} takes {tensor.dtype}, not {array.dtype}")
            profiles.check_shape(tensor, array.shape)
        with self._lock:
            self._state: dict[str, Any] = state
            self._spare: dict[str, DeviceTensorData] = {}  # which the next call may write
            self._known: tuple[list[Shape], dict[str, Shape]] = [], {}

    def run(
        self,
        inputs: list[ArrayView],
        targets: list[ArrayView | None] | None,
        result_like: ArrayView,
    ) -> list[Any]:
        if is_captured(inputs):
            raise UnsupportedError(
                "the stream is being captured into a CUDA graph, which cannot keep a session's "
                "state; call the model itself, with arrays of your own"
            )
        profiles.check_shapes(self.inputs, [view.shape for view in inputs])
        with self._lock:
            whole, state = self._model.executor, self._state
            if len(state) < len(self._pairs):
                state = self._zeros(inputs) | state
            for name in (updated := whole.in_place.values()):
                if isinstance(state.get(name), numpy.ndarray):
                    state = state | {name: upload(state[name], self.device)}
            given = state | dict(zip(self.input_names, (x.array for x in inputs), strict=True))
            arrays = tuple(given[name] for name in whole.input_names)
            out = self._room_for_state(whole, arrays) if whole.engine else {}
            out |= {x: y.array for x, y in zip(self.output_names, targets or (), strict=False) if y}
            values = self._model.call_like(arrays, result_like.array, out or None)
            results = dict(zip(whole.output_names, values, strict=True))
            self._state = {name: results[of.name] for name, (_, of) in self._pairs.items()}
            self._spare = {
                name: array
                for name, array in state.items()
                if isinstance(array, DeviceTensorData) and name not in updated
            }
        return [results[name] for name in self.output_names]

    def _room_for_state(self, whole: Executor, arrays: Sequence[Any]) -> dict[str, Any]:
        """An array on the GPU for each state's output. Two take turns, so their graphs replay."""
        if (shapes := [tuple(each.shape) for each in arrays]) != self._known[0]:
            try:
                inferred = self._model.infer(shapes, [each.dtype.name for each in whole.inputs])
                self._known = shapes, dict(zip(whole.output_names, inferred, strict=True))
            except UnsupportedError:  # for a size that depends on values
                self._known = shapes, {}
        room, in_place = {}, self._model.executor.in_place
        for name, (_, output) in self._pairs.items():
            if (shape := self._known[1].get(output.name)) is not None and (
                output.name not in in_place
            ):
                spare = self._spare.get(name)
                if spare is None or spare.shape != shape:
                    spare = DeviceTensorData.empty(shape, output.dtype, device=self.device)
                room[output.name] = spare
        return room

    def _zeros(self, inputs: list[ArrayView]) -> dict[str, Array]:
        """A dimension has its size in the call. Else it is empty if it grows, or is the batch."""
        named = profiles.named_sizes(self.inputs, (view.shape for view in inputs))
        batch = next((view.shape[0] for view in inputs if view.shape), 1)

        def size(tensor: TensorInfo, output: TensorInfo, axis: int) -> int:
            name, later = (x.dimension_names[axis:][:1] or ("",) for x in (tensor, output))
            grows = is_cache(name[0]) or (name[0] and name[0] in later[0] and later != name)
            return named.get(name[0], 0 if grows else batch)

        zeros = {}
        for name, (tensor, output) in self._pairs.items():
            if name not in self._state and tensor.shape is None:
                raise ShapeError(f"input {name!r} has no rank, so give the session its values")
            sizes = enumerate(tensor.shape or ())
            shape = [fixed if fixed != -1 else size(tensor, output, at) for at, fixed in sizes]
            zeros[name] = numpy.zeros(shape, tensor.dtype)
        return zeros


def _read_pairs(model: Executor, feeds: Mapping[str, str]) -> dict[str, tuple[TensorInfo, ...]]:
    """Each state's input and output, by the input's name."""
    inputs, outputs = ({x.name: x for x in side} for side in (model.inputs, model.outputs))
    if not isinstance(feeds, Mapping) or not feeds:
        raise ArgumentError(f"state is a dict of outputs and the inputs that they feed. {model}")
    pairs: dict[str, tuple[TensorInfo, ...]] = {}
    for source, name in feeds.items():
        if source not in outputs or name not in inputs or name in pairs:
            raise ArgumentError(
                f"state has {source!r}: {name!r}, but must map outputs to distinct inputs. {model}"
            )
        tensor, output = pairs[name] = inputs[name], outputs[source]
        problem = f"output {output} cannot feed input {tensor}"
        if tensor.dtype != output.dtype:
            raise DTypeError(problem)
        if tensor.shape is not None and output.shape is not None:
            sizes = zip(tensor.shape, output.shape, strict=False)
            if len(tensor.shape) != len(output.shape) or any(-1 != a != b != -1 for a, b in sizes):
                raise ShapeError(problem)
    return pairs


def _refuse_jax(caller: Caller, arrays: tuple[Any, ...]) -> NoReturn:
    raise ArgumentError("a session keeps state, which JAX cannot trace; pass numpy.asarray(x)")
