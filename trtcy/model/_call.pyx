"""The `Executor` interface, and the path of a call from its arguments to an executor and back."""

cimport cython
from cpython.object cimport PyTypeObject
from cuda cimport is_capturing

from trtcy.abi._process cimport process
from trtcy.arrays._transfers cimport adopt, await_host
from trtcy.arrays._view cimport HOST, ArrayView, find_overlap, is_known, view_of
from trtcy.driver._device cimport device_at

import threading
import uuid
import weakref
from collections.abc import Mapping
from operator import methodcaller

import numpy

from trtcy import dtypes, forking
from trtcy.arrays.convert import to_array
from trtcy.arrays.libraries import device_name, is_jax
from trtcy.driver._locks import BoundedLock
from trtcy.errors import (
    ArgumentError,
    ClosedError,
    DTypeError,
    Error,
    ShapeError,
    UnsupportedError,
)


@cython.final
cdef class CallCounters:
    """The counts of `Report`, which outlast any one engine."""


@cython.final
cdef class InflightSlot:
    """InflightSlot(first)

    The place of one submitted batch. It takes the next once its `work` has finished. `transfers` is
    whatever the executor keeps for it, with a `memory` method, and `first` is the model's first
    slot.
    """

    def __cinit__(self, InflightSlot first):
        self.first = first


class DeclinedCall:
    """A call that an executor has declined, for its `prepare`.

    `weights` are the call's bound ones, and `reference` is its compiled module's. `is_captured`
    says that its stream is being captured. If `prepare` sets `error`, the call raises that once
    the new executor is in place.
    """

    def __init__(self, inputs: list, weights, reference, is_captured: bool) -> None:
        self.inputs, self.weights, self.reference = inputs, weights, reference
        self.is_captured, self.error = is_captured, None
        self.shapes = [view.shape for view in inputs]

    def refuse_build_in_capture(self) -> None:
        """Raise if the stream is being captured."""
        if self.is_captured:
            raise UnsupportedError(
                f"the shapes {self.shapes} need an engine to be built, and the stream is being "
                "captured into a CUDA graph; make the call once before the capture"
            )


cdef class Executor:
    """Executor(inputs, outputs, ordinal, counters)

    One way to run a model. `ordinal` is the GPU's, or -1 for the CPU. A subclass, which may be
    plain Python, needs only `run`. It is given views of arrays whose types and devices are checked.

    `run`, `start` and `run_bound` may return `None`, to say that the call needs the executor that
    `prepare` gives. So may `infer`, which then goes to `widen`.
    """

    engine = None  # an `Engine`, where there is one
    pads = False  # its arrays, which takes their library's own operations
    profiler = None
    weights = None  # the `Weights` that a copy of the model needs

    def __init__(self, inputs: tuple, outputs: tuple, ordinal: int, counters) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.ordinal = ordinal
        self.counters = counters
        self.input_names = tuple([tensor.name for tensor in inputs])
        self.input_dtypes = tuple([tensor.dtype for tensor in inputs])
        self.output_names = tuple([tensor.name for tensor in outputs])

    cdef list admit_inputs(self, arrays):
        """A checked view of each input. It waits for the work that is filling a host array."""
        cdef list views = []
        cdef Py_ssize_t index
        cdef ArrayView view
        for index in range(len(self.inputs)):
            name = <str>self.input_names[index]
            view = view_of(arrays[index], name)
            if view is None:
                array = adopt(arrays[index], name)
                if array is None:
                    array = to_array(arrays[index], self.input_dtypes[index], f"input {name!r}")
                view = view_of(array, name)
            if view.dtype is not self.input_dtypes[index] and _is_text(view, self.inputs[index]):
                view = view_of(view.array.astype(object), name)
            self.check_array(view, "input", name, self.input_dtypes[index])
            if view.device == HOST:
                await_host(view, False)
            views.append(view)
        return views

    cdef list admit_outputs(self, list arrays, list inputs):
        """A checked view of each array of `out`, or `None` where the model allocates."""
        cdef list views = []
        cdef ArrayView view
        for array, name, tensor in zip(arrays, self.output_names, self.outputs):
            view = None if array is None else view_of(array, name)
            if view is not None:
                self.check_array(view, "output", name, tensor.dtype)
                if not view.writable:
                    raise ArgumentError(f"the array for output {name!r} is read-only")
                if <size_t>(view.high - view.low) < view.nbytes:
                    raise ArgumentError(f"the elements of the array for output {name!r} overlap")
                if view.device == HOST:
                    await_host(view, True)
            elif array is not None:
                raise ArgumentError(
                    f"output {name!r} goes into an array of NumPy, torch, CuPy or trtcy, "
                    f"not a {type(array).__name__}"
                )
            views.append(view)
        if overlap := find_overlap(inputs, views):
            first, second = [(self.input_names + self.output_names)[index] for index in overlap]
            raise ArgumentError(f"the arrays for {first!r} and {second!r} overlap. {self}")
        return views

    cdef int check_array(self, ArrayView view, str role, str name, object dtype) except -1:
        if view.dtype is not dtype and view.dtype != dtype:
            raise DTypeError(f"{role} {name!r} takes {dtype}, not {view.dtype}")
        if view.device != HOST and view.device != self.ordinal:
            raise ArgumentError(
                f"the array for {role} {name!r} is on {device_name(view.device)}, "
                f"but the model is on {device_name(self.ordinal)}"
            )
        if view.needs_gradient():
            raise ArgumentError(
                f"the tensor for {role} {name!r} requires a gradient, which a model does not "
                "compute; detach it, or call under torch.no_grad()"
            )
        return 0

    cpdef check_output_shapes(self, list targets, list shapes):
        """Refuse an array of `out` whose shape is not its output's."""
        for target, name, shape in zip(targets, self.output_names, shapes):
            if target is not None and -1 in shape:
                raise ArgumentError(
                    f"the size of output {name!r} depends on the data, so out cannot hold it"
                )
            if target is not None and target.shape != shape:
                raise ShapeError(
                    f"output {name!r} has the shape {shape}, but its array has {target.shape}. "
                    f"{self}"
                )

    @property
    def device(self) -> str:
        return device_name(self.ordinal)

    @property
    def table_sizes(self) -> list:
        """For each input, the size of the table that its values look into; 0 if none is known."""
        return [0] * len(self.inputs)

    @property
    def in_place(self) -> dict:
        """For each output that is written into an input's device array, that input, by name."""
        return {}

    cpdef list run(self, list inputs, list targets, ArrayView result_like):
        """The results. `targets` has a view or `None` for each output, or is `None` without `out`.

        A result with no target is of the library and on the device of `result_like`.
        """
        raise NotImplementedError

    cpdef list start(self, list inputs, list targets, ArrayView result_like, InflightSlot slot):
        """As `run`, but the list is valid only once `slot.work`, which this sets, has finished.

        The host inputs are not read after it returns.
        """
        results = self.run(inputs, targets, result_like)
        if results is not None:
            slot.work = PendingOp()
        return results

    cpdef list infer(self, list inputs):
        """The outputs' shapes, for NumPy inputs of which only the shapes count."""
        return [result.shape for result in self.run(inputs, None, inputs[0])]

    def bind_weights(self, weights: dict):
        """Check the arrays for the inputs beyond `inputs`, once for many calls of `run_bound`.

        The result has `result_like`, and `copies`, which is empty if it may serve more than one.
        """
        raise NotImplementedError

    cpdef list run_bound(self, list inputs, object weights):
        """As `run`, with what `bind_weights` gave."""
        raise NotImplementedError

    def prepare(self, call: DeclinedCall) -> Executor:
        """An executor for a call that this one has declined. It may be this one."""
        call.refuse_build_in_capture()
        return self.widen(call.shapes)

    def widen(self, shapes) -> Executor:
        """An executor for these shapes too."""
        raise NotImplementedError

    def compile_for(self, arrays) -> None:
        """Have the kernels for the shapes of these host arrays, which it has run, compiled now."""

    def settle(self) -> None:
        """Hear that all the shapes so far have their kernels, so that no graph awaits better ones.
        """

    def refit(self, weights, partial) -> Executor:
        """An executor with other weights, which may be this one."""
        raise UnsupportedError("the model cannot be refitted")

    def with_profiler(self, profiler) -> Executor:
        """An executor like this one, which reports to `profiler`."""
        raise UnsupportedError("a model on the CPU has no layers to profile")

    def parts(self) -> tuple:
        """A `Part` for each stage, if it runs in stages."""
        return ()

    def memory(self) -> tuple[int, int, int, int]:
        """The lanes, graphs, device bytes and pinned bytes held."""
        return 0, 0, 0, 0

    def release_scratch(self) -> None:
        """As `Model.release_scratch`."""

    def close(self) -> None:
        """Free what it holds, once the calls in progress are done."""

    def __str__(self) -> str:
        inputs, outputs = ", ".join(map(str, self.inputs)), ", ".join(map(str, self.outputs))
        return f"The model takes {inputs or 'no inputs'} and gives {outputs}"


cdef ArrayView LIKE_NUMPY = view_of(numpy.empty(0), "")
cdef object _callers = weakref.WeakValueDictionary()  # by token


@cython.final
cdef class Caller:
    """Caller(executor, call_jax=None, fallback=None)

    Takes calls to an executor, which it replaces as the model is widened, refitted or profiled.
    `call_jax(caller, arrays)` serves the calls that have a JAX array. `fallback.recover` may have
    another executor where one cannot be prepared for a call.
    """

    cdef Executor held  # None once closed
    cdef object lock  # for replacing it
    cdef object call_jax
    cdef readonly object fallback
    cdef readonly str token
    cdef object __weakref__

    def __cinit__(self, Executor executor not None, call_jax=None, fallback=None):
        self.held, self.call_jax, self.fallback = executor, call_jax, fallback
        self._new_lock()
        forking.reset_in_child(self, Caller._new_lock)
        # torch caches a compiled graph on disk, so no other process may have the same token.
        self.token = uuid.uuid4().hex
        _callers[self.token] = self

    def _new_lock(self) -> None:
        self.lock = BoundedLock(threading.Lock())

    @staticmethod
    def find(str token) -> Caller:
        """The caller that a traced graph names."""
        if (caller := _callers.get(token)) is None:
            raise ClosedError("the model that this graph was compiled with is gone")
        return caller

    cdef Executor current(self):
        if self.held is None:
            raise ClosedError("the model is closed")
        if self.held.ordinal != HOST:
            process().require_unforked()
        return self.held

    @property
    def executor(self) -> Executor:
        """The one in use. Raises once it is closed."""
        return self.current()

    @property
    def closed(self) -> bool:
        return self.held is None

    def __call__(self, *arrays, out=None, **named):
        return self.call(arrays, named, out)

    cdef inline object call(self, tuple arrays, dict named, object out):
        cdef Executor executor = self.current()
        if named or len(arrays) != len(executor.inputs):
            arrays = _arrange(executor, arrays, named)
        cdef list results = self.invoke(executor, arrays, out, None, None)
        return results[0] if len(results) == 1 else tuple(results)

    def call_bound(self, tuple arrays not None, weights, reference=None) -> list:
        """The outputs for exactly the model's inputs, and for its bound weights if it has any.

        `reference` serves a check of the engine, if one is due.
        """
        return self.invoke(self.current(), arrays, None, weights, None, reference)

    def call_like(self, tuple arrays not None, like, out=None) -> list:
        """The outputs for exactly the model's inputs, of the kind and on the device of `like`."""
        return self.invoke(self.current(), arrays, out, None, None, None, view_of(like, "like"))

    def admit(self, tuple arrays not None, named) -> list:
        """A checked view of each of the positional and named inputs, in the model's order."""
        cdef Executor executor = self.current()
        return executor.admit_inputs(_arrange(executor, arrays, named))

    def start(self, tuple arrays not None, named, out, InflightSlot slot not None) -> list:
        """Begin a call, as `Executor.start` does."""
        cdef Executor executor = self.current()
        return self.invoke(executor, _arrange(executor, arrays, named), out, None, slot)

    def arrange(self, tuple arrays not None, named) -> tuple:
        """Positional and named inputs, in the model's order."""
        return _arrange(self.current(), arrays, named)

    def infer(self, shapes, dtype_names) -> list:
        """The outputs' shapes for inputs like these, for a compiler that traces a call."""
        cdef Executor executor = self.current()
        arrays = [
            numpy.broadcast_to(numpy.zeros((), dtypes.named(name)), shape)
            for shape, name in zip(shapes, dtype_names)
        ]
        while (results := executor.infer(executor.admit_inputs(arrays))) is None:
            executor = self.succeed(executor, methodcaller("widen", shapes), None)
        return results

    def replace(self, change) -> None:
        """Use `change(executor)` from now on. The old one goes once its calls are done."""
        with self.lock:
            old = self.current()
            new = change(old)
            if self.held is old:  # else it was closed meanwhile
                self.held = new

    def close(self) -> None:
        executor, self.held = self.held, None
        if executor is not None:
            executor.close()

    cdef Executor succeed(self, Executor old, object change, object call):
        def successor(executor):
            if executor is not old:  # another thread was first
                return executor
            try:
                return change(old)
            except Error as error:
                if self.fallback is None:
                    raise
                failure = error
            return self.fallback.recover(old, failure, call)

        self.replace(successor)
        return self.current()

    cdef list invoke(
        self, Executor executor, tuple arrays, out, weights, InflightSlot slot, reference=None,
        ArrayView like=None,
    ):
        cdef list inputs, results, targets = None
        cdef list wanted = None if out is None else _targets(executor, out)
        for array in arrays:
            if not is_known(array) and is_jax(array):
                if out is not None:
                    raise ArgumentError("JAX arrays cannot be written, so their calls take no out")
                results = self.call_jax(self, arrays)
                if slot is not None:
                    slot.work = PendingOp()
                return results
        while True:
            inputs = executor.admit_inputs(arrays)
            if wanted is not None:
                targets = executor.admit_outputs(wanted, inputs)
            if weights is not None:
                results = executor.run_bound(inputs, weights)
            elif like is not None:
                results = executor.run(inputs, targets, like)
            elif slot is None:
                results = executor.run(inputs, targets, _result_like(arrays, inputs, targets))
            else:
                result_like = _result_like(arrays, inputs, targets)
                results = executor.start(inputs, targets, result_like, slot)
            if results is not None:
                return results
            captured = is_captured(inputs + ([weights.result_like] if weights else []))
            call = DeclinedCall(inputs, weights, reference, captured)
            executor = self.succeed(executor, methodcaller("prepare", call), call)
            if call.error is not None:
                raise call.error


cdef class ModelBase:
    """The methods of `Model` that must cost no frame of Python."""

    cdef public Caller _caller

    def __call__(self, *arrays, out=None, **named):
        """Run the model, and return its output, or a tuple of them."""
        return self.caller().call(arrays, named, out)

    def run(self, inputs, out=None) -> dict:
        """Run the model on a dict of inputs, and return a dict of outputs.

        `out` gives arrays to write into, by name, for some or all of the outputs.
        """
        cdef Executor executor = self.caller().current()
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"run takes a dict, not a {type(inputs).__name__}. {executor}")
        results = self._caller.invoke(executor, _arrange(executor, (), inputs), out, None, None)
        return dict(zip(executor.output_names, results))

    cdef Caller caller(self):
        if self._caller is None:
            raise ClosedError("the model was never loaded")
        return self._caller


def caller_of(model) -> Caller | None:
    """That of a `Model`; `None` for anything else."""
    return (<ModelBase>model)._caller if isinstance(model, ModelBase) else None


def use_native_call(type subclass not None) -> None:
    """Have Python call a subclass's instances through `ModelBase`, though it has a `__call__`."""
    (<PyTypeObject*>subclass).tp_call = (<PyTypeObject*>ModelBase).tp_call


cpdef bint is_captured(list inputs) except -1:
    """Whether the current stream of one of the arrays' libraries is being captured."""
    cdef ArrayView view
    for view in inputs:
        if view.device == HOST or view.kind.is_own:
            continue
        if is_capturing(device_at(view.device).native, view.kind.current_stream(view.device)):
            return True
    return False


cdef bint _is_text(ArrayView view, tensor) except -1:
    """Whether it has one of NumPy's types of strings, for a tensor of Python's strings."""
    return view.dtype.kind in "UT" and tensor.dtype.kind == "O"


cdef ArrayView _result_like(tuple arrays, list inputs, list targets):
    """The first device array, else the first array. It sets the results' kind."""
    cdef ArrayView view
    cdef Py_ssize_t index
    for view in inputs:
        if view.device != HOST:
            return view
    if targets is not None:
        for view in targets:
            if view is not None and view.device != HOST:
                return view
    for index in range(len(inputs)):
        if (<ArrayView>inputs[index]).array is arrays[index]:  # not made from something else
            return inputs[index]
    return LIKE_NUMPY


cdef tuple _arrange(Executor executor, tuple arrays, named):
    """The inputs in the model's order."""
    cdef tuple names = executor.input_names
    cdef tuple rest = names[len(arrays):]
    if len(arrays) + len(named) == len(names):
        for name in rest:
            if name not in named:
                break
        else:
            return arrays + tuple([named[name] for name in rest])
    problems = [f"{len(arrays)} inputs were given"] if len(arrays) > len(names) else []
    for name in named:
        if name not in rest:
            problems.append(f"input {name!r} is {'given twice' if name in names else 'unknown'}")
    problems += [f"input {name!r} is missing" for name in rest if name not in named]
    raise ArgumentError(f"{', '.join(problems)}. {executor}")


cdef list _targets(Executor executor, out):
    """`out`, which is an array, a sequence or a dict, in the model's order."""
    if isinstance(out, dict):
        for name in out:
            if name not in executor.output_names:
                raise ArgumentError(f"output {name!r} is unknown. {executor}")
        return [out.get(name) for name in executor.output_names]
    cdef list targets = list(out) if isinstance(out, (tuple, list)) else [out]
    if len(targets) != len(executor.outputs):
        raise ArgumentError(f"out has {len(targets)} array(s). {executor}")
    return targets
