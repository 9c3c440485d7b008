"""What holds for every array that a context hands to TensorRT."""

from libc.stdint cimport uintptr_t

from trtcy.arrays._view cimport HOST, READ, WRITTEN, view_of
from trtcy.driver._regions cimport find_pin

from trtcy.arrays.libraries import device_name
from trtcy.errors import ArgumentError


cdef View usable_view(object array, str name, size_t alignment, bint written):
    """The array as it is now, if TensorRT could work in it directly."""
    cdef View view = view_of(array, name)
    if view is None:
        raise ArgumentError(
            f"{name!r} takes an array of NumPy, torch, CuPy or trtcy, not {type(array).__name__}"
        )
    if not view.contiguous:
        raise ArgumentError(f"the array for {name!r} is not contiguous; use a contiguous copy")
    if view.nbytes and <uintptr_t>view.data % alignment:
        raise ArgumentError(
            f"the array for {name!r} is not aligned to {alignment} bytes, "
            "as with a slice of a larger one; use a copy"
        )
    if written and not view.writable:
        raise ArgumentError(f"the array for {name!r} is read-only")
    view.access = WRITTEN if written else READ
    return view


cdef int require_reachable(View view, str name, Device device) except -1:
    """Refuse memory that the GPU cannot address. The view keeps host memory pinned."""
    if view.device != HOST and view.device != device.ordinal:
        raise ArgumentError(
            f"the array for {name!r} is on {device_name(view.device)}, "
            f"but the engine needs it on {device}"
        )
    if view.device != HOST or view.nbytes == 0:
        return 0
    view.pin = find_pin(device, view.data, view.nbytes)
    if view.pin is None:
        raise ArgumentError(
            f"the array for {name!r} is in pageable host memory, which the GPU cannot reach; "
            "use a device array or a pinned one, or trtcy.load"
        )
    return 0
