from libcpp.vector cimport vector
from NvInferRuntime cimport Dims

from trtcy.arrays._view cimport ArrayView
from trtcy.model._call cimport Executor
from trtcy.runtime._handle cimport EngineHandle, RuntimeCache


# Where the engine finds a tensor.
cdef enum Placement:
    IN_PLACE  # in the caller's device array
    MAPPED  # in pinned staging memory, which the GPU reaches across the bus
    COPIED  # in device staging memory, by way of pinned staging memory
    DIRECT  # in device staging memory, straight from or to the caller's pinned array
    VALUES  # in the signature's own copy of a shape tensor
    GROWN  # in the lane's allocator, as its size depends on the data

cdef enum:
    RELAY_BYTES = 4 << 20
    MAPPED_BYTES = 32 << 10  # up to here, a copy costs more than it saves


cdef struct TensorBinding:
    Py_ssize_t position  # among the engine's tensors
    Placement placement
    Dims dims
    size_t size
    size_t pinned_offset, device_offset  # in staging memory
    size_t relay_offset
    char* values
    bint is_state  # an input that the engine updates in place, or the output that is that update


cdef class CallSignature:
    cdef bytes key
    cdef int profile
    cdef tuple extents  # the inputs' shapes, or a shape tensor's values
    cdef bint generic  # it runs on kernels that are not made for those
    cdef unsigned long long calls  # while it is `generic`
    cdef unsigned long long epochs  # one more than the runtime cache's, once that has counted it
    cdef Py_ssize_t misses  # what its plain enqueues have cost, towards a relay
    cdef vector[TensorBinding] bindings  # the model's inputs, then its outputs
    cdef size_t input_count
    cdef list values  # keeps the bindings' values alive
    cdef list output_shapes, allocators
    cdef dict layouts  # by binding, for the tensors that are not linear
    cdef dict states  # for the binding of each output that is updated in place, that of its input
    cdef tuple hidden  # the positions of the engine's outputs that are not the model's
    cdef list hidden_offsets  # each of those, with its place in a lane's memory for them
    cdef size_t pinned_bytes, staged_bytes, hidden_bytes
    cdef size_t spare_offset  # in that memory, of room for a run that must leave the states alone
    cdef bint waits  # some output goes to the host
    cdef bint uploads, downloads  # some input, or output, is COPIED or DIRECT
    cdef bint borrows  # some input is DIRECT
    cdef bint delivers  # some output is MAPPED or COPIED
    cdef bint unpacks  # some output is not linear
    cdef bint pools  # some array is a DeviceTensorData
    cdef bint empty  # every output is
    cdef bint relayable
    cdef bint grows  # some output is GROWN

    cdef int lay_out(
        self, Executor executor, list inputs, list targets, ArrayView result_like
    ) except -1
    cdef int place(self, size_t index, ArrayView view, bint given, object name) except -1
    cdef int place_hidden(self, EngineHandle engine, list shapes) except -1
    cdef list pack(self, list views)
    cdef int unpack(self, list packed, list views) except -1


cdef bytes signature_key(
    list inputs, const vector[char]& by_value, list targets, ArrayView result_like
)
cdef CallSignature begin_signature(
    bytes key,
    Executor executor,
    const vector[Py_ssize_t]& positions,
    const vector[char]& by_value,
    list inputs,
)


cdef int choose_kernels(CallSignature signature, RuntimeCache kernels, bint lasting) except -1


cdef class BoundWeights:
    cdef tuple names
    cdef bytes addresses  # one object for all its calls, so that it is hashed once
    cdef size_t largest  # in bytes
    cdef readonly ArrayView result_like  # has only a kind and a device
    cdef readonly list copies
