"""The memory that a call needs beside its arrays: staging for host arrays, and scratch."""

cimport cython
from cuda cimport copy_async, synchronize
from libc.stdint cimport uintptr_t

from trtcy.arrays._device_data cimport mark
from trtcy.arrays._view cimport SCRATCH_ALIGNMENT, ArrayView, view_of
from trtcy.driver._host_memory cimport copy_host, take_pinned
from trtcy.model._signature cimport COPIED, DIRECT, MAPPED, TensorBinding

import contextlib
import functools

import numpy

from trtcy.errors import CudaError

cdef Py_ssize_t UPLOADS_IN_FLIGHT = 16  # beyond them, a caller that outruns the GPU waits
cdef size_t LEAST_PINNED = 64 << 10  # a block that moves leaves its graphs unused


@cython.final
@cython.no_gc
cdef class UploadBlock:
    """Pinned memory for a call's host inputs, which may be reused once the GPU has read it."""


@cython.final
@cython.no_gc
cdef class StagingBuffers:
    """StagingBuffers(device, exclusive)

    An `exclusive` one serves a call only once the last has ended. Its owner waits for the queued
    work before dropping it.
    """

    def __cinit__(self, Device device not None, bint exclusive):
        self.device = device
        self.exclusive = exclusive
        self.uploads = []

    cdef int reserve(self, CallSignature signature, Timeline* timeline) except -1:
        """`timeline` has the work that uses the old memory; it is null if `exclusive`."""
        cdef size_t held = 0 if self.block is None else self.block.memory.size()
        cdef size_t size = max(signature.staged_bytes, 2 * self.memory.size())
        cdef bint more_on_device = signature.staged_bytes > self.memory.size()
        cdef bint more_pinned = (
            signature.waits or self.exclusive
        ) and signature.pinned_bytes > held
        if (more_on_device or more_pinned) and not self.exclusive:
            with nogil:
                timeline.drain()
        if more_on_device:
            with nogil:
                self.memory.reset()
                self.memory = Memory.on_device(self.device.native, size)
        if more_pinned:
            self.block = None
            self.block = take_pinned(
                self.device, max(signature.pinned_bytes, 2 * held, LEAST_PINNED)
            )
        return 0

    cdef void bind_addresses(self, CallSignature signature, char** addresses) noexcept:
        """Fill in the addresses of the host tensors."""
        cdef TensorBinding* binding
        cdef size_t index
        for index in range(signature.bindings.size()):
            binding = &signature.bindings[index]
            if binding.placement == MAPPED:
                addresses[index] = self.block.memory.data() + binding.pinned_offset
            elif binding.placement == COPIED or binding.placement == DIRECT:
                addresses[index] = self.memory.data() + binding.device_offset

    cdef int send(self, CallSignature signature, list views, CUstream stream) except -1:
        """Stage the host inputs, and queue their copies to the device."""
        cdef UploadBlock upload = None
        cdef PinnedBlock block = self.block
        cdef TensorBinding* binding
        cdef char* source
        cdef size_t index
        if signature.pinned_bytes and not (signature.waits or self.exclusive):
            upload = self.next_upload(signature.pinned_bytes)
            block = upload.block
        try:
            for index in range(signature.input_count):
                binding = &signature.bindings[index]
                source = (<ArrayView>views[index]).data
                if binding.placement == MAPPED or binding.placement == COPIED:
                    copy_host(block.memory.data() + binding.pinned_offset, source, binding.size)
                    source = block.memory.data() + binding.pinned_offset
                if binding.placement == COPIED or binding.placement == DIRECT:
                    with nogil:
                        target = self.memory.data() + binding.device_offset
                        copy_async(self.device.native, target, source, binding.size, stream)
        finally:
            if upload is not None:
                upload.read.record(stream)
        return 0

    cdef int fetch(self, CallSignature signature, list views, CUstream stream) except -1:
        """Queue the copies of the host outputs from the device."""
        cdef TensorBinding* binding
        cdef char* target
        cdef size_t index
        for index in range(signature.input_count, signature.bindings.size()):
            binding = &signature.bindings[index]
            if binding.placement == COPIED:
                target = self.block.memory.data() + binding.pinned_offset
            elif binding.placement == DIRECT:
                target = (<ArrayView>views[index]).data
            else:
                continue
            with nogil:
                source = self.memory.data() + binding.device_offset
                copy_async(self.device.native, target, source, binding.size, stream)
        return 0

    cpdef deliver(self, CallSignature signature, list views):
        """Fill the host outputs from staging, once the call has ended."""
        cdef TensorBinding* binding
        cdef size_t index
        for index in range(signature.input_count, signature.bindings.size()):
            binding = &signature.bindings[index]
            if binding.placement == MAPPED or binding.placement == COPIED:
                source = self.block.memory.data() + binding.pinned_offset
                copy_host((<ArrayView>views[index]).data, source, binding.size)

    cdef UploadBlock next_upload(self, size_t size):
        """A pinned block that the GPU has finished reading."""
        cdef UploadBlock upload = self.uploads[0] if self.uploads else None
        if upload is not None and (len(self.uploads) >= UPLOADS_IN_FLIGHT or upload.read.query()):
            with nogil:
                upload.read.synchronize()
            del self.uploads[0]
        else:
            upload = UploadBlock.__new__(UploadBlock)
            upload.read = OwnedEvent.create(self.device.native, False)
        if upload.block is None or upload.block.memory.size() < size:
            upload.block = take_pinned(self.device, size)
        self.uploads.append(upload)
        return upload

    cdef size_t pinned_bytes(self) noexcept:
        cdef UploadBlock upload
        cdef size_t total = 0 if self.block is None else self.block.memory.size()
        for upload in self.uploads:
            total += upload.block.memory.size()
        return total


@cython.final
cdef class SlotTransfers:
    """SlotTransfers(first)

    The staging memory of an `InflightSlot`, and its copies beside the compute stream. All slots
    share the copy streams of `first`, as the bus carries one copy at a time in each direction. A
    slot's addresses repeat, so its batches are replayed.
    """

    def __cinit__(self, SlotTransfers first):
        self.first = first

    cdef int connect(self, Device device) except -1:
        if self.staging is not None:
            return 0
        if self.first is None:
            self.up = OwnedStream.create(device.native)
            self.down = OwnedStream.create(device.native)
        else:
            self.first.connect(device)
            self.up, self.down = self.first.up, self.first.down
        self.uploaded = OwnedEvent.create(device.native, False)
        self.computed = OwnedEvent.create(device.native, False)
        self.staging = StagingBuffers(device, True)
        return 0

    cdef int send(self, Device device, CallSignature signature, list views) except -1:
        """Start the inputs on their way, which waits for no earlier batch's compute."""
        self.connect(device)
        self.staging.reserve(signature, NULL)
        self.staging.send(signature, views, self.up.get())
        if signature.uploads:
            self.uploaded.record(self.up.get())
        return 0

    cdef PendingOp receive(self, CallSignature signature, list views, CUstream stream):
        """Queue the outputs' way back, after the compute on `stream`."""
        deliver = (<object>self.staging).deliver
        cdef PendingOp work = PendingOp(
            functools.partial(deliver, signature, views) if signature.delivers else None
        )
        if signature.downloads:
            self.computed.record(stream)
            stream = self.down.get()
            self.computed.precede(stream)
            self.staging.fetch(signature, views, stream)
        work.event = mark(self.staging.device, stream)
        return work

    cdef int abandon(self, CUstream stream) except -1:
        """After a failure, wait for whatever was queued, as it uses the staging and the arrays."""
        cdef CUstream[3] streams = [self.up.get(), stream, self.down.get()]
        if self.staging is None:
            return 0
        for stream in streams:
            with contextlib.suppress(CudaError), nogil:
                synchronize(self.staging.device.native, stream)
        return 0

    def memory(self) -> tuple[int, int]:
        """The device bytes and the pinned bytes held."""
        if self.staging is None:
            return 0, 0
        return self.staging.memory.size(), self.staging.pinned_bytes()


cdef object BYTE = numpy.dtype("uint8")


@cython.final
@cython.no_gc
cdef class ScratchMemory:
    """An engine's working memory on one lane: its own, or borrowed from the caller's library."""

    def __cinit__(self, Device device not None, size_t size):
        self.device, self.size = device, size

    cdef int provide(self, object library, CUstream stream) except -1:
        """Have memory for work on `stream`. `library`, if there is one, allocates on that stream.
        """
        cdef ArrayView view
        if self.loan is not None and (library is None or stream != self.loan_stream):
            self.loan, self.data = None, <char*>NULL
        if self.data == NULL and self.borrows and library is not None and self.size:
            view = view_of(library.allocator((self.size,), BYTE, self.device.ordinal)(), "scratch")
            if <uintptr_t>view.data % SCRATCH_ALIGNMENT == 0:
                self.loan, self.loan_stream, self.data = view.array, stream, view.data
        if self.data == NULL:
            with nogil:
                self.own = Memory.on_device(self.device.native, self.size)
            self.data = self.own.data()
        return 0

    cdef int release(self, Timeline* timeline) except -1:
        if self.own.data() != NULL:
            with nogil:
                timeline.drain()
            self.own.reset()
        self.loan, self.data, self.borrows = None, <char*>NULL, True
        return 0
