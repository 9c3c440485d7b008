"""A seat: the staging memory of one batch in flight, and its copies beside the compute stream."""

cimport cython
from cuda cimport synchronize

from trtcy.arrays._device_storage cimport mark

import contextlib
import functools

from trtcy.errors import CudaError


@cython.final
cdef class Seat:
    """Seat(first)

    It takes a batch only once its `work`, that of the last one, has settled. Seats share the copy
    streams of `first`, as the bus has one lane in each direction. Their addresses repeat, so
    their batches are replayed.
    """

    def __cinit__(self, Seat first):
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
        self.staging = Staging(device, True)
        return 0

    cdef int send(self, Device device, Form form, list views) except -1:
        """Start the inputs on their way, which waits for no earlier batch's compute."""
        self.connect(device)
        self.staging.reserve(form, NULL)
        self.staging.send(form, views, self.up.get())
        if form.uploads:
            self.uploaded.record(self.up.get())
        return 0

    cdef Work receive(self, Form form, list views, CUstream stream):
        """Queue the outputs' way back, after the compute on `stream`."""
        deliver = (<object>self.staging).deliver
        cdef Work work = Work(functools.partial(deliver, form, views) if form.delivers else None)
        if form.downloads:
            self.computed.record(stream)
            stream = self.down.get()
            self.computed.precede(stream)
            self.staging.fetch(form, views, stream)
        work.event = mark(self.staging.device, stream)
        return work

    cdef int abandon(self, CUstream stream) except -1:
        """After a failure, wait for whatever was queued, as it uses the seat and the arrays."""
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
