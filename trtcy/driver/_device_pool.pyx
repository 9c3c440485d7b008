"""A GPU's stream-ordered memory pool, and the streams for copies that are given none."""

cimport cython
from cuda cimport query
from libc.stdint cimport uintptr_t

cdef size_t IDLE_BYTES = 256 << 20
cdef size_t SPARE_STREAMS = 4

cdef dict _pools = {}  # by device; they last as long as the process


@cython.final
cdef class DevicePool:
    def __cinit__(self, Device device not None):
        from trtcy.driver.calls import create_pool
        self.device = device
        self.handle = <CUmemoryPool><uintptr_t>create_pool(device.ordinal, IDLE_BYTES)
        self.release = OwnedStream.create(device.native)
        while self.spares.size() < SPARE_STREAMS:
            self.spares.push_back(OwnedStream.create(device.native))

    cdef Memory allocate(self, size_t size, CUstream stream) except *:
        """Memory for later work on `stream`. Put its last use on `release` before dropping it."""
        with nogil:
            if self.handle == NULL:
                return Memory.on_device(self.device.native, size)
            return Memory.pooled(self.device.native, self.handle, size, stream, self.release.get())

    cdef CUstream spare_stream(self) except NULL:
        """An idle stream if there is one, so that a copy does not queue behind unrelated work."""
        for _ in range(SPARE_STREAMS):
            if query(self.device.native, self.spares[self.turn].get()):
                break
            self.turn = (self.turn + 1) % SPARE_STREAMS
        return self.spares[self.turn].get()


cdef DevicePool pool_of(Device device):
    return _pools.get(device) or _pools.setdefault(device, DevicePool(device))
