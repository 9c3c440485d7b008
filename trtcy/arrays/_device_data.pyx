"""`DeviceTensorData`: an array on the GPU that needs no other library, and its pooled memory."""

cimport cython
from cuda cimport OwnedStream, copy_async
from dlpack cimport kDLCPU, kDLCUDA
from libc.stdint cimport int64_t, uintptr_t
from libcpp.vector cimport vector

from trtcy.abi._process cimport process
from trtcy.arrays._view cimport ArrayView, register, to_capsule, view_of
from trtcy.driver._device cimport Device, await_event, device_at, get_device, pool_of
from trtcy.driver._host_memory cimport download
from trtcy.driver._leases cimport hand_over
from trtcy.driver._stream cimport borrow_stream, refuse_capture

import math

import numpy

from trtcy.arrays import libraries, sizes
from trtcy.errors import ArgumentError, ClosedError, CudaError, Error, ShapeError


@cython.final
@cython.no_gc
cdef class DeviceStorage:
    """The memory of a device tensor, and the streams whose work must end before it is freed."""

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
            mark(self.pool.device, self.pool.release.get()).synchronize_quietly()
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


@cython.final
cdef class DeviceTensorData(OwnArray):
    """A contiguous array on a GPU, from `empty`, `SharedArrayTensorData.to_device` or a model.

    Each use follows the one before, on whichever stream that was, so it may be passed on or
    dropped at once. Other libraries take it without a copy, through DLPack or
    `__cuda_array_interface__`, and keep its memory alive.
    """

    def __cinit__(self, DeviceStorage storage=None):
        if storage is None:
            raise ArgumentError("use DeviceTensorData.empty")
        self.storage, self.ordinal = storage, storage.pool.device.ordinal

    @staticmethod
    def empty(shape, dtype="uint8", *, device="cuda") -> DeviceTensorData:
        """A new, uninitialized array from the GPU's pool. `shape` may be one number."""
        dtype = sizes.read_dtype(dtype)
        return _empty(sizes.read_shape(shape, dtype), dtype, get_device(device))

    @staticmethod
    def _empty(tuple shape not None, dtype, int ordinal) -> DeviceTensorData:
        return _empty(shape, dtype, device_at(ordinal))

    cdef DeviceStorage open(self):
        if self.storage is None:
            raise ClosedError("the tensor is closed")
        return self.storage

    cdef int fill(self, ArrayView view) except -1:
        cdef vector[int64_t] extents = self.shape
        cdef DeviceStorage storage = self.open()
        view.owner, view.dtype, view.device, view.writable = storage, self.dtype, self.ordinal, True
        return view.describe(storage.memory.data(), extents.size(), extents.data(), NULL, 1)

    @property
    def device(self) -> str:
        """The GPU, such as `"cuda:0"`."""
        return libraries.device_name(self.ordinal)

    def to_numpy(self):
        """A copy on the host, once the work on the array has ended."""
        cdef DeviceStorage storage = self.open()
        cdef ArrayView copy = view_of(numpy.empty(self.shape, self.dtype), "a copy")
        storage.synchronize()
        stream = storage.pool.spare_stream()
        download(storage.pool.device, copy.data, storage.memory.data(), self.nbytes, stream)
        return copy.array

    def synchronize(self) -> None:
        """Wait for the work on the array, without the GIL."""
        self.open().synchronize()

    def close(self) -> None:
        """Let go of the memory, which is freed once its work and other libraries are done."""
        self.storage = None

    @property
    def __cuda_array_interface__(self) -> dict:
        cdef DeviceStorage storage = self.open()
        storage.synchronize()
        storage.untraced = True
        self.lent = storage  # the consumer holds only this object
        address = <uintptr_t>storage.memory.data() if self.nbytes else 0
        return dict(version=3, shape=self.shape, typestr=self.dtype.str, data=(address, False))

    def __dlpack_device__(self) -> tuple[int, int]:
        return kDLCUDA, self.ordinal

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        cdef OwnedStream hold
        cdef DeviceStorage storage = self.open()
        cdef Device device = storage.pool.device
        cdef DeviceTensorData given = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != kDLCPU or copy is False:
                raise BufferError(f"the tensor is on {device}, and is copied only to the host")
            return to_capsule(view_of(self.to_numpy(), "a copy"), max_version, True)
        if copy:
            given = _empty(self.shape, self.dtype, device)
            storage, spare = given.storage, storage.pool.spare_stream()
            storage.begin_use(spare)
            self.copy_to(storage.memory.data(), spare)
            storage.note_use(mark(device, spare), storage.uses)
        capsule = to_capsule(view_of(given, "DLPack"), max_version, given is not self)
        if stream == -1:  # the consumer wants no ordering
            storage.untraced = True
        else:
            number = stream or 1  # the legacy default stream
            lasting = number == 1 or libraries.is_permanent_stream(number, self.ordinal)
            storage.lend(borrow_stream(number, device, &hold), lasting)
        return capsule

    def __array__(self, dtype=None, copy=None):
        raise ArgumentError(f"the tensor is on {self.device}; to_numpy() copies it to the host")

    def __reduce__(self):
        return _restore, (self.to_numpy(), self.device)

    def _viewed_as(self, tuple shape not None, dtype) -> DeviceTensorData:
        """The start of the same memory, as another array."""
        return device_array(self.open(), shape, numpy.dtype(dtype))

    cdef int copy_to(self, void* target, CUstream stream) except -1:
        """Queue a copy to other device memory."""
        cdef DeviceStorage storage = self.open()
        cdef Device device = storage.pool.device
        if self.nbytes:
            storage.begin_use(stream)
            copy_async(device.native, target, storage.memory.data(), self.nbytes, stream)
            storage.note_use(mark(device, stream), storage.uses)
        return 0

    def __repr__(self) -> str:
        state = ", closed" if self.storage is None else ""
        return f"<DeviceTensorData on {self.device}: {self.dtype}{list(self.shape)}{state}>"


cdef DeviceTensorData device_array(DeviceStorage storage, tuple shape, object dtype):
    cdef DeviceTensorData array = DeviceTensorData(storage)
    array.shape, array.dtype, array.count = shape, dtype, math.prod(shape)
    array.nbytes = array.count * dtype.itemsize
    if array.nbytes > storage.memory.size():
        raise ShapeError(f"{dtype}{list(shape)} does not fit {storage.memory.size()} bytes")
    return array


cdef DeviceTensorData _empty(tuple shape, object dtype, Device device):
    stream = pool_of(device).spare_stream()
    cdef DeviceStorage storage = new_storage(device, math.prod(shape) * dtype.itemsize, stream)
    storage.last_use.record(stream)
    return device_array(storage, shape, dtype)


def _restore(values, str device) -> DeviceTensorData:
    from trtcy.arrays._shared import SharedArrayTensorData
    return SharedArrayTensorData(values.shape, values).to_device(device=device)


register(DeviceTensorData, libraries.DeviceArrays(DeviceTensorData))
