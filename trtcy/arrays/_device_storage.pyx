"""Pooled device memory whose every use, and whose release, follows the last use on any stream."""

cimport cython

from trtcy.abi._process cimport process
from trtcy.driver._device_pool cimport pool_of
from trtcy.driver._leases cimport hand_over
from trtcy.driver._stream cimport refuse_capture
from trtcy.driver._wait cimport await_event

from trtcy.errors import CudaError, Error


@cython.final
@cython.no_gc
cdef class DeviceStorage:
    def __dealloc__(self) -> None:
        cdef DeviceStorage heir
        cdef OwnedEvent nothing
        if self.memory.data() == NULL or not process().alive():
            return
        try:
            self.prepare_release()
        except Error:
            if not _works(self.pool):
                return
            heir = DeviceStorage.__new__(DeviceStorage)  # a capture is in the way, so try later
            heir.pool, heir.memory, heir.last_use = self.pool, self.memory, self.last_use
            heir.borrowers, heir.untraced = self.borrowers, self.untraced
            hand_over(nothing, heir)

    cdef int prepare_release(self) except -1:
        self.begin_use(self.pool.release.get())
        if self.untraced:
            self.pool.device.synchronize()
        elif self.pool.handle == NULL:  # it is freed at once
            mark(self.pool.device, self.pool.release.get()).settle()
        return 0

    cdef int begin_use(self, CUstream stream) except -1:
        """Order later work on `stream` after the uses so far."""
        if self.last_use:
            self.last_use.precede(stream)
        for borrower in self.borrowers:
            if borrower != stream:
                refuse_capture(self.pool.device, borrower)
                mark(self.pool.device, borrower).precede(stream)
        return 0

    cdef int note_use(self, OwnedEvent done, unsigned long long followed) except -1:
        """Note the end of a use, which began when there had been `followed` of them."""
        cdef CUstream joint = self.pool.release.get()
        cdef OwnedEvent earlier = self.last_use
        if followed != self.uses and earlier and earlier.get() != done.get():
            if not done:
                return 0
            earlier.precede(joint)  # another thread's use came between
            done.precede(joint)
            done = mark(self.pool.device, joint)
        self.uses += 1
        self.last_use = done
        return 0

    cdef int synchronize(self) except -1:
        cdef OwnedEvent event = self.last_use
        cdef CUstream stream
        if not self.borrowers.empty():
            stream = self.pool.spare_stream()
            self.begin_use(stream)
            event = mark(self.pool.device, stream)
        if event:
            await_event(event)
        return 0

    cdef int lend(self, CUstream stream, bint lasting) except -1:
        """Let another library work on `stream`. If that is not `lasting`, we lose track of it."""
        refuse_capture(self.pool.device, stream)
        self.begin_use(stream)
        self.untraced |= not lasting
        for borrower in self.borrowers:
            lasting &= borrower != stream
        if lasting:
            self.borrowers.push_back(stream)
        return 0


cdef DeviceStorage new_storage(Device device, size_t size, CUstream stream):
    """Memory for work on `stream`, whose end the caller then records in `last_use`."""
    cdef DeviceStorage storage = DeviceStorage.__new__(DeviceStorage)
    storage.pool = pool_of(device)
    storage.last_use = OwnedEvent.create(device.native, False)
    storage.memory = storage.pool.allocate(size, stream)
    return storage


cdef OwnedEvent mark(Device device, CUstream stream) except *:
    """A new event at the end of the work now on `stream`."""
    cdef OwnedEvent event = OwnedEvent.create(device.native, False)
    event.record(stream)
    return event


cdef bint _works(DevicePool pool) except -1:
    """False once a fault has broken the CUDA context."""
    try:
        pool.spare_stream()
    except CudaError:
        return False
    return True
