"""A pool of pinned host memory, which is slow to allocate and to free."""

cimport cython
from cuda cimport copy_async, synchronize
from libcpp.deque cimport deque

from trtcy.driver._copier cimport copy_host
from trtcy.driver._leases cimport sweep

from trtcy.errors import OutOfMemoryError

cdef size_t SMALLEST = 4 << 10
cdef size_t STEPS = 4  # between a size and its double
cdef size_t IDLE_BYTES = 256 << 20
cdef size_t IDLE_BLOCKS = 1024

# The oldest first. The GIL guards both, but freeing a block releases it.
cdef deque[Memory]* _idle = new deque[Memory]()
cdef size_t _idle_bytes = 0


@cython.final
cdef class PinnedBlock:
    """Returns to the pool when dropped, so its holder must first wait for the work that uses it."""

    def __dealloc__(self) -> None:
        global _idle_bytes
        if 0 < self.memory.size() <= IDLE_BYTES:
            _idle.push_back(self.memory)
            _idle_bytes += self.memory.size()
            _trim(IDLE_BYTES)


cdef void _trim(size_t most_bytes) noexcept:
    global _idle_bytes
    cdef Memory oldest
    while _idle_bytes > most_bytes or _idle.size() > IDLE_BLOCKS:
        oldest = _idle.front()
        _idle.pop_front()
        _idle_bytes -= oldest.size()
        oldest.reset()


cdef PinnedBlock take_pinned(Device device, size_t size):
    """At least `size` bytes, aligned to 512, which every GPU can reach."""
    global _idle_bytes
    cdef PinnedBlock block = PinnedBlock.__new__(PinnedBlock)
    cdef size_t index, rounded, step = SMALLEST
    while step < size // (2 * STEPS):
        step *= 2
    rounded = max((size + step - 1) // step * step, SMALLEST)
    for index in reversed(range(_idle.size())):
        if _idle[0][index].size() == rounded:
            block.memory = _idle[0][index]
            _idle.erase(_idle.begin() + index)
            _idle_bytes -= rounded
            return block
    try:
        with nogil:
            block.memory = Memory.pinned(device.native, rounded)
        return block
    except OutOfMemoryError:
        sweep()
        _trim(0)
    with nogil:
        block.memory = Memory.pinned(device.native, max(size, <size_t>1))
    return block


cdef int download(Device device, char* to, const void* source, size_t size, CUstream on) except -1:
    """Copy device memory to the host, after the work on a stream, and wait for it."""
    if size == 0:
        return 0
    cdef PinnedBlock block = take_pinned(device, size)
    with nogil:
        copy_async(device.native, block.memory.data(), source, size, on)
        synchronize(device.native, on)
    copy_host(to, block.memory.data(), size)
    return 0
