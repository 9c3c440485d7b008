"""Live weights: inputs of an engine that are checked once, and then serve many calls."""

cimport cython
from libcpp.vector cimport vector

from trtcy.arrays._view cimport view_of
from trtcy.runtime._core cimport Core

from trtcy.errors import ArgumentError


@cython.final
@cython.no_gc
cdef class Resident:
    """Resident(core, weights)

    The addresses of one library's device arrays, by input name. It holds none of them, so its
    maker must know that they are unchanged. If it has `copies`, of those that are strided or
    misaligned, it serves one call.
    """

    def __cinit__(self, Core core not None, dict weights not None):
        cdef vector[char*] addresses
        cdef View view
        cdef list names = []
        self.copies = []
        self.lead = View.__new__(View)
        self.lead.device = core.device.ordinal
        for name, array in weights.items():
            position = core.position(name)
            tensor, view = core.tensors[position], view_of(array, name)
            needed = tensor.dtype, tensor.shape, self.lead.device
            if (view.dtype, view.shape, view.device) != needed:
                raise ArgumentError(f"a weight does not fit the engine's input {tensor}")
            if not (view.contiguous and view.aligned()):
                view = view_of(view.kind.library.compact(array), name)
                self.copies.append(view.array)
            names.append(core.names[position])
            addresses.push_back(view.data if view.nbytes else NULL)
            self.largest = max(self.largest, view.nbytes)
            self.lead.kind = view.kind
        self.names = tuple(names)
        self.addresses = (<char*>addresses.data())[:addresses.size() * sizeof(char*)]
