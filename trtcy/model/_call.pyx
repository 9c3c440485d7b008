"""The entry to a call: from its arguments to a runner, and back."""

from cpython.object cimport PyTypeObject
from cuda cimport is_capturing

from trtcy.abi._process cimport process
from trtcy.arrays._view cimport HOST, View, is_known, view_of
from trtcy.driver._device cimport device_at
from trtcy.driver._work cimport Work
from trtcy.model._resident cimport Resident
from trtcy.model._runner cimport Runner
from trtcy.model._seat cimport Seat

from collections.abc import Mapping

import numpy

from trtcy import dtypes
from trtcy.arrays.libraries import is_jax
from trtcy.errors import ArgumentError, ClosedError, ShapeError, UnsupportedError

cdef View NUMPY_LEAD = view_of(numpy.empty(0), "")


cdef class Caller:
    """The part of `Model` that every call passes through."""

    cdef public Runner _runner  # None once closed

    cdef Runner _current(self):
        if self._runner is None:
            raise ClosedError("the model is closed")
        if self._runner.ordinal != HOST:
            process().require_unforked()
        return self._runner

    def _open(self) -> Runner:
        return self._current()

    def __call__(self, *arrays, out=None, **named):
        """Run the model, and return its output, or a tuple of them."""
        cdef Runner runner = self._current()
        cdef list targets = None
        if named or len(arrays) != len(runner.inputs):
            arrays = _arrange(runner, arrays, named)
        if out is not None:
            targets = _targets(runner, out)
        cdef list results = self._invoke(runner, arrays, targets, None, None)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs, out=None) -> dict:
        """Run the model on a dict of inputs, and return a dict of outputs.

        `out` gives arrays to write into, by name, for some or all of the outputs.
        """
        cdef Runner runner = self._current()
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"run takes a dict, not a {type(inputs).__name__}. {runner}")
        arrays = _arrange(runner, (), inputs)
        targets = None if out is None else _targets(runner, out)
        return dict(zip(runner.output_names, self._invoke(runner, arrays, targets, None, None)))

    def _call_with(self, tuple arrays not None, Resident resident) -> list:
        """The outputs for exactly the model's inputs, and for its live weights if it has any."""
        return self._invoke(self._current(), arrays, None, resident, None)

    def _start(self, tuple arrays not None, named, out, Seat seat not None) -> list:
        """Begin a call, as `Runner.start` does."""
        cdef Runner runner = self._current()
        arrays = _arrange(runner, arrays, named)
        targets = None if out is None else _targets(runner, out)
        return self._invoke(runner, arrays, targets, None, seat)

    def _arrange(self, tuple arrays not None, named) -> tuple:
        return _arrange(self._current(), arrays, named)

    def _infer(self, shapes, dtype_names) -> list:
        """The outputs' shapes for inputs like these, for a compiler that traces a call."""
        cdef Runner runner = self._current()
        arrays = [
            numpy.broadcast_to(numpy.zeros((), dtypes.named(name)), shape)
            for shape, name in zip(shapes, dtype_names)
        ]
        while True:
            inputs = runner.admit_inputs(arrays)
            try:
                return runner.infer(inputs)
            except ShapeError:
                if not self._may_widen(runner, shapes):
                    raise
            self._widen(runner, shapes)
            runner = self._current()

    cdef list _invoke(self, Runner runner, tuple arrays, list out, Resident resident, Seat seat):
        cdef list inputs, targets = None
        for array in arrays:
            if not is_known(array) and is_jax(array):
                if out is not None:
                    raise ArgumentError("JAX arrays cannot be written, so their calls take no out")
                results = self._call_jax(arrays)
                if seat is not None:
                    seat.work = Work()
                return results
        while True:
            inputs = runner.admit_inputs(arrays)
            if out is not None:
                targets = runner.admit_outputs(out, inputs)
            try:
                if resident is not None:
                    return runner.run_with(inputs, resident)
                if seat is not None:
                    return runner.start(inputs, targets, _lead(arrays, inputs, targets), seat)
                return runner.run(inputs, targets, _lead(arrays, inputs, targets))
            except ShapeError:
                shapes = [view.shape for view in inputs]
                if not self._may_widen(runner, shapes):
                    raise
            _refuse_build_in_capture(inputs + ([resident.lead] if resident else []), shapes)
            self._widen(runner, shapes)
            runner = self._current()


def use_native_call(type subclass not None) -> None:
    """Have Python call a subclass's instances through `Caller`, though it has a `__call__`.

    That saves each call a frame of Python.
    """
    (<PyTypeObject*>subclass).tp_call = (<PyTypeObject*>Caller).tp_call


cdef int _refuse_build_in_capture(list inputs, list shapes) except -1:
    cdef View view
    for view in inputs:
        if view.device == HOST or view.kind.is_own:
            continue
        if is_capturing(device_at(view.device).native, view.kind.current_stream(view.device)):
            raise UnsupportedError(
                f"the shapes {shapes} need an engine to be built, and the stream is being captured "
                "into a CUDA graph; make the call once before the capture"
            )
    return 0


cdef View _lead(tuple arrays, list inputs, list targets):
    """The first device array, else the first array. It sets the results' kind."""
    cdef View view
    cdef Py_ssize_t index
    for view in inputs:
        if view.device != HOST:
            return view
    if targets is not None:
        for view in targets:
            if view is not None and view.device != HOST:
                return view
    for index in range(len(inputs)):
        if (<View>inputs[index]).array is arrays[index]:  # not made from something else
            return inputs[index]
    return NUMPY_LEAD


cdef tuple _arrange(Runner runner, tuple arrays, named):
    """The inputs in the model's order."""
    cdef tuple names = runner.input_names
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
    raise ArgumentError(f"{', '.join(problems)}. {runner}")


cdef list _targets(Runner runner, out):
    """`out`, which is an array, a sequence or a dict, in the model's order."""
    if isinstance(out, dict):
        for name in out:
            if name not in runner.output_names:
                raise ArgumentError(f"output {name!r} is unknown. {runner}")
        return [out.get(name) for name in runner.output_names]
    cdef list targets = list(out) if isinstance(out, (tuple, list)) else [out]
    if len(targets) != len(runner.outputs):
        raise ArgumentError(f"out has {len(targets)} array(s). {runner}")
    return targets
