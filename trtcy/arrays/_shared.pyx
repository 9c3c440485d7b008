"""`SharedArrayTensorData`: a tensor in host memory that others may share."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_Release, PyObject_GetBuffer
from dlpack cimport kDLCPU
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from trtcy.abi._process cimport process
from trtcy.arrays._transfers cimport await_host, follow, read_back, read_source, send
from trtcy.arrays._view cimport HOST, ArrayView, OwnArray, register, to_capsule, view_of
from trtcy.driver._device cimport Device, pinning_device
from trtcy.driver._host_memory cimport (
    HostRegion,
    copy_host,
    find_pin,
    find_region,
    new_region,
    pin_in_place,
)
from trtcy.driver._leases cimport sweep
from trtcy.driver._pending cimport PendingOp, await_memory, hazards, watch

import functools
import math
from multiprocessing.reduction import ForkingPickler
from multiprocessing.shared_memory import SharedMemory

import numpy

from trtcy.arrays import borrow, libraries, sizes
from trtcy.arrays.convert import to_array
from trtcy.errors import ArgumentError, BoundsError, ClosedError, DTypeError, ShapeError

cnp.import_array()


@cython.final
@cython.no_gc_clear  # `__dealloc__` needs its region
cdef class SharedArrayTensorData(OwnArray):
    """SharedArrayTensorData(shape, data, offset=0, *, dtype=None)

    A shape and an offset over host storage, which several tensors may share. Access waits for the
    work that is pending on those elements. Counts and offsets are in elements.

    Parameters
    ----------
    data
        The storage, which is never copied: a contiguous array on the host, a buffer, a
        `multiprocessing.shared_memory.SharedMemory`, or another tensor, from whose start `offset`
        then counts.
    dtype
        The element type, if `data` holds plain bytes.
    """

    cdef cnp.ndarray storage  # flat, and seen by nobody else; None once closed
    cdef object origin  # the `data` that the storage came from; None for the pool
    cdef HostRegion region
    cdef size_t reach  # the elements that its methods may touch: `count`, or what was reserved
    cdef list readbacks  # those whose callbacks may not have run
    cdef readonly size_t offset

    def __init__(self, shape, data, offset=0, *, dtype=None) -> None:
        cdef SharedArrayTensorData other
        if self.shape is not None:
            raise ArgumentError("the tensor has its storage already")
        start, origin = sizes.read_number(offset, "offset"), data
        if type(data) is SharedArrayTensorData:
            other = data
            storage, origin = borrow.flatten(other.open(), dtype), other.origin
            before, rest = divmod(other.offset * other.dtype.itemsize, storage.itemsize)
            if rest:
                raise BoundsError(f"offset {other.offset} is no multiple of {storage.dtype}'s size")
            start += before
        else:
            storage = borrow.flatten(_as_numpy(data, True), dtype)
            if hasattr(data, "is_pinned") and data.is_pinned():  # torch's
                pinning_device(True)  # so that `pinned` has a driver to ask
        shape = sizes.read_shape(shape, storage.dtype)
        if start + math.prod(shape) > storage.size:
            raise BoundsError(
                f"the shape {shape} at offset {start} needs {start + math.prod(shape)} elements, "
                f"but the storage has {storage.size}"
            )
        self.lay_out(shape, storage.dtype)
        self.use(storage, origin, start)

    def __dealloc__(self) -> None:
        if self.region is not None:
            self.region.tensors -= 1

    @staticmethod
    def empty(shape, dtype) -> SharedArrayTensorData:
        """A new, uninitialized tensor from the pinned pool; without a GPU, in aligned memory."""
        dtype = sizes.read_dtype(dtype)
        return _empty(sizes.read_shape(shape, dtype), dtype, pinning_device(True))

    @staticmethod
    def _empty(tuple shape not None, dtype) -> SharedArrayTensorData:
        return _empty(shape, dtype, pinning_device(False))

    cdef int lay_out(self, tuple shape, object dtype) except -1:
        self.shape, self.dtype, self.readbacks = shape, dtype, []
        self.count = self.reach = math.prod(shape)
        self.nbytes = self.count * dtype.itemsize
        return 0

    cdef int use(self, cnp.ndarray storage, object origin, size_t offset) except -1:
        """Move to a storage, or to none."""
        cdef HostRegion region = None
        if storage is not None:
            region = find_region(cnp.PyArray_BYTES(storage), cnp.PyArray_NBYTES(storage))
        if region is not None:
            region.tensors += 1
        if self.region is not None:
            self.region.tensors -= 1
        _left = self.storage, self.origin, self.region  # freeing them can let another thread in
        self.storage, self.origin, self.region, self.offset = storage, origin, region, offset
        return 0

    cdef cnp.ndarray open(self):
        if self.storage is None:
            raise ClosedError("the tensor is closed")
        if self.region is not None and self.region.born_pinned:
            process().require_unforked()  # a forked child does not inherit CUDA's own memory
        return self.storage

    cdef int fill(self, ArrayView view) except -1:
        cdef cnp.ndarray storage = self.open()
        cdef char* data = cnp.PyArray_BYTES(storage) + self.offset * cnp.PyArray_ITEMSIZE(storage)
        cdef vector[int64_t] extents = self.shape
        view.owner, view.dtype, view.device = storage, self.dtype, HOST
        view.writable = cnp.PyArray_ISWRITEABLE(storage)
        return view.describe(data, extents.size(), extents.data(), NULL, 1)

    cdef ArrayView part(self, object count, object offset):
        """A flat view of some elements, which does not wait."""
        count, offset = sizes.read_span(count, offset, self.count, self.reach, "the tensor")
        storage, start = self.open(), self.offset + offset
        return view_of(storage[start:start + count], "the tensor")

    cdef ArrayView to_read(self, object count, object offset):
        cdef ArrayView view = self.part(count, offset)
        await_host(view, False)
        self.raise_failure()
        return view

    cdef ArrayView to_write(self, object count, object offset):
        """It does not wait."""
        cdef ArrayView view = self.part(count, offset)
        if not view.writable:
            raise ArgumentError("the tensor's storage is read-only")
        return view

    cdef object lend(self):
        """The elements in their shape, for a borrower who may read or write them."""
        cdef ArrayView view = self.part(None, 0)
        await_memory(view.low, view.high, True)
        self.raise_failure()
        return view.array.reshape(self.shape)

    cdef tuple new_shape(self, object shape):
        return self.shape if shape is None else sizes.read_shape(shape, self.dtype)

    def _elements(self):
        return self.part(None, 0).array.reshape(self.shape)

    def _note_write(self) -> None:
        self.forget_failure()

    @property
    def array(self):
        """The whole storage, as a flat NumPy array."""
        storage, origin = self.open(), self.origin
        cdef ArrayView view = view_of(storage, "the storage")
        await_memory(view.low, view.high, True)
        self.raise_failure()
        is_same = type(origin) is numpy.ndarray and origin.shape == (len(storage),)
        return origin if is_same and origin.dtype == self.dtype else storage[:]

    @property
    def capacity(self) -> int:
        """The elements from the offset to the end of the storage."""
        return len(self.open()) - self.offset

    @property
    def device(self) -> str:
        """Always `"cpu"`."""
        return libraries.device_name(HOST)

    @property
    def pinned(self) -> bool:
        """Whether the GPU reaches the storage directly."""
        cdef cnp.ndarray storage = self.open()
        data, size = cnp.PyArray_BYTES(storage), cnp.PyArray_NBYTES(storage)
        return find_pin(pinning_device(False), data, size) is not None

    def pin(self) -> SharedArrayTensorData:
        """Pin the storage in place, and return the tensor. Without a GPU it does nothing.

        The storage stays pinned while this tensor, or one made over it since, is open.
        """
        cdef Device device = pinning_device(True)
        cdef ArrayView whole = view_of(self.open(), "the storage")
        if device is not None and whole.nbytes and not self.pinned:
            _held = pin_in_place(device, whole.data, whole.nbytes, whole.array, whole.writable)
        self.use(self.open(), self.origin, self.offset)
        return self

    def get(self, index):
        """The element at a flat index, as a NumPy scalar."""
        return self.to_read(1, sizes.read_number(index, "index")).array[0]

    def set(self, index, value) -> None:
        """Set the element at a flat index. A number converts as it would for a model."""
        cdef ArrayView view = self.to_write(1, sizes.read_number(index, "index"))
        if isinstance(value, (numpy.generic, numpy.ndarray)) and value.dtype != self.dtype:
            value = value.tolist()
        if not isinstance(value, numpy.ndarray):
            value = to_array(value, self.dtype, "the tensor")
        if value.ndim:
            raise ShapeError(f"set takes one number, not an array of shape {value.shape}")
        await_host(view, True)
        view.array[0] = value

    def upload(self, data, count=None, offset=0) -> None:
        """Copy `count` elements to the tensor's start, from `offset` in `data`.

        `data` is a list, or an array of the tensor's dtype that is read in C order. It may
        overlap the storage. Without `count`, all the rest of it is copied.
        """
        if type(data) is SharedArrayTensorData:
            values = (<SharedArrayTensorData>data).to_read(None, 0).array
        elif isinstance(data, (list, tuple)):
            values = to_array(data, self.dtype, "the tensor")
        else:
            values = _as_numpy(data, False)
        if values.dtype != self.dtype:
            raise DTypeError(f"the tensor takes {self.dtype}, not {values.dtype}")
        count, offset = sizes.read_span(count, offset, values.size, values.size, "the data")
        cdef ArrayView target = self.to_write(count, 0)
        await_host(view_of(values.squeeze(), "data"), False)
        cdef ArrayView source = view_of(values.ravel()[offset:offset + count], "data")
        await_host(target, True)
        copy_host(target.data, source.data, target.nbytes)
        if count >= self.count:
            self.forget_failure()

    def download(self, count=None, offset=0):
        """A flat copy of `count` elements from `offset`; by default, of all the rest."""
        cdef ArrayView source = self.to_read(count, offset)
        cdef ArrayView copy = view_of(numpy.empty_like(source.array), "a copy")
        copy_host(copy.data, source.data, source.nbytes)
        return copy.array

    def view(self, count=None, offset=0):
        """As `download`, but read-only and with no copy. It keeps its memory alive."""
        elements = self.to_read(count, offset).array
        elements.flags.writeable = False
        return elements

    def reserve(self, count) -> None:
        """Make room for `count` elements, which the tensor's methods may then reach.

        Beyond the capacity, pooled storage that no other tensor shares moves, with its contents.
        Views that were taken before keep the old memory. Any other storage raises `BoundsError`.
        """
        cdef HostRegion region
        cdef ArrayView old, grown
        count = sizes.read_number(count, "count")
        if count > self.capacity:
            region = self.region
            if region is None or not region.pooled or region.tensors > 1 or self.origin is not None:
                why = "is the caller's" if self.origin is not None else "is shared"
                raise BoundsError(
                    f"cannot reserve {count} elements: the capacity is {self.capacity}, and the "
                    f"storage {why}, so it cannot move"
                )
            shape = sizes.read_shape(self.offset + count, self.dtype)
            device = pinning_device(False) if region.pinned() else None
            grown = view_of(_allocate(shape[0], self.dtype, device), "the storage")
            old = view_of(self.open(), "the storage")
            await_host(old, True)
            copy_host(grown.data, old.data, old.nbytes)
            self.use(grown.array, None, self.offset)
        self.reach = max(self.reach, <size_t>count)

    def clone(self) -> SharedArrayTensorData:
        """A copy in pooled storage of its own, which is pinned if this one's is."""
        device = pinning_device(False) if self.pinned else None
        return _copy_of(self.to_read(self.reach, 0), self.shape, device)

    def to_numpy(self, shape=None):
        """A copy as a NumPy array. Another `shape` takes as many elements as it needs."""
        shape = self.new_shape(shape)
        return self.download(math.prod(shape)).reshape(shape)

    def to_aligned(self, shape=None) -> SharedArrayTensorData:
        """A copy in storage from `empty`, which binds to a context."""
        shape = self.new_shape(shape)
        return _copy_of(self.to_read(math.prod(shape), 0), shape, pinning_device(True))

    def to_device(self, shape=None, stream=None, *, device=None):
        """Queue a copy to a new `DeviceTensorData`, on `device`, the stream's or the current GPU.

        Pinned storage is read when the copy runs, and the tensor's own writes wait for that.
        """
        shape = self.new_shape(shape)
        cdef ArrayView source = self.part(math.prod(shape), 0)
        self.raise_failure()
        return send(source, shape, stream, device)

    def request_readback(self, callback=None, source=None, stream=None) -> None:
        """Queue a copy of the device array `source` into the tensor, and return at once.

        Parameters
        ----------
        callback
            Called once, with `True` or with `False` after a failure: on a thread of trtcy's, or on
            one that waits for the readback or finds it done.
        source
            Without one, the readback ends with the work that is already pending.
        stream
            For the copy, which follows the work on `source` anyway. Without a `source`, the
            readback also ends with the work now on this stream.
        """
        cdef PendingOp work
        if callback is not None and not callable(callback):
            raise ArgumentError(f"callback must be callable, not a {type(callback).__name__}")
        if source is None:
            work = follow(self.part(self.reach, 0), stream, self.writer)
        else:
            view = read_source(source, self, self.reach)
            work = read_back(self.to_write(math.prod(view.shape), 0), view, stream)
        if callback is not None:
            work.notify = functools.partial(_tell, callback)
        self.writer = work
        self.readbacks = [each for each in self.readbacks if not each.completed] + [work]
        if source is None and work.ready():
            work.complete()
        else:
            watch(work)

    cdef list pending(self, bint readers):
        cdef ArrayView view = self.part(self.reach, 0)
        return hazards(view.low, view.high, readers) + self.readbacks

    @property
    def readback_done(self) -> bool:
        """Whether the tensor can be read without a wait. Raises the error of a failed readback."""
        cdef PendingOp work
        for work in self.pending(False):
            if not work.ready():
                return False
            work.wait()
        self.to_read(self.reach, 0)
        return True

    def synchronize(self) -> None:
        """Wait for the work on the tensor and for its callbacks. Raises if a readback failed."""
        cdef PendingOp work
        cdef list writers = self.pending(False)
        self.finish_work()
        for work in writers:
            if work.error is not None and work not in self.readbacks:
                raise work.error
        self.raise_failure()

    cdef int finish_work(self) except -1:
        for work in self.pending(True):
            work.wait()
        for work in self.readbacks:
            work.complete()
        return 0

    def close(self) -> None:
        """Wait for the work on the tensor, and let go of the storage. Views keep their memory."""
        if self.storage is not None and process().alive():
            self.finish_work()
            sweep()
        self.writer, self.readbacks = None, []
        self.use(None, None, self.offset)

    def __array__(self, dtype=None, copy=None):
        elements = self.lend()
        if copy is False and dtype is not None and dtype != self.dtype:
            raise ValueError(f"the tensor is {self.dtype}, so {dtype} would need a copy")
        return elements.astype(self.dtype if dtype is None else dtype, copy=bool(copy))

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        # NumPy's array is the exporter, so the buffer does not depend on this object.
        elements = self.lend()
        cdef Py_buffer inner
        try:
            PyObject_GetBuffer(elements, &inner, flags)
        except ValueError as error:
            raise BufferError(f"the tensor cannot give such a buffer: {error}") from None
        PyBuffer_Release(buffer)  # Cython has put None into it
        buffer[0] = inner

    def __dlpack_device__(self) -> tuple[int, int]:
        return kDLCPU, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device is not None and tuple(dl_device) != (kDLCPU, 0):
            raise BufferError("the tensor is on the host; to_device() copies it to a GPU")
        elements = self.to_numpy() if copy else self.lend()
        return to_capsule(view_of(elements, "DLPack"), max_version, bool(copy))

    def __reduce__(self):
        return _restore, (self.download(self.reach), self.shape)

    def __repr__(self) -> str:
        tensor = f"SharedArrayTensorData {self.dtype}{list(self.shape or ())}"
        if self.storage is None:
            return f"<{tensor}, closed>"
        kind = "pinned" if process().alive() and self.pinned else "pageable"
        return f"<{tensor} at offset {self.offset} of {len(self.storage)} {kind} elements>"


cdef object _as_numpy(object data, bint contiguous):
    cdef ArrayView view = None if isinstance(data, numpy.ndarray) else view_of(data, "data")
    array = borrow.as_numpy(data, view)
    if contiguous and not (array.flags.c_contiguous and (view is None or view.contiguous)):
        raise ArgumentError("the data is not contiguous, so it cannot be shared; use a copy")
    return array


cdef cnp.ndarray _allocate(object count, object dtype, Device device):
    """Flat, pooled storage."""
    cdef cnp.npy_intp size = count * dtype.itemsize
    cdef HostRegion region = new_region(size, device)
    cdef cnp.ndarray octets = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_UINT8, region.data)
    cnp.set_array_base(octets, region)
    return octets.view(dtype)


cdef SharedArrayTensorData _empty(tuple shape, object dtype, Device device, object capacity=None):
    cdef SharedArrayTensorData tensor = SharedArrayTensorData.__new__(SharedArrayTensorData)
    tensor.lay_out(shape, dtype)
    tensor.reach = capacity or tensor.count
    tensor.use(_allocate(tensor.reach, dtype, device), None, 0)
    return tensor


cdef SharedArrayTensorData _copy_of(ArrayView source, tuple shape, Device device):
    cdef SharedArrayTensorData tensor = _empty(shape, source.dtype, device, source.sizes[0])
    copy_host(cnp.PyArray_BYTES(tensor.storage), source.data, source.nbytes)
    return tensor


def _tell(callback, error) -> None:
    callback(error is None)


def _restore(values, tuple shape not None) -> SharedArrayTensorData:
    """Pinned only if CUDA is on already, as a worker process may have no use for it."""
    if values.ndim != 1 or values.size < math.prod(shape):
        raise ShapeError(f"the pickled elements do not fill the shape {shape}")
    return _copy_of(view_of(numpy.ascontiguousarray(values), "data"), shape, pinning_device(False))


def _attach(shape, segment, offset, dtype, reach) -> SharedArrayTensorData:
    tensor = SharedArrayTensorData(shape, segment, offset, dtype=dtype)
    tensor.reserve(reach)
    return tensor


def _reduce_for_process(SharedArrayTensorData tensor not None):
    """`multiprocessing` passes a tensor in shared memory by that memory's name."""
    if not isinstance(tensor.origin, SharedMemory):
        return tensor.__reduce__()
    tensor.synchronize()
    return _attach, (tensor.shape, tensor.origin, tensor.offset, tensor.dtype, tensor.reach)


register(SharedArrayTensorData, libraries.SharedArrays(SharedArrayTensorData))
ForkingPickler.register(SharedArrayTensorData, _reduce_for_process)
