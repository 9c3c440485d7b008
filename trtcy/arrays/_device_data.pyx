"""`DeviceTensorData`: an array on the GPU that needs no other library."""

cimport cython
from cuda cimport OwnedStream, copy_async
from dlpack cimport kDLCPU, kDLCUDA
from libc.stdint cimport int64_t, uintptr_t
from libcpp.vector cimport vector

from trtcy.arrays._device_storage cimport mark, new_storage
from trtcy.arrays._dlpack cimport to_capsule
from trtcy.arrays._view cimport View, register, view_of
from trtcy.driver._device cimport Device, device_at, get_device
from trtcy.driver._device_pool cimport pool_of
from trtcy.driver._pinned cimport download
from trtcy.driver._stream cimport borrow_stream

import math

import numpy

from trtcy.arrays import libraries, sizes
from trtcy.errors import ArgumentError, ClosedError, ShapeError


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

    cdef int fill(self, View view) except -1:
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
        cdef View copy = view_of(numpy.empty(self.shape, self.dtype), "a copy")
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
