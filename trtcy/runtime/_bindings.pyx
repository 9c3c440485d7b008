"""The shapes and the memory that a context's tensors have been given, and the checks on them."""

cimport cython
from cpython.number cimport PyNumber_AsSsize_t
from libc.stdint cimport uintptr_t
from trtcy_execution cimport select_profile

from trtcy.abi._dims cimport to_dims, to_shape
from trtcy.arrays._transfers cimport await_host, order_after
from trtcy.arrays._view cimport (
    ALIGNMENT,
    HOST,
    READ,
    SCRATCH_ALIGNMENT,
    UNTOUCHED,
    WRITTEN,
    view_of,
)
from trtcy.driver._host_memory cimport find_pin
from trtcy.driver._leases cimport lease
from trtcy.driver._stream cimport borrow_stream, refuse_capture

import math
import operator
from collections.abc import Iterable

from trtcy import dtypes, profiles
from trtcy.arrays.libraries import device_name
from trtcy.enums import TensorFormat, TensorLocation
from trtcy.errors import ArgumentError, DTypeError, LibraryError, ShapeError


cdef ArrayView usable_view(object array, str name, size_t alignment, bint written):
    """The array as it is now, if TensorRT could work in it directly."""
    cdef ArrayView view = view_of(array, name)
    if view is None:
        raise ArgumentError(
            f"{name!r} takes an array of NumPy, torch, CuPy or trtcy, not {type(array).__name__}"
        )
    if not view.contiguous:
        raise ArgumentError(f"the array for {name!r} is not contiguous; use a contiguous copy")
    if view.nbytes and <uintptr_t>view.data % alignment:
        raise ArgumentError(
            f"the array for {name!r} is not aligned to {alignment} bytes, "
            "as with a slice of a larger one; use a copy"
        )
    if written and not view.writable:
        raise ArgumentError(f"the array for {name!r} is read-only")
    view.access = WRITTEN if written else READ
    return view


cdef int require_reachable(ArrayView view, str name, Device device) except -1:
    """Refuse memory that the GPU cannot address. The view keeps host memory pinned."""
    if view.device != HOST and view.device != device.ordinal:
        raise ArgumentError(
            f"the array for {name!r} is on {device_name(view.device)}, "
            f"but the engine needs it on {device}"
        )
    if view.device != HOST or view.nbytes == 0:
        return 0
    view.pin = find_pin(device, view.data, view.nbytes)
    if view.pin is None:
        raise ArgumentError(
            f"the array for {name!r} is in pageable host memory, which the GPU cannot reach; "
            "use a device array or a pinned one, or trtcy.load"
        )
    return 0


@cython.final
cdef class ContextBinding:
    """The shape and the memory that one I/O tensor of a context is set to."""

    cdef int enter_profile(self, int profile) except -1:
        """An input loses its shape, unless the profile allows only one."""
        self.profile = profile
        self.format = self.engine.format(self.key, profile)
        if self.is_input:
            low = high = self.tensor.shape
            if not self.tensor.is_shape_tensor:
                low, _, high = self.tensor.ranges[profile]
            self.dims = self.low = to_dims(low)
            self.high = to_dims(high)
            self.has_shape = self.is_fixed()
        return 0

    cdef bint is_fixed(self) noexcept:
        cdef int axis
        for axis in range(self.low.nbDims):
            if self.low.d[axis] != self.high.d[axis]:
                return False
        return True

    cdef tuple shape(self):
        """An input's shape, with -1 where it is still open."""
        if self.has_shape:
            return to_shape(self.dims)
        bounds = zip(to_shape(self.low), to_shape(self.high))
        return tuple([low if low == high else -1 for low, high in bounds])

    cdef int read_shape(self, object shape) except -1:
        """Check a shape, and put it into `dims`."""
        cdef Dims dims = self.low
        cdef int axis
        cdef tuple sizes
        try:
            sizes = <tuple>shape if isinstance(shape, tuple) else tuple(shape)
            if len(sizes) == dims.nbDims:
                for axis in range(dims.nbDims):
                    dims.d[axis] = PyNumber_AsSsize_t(sizes[axis], OverflowError)
                    if not self.low.d[axis] <= dims.d[axis] <= self.high.d[axis]:
                        break
                else:
                    self.dims = dims
                    return 0
            sizes = tuple(map(operator.index, sizes))
        except (TypeError, OverflowError):
            raise ShapeError(f"{shape!r} is not a shape for input {self.name!r}") from None
        profiles.check_shape(self.tensor, sizes)
        raise ShapeError(profiles.outside(self.tensor, self.profile, sizes))

    cdef int bind(self, object memory) except -1:
        """Take an array, which is checked, or an address, which cannot be."""
        if type(memory) is int and self.tensor is not None:
            try:
                self.address = <char*><uintptr_t>memory
            except OverflowError:
                raise ArgumentError(f"{memory} is not an address for {self.name!r}") from None
            return 0
        cdef ArrayView view = self.view(memory)
        if self.tensor is None and view.device == HOST:
            raise ArgumentError(f"device_memory must be on {self.engine.device}, not on the cpu")
        if not self.on_host:
            require_reachable(view, self.name, self.engine.device)
        elif -1 not in self.tensor.shape:  # shape inference touches it, before any run
            self.check_fit(view, self.tensor.shape)
        self.array, self.nbytes, self.pin = memory, view.nbytes, view.pin
        self.address = view.data if view.nbytes else self.engine.placeholder.data()
        return 0

    cdef ArrayView view(self, object array):
        """The array as it is now, if its type and layout suit the tensor."""
        if self.tensor is None:
            return usable_view(array, self.name, SCRATCH_ALIGNMENT, True)
        dtype = self.tensor.dtype
        cdef size_t alignment = dtype.alignment if self.on_host else ALIGNMENT
        cdef ArrayView view = usable_view(array, self.name, alignment, not self.is_input)
        # No array library packs 4-bit types, so those are bound as bytes.
        wanted = "uint8" if dtypes.is_packed(dtype) else dtype
        if view.dtype != wanted:
            raise DTypeError(f"{self.name!r} takes {wanted}, not {view.dtype}")
        if self.on_host and view.device != HOST:
            raise ArgumentError(
                f"the array for {self.name!r} is on {device_name(view.device)}, "
                "but the engine needs it on cpu, as a shape tensor"
            )
        if self.on_host:
            await_host(view, not self.is_input)
            view.access = UNTOUCHED
        return view

    cdef ArrayView current(self):
        """A view of the bound array, which must not have moved. `None` for a raw address."""
        if self.array is None:
            return None
        cdef ArrayView view = self.view(self.array)
        if view.nbytes and view.data != self.address:
            raise ShapeError(
                f"the array for {self.name!r} was resized or given other memory after it was "
                "bound; bind it again"
            )
        if view.device == HOST and not self.on_host:
            require_reachable(view, self.name, self.engine.device)
        return view

    cdef int check_fit(self, ArrayView view, tuple shape) except -1:
        """Refuse an array that is too small, or in which the elements would land elsewhere."""
        given, dtype = view.shape, self.tensor.dtype
        plain = self.format is TensorFormat.LINEAR and not dtypes.is_packed(dtype)
        if plain and given == shape:
            return 0
        padded = list(shape)
        if self.format is not TensorFormat.LINEAR:
            if len(given) != 1:
                raise ShapeError(
                    f"{self.name!r} has the format {self.format}, so its array must be flat and "
                    "laid out as get_io_info says; trtcy.load does that for you"
                )
            info = self.engine.io_info(self.position, self.profile, None)
            if (axis := info.vectorized_dim) >= 0:
                padded[axis] += -padded[axis] % info.components_per_element
        needed = math.prod(padded) * dtype.itemsize
        if dtypes.is_packed(dtype):
            needed = (needed + 1) // 2
        if view.nbytes < needed:
            raise ShapeError(
                f"{self.name!r} has the shape {shape} and needs {needed} bytes, "
                f"but its array has the shape {given} and {view.nbytes}"
            )
        if plain and len(given) != 1 and (len(given) != len(shape) or given[1:] != shape[1:]):
            raise ShapeError(
                f"{self.name!r} has the shape {shape}, but its array has {given}. "
                "A larger array must be flat, or larger in its first dimension only"
            )
        return 0

    cdef int check_values(self, ArrayView view) except -1:
        """Refuse a shape tensor whose values are outside the profile."""
        if view is None or view.device != HOST:
            return 0
        self.check_fit(view, self.tensor.shape)
        values = view.kind.library.to_numpy(view.array, view.dtype).ravel().tolist()
        values = tuple(values[:len(self.tensor.range.min)])
        if reason := profiles.outside(self.tensor, self.profile, values):
            raise ShapeError(reason)
        return 0


cdef ContextBinding new_binding(EngineHandle engine, Py_ssize_t position):
    cdef ContextBinding binding = ContextBinding.__new__(ContextBinding)
    binding.engine = engine
    binding.position = position
    binding.name = "device_memory"
    if position >= 0:
        binding.tensor = engine.tensors[position]
        binding.name, binding.key = binding.tensor.name, engine.names[position]
        binding.is_input = engine.is_input[position]
        binding.on_host = binding.tensor.location is TensorLocation.HOST
    return binding


@cython.final
cdef class ContextQueue:
    """Keeps a context's runs in order, and holds the streams, events and arrays that they use."""

    cdef int retire(self, object held, str kind) except -1:
        """Let go of something, once the work so far has ended."""
        return lease(self.timeline.pending(), held, self.token, kind)

    cdef int set_aux_streams(self, object streams) except -1:
        cdef vector[CUstream] handles
        cdef vector[OwnedStream] holds
        cdef set seen = set()
        if not isinstance(streams, Iterable):
            raise ArgumentError(f"set_aux_streams takes a list of streams, not {streams!r}")
        given = tuple(streams)
        holds.resize(len(given))
        for index, stream in enumerate(given):
            handles.push_back(borrow_stream(stream, self.engine.device, &holds[index]))
            number = <uintptr_t>handles.back()
            if number <= 2 or number in seen:  # TensorRT would deadlock
                raise ArgumentError(
                    f"auxiliary stream {index} is a default stream or a repeated one: {stream!r}"
                )
            seen.add(number)
        for stream in self.aux_streams if self.aux_used else ():
            self.retire(stream, "streams")
        self.native.setAuxStreams(handles)
        self.aux_streams, self.aux_handles, self.aux_holds = given, handles, holds
        self.aux_used = False
        return 0

    cdef int check_aux_streams(self) except -1:
        cdef OwnedStream hold
        for stream in self.aux_streams:
            refuse_capture(self.engine.device, borrow_stream(stream, self.engine.device, &hold))
        return 0

    cdef int refuse_aux_stream(self, CUstream stream) except -1:
        for handle in self.aux_handles:
            if handle == stream:
                raise ArgumentError("the stream of a run cannot be one of its auxiliary streams")
        return 0

    cdef int set_event(self, object event) except -1:
        cdef OwnedEvent hold
        if event is not None:
            if not isinstance(event, Event):
                raise ArgumentError(f"input_consumed_event is a trtcy.Event or None, not {event!r}")
            if (<Event>event)._device is not self.engine.device:
                raise ArgumentError(f"{event!r} is not an event of {self.engine.device}")
            hold = (<Event>event).open()
        if self.event_used and self.event is not None:
            self.retire(self.event, "events")
        self.native.setInputConsumedEvent(hold.get())
        self.event, self.event_hold = event, hold
        self.event_used = False
        return 0

    cdef int switch_profile(self, int profile, CUstream stream) except -1:
        with nogil:
            self.timeline.enter(stream)
            try:
                select_profile(self.native, profile, self.timeline, stream)
            finally:
                self.timeline.mark()
        return 0

    cdef int submit(self, list views, CUstream stream, bint detour) except -1:
        """Queue a run that uses `views`."""
        try:
            self.begin(views, stream)
            return self.engine.enqueue(self.native, self.timeline, stream, detour)
        finally:
            self.timeline.mark()

    cdef int submit_in_full_order(
        self, list views, int profile, const vector[void*]& addresses, CUstream stream
    ) except -1:
        """As `submit`, for an engine that `needs_full_order`. No callback hears of this run."""
        if self.full_order is None:
            self.full_order = FullOrderRunner(self.engine)
        try:
            self.begin(views, stream)
            self.full_order.run(self.native, profile, addresses, &self.timeline, stream)
            if self.event is not None:
                self.event_hold.record(stream)
        finally:
            self.timeline.mark()
        return 0

    cdef int execute(self, list views, const vector[void*]& addresses) except -1:
        """As `submit`, on a stream of TensorRT's own, and wait for the run."""
        self.begin(views, self.timeline.side())
        with nogil:
            self.timeline.drain()
        with self.engine.enqueue_lock, nogil:
            self.native.executeV2(addresses)
        return 0

    cdef int begin(self, list views, CUstream stream) except -1:
        self.timeline.enter(stream)
        order_after(views, stream, self.engine.device)
        if self.aux_streams:  # TensorRT promises to use them for one run only
            self.native.setAuxStreams(self.aux_handles)
        self.aux_used = self.event_used = True
        return 0


cdef ContextQueue new_queue(EngineHandle engine, IExecutionContext native):
    cdef ContextQueue queue = ContextQueue.__new__(ContextQueue)
    queue.native = native
    queue.engine = engine
    queue.token = object()
    queue.aux_streams = ()
    queue.timeline.open(engine.device.native)
    return queue


@cython.final
cdef class ContextBindings:
    """The bindings of all of a context's I/O tensors and of its scratch memory."""

    cdef ContextBinding find(self, object name):
        return <ContextBinding>self.bindings[self.engine.position(name)]

    cdef int enter_profile(self, int profile) except -1:
        cdef ContextBinding binding
        self.profile = profile
        for binding in self.bindings:
            binding.enter_profile(profile)
        for binding in self.bindings:
            if binding.has_shape and -1 in binding.tensor.shape:
                self.set_shape(binding, binding.shape())
        return 0

    cdef int set_shape(self, ContextBinding binding, object shape) except -1:
        binding.has_shape = binding.is_fixed()
        binding.read_shape(shape)
        binding.has_shape = False
        self.native.setInputShape(binding.key, binding.dims)
        binding.has_shape = True
        return 0

    cdef int set_memory(self, ContextBinding binding, object memory) except -1:
        """After a refusal the tensor is unbound, so that no later run uses the old memory."""
        self.release(binding)
        try:
            if memory is not None:
                binding.bind(memory)
            self.native.setTensorAddress(binding.key, binding.address)
        except BaseException:
            self.release(binding)
            self.native.setTensorAddress(binding.key, NULL)
            raise
        return 0

    cdef int set_scratch(self, object memory) except -1:
        """TensorRT is given it just before each run."""
        cdef ContextBinding scratch = new_binding(self.engine, -1)
        if memory is not None:
            scratch.bind(memory)
        self.release(self.scratch)
        self.scratch = scratch
        return 0

    cdef int release(self, ContextBinding binding) except -1:
        if binding.used and binding.array is not None:
            self.queue.retire(binding.array, "device_memory" if binding.position < 0 else "arrays")
        binding.address = NULL
        binding.nbytes = 0
        binding.used = False
        binding.array = binding.pin = None
        return 0

    cdef list unspecified(self):
        """The inputs that lack a shape or, as shape tensors, their values."""
        cdef ContextBinding binding
        return [
            binding
            for binding in self.bindings
            if binding.is_input
            and not (binding.has_shape and (binding.address or not binding.tensor.is_shape_tensor))
        ]

    cdef int infer(self) except -1:
        """Work out every shape, once no input is unspecified."""
        cdef ContextBinding binding
        for binding in self.bindings:
            if binding.is_input and binding.tensor.is_shape_tensor:
                binding.check_values(binding.current())
            elif binding.on_host:
                binding.current()  # TensorRT may write to it now
        try:
            self.native.inferShapes()
        except LibraryError as error:
            raise ShapeError(f"the input shapes do not fit together: {error}") from None
        return 0

    cdef bint infer_if_specified(self) except -1:
        if self.unspecified():
            return False
        self.infer()
        return True

    cdef tuple shape(self, ContextBinding binding, bint inferred):
        if binding.is_input:
            return binding.shape()
        if inferred:
            return self.engine.output_shape(self.native, binding.position)
        return binding.tensor.shape

    cdef object io_info(self, ContextBinding binding, bint inferred):
        strides = None
        if inferred and -1 not in self.shape(binding, True):
            strides = to_shape(self.native.getTensorStrides(binding.key))
        return self.engine.io_info(binding.position, self.profile, strides)

    cdef int note_run(self) except -1:
        cdef ContextBinding binding
        for binding in self.bindings:
            binding.used = True
        if self.scratch is not None:
            self.scratch.used = True
        return 0


cdef ContextBindings new_tensors(
    EngineHandle engine, IExecutionContext native, ContextQueue queue, bint user_managed
):
    cdef ContextBindings tensors = ContextBindings.__new__(ContextBindings)
    tensors.native = native
    tensors.engine = engine
    tensors.queue = queue
    tensors.bindings = [new_binding(engine, position) for position in range(len(engine.tensors))]
    tensors.scratch = new_binding(engine, -1) if user_managed else None
    tensors.enter_profile(0)
    return tensors
