from cuda cimport CUstream
from dlpack cimport DLPackExchangeAPI, DLTensor
from libc.stdint cimport int64_t

from trtcy.driver._pending cimport PendingOp


cdef enum:
    HOST = -1
    MAX_RANK = 8
    ALIGNMENT = 256  # TensorRT accepts less, and then its kernels fault
    SCRATCH_ALIGNMENT = 512


# What the GPU does with an array's memory.
cdef enum Access:
    UNTOUCHED
    READ
    WRITTEN


cdef class ArrayKind:
    cdef readonly object library
    cdef bint is_numpy, is_torch, is_own
    cdef const DLPackExchangeAPI* exchange

    cdef CUstream current_stream(self, int device) except? NULL


cdef class ArrayView:
    cdef readonly object array, dtype
    cdef readonly ArrayKind kind
    cdef readonly int device
    cdef char* data
    cdef size_t nbytes
    cdef int ndim
    cdef int64_t sizes[MAX_RANK]
    cdef readonly bint contiguous  # the elements lie at `data`, in C order
    cdef bint writable
    cdef char* low  # the memory that the elements span
    cdef char* high
    cdef object owner  # of the memory of trtcy's own arrays, which can be closed
    cdef object pin  # from `find_pin`, where that was asked
    cdef Access access
    cdef unsigned long long uses  # of its device storage, when it was ordered after them

    cdef int describe(
        self, char* data, int ndim, const int64_t* sizes, const int64_t* strides, int64_t unit
    ) except -1
    cdef bint aligned(self) noexcept
    cdef bint needs_gradient(self) except -1


cdef class OwnArray:
    cdef readonly tuple shape
    cdef readonly object dtype
    cdef readonly size_t count, nbytes
    cdef PendingOp writer  # the latest to fill it, for its failure
    cdef object __weakref__

    cdef int fill(self, ArrayView view) except -1
    cdef int raise_failure(self) except -1
    cdef void forget_failure(self) noexcept


cpdef int register(object array_type, object library) except -1
cdef bint is_known(object array) except -1
cdef ArrayView view_of(object array, str name)
cdef object dtype_of(const DLTensor* tensor)
cdef tuple find_overlap(list read, list written)


cdef object to_capsule(ArrayView view, object max_version, bint copied)
