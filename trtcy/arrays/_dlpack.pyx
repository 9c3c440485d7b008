"""Hands trtcy's own arrays to other libraries as DLPack capsules."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from dlpack cimport (
    DLManagedTensor,
    DLManagedTensorVersioned,
    DLTensor,
    kDLCPU,
    kDLCUDA,
    kDLIsCopied,
    kDLReadOnly,
)
from libc.stdint cimport int64_t

from trtcy.abi._process cimport process
from trtcy.arrays._view cimport HOST, MAX_RANK

from trtcy import dtypes


@cython.final
@cython.no_gc
cdef class _Export:
    """All that a consumer reads. Its deleter drops the one reference to this."""

    cdef object owner
    cdef int64_t sizes[MAX_RANK]
    cdef int64_t strides[MAX_RANK]
    cdef DLManagedTensor legacy
    cdef DLManagedTensorVersioned versioned


cdef object to_capsule(View view, object max_version, bint copied):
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
