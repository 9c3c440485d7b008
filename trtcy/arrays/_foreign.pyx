"""Arrays of other libraries, by way of DLPack or the CUDA array interface.

Neither protocol lets us hold up the owner's later writes. So a device array is copied, and the copy
is waited for.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cuda cimport CUstream, copy_async, synchronize
from dlpack cimport DLManagedTensor, DLManagedTensorVersioned, DLTensor, kDLCUDA
from libc.stdint cimport int64_t, uintptr_t
from libcpp.vector cimport vector

from trtcy.arrays._device_data cimport DeviceTensorData, device_array
from trtcy.arrays._device_storage cimport DeviceStorage, mark, new_storage
from trtcy.arrays._order cimport await_host
from trtcy.arrays._transfers cimport read_back, send
from trtcy.arrays._view cimport HOST, View, dtype_of, view_of
from trtcy.driver._device cimport Device, device_at, get_device
from trtcy.driver._device_pool cimport pool_of
from trtcy.driver._pinned cimport download

import math

import numpy

from trtcy.arrays.libraries import is_jax
from trtcy.errors import ArgumentError, Error


cpdef object adopt(object source, str name):
    """A NumPy array or a `DeviceTensorData` with `source`'s values; `None` if it is no array."""
    try:
        if hasattr(source, "__dlpack__"):
            kind, ordinal = source.__dlpack_device__()
            if kind != kDLCUDA:
                return numpy.from_dlpack(source)
            return _from_dlpack(source, device_at(ordinal))
        interface = getattr(source, "__cuda_array_interface__", None)
        return None if interface is None else _from_interface(interface)
    except Error:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError, KeyError) as error:
        raise ArgumentError(f"the array for {name!r} cannot be used: {error}") from None


def host_copy(source, str name not None):
    """A new, contiguous NumPy array with the values of any array, once its work has ended."""
    cdef View copy, view = view_of(numpy.asarray(source) if is_jax(source) else source, name)
    if view is None:
        array = numpy.asarray(source) if isinstance(source, numpy.generic) else adopt(source, name)
        if array is None:
            raise ArgumentError(f"{name!r} takes an array, not a {type(source).__name__}")
        view = view_of(array, name)
    if view.device == HOST:
        await_host(view, False)
        return numpy.array(view.kind.library.to_numpy(view.array, view.dtype), order="C")
    copy = view_of(numpy.empty(view.shape, view.dtype), name)
    work = read_back(copy, view, None)
    work.settle()
    if work.error is not None:
        raise work.error
    return copy.array


cpdef DeviceTensorData copy_of(uintptr_t address, tuple shape, dtype, int ordinal, uintptr_t on):
    """Queue a copy of contiguous device memory on a stream."""
    cdef Device device = device_at(ordinal)
    cdef size_t size = math.prod(shape) * dtype.itemsize
    cdef DeviceStorage storage = new_storage(device, size, <CUstream>on)
    try:
        if size:
            copy_async(device.native, storage.memory.data(), <void*>address, size, <CUstream>on)
    finally:
        storage.last_use.record(<CUstream>on)
    return device_array(storage, shape, dtype)


cdef DeviceTensorData _from_dlpack(object source, Device device):
    cdef CUstream stream = pool_of(device).spare_stream()
    cdef const char* versioned = "dltensor_versioned"
    cdef DLTensor* tensor
    try:
        capsule = source.__dlpack__(stream=<uintptr_t>stream, max_version=(1, 0))
    except TypeError:  # how a producer from before 1.0 answers
        capsule = source.__dlpack__(stream=<uintptr_t>stream)
    if PyCapsule_IsValid(capsule, versioned):
        tensor = &(<DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, versioned)).dl_tensor
    else:
        tensor = &(<DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")).dl_tensor
    dtype = dtype_of(tensor)
    shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
    strides = None
    if tensor.strides != NULL:
        strides = [tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim)]
    return _copy(<uintptr_t>tensor.data + tensor.byte_offset, dtype, shape, strides, device, stream)


cdef DeviceTensorData _from_interface(object interface):
    from trtcy.driver.calls import ordinal_of
    cdef Device device = get_device("cuda")
    address, shape = interface["data"][0], tuple(interface["shape"])
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    if math.prod(shape):
        device = device_at(ordinal_of(address, <uintptr_t>device.native.context))
    cdef CUstream stream = pool_of(device).spare_stream()
    if interface.get("stream") is not None:
        mark(device, <CUstream><uintptr_t>interface["stream"]).precede(stream)
    dtype = numpy.dtype(interface["typestr"])
    return _copy(address, dtype, shape, interface.get("strides"), device, stream)


cdef DeviceTensorData _copy(
    uintptr_t address, object dtype, tuple shape, object strides, Device device, CUstream stream
):
    cdef vector[int64_t] sizes = shape, steps = strides or ()
    cdef View view = View.__new__(View), span
    view.dtype = dtype
    view.describe(<char*>address, sizes.size(), sizes.data(), steps.data(), 1)
    if view.contiguous:
        copy = copy_of(address, shape, dtype, device.ordinal, <uintptr_t>stream)
        with nogil:
            synchronize(device.native, stream)
        return copy
    # Without the array's own library, only the host can gather its elements.
    span = view_of(numpy.empty(view.high - view.low, "uint8"), "a copy")
    download(device, span.data, view.low, span.nbytes, stream)
    values = numpy.ndarray(shape, dtype, span.array, view.data - view.low, strides).copy()
    return send(view_of(values, "a copy"), shape, None, str(device))
