"""Where an array's memory is and how it is laid out, read in C and handed on through DLPack."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from dlpack cimport (
    DLManagedTensor,
    DLManagedTensorVersioned,
    DLTensor,
    kDLCPU,
    kDLCUDA,
    kDLCUDAHost,
    kDLIsCopied,
    kDLReadOnly,
)
from libc.stdint cimport int64_t, uintptr_t
from libcpp.algorithm cimport sort
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from trtcy.abi._process cimport process

from trtcy import dtypes
from trtcy.arrays import libraries
from trtcy.errors import ArgumentError, ClosedError, CudaError

cnp.import_array()

cdef dict _kinds = {}  # by type
cdef dict _dtypes = {}  # by DLPack's code, bits and lanes


@cython.final
cdef class ArrayKind:
    """How to read one type of array."""

    def __init__(self, array_type: type, library) -> None:
        cdef const DLPackExchangeAPI* exchange
        self.library = library
        self.is_numpy = library is libraries.NUMPY
        self.is_torch = isinstance(library, libraries.Torch)
        self.is_own = issubclass(array_type, OwnArray)
        capsule = getattr(array_type, "__dlpack_c_exchange_api__", None)
        if self.is_torch and PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
            exchange = <DLPackExchangeAPI*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
            if exchange.major == 1 and exchange.dltensor_from_py_object_no_sync != NULL:
                self.exchange = exchange

    cdef CUstream current_stream(self, int device) except? NULL:
        cdef void* stream = NULL
        if self.exchange == NULL:
            return <CUstream><uintptr_t>self.library.current_stream(device)
        self.exchange.current_work_stream(kDLCUDA, device, &stream)
        return <CUstream>stream


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class ArrayView:
    """An array as it is at one moment. A view lasts for one call, as the array can be resized."""

    cdef int describe(
        self, char* data, int ndim, const int64_t* sizes, const int64_t* strides, int64_t unit
    ) except -1:
        """`strides` count steps of `unit` bytes; without them the array is contiguous."""
        cdef int64_t step, itemsize = (<cnp.dtype>self.dtype).itemsize, dense = itemsize
        cdef int64_t below = 0, above = itemsize
        cdef int axis
        if ndim > MAX_RANK:
            raise BufferError(f"it has {ndim} dimensions, and TensorRT allows {MAX_RANK}")
        self.data = data
        self.ndim = ndim
        self.contiguous = True
        for axis in range(ndim - 1, -1, -1):
            self.sizes[axis] = sizes[axis]
            step = strides[axis] * unit if strides else dense
            if sizes[axis] != 1 and step != dense:
                self.contiguous = False
            if step < 0:
                below += step * (sizes[axis] - 1)
            else:
                above += step * (sizes[axis] - 1)
            dense *= sizes[axis]
        self.nbytes = dense
        if dense == 0:
            self.contiguous = True
            self.low = self.high = NULL
        elif data == NULL:
            raise BufferError("it has no memory")
        else:
            self.low, self.high = data + below, data + above
        return 0

    cdef bint aligned(self) noexcept:
        return <uintptr_t>self.data % ALIGNMENT == 0 or self.nbytes == 0

    cdef bint needs_gradient(self) except -1:
        if not (self.kind.is_torch and self.array.requires_grad):
            return False
        return self.kind.library.is_grad_enabled()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([self.sizes[axis] for axis in range(self.ndim)])


cdef class OwnArray:
    """What `SharedArrayTensorData` and `DeviceTensorData` share. Both are contiguous."""

    cdef int fill(self, ArrayView view) except -1:
        """Describe the array as it is now, without waiting for its work."""
        raise NotImplementedError

    cdef int raise_failure(self) except -1:
        """Refuse to be read if the work that was to fill the array has failed."""
        if self.writer is not None and self.writer.error is not None:
            raise self.writer.error.with_traceback(None)
        return 0

    cdef void forget_failure(self) noexcept:
        if self.writer is not None and self.writer.error is not None:
            self.writer = None

    def __enter__(self):
        return self

    def __exit__(self, *exception) -> None:
        self.close()


cpdef int register(object array_type, object library) except -1:
    """Make one of trtcy's own array types known."""
    _kinds[array_type] = ArrayKind(array_type, library)
    return 0


cdef bint is_known(object array) except -1:
    """Whether `view_of` has read an array of this type."""
    return type(array) in _kinds


cdef ArrayView view_of(object array, str name):
    """A view of an array of NumPy, torch, CuPy or trtcy; `None` for anything else."""
    cdef ArrayKind kind = _kinds.get(type(array))
    if kind is None:
        library = libraries.library_of(type(array))
        if library is None:
            return None
        kind = _kinds[type(array)] = ArrayKind(type(array), library)
    cdef ArrayView view = ArrayView.__new__(ArrayView)
    view.array = array
    view.kind = kind
    try:
        if kind.is_numpy:
            _read_numpy(view, <cnp.ndarray>array)
        elif kind.is_own:
            (<OwnArray>array).fill(view)
        else:
            _read_other(view, array)
    except ClosedError:
        raise ClosedError(f"the array for {name!r} is closed") from None
    except CudaError:
        raise
    except (BufferError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise ArgumentError(f"the array for {name!r} cannot be used: {reason}") from None
    return view


cdef int _read_numpy(ArrayView view, cnp.ndarray array) except -1:
    view.dtype = <object>cnp.PyArray_DESCR(array)
    view.device = HOST
    view.writable = cnp.PyArray_ISWRITEABLE(array)
    return view.describe(
        <char*>cnp.PyArray_DATA(array),
        cnp.PyArray_NDIM(array),
        <int64_t*>cnp.PyArray_DIMS(array),
        <int64_t*>cnp.PyArray_STRIDES(array),
        1,
    )


cdef int _read_other(ArrayView view, object array) except -1:
    cdef DLTensor tensor
    cdef vector[int64_t] sizes, strides
    cdef int64_t unit = 1
    if view.kind.exchange == NULL:
        address, view.device, view.dtype, sizes, strides = view.kind.library.describe(array)
        tensor.data = <void*><uintptr_t>address
        tensor.byte_offset = 0
        tensor.ndim = sizes.size()
        tensor.shape, tensor.strides = sizes.data(), strides.data()  # null if there are none
    else:
        view.kind.exchange.dltensor_from_py_object_no_sync(<void*>array, &tensor)
        view.dtype = dtype_of(&tensor)
        unit = (<cnp.dtype>view.dtype).itemsize
        if tensor.device.device_type == kDLCUDA:
            view.device = tensor.device.device_id
        elif tensor.device.device_type == kDLCPU or tensor.device.device_type == kDLCUDAHost:
            view.device = HOST
        else:
            raise BufferError(f"it is on {array.device}")
    view.writable = True
    view.describe(
        <char*>tensor.data + tensor.byte_offset if tensor.data else NULL,
        tensor.ndim,
        tensor.shape,
        tensor.strides,
        unit,
    )
    if view.kind.is_torch and array.is_neg():  # lazily: the memory holds other values
        view.contiguous = False
    return 0


cdef object dtype_of(const DLTensor* tensor):
    key = <long>(tensor.dtype.lanes - 1) << 16 | tensor.dtype.code << 8 | tensor.dtype.bits
    dtype = _dtypes.get(key)
    if dtype is None:
        if tensor.dtype.code not in dtypes.DLPACK_NAMES or tensor.dtype.lanes != 1:
            raise BufferError("its element type is not one of TensorRT's")
        name = dtypes.DLPACK_NAMES[tensor.dtype.code].format(tensor.dtype.bits)
        dtype = _dtypes[key] = dtypes.named(name)
    return dtype


cdef tuple find_overlap(list read, list written):
    """Two indices into `read + written` of views whose spans meet, one of them written; or `None`.

    The lists may hold `None`.
    """
    cdef list views = read + written
    cdef vector[pair[uintptr_t, Py_ssize_t]] starts
    cdef Py_ssize_t index, other, last_any = -1, last_written = -1  # those that reach furthest
    cdef ArrayView view
    for index in range(len(views)):
        view = views[index]
        if view is not None and view.nbytes:
            starts.push_back(pair[uintptr_t, Py_ssize_t](<uintptr_t>view.low, index))
    sort(starts.begin(), starts.end())
    for start in starts:
        index = start.second
        view = views[index]
        other = last_any if index >= len(read) else last_written
        if other >= 0 and (<ArrayView>views[other]).high > view.low:
            return min(index, other), max(index, other)
        if last_any < 0 or view.high > (<ArrayView>views[last_any]).high:
            last_any = index
        if index >= len(read):
            last_written = index
    return None


@cython.final
@cython.no_gc
cdef class _Export:
    """All that a consumer reads. Its deleter drops the one reference to this."""

    cdef object owner
    cdef int64_t sizes[MAX_RANK]
    cdef int64_t strides[MAX_RANK]
    cdef DLManagedTensor legacy
    cdef DLManagedTensorVersioned versioned


cdef object to_capsule(ArrayView view, object max_version, bint copied):
    """A capsule that keeps the memory of a contiguous array alive."""
    cdef _Export export = _Export.__new__(_Export)
    cdef DLTensor* tensor = &export.versioned.dl_tensor
    cdef int64_t stride = 1
    cdef int axis
    export.owner = view.array if view.owner is None else view.owner
    for axis in reversed(range(view.ndim)):
        export.sizes[axis], export.strides[axis] = view.sizes[axis], stride
        stride *= max(view.sizes[axis], 1)
    tensor.data = view.data if view.nbytes else NULL
    tensor.device.device_type = kDLCPU if view.device == HOST else kDLCUDA
    tensor.device.device_id = max(view.device, 0)
    tensor.dtype.code, tensor.dtype.bits = _code(view.dtype), 8 * view.dtype.itemsize
    tensor.dtype.lanes = 1
    tensor.ndim, tensor.shape, tensor.strides = view.ndim, export.sizes, export.strides
    if max_version is not None and max_version[0] >= 1:
        export.versioned.major = export.versioned.minor = 1
        export.versioned.flags = kDLReadOnly * (not view.writable) | kDLIsCopied * copied
        export.versioned.manager_ctx = <void*>export
        export.versioned.deleter = _delete_versioned
        capsule = PyCapsule_New(&export.versioned, "dltensor_versioned", _drop_unused)
    elif view.writable:
        export.legacy.dl_tensor = tensor[0]
        export.legacy.manager_ctx = <void*>export
        export.legacy.deleter = _delete_legacy
        capsule = PyCapsule_New(&export.legacy, "dltensor", _drop_unused)
    else:
        raise BufferError("the tensor is read-only, which DLPack can say only from version 1.0")
    Py_INCREF(export)
    return capsule


cdef int _code(object dtype) except -1:
    name, bits = dtype.name, 8 * dtype.itemsize
    for code, pattern in dtypes.DLPACK_NAMES.items():
        if pattern.format(bits) == name and bits <= 128:
            return code
    raise BufferError(f"DLPack cannot describe {dtype} as NumPy stores it")


cdef void _release(void* export) noexcept nogil:
    if process().alive():  # a consumer may outlive Python
        with gil:
            Py_DECREF(<object>export)


cdef void _delete_legacy(DLManagedTensor* tensor) noexcept nogil:
    _release(tensor.manager_ctx)


cdef void _delete_versioned(DLManagedTensorVersioned* tensor) noexcept nogil:
    _release(tensor.manager_ctx)


cdef void _drop_unused(object capsule) noexcept:
    """A consumer renames the capsule, and then calls the deleter itself."""
    cdef const char* versioned = "dltensor_versioned"
    if PyCapsule_IsValid(capsule, "dltensor"):
        _delete_legacy(<DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor"))
    elif PyCapsule_IsValid(capsule, versioned):
        _delete_versioned(<DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, versioned))
