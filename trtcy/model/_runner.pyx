"""What every way of running a model shares: its inputs and outputs, and the checks on arrays."""

cimport cython

from trtcy.arrays._foreign cimport adopt
from trtcy.arrays._order cimport await_host
from trtcy.arrays._view cimport HOST, find_overlap, view_of
from trtcy.driver._work cimport Work

from trtcy.arrays.convert import to_array
from trtcy.arrays.libraries import device_name
from trtcy.errors import ArgumentError, DTypeError, ShapeError


@cython.final
cdef class Counters:
    """The counts of `Report`, which outlast any one engine."""


cdef class Runner:
    """Runner(inputs, outputs, ordinal, counters)

    `ordinal` is the GPU's, or -1 for the CPU. Subclasses define `run`.
    """

    def __init__(self, inputs: tuple, outputs: tuple, ordinal: int, counters: Counters) -> None:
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
        cdef View view
        for index in range(len(self.inputs)):
            name = <str>self.input_names[index]
            view = view_of(arrays[index], name)
            if view is None:
                array = adopt(arrays[index], name)
                if array is None:
                    array = to_array(arrays[index], self.input_dtypes[index], f"input {name!r}")
                view = view_of(array, name)
            self.check_array(view, "input", name, self.input_dtypes[index])
            if view.device == HOST:
                await_host(view, False)
            views.append(view)
        return views

    cdef list admit_outputs(self, list arrays, list inputs):
        """A checked view of each array of `out`, or `None` where the model allocates."""
        cdef list views = []
        cdef View view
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

    cdef int check_array(self, View view, str role, str name, object dtype) except -1:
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

    cpdef list infer(self, list inputs):
        """The outputs' shapes, for NumPy inputs of which only the shapes count."""
        return [result.shape for result in self.run(inputs, None, inputs[0])]

    cpdef list run(self, list inputs, list targets, View lead):
        """The results, which are of `lead`'s kind and on its device where `targets` has none.

        `targets` is `None` without `out`.
        """
        raise NotImplementedError

    cdef list run_with(self, list inputs, Resident resident):
        """As `run`, for an engine that has weights among its inputs, beyond `self.inputs`."""
        raise NotImplementedError

    cpdef list start(self, list inputs, list targets, View lead, Seat seat):
        """As `run`, but the list is valid only once `seat.work`, which this sets, has settled.

        The host inputs are not read after it returns.
        """
        results = self.run(inputs, targets, lead)
        seat.work = Work()
        return results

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
