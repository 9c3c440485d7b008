"""Queues the copies between a host tensor and the GPU. Pageable memory goes through the pool."""

cimport cython
from cuda cimport CUstream, OwnedEvent, OwnedStream, copy_async

from trtcy.arrays._device_data cimport device_array
from trtcy.arrays._device_storage cimport DeviceStorage, mark, new_storage
from trtcy.arrays._order cimport await_host, claim_targets, note_use, order_after
from trtcy.arrays._view cimport HOST, READ, WRITTEN, view_of
from trtcy.driver._copier cimport copy_host
from trtcy.driver._device cimport Device, device_at, get_device
from trtcy.driver._device_pool cimport pool_of
from trtcy.driver._leases cimport lease
from trtcy.driver._pinned cimport PinnedBlock, take_pinned
from trtcy.driver._regions cimport find_pin
from trtcy.driver._stream cimport borrow_stream, refuse_capture
from trtcy.driver._work cimport rivals

import math

from trtcy.errors import ArgumentError, CudaError, DTypeError, ShapeError


cdef DeviceTensorData send(View source, tuple shape, object stream, object device_name):
    """A copy of a contiguous host array on the GPU."""
    cdef Device device = _device_of(stream) if device_name is None else get_device(device_name)
    cdef OwnedStream hold
    cdef CUstream handle = _choose(stream, device, &hold)
    cdef PinnedBlock block = None
    cdef const char* data = source.data
    if source.nbytes == 0:
        return DeviceTensorData._empty(shape, source.dtype, device.ordinal)
    source.pin = find_pin(device, source.data, source.nbytes)
    if source.pin is None:
        await_host(source, False)
        block = take_pinned(device, source.nbytes)
        data = block.memory.data()
        copy_host(block.memory.data(), source.data, source.nbytes)
    else:
        source.access = READ
        order_after([source], handle, device)
    cdef DeviceStorage storage = new_storage(device, source.nbytes, handle)
    try:
        with nogil:
            copy_async(device.native, storage.memory.data(), data, source.nbytes, handle)
    finally:
        storage.last_use.record(handle)
    if block is None:
        note_use([source], storage.last_use)
    else:
        lease(storage.last_use, block, None, None)
    return device_array(storage, shape, source.dtype)


@cython.final
cdef class _Delivery:
    cdef View target
    cdef PinnedBlock block

    def __call__(self) -> None:
        copy_host(self.target.data, self.block.memory.data(), self.target.nbytes)


cdef View read_source(object source, OwnArray tensor, size_t reach):
    """A view of a device array that fills `tensor`, or up to `reach` of its elements."""
    cdef View view = view_of(source, "source")
    if view is None or view.device == HOST:
        raise ArgumentError(
            f"source must be an array on a GPU, which this {type(source).__name__} is not; "
            "upload copies from the host"
        )
    if view.dtype != tensor.dtype:
        raise DTypeError(f"the tensor takes {tensor.dtype}, not {view.dtype}")
    count, flat = math.prod(view.shape), min(view.ndim, len(tensor.shape)) <= 1
    fits = view.shape == tensor.shape or flat if count == tensor.count else tensor.count < count
    if not fits or count > reach:
        raise ShapeError(f"the tensor has the shape {tensor.shape}, but source has {view.shape}")
    return view


cdef Work read_back(View target, View source, object stream):
    """Copy a device array into a host array of its size. A driver's failure is the work's."""
    cdef Device device = device_at(source.device)
    cdef OwnedStream hold
    cdef CUstream handle
    cdef _Delivery delivery = None
    cdef char* data = target.data
    if stream is None and not source.kind.is_own:
        handle = source.kind.current_stream(source.device)
        refuse_capture(device, handle)
    else:
        handle = _choose(stream, device, &hold)
    if target.nbytes == 0:
        return Work()
    if not source.contiguous:
        source = view_of(source.kind.library.compact(source.array), "source")
    cdef list ordered = [source]
    cdef Work work
    target.pin = find_pin(device, target.data, target.nbytes)
    if target.pin is None:
        delivery = _Delivery.__new__(_Delivery)
        delivery.target, delivery.block = target, take_pinned(device, target.nbytes)
        data = delivery.block.memory.data()
        work = Work(delivery, rivals(target.low, target.high, True))
    else:
        target.access = WRITTEN
        ordered.append(target)
        work = Work()
    work.held, work.event = (source, target), OwnedEvent.create(device.native, False)
    order_after(ordered, handle, device)
    try:
        with nogil:
            copy_async(device.native, data, source.data, target.nbytes, handle)
    except CudaError as error:
        work.error = error
    work.event.record(handle)
    note_use([source], work.event)
    claim_targets(work, [target])
    return work


cdef Work follow(View target, object stream, Work latest):
    """Work that ends with all that is pending for a host array, or is queued on `stream`."""
    cdef list pending = rivals(target.low, target.high, True)
    cdef Work work = Work(None, pending if latest is None else [*pending, latest])
    cdef OwnedStream hold
    cdef Device device
    if stream is not None:
        device = _device_of(stream)
        work.held, work.event = target, mark(device, _choose(stream, device, &hold))
        work.claim(target.low, target.high, True)
    return work


cdef Device _device_of(object stream):
    """The GPU that a stream names, as trtcy's and torch's do; else the current one."""
    name = str(getattr(stream, "device", ""))
    return get_device(name if name.startswith("cuda:") else "cuda")


cdef CUstream _choose(object stream, Device device, OwnedStream* hold) except? NULL:
    if stream is None:
        return pool_of(device).spare_stream()
    cdef CUstream handle = borrow_stream(stream, device, hold)
    refuse_capture(device, handle)
    return handle
