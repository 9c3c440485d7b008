from libcpp.vector cimport vector
from NvInferRuntime cimport Dims

from trtcy.arrays._view cimport View
from trtcy.model._runner cimport Runner


# Where the engine finds a tensor.
cdef enum Place:
    IN_PLACE  # in the caller's device array
    MAPPED  # in pinned staging memory, which the GPU reaches across the bus
    COPIED  # in device staging memory, by way of pinned staging memory
    DIRECT  # in device staging memory, straight from or to the caller's pinned array
    VALUES  # in the form's own copy of a shape tensor
    GROWN  # in the lane's allocator, as its size depends on the data

cdef enum:
    RELAY_BYTES = 4 << 20
    MAPPED_BYTES = 32 << 10  # up to here, a copy costs more than it saves


cdef struct Slot:
    Py_ssize_t position  # among the engine's tensors
    Place place
    Dims dims
    size_t size
    size_t pinned_offset, device_offset  # in staging memory
    size_t relay_offset
    char* values


cdef class Form:
    cdef bytes key
    cdef int profile
    cdef tuple extents  # the inputs' shapes, or a shape tensor's values
    cdef bint generic  # it runs on kernels that are not made for those
    cdef unsigned long long calls  # while it is `generic`
    cdef Py_ssize_t misses  # what its plain enqueues have cost, towards a relay
    cdef vector[Slot] slots  # the model's inputs, then its outputs
    cdef size_t input_count
    cdef list values  # keeps the slots' values alive
    cdef list output_shapes, allocators
    cdef dict layouts  # by slot, for the tensors that are not linear
    cdef size_t pinned_bytes, staged_bytes
    cdef bint waits  # some output goes to the host
    cdef bint uploads, downloads  # some input, or output, is COPIED or DIRECT
    cdef bint borrows  # some input is DIRECT
    cdef bint delivers  # some output is MAPPED or COPIED
    cdef bint unpacks  # some output is not linear
    cdef bint pools  # some array is a DeviceTensorData
    cdef bint empty  # every output is
    cdef bint relayable
    cdef bint grows  # some output is GROWN

    cdef int lay_out(self, Runner runner, list inputs, list targets, View lead) except -1
    cdef int place(self, size_t index, View view, bint given, object name) except -1
    cdef list pack(self, list views)
    cdef int unpack(self, list packed, list views) except -1


cdef bytes form_key(list inputs, const vector[char]& by_value, list targets, View lead)
cdef Form begin_form(
    bytes key,
    Runner runner,
    const vector[Py_ssize_t]& positions,
    const vector[char]& by_value,
    list inputs,
)
