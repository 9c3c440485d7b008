"""A call's form: all that follows from its shapes and from which side each array is on.

It is worked out once, so that a steady call only looks it up.
"""

cimport cython
from libc.stdint cimport int64_t, intptr_t
from libcpp.string cimport string
from trtcy_execution cimport kMaxCopies

from trtcy.abi._dims cimport to_dims
from trtcy.arrays._view cimport ALIGNMENT, HOST, view_of

import math

from trtcy import profiles
from trtcy.errors import ArgumentError, UnsupportedError


cdef inline char _side(View view) noexcept:
    """All that a form needs to know of an array, apart from its shape, in three bits."""
    return (view.device == HOST) | view.kind.is_own << 1 | (view.pin is not None) << 2


cdef inline size_t _room(size_t size) noexcept:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


cdef bytes form_key(list inputs, const vector[char]& by_value, list targets, View lead):
    """Equal for the calls that share a form. `by_value` marks the inputs that are shape tensors."""
    cdef string key
    cdef View view
    cdef Py_ssize_t index
    cdef intptr_t library = <intptr_t><void*>lead.kind.library
    key.reserve(128)
    key.append(<char*>&library, sizeof(library))
    for index in range(len(inputs)):
        view = inputs[index]
        key.push_back(view.ndim + 16 * _side(view))
        key.append(<char*>view.sizes, view.ndim * sizeof(int64_t))
        if by_value[index] and view.device == HOST:
            key.append(view.data, view.nbytes)
    key.push_back(lead.device == HOST)
    if targets is not None:
        for view in targets:
            key.push_back(-1 if view is None else _side(view))
    return key


cdef Form begin_form(
    bytes key,
    Runner runner,
    const vector[Py_ssize_t]& positions,
    const vector[char]& by_value,
    list inputs,
):
    """Check the inputs' shapes and choose a profile. Next come `Lane.resolve` and `lay_out`."""
    cdef Form form = Form.__new__(Form)
    cdef View view
    cdef size_t index
    form.key = key
    form.input_count = len(inputs)
    form.values = []
    form.slots.resize(positions.size())
    for index in range(positions.size()):
        form.slots[index].position = positions[index]
    extents = [view.shape for view in inputs]
    profiles.check_shapes(runner.inputs, extents)
    for index, view in enumerate(inputs):
        form.slots[index].dims = to_dims(extents[index])
        if not by_value[index]:
            continue
        tensor = runner.inputs[index]
        if view.device != HOST:
            raise ArgumentError(
                f"input {tensor.name!r} sets a shape, so its values must be on the host"
            )
        form.values.append(view.data[:view.nbytes])
        form.slots[index].place = VALUES
        form.slots[index].values = <bytes>form.values[-1]
        if tensor.is_shape_tensor:
            values = view.kind.library.to_numpy(view.array, view.dtype)
            extents[index] = tuple(values.ravel().tolist())
    form.extents = tuple(extents)
    form.profile = profiles.choose(runner.inputs, extents)
    return form


@cython.final
@cython.no_gc
cdef class Form:
    cdef int lay_out(self, Runner runner, list inputs, list targets, View lead) except -1:
        """Give each tensor its place, its size, and its room in staging and in the relay."""
        cdef View view
        cdef Slot* slot
        cdef size_t index, relay_bytes = 0
        cdef list views = inputs + (targets or [None] * len(runner.outputs))
        self.allocators = [
            lead.kind.library.allocator((0,) if -1 in shape else shape, tensor.dtype, lead.device)
            for shape, tensor in zip(self.output_shapes, runner.outputs)
        ]
        self.waits = any([(view or lead).device == HOST for view in views[self.input_count:]])
        self.unpacks = any([slot_index >= self.input_count for slot_index in self.layouts])
        self.empty = not any([-1 in shape or 0 not in shape for shape in self.output_shapes])
        for index in range(self.slots.size()):
            slot = &self.slots[index]
            view = views[index] or lead
            if index < self.input_count:
                tensor, shape = runner.inputs[index], view.shape
            else:
                tensor = runner.outputs[index - self.input_count]
                shape = self.output_shapes[index - self.input_count]
            self.pools |= view.kind.is_own and view.device != HOST
            if -1 in shape:
                slot.place = GROWN
                self.grows = True
            if slot.place == VALUES or slot.place == GROWN:
                continue
            count = self.layouts[index].size if index in self.layouts else math.prod(shape)
            slot.size = count * tensor.dtype.itemsize
            slot.relay_offset = relay_bytes
            relay_bytes += _room(slot.size)
            self.place(index, view, views[index] is not None, tensor.name)
        self.relayable = (
            lead.device != HOST
            and relay_bytes <= RELAY_BYTES
            and max(self.input_count, self.slots.size() - self.input_count) <= kMaxCopies
        )
        return 0

    cdef int place(self, size_t index, View view, bint given, object name) except -1:
        """Place a tensor whose array is `view`, or one of its kind if none is `given`."""
        cdef Slot* slot = &self.slots[index]
        cdef bint is_input = index < self.input_count
        if view.device != HOST and view.kind.is_own and index in self.layouts:
            raise UnsupportedError(
                f"{name!r} is not linear, and a Model cannot repack a DeviceTensorData; "
                "use a torch tensor or a host array"
            )
        if view.device != HOST or slot.size == 0:
            slot.place = IN_PLACE
            return 0
        pinned = view.pin is not None if given else view.kind.is_own
        # Only a call that waits can reuse one pinned block, whose address a graph can keep. One
        # that does not leaves its input to be read later, which only our own tensors can guard.
        if self.waits and slot.size <= MAPPED_BYTES:
            slot.place = MAPPED
        elif pinned and index not in self.layouts and (self.waits or view.kind.is_own):
            slot.place = DIRECT
        else:
            slot.place = COPIED
        if slot.place != DIRECT:
            slot.pinned_offset = self.pinned_bytes
            self.pinned_bytes += _room(slot.size)
            self.delivers |= not is_input
        if slot.place != MAPPED:
            slot.device_offset = self.staged_bytes
            self.staged_bytes += _room(slot.size)
            self.uploads |= is_input
            self.downloads |= not is_input
            self.borrows |= is_input and slot.place == DIRECT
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
