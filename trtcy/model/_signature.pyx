"""A call's signature: all that follows from its shapes and from which side each array is on.

It is worked out once, so that a steady call only looks it up.
"""

cimport cython
from libc.stdint cimport int64_t, intptr_t
from libcpp.string cimport string
from libcpp.vector cimport vector
from trtcy_execution cimport kMaxCopies

from trtcy.abi._dims cimport to_dims, to_shape
from trtcy.arrays._view cimport ALIGNMENT, HOST, view_of

import math

from trtcy import profiles
from trtcy.errors import ArgumentError, UnsupportedError


cdef inline char _side(ArrayView view) noexcept:
    """All that a signature needs to know of an array, apart from its shape, in three bits."""
    return (view.device == HOST) | view.kind.is_own << 1 | (view.pin is not None) << 2


cdef inline size_t _room(size_t size) noexcept:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


cdef bytes signature_key(
    list inputs, const vector[char]& by_value, list targets, ArrayView result_like
):
    """Equal for the calls that share a signature. `by_value` marks the shape tensors."""
    cdef string key
    cdef ArrayView view
    cdef Py_ssize_t index
    cdef intptr_t library = <intptr_t><void*>result_like.kind.library
    key.reserve(128)
    key.append(<char*>&library, sizeof(library))
    for index in range(len(inputs)):
        view = inputs[index]
        key.push_back(view.ndim + 16 * _side(view))
        key.append(<char*>view.sizes, view.ndim * sizeof(int64_t))
        if by_value[index] and view.device == HOST:
            key.append(view.data, view.nbytes)
    key.push_back(result_like.device == HOST)
    if targets is not None:
        for view in targets:
            key.push_back(-1 if view is None else _side(view))
    return key


cdef CallSignature begin_signature(
    bytes key,
    Executor executor,
    const vector[Py_ssize_t]& positions,
    const vector[char]& by_value,
    list inputs,
):
    """Check the inputs' shapes and choose a profile. Next come `Lane.resolve` and `lay_out`."""
    cdef CallSignature signature = CallSignature.__new__(CallSignature)
    cdef ArrayView view
    cdef size_t index
    signature.key = key
    signature.input_count = len(inputs)
    signature.values = []
    signature.bindings.resize(positions.size())
    for index in range(positions.size()):
        signature.bindings[index].position = positions[index]
    extents = [view.shape for view in inputs]
    profiles.check_shapes(executor.inputs, extents)
    for index, view in enumerate(inputs):
        signature.bindings[index].dims = to_dims(extents[index])
        if not by_value[index]:
            continue
        tensor = executor.inputs[index]
        if view.device != HOST:
            raise ArgumentError(
                f"input {tensor.name!r} sets a shape, so its values must be on the host"
            )
        signature.values.append(view.data[:view.nbytes])
        signature.bindings[index].placement = VALUES
        signature.bindings[index].values = <bytes>signature.values[-1]
        if tensor.is_shape_tensor:
            values = view.kind.library.to_numpy(view.array, view.dtype)
            extents[index] = tuple(values.ravel().tolist())
    signature.extents = tuple(extents)
    signature.profile = profiles.choose(executor.inputs, extents)
    return signature


@cython.final
@cython.no_gc
cdef class CallSignature:
    """What is worked out once for all the calls with the same shapes, layouts and devices."""

    cdef int lay_out(
        self, Executor executor, list inputs, list targets, ArrayView result_like
    ) except -1:
        """Give each tensor its place, its size, and its room in staging and in the relay."""
        cdef ArrayView view
        cdef TensorBinding* binding
        cdef size_t index, relay_bytes = 0
        cdef list views = inputs + (targets or [None] * len(executor.outputs))
        cdef list likes = [view or result_like for view in views]
        cdef list made_like = [result_like] * len(executor.outputs)
        for index, source in self.states.items():
            self.bindings[index].is_state = self.bindings[<size_t>source].is_state = True
            likes[index] = made_like[index - self.input_count] = inputs[source]
        self.allocators = [
            view.kind.library.allocator((0,) if -1 in shape else shape, tensor.dtype, view.device)
            for shape, tensor, view in zip(self.output_shapes, executor.outputs, made_like)
        ]
        self.waits = any([view.device == HOST for view in likes[self.input_count:]])
        self.unpacks = any([at >= self.input_count for at in self.layouts])
        self.empty = not any([-1 in shape or 0 not in shape for shape in self.output_shapes])
        for index in range(self.bindings.size()):
            binding = &self.bindings[index]
            view = likes[index]
            if index < self.input_count:
                tensor, shape = executor.inputs[index], view.shape
            else:
                tensor = executor.outputs[index - self.input_count]
                shape = self.output_shapes[index - self.input_count]
            self.pools |= view.kind.is_own and view.device != HOST
            if -1 in shape:
                binding.placement = GROWN
                self.grows = True
            if binding.placement == VALUES or binding.placement == GROWN:
                continue
            count = self.layouts[index].size if index in self.layouts else math.prod(shape)
            binding.size = count * tensor.dtype.itemsize
            binding.relay_offset = relay_bytes
            relay_bytes += 0 if binding.is_state else _room(binding.size)
            self.place(index, view, views[index] is not None, tensor.name)
        self.relayable = (
            result_like.device != HOST
            and relay_bytes <= RELAY_BYTES
            and max(len(inputs), len(executor.outputs)) - len(self.states) <= <int>kMaxCopies
        )
        return 0

    cdef int place(self, size_t index, ArrayView view, bint given, object name) except -1:
        """Place a tensor whose array is `view`, or one of its kind if none is `given`."""
        cdef TensorBinding* binding = &self.bindings[index]
        cdef bint is_input = index < self.input_count
        if view.device != HOST and view.kind.is_own and index in self.layouts:
            raise UnsupportedError(
                f"{name!r} is not linear, and a Model cannot repack a DeviceTensorData; "
                "use a torch tensor or a host array"
            )
        if view.device != HOST or binding.size == 0:
            binding.placement = IN_PLACE
            return 0
        pinned = view.pin is not None if given else view.kind.is_own
        # Only a call that waits can reuse one pinned block, whose address a graph can keep. One
        # that does not leaves its input to be read later, which only our own tensors can guard.
        if self.waits and binding.size <= MAPPED_BYTES and not binding.is_state:
            binding.placement = MAPPED
        elif pinned and index not in self.layouts and (self.waits or view.kind.is_own):
            binding.placement = DIRECT
        else:
            binding.placement = COPIED
        if binding.placement != DIRECT:
            binding.pinned_offset = self.pinned_bytes
            self.pinned_bytes += _room(binding.size)
            self.delivers |= not is_input
        if binding.is_state and not is_input:
            binding.device_offset = self.bindings[<size_t>self.states[index]].device_offset
        elif binding.placement != MAPPED:
            binding.device_offset = self.staged_bytes
            self.staged_bytes += _room(binding.size)
        if binding.placement != MAPPED:
            self.uploads |= is_input
            self.downloads |= not is_input
            self.borrows |= is_input and binding.placement == DIRECT
        return 0

    cdef int place_hidden(self, EngineHandle engine, list shapes) except -1:
        self.hidden_offsets, self.hidden_bytes = [], 0
        for position, shape in zip(self.hidden, shapes):
            tensor = engine.tensors[position]
            if -1 in shape:
                raise UnsupportedError(f"the size of {tensor.name!r} depends on the data")
            self.hidden_offsets.append((position, self.hidden_bytes))
            self.hidden_bytes += _room(max(math.prod(shape), 1) * tensor.dtype.itemsize)
        self.spare_offset = self.hidden_bytes
        for source in self.states.values() if engine.needs_full_order else ():
            count = math.prod(to_shape(self.bindings[<size_t>source].dims))
            itemsize = engine.tensors[self.bindings[<size_t>source].position].dtype.itemsize
            size = _room(max(count, 1) * itemsize)
            self.hidden_bytes = max(self.hidden_bytes, self.spare_offset + size)
        return 0

    cdef list pack(self, list views):
        """The views that the engine works on: a packed array for each that is not linear."""
        cdef list packed = views.copy()
        for index, layout in self.layouts.items():
            make = layout.pack if index < self.input_count else layout.empty
            packed[index] = view_of(make(views[index]), "a packed tensor")
        return packed

    cdef int unpack(self, list packed, list views) except -1:
        for index, layout in self.layouts.items():
            if index >= self.input_count:
                layout.unpack(packed[index].array, views[index])
        return 0


cdef Py_ssize_t FIRST_SHAPES = 8  # get them at once
cdef Py_ssize_t SHAPE_LIMIT = 256
cdef unsigned long long CALLS_TO_EARN = 32


cdef int choose_kernels(CallSignature signature, RuntimeCache kernels, bint lasting) except -1:
    """Count a call of a signature that is new or `generic`, and decide whether it stays so.

    A `lasting` call goes into the caller's graph, which keeps its kernels.
    """
    signature.calls += 1
    if not (signature.calls == 1 or signature.calls == CALLS_TO_EARN or lasting):
        return 0
    if len(kernels.extents) < (SHAPE_LIMIT if signature.calls > 1 or lasting else FIRST_SHAPES):
        kernels.extents.add(signature.extents)
    signature.generic = signature.extents not in kernels.extents
    return 0


@cython.final
@cython.no_gc
cdef class BoundWeights:
    """BoundWeights(engine, weights)

    The addresses of one library's device arrays, by input name. It holds none of them, so its
    maker must know that they are unchanged. If it has `copies`, of those that are strided or
    misaligned, it serves one call.
    """

    def __cinit__(self, EngineHandle engine not None, dict weights not None):
        cdef vector[char*] addresses
        cdef ArrayView view
        cdef list names = []
        self.copies = []
        self.result_like = ArrayView.__new__(ArrayView)
        self.result_like.device = engine.device.ordinal
        for name, array in weights.items():
            position = engine.position(name)
            tensor, view = engine.tensors[position], view_of(array, name)
            needed = tensor.dtype, tensor.shape, self.result_like.device
            if (view.dtype, view.shape, view.device) != needed:
                raise ArgumentError(f"a weight does not fit the engine's input {tensor}")
            if not (view.contiguous and view.aligned()):
                view = view_of(view.kind.library.compact(array), name)
                self.copies.append(view.array)
            names.append(engine.names[position])
            addresses.push_back(view.data if view.nbytes else NULL)
            self.largest = max(self.largest, view.nbytes)
            self.result_like.kind = view.kind
        self.names = tuple(names)
        self.addresses = (<char*>addresses.data())[:addresses.size() * sizeof(char*)]
