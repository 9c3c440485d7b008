"""Carries a call's host arrays to the GPU and back, through pinned memory."""

cimport cython
from cuda cimport copy_async

from trtcy.arrays._view cimport View
from trtcy.driver._copier cimport copy_host
from trtcy.driver._pinned cimport take_pinned
from trtcy.model._form cimport COPIED, DIRECT, MAPPED, Slot

cdef Py_ssize_t UPLOADS_IN_FLIGHT = 16  # beyond them, a caller that outruns the GPU waits
cdef size_t LEAST_PINNED = 64 << 10  # a block that moves leaves its graphs unused


@cython.final
@cython.no_gc
cdef class Upload:
    pass


@cython.final
@cython.no_gc
cdef class Staging:
    """Staging(device, exclusive)

    An `exclusive` one serves a call only once the last has ended. Its owner waits for the queued
    work before dropping it.
    """

    def __cinit__(self, Device device not None, bint exclusive):
        self.device = device
        self.exclusive = exclusive
        self.uploads = []

    cdef int reserve(self, Form form, Timeline* timeline) except -1:
        """`timeline` has the work that uses the old memory; it is null if `exclusive`."""
        cdef size_t held = 0 if self.block is None else self.block.memory.size()
        cdef size_t size = max(form.staged_bytes, 2 * self.memory.size())
        cdef bint more_on_device = form.staged_bytes > self.memory.size()
        cdef bint more_pinned = (form.waits or self.exclusive) and form.pinned_bytes > held
        if (more_on_device or more_pinned) and not self.exclusive:
            with nogil:
                timeline.drain()
        if more_on_device:
            with nogil:
                self.memory.reset()
                self.memory = Memory.on_device(self.device.native, size)
        if more_pinned:
            self.block = None
            self.block = take_pinned(self.device, max(form.pinned_bytes, 2 * held, LEAST_PINNED))
        return 0

    cdef void aim(self, Form form, char** addresses) noexcept:
        """Fill in the addresses of the host tensors."""
        cdef Slot* slot
        cdef size_t index
        for index in range(form.slots.size()):
            slot = &form.slots[index]
            if slot.place == MAPPED:
                addresses[index] = self.block.memory.data() + slot.pinned_offset
            elif slot.place == COPIED or slot.place == DIRECT:
                addresses[index] = self.memory.data() + slot.device_offset

    cdef int send(self, Form form, list views, CUstream stream) except -1:
        """Stage the host inputs, and queue their copies to the device."""
        cdef Upload upload = None
        cdef PinnedBlock block = self.block
        cdef Slot* slot
        cdef char* source
        cdef size_t index
        if form.pinned_bytes and not (form.waits or self.exclusive):
            upload = self.next_upload(form.pinned_bytes)
            block = upload.block
        try:
            for index in range(form.input_count):
                slot = &form.slots[index]
                source = (<View>views[index]).data
                if slot.place == MAPPED or slot.place == COPIED:
                    copy_host(block.memory.data() + slot.pinned_offset, source, slot.size)
                    source = block.memory.data() + slot.pinned_offset
                if slot.place == COPIED or slot.place == DIRECT:
                    with nogil:
                        target = self.memory.data() + slot.device_offset
                        copy_async(self.device.native, target, source, slot.size, stream)
        finally:
            if upload is not None:
                upload.read.record(stream)
        return 0

    cdef int fetch(self, Form form, list views, CUstream stream) except -1:
        """Queue the copies of the host outputs from the device."""
        cdef Slot* slot
        cdef char* target
        cdef size_t index
        for index in range(form.input_count, form.slots.size()):
            slot = &form.slots[index]
            if slot.place == COPIED:
                target = self.block.memory.data() + slot.pinned_offset
            elif slot.place == DIRECT:
                target = (<View>views[index]).data
            else:
                continue
            with nogil:
                source = self.memory.data() + slot.device_offset
                copy_async(self.device.native, target, source, slot.size, stream)
        return 0

    cpdef deliver(self, Form form, list views):
        """Fill the host outputs from staging, once the call has ended."""
        cdef Slot* slot
        cdef size_t index
        for index in range(form.input_count, form.slots.size()):
            slot = &form.slots[index]
            if slot.place == MAPPED or slot.place == COPIED:
                source = self.block.memory.data() + slot.pinned_offset
                copy_host((<View>views[index]).data, source, slot.size)

    cdef Upload next_upload(self, size_t size):
        """A pinned block that the GPU has finished reading."""
        cdef Upload upload = self.uploads[0] if self.uploads else None
        if upload is not None and (len(self.uploads) >= UPLOADS_IN_FLIGHT or upload.read.query()):
            with nogil:
                upload.read.synchronize()
            del self.uploads[0]
        else:
            upload = Upload.__new__(Upload)
            upload.read = OwnedEvent.create(self.device.native, False)
        if upload.block is None or upload.block.memory.size() < size:
            upload.block = take_pinned(self.device, size)
        self.uploads.append(upload)
        return upload

    cdef size_t pinned_bytes(self) noexcept:
        cdef Upload upload
        cdef size_t total = 0 if self.block is None else self.block.memory.size()
        for upload in self.uploads:
            total += upload.block.memory.size()
        return total
