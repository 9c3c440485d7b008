"""The shape and the memory that one tensor of a context has been given, and the checks on them."""

cimport cython
from cpython.number cimport PyNumber_AsSsize_t
from libc.stdint cimport uintptr_t

from trtcy.abi._dims cimport to_dims, to_shape
from trtcy.arrays._order cimport await_host
from trtcy.arrays._view cimport ALIGNMENT, HOST, SCRATCH_ALIGNMENT, UNTOUCHED
from trtcy.runtime._memory cimport require_reachable, usable_view

import math
import operator

from trtcy import dtypes, profiles
from trtcy.arrays.libraries import device_name
from trtcy.enums import TensorFormat, TensorLocation
from trtcy.errors import ArgumentError, DTypeError, ShapeError


@cython.final
cdef class Binding:
    cdef int enter_profile(self, int profile) except -1:
        """An input loses its shape, unless the profile allows only one."""
        self.profile = profile
        self.format = self.core.format(self.key, profile)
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
        cdef View view = self.view(memory)
        if self.tensor is None and view.device == HOST:
            raise ArgumentError(f"device_memory must be on {self.core.device}, not on the cpu")
        if not self.on_host:
            require_reachable(view, self.name, self.core.device)
        elif -1 not in self.tensor.shape:  # shape inference touches it, before any run
            self.check_fit(view, self.tensor.shape)
        self.array, self.nbytes, self.pin = memory, view.nbytes, view.pin
        self.address = view.data if view.nbytes else self.core.placeholder.data()
        return 0

    cdef View view(self, object array):
        """The array as it is now, if its type and layout suit the tensor."""
        if self.tensor is None:
            return usable_view(array, self.name, SCRATCH_ALIGNMENT, True)
        dtype = self.tensor.dtype
        cdef size_t alignment = dtype.alignment if self.on_host else ALIGNMENT
        cdef View view = usable_view(array, self.name, alignment, not self.is_input)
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

    cdef View current(self):
        """A view of the bound array, which must not have moved. `None` for a raw address."""
        if self.array is None:
            return None
        cdef View view = self.view(self.array)
        if view.nbytes and view.data != self.address:
            raise ShapeError(
                f"the array for {self.name!r} was resized or given other memory after it was "
                "bound; bind it again"
            )
        if view.device == HOST and not self.on_host:
            require_reachable(view, self.name, self.core.device)
        return view

    cdef int check_fit(self, View view, tuple shape) except -1:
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
            info = self.core.io_info(self.position, self.profile, None)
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

    cdef int check_values(self, View view) except -1:
        """Refuse a shape tensor whose values are outside the profile."""
        if view is None or view.device != HOST:
            return 0
        self.check_fit(view, self.tensor.shape)
        values = view.kind.library.to_numpy(view.array, view.dtype).ravel().tolist()
        values = tuple(values[:len(self.tensor.range.min)])
        if reason := profiles.outside(self.tensor, self.profile, values):
            raise ShapeError(reason)
        return 0


cdef Binding new_binding(Core core, Py_ssize_t position):
    cdef Binding binding = Binding.__new__(Binding)
    binding.core = core
    binding.position = position
    binding.name = "device_memory"
    if position >= 0:
        binding.tensor = core.tensors[position]
        binding.name, binding.key = binding.tensor.name, core.names[position]
        binding.is_input = core.is_input[position]
        binding.on_host = binding.tensor.location is TensorLocation.HOST
    return binding
