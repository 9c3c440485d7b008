"""The host memory that trtcy has allocated for a tensor, or pinned in place.

A region is found by address, so it is recognized through any library's view of it.
"""

cimport cython
from cuda cimport is_pinned
from cython.operator cimport dereference, predecrement
from libc.stdint cimport uintptr_t
from libcpp.map cimport map

from trtcy.driver._pinned cimport PinnedBlock, take_pinned

import numpy

from trtcy.errors import CudaError, OutOfMemoryError

cdef size_t ALIGNMENT = 512

cdef map[uintptr_t, void*]* _regions = new map[uintptr_t, void*]()  # borrowed; under the GIL


@cython.final
@cython.no_gc
cdef class Region:
    def __dealloc__(self) -> None:
        _regions.erase(<uintptr_t>self.data)
        self.registration.reset()  # before `owner` goes

    cdef bint pinned(self) noexcept:
        return self.born_pinned or self.registration.data() != NULL


cdef Region new_region(size_t size, Device device):
    """Aligned memory: from the pinned pool, or ordinary without a device."""
    cdef Region region = Region.__new__(Region)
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


cdef Region find_region(const char* data, size_t size):
    """The region that holds all these bytes, or `None`."""
    after = _regions.upper_bound(<uintptr_t>data)
    if after == _regions.begin():
        return None
    cdef Region region = <Region>dereference(predecrement(after)).second
    return region if data + size <= region.data + region.size else None


cdef object find_pin(Device device, const char* data, size_t size):
    """What to hold so that the memory stays pinned: `True` if another library pinned it, and
    `None` if it is pageable.
    """
    cdef Region region = find_region(data, size)
    if region is not None and region.pinned():
        return region
    return True if device is not None and is_pinned(device.native, data, size) else None


cdef Region pin_in_place(Device device, char* data, size_t size, object owner, bint writable):
    """Pin pageable memory for as long as the result lives. It holds `owner`."""
    cdef Memory registration
    cdef Region region = find_region(data, size)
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
        region = Region.__new__(Region)
        region.data, region.size, region.owner = data, size, owner
        _regions[0][<uintptr_t>data] = <void*>region
    region.registration = registration
    return region
