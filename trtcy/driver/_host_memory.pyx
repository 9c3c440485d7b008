"""Host memory for the GPU: a pool of pinned blocks, the regions that tensors lie in, and copies.

Pinned memory is slow to allocate and to free. A region is found by its address, so it is recognized
through any library's view of it.
"""

cimport cython
from cuda cimport Copier, copy_async, is_pinned, synchronize
from cython.operator cimport dereference, predecrement
from libc.stdint cimport uintptr_t
from libc.string cimport memmove
from libcpp.deque cimport deque
from libcpp.map cimport map
from trtcy_abi cimport pthread_atfork

from trtcy.driver._leases cimport sweep

import numpy

from trtcy.errors import CudaError, OutOfMemoryError

cdef size_t BRIEF_BYTES = 64 << 10  # up to here, releasing the GIL costs more than the copy

cdef Copier* _copier = NULL


cdef void copy_host(char* to, const char* source, size_t size) noexcept:
    """As `memmove`. A long copy releases the GIL, and a very long one uses several threads."""
    global _copier
    if size <= BRIEF_BYTES:
        if size:
            memmove(to, source, size)
        return
    if _copier == NULL:
        _copier = new Copier()
    with nogil:
        if to < source + size and source < to + size:
            memmove(to, source, size)
        else:
            _copier.copy(to, source, size)


cdef void _forget_threads() noexcept nogil:
    global _copier
    _copier = NULL


pthread_atfork(NULL, NULL, _forget_threads)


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
            _trim_pool(IDLE_BYTES)


cdef void _trim_pool(size_t most_bytes) noexcept:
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
        _trim_pool(0)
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


cdef size_t ALIGNMENT = 512

cdef map[uintptr_t, void*]* _regions = new map[uintptr_t, void*]()  # borrowed; under the GIL


@cython.final
@cython.no_gc
cdef class HostRegion:
    """A range of host memory that tensors use, and whether it is pinned."""

    def __dealloc__(self) -> None:
        _regions.erase(<uintptr_t>self.data)
        self.registration.reset()  # before `owner` goes

    cdef bint pinned(self) noexcept:
        return self.born_pinned or self.registration.data() != NULL


cdef HostRegion new_region(size_t size, Device device):
    """Aligned memory: from the pinned pool, or ordinary without a device."""
    cdef HostRegion region = HostRegion.__new__(HostRegion)
    cdef uintptr_t address
    if device is not None:
        region.owner = take_pinned(device, size)
        region.data = (<PinnedBlock>region.owner).memory.data()
    else:
        try:
            region.owner = numpy.empty(size + ALIGNMENT, "uint8")
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"allocating {size} bytes of host memory failed") from None
        address = region.owner.ctypes.data
        region.data = <char*>(address + -address % ALIGNMENT)
    region.size, region.pooled, region.born_pinned = size, True, device is not None
    _regions[0][<uintptr_t>region.data] = <void*>region
    return region


cdef HostRegion find_region(const char* data, size_t size):
    """The region that holds all these bytes, or `None`."""
    after = _regions.upper_bound(<uintptr_t>data)
    if after == _regions.begin():
        return None
    cdef HostRegion region = <HostRegion>dereference(predecrement(after)).second
    return region if data + size <= region.data + region.size else None


cdef object find_pin(Device device, const char* data, size_t size):
    """What to hold so that the memory stays pinned: `True` if another library pinned it, and
    `None` if it is pageable.
    """
    cdef HostRegion region = find_region(data, size)
    if region is not None and region.pinned():
        return region
    return True if device is not None and is_pinned(device.native, data, size) else None


cdef HostRegion pin_in_place(Device device, char* data, size_t size, object owner, bint writable):
    """Pin pageable memory for as long as the result lives. It holds `owner`."""
    cdef Memory registration
    cdef HostRegion region = find_region(data, size)
    if region is not None:
        data, size, writable = region.data, region.size, True
    try:
        with nogil:
            registration = Memory.registered(device.native, data, size, writable)
    except OutOfMemoryError:
        raise
    except CudaError as error:
        raise CudaError(
            f"{error}. CUDA cannot pin memory that is partly pinned already, or that maps a file"
        ) from None
    if region is None:
        region = HostRegion.__new__(HostRegion)
        region.data, region.size, region.owner = data, size, owner
        _regions[0][<uintptr_t>data] = <void*>region
    region.registration = registration
    return region
