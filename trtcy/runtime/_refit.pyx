"""TensorRT's refitter, for one engine."""

cimport cython
from cuda cimport synchronize_device
from NvInferRuntime cimport IRefitter, Weights
from NvOnnxParser cimport IParserRefitter

from trtcy.arrays._view cimport View, view_of
from trtcy.runtime._core cimport Core

import os

from trtcy import dtypes


@cython.final
cdef class Refit:
    """Refit(core)

    One refit. Nothing changes before `commit`, which needs the engine's gate to be held.
    """

    cdef Core core
    cdef IRefitter native
    cdef list held  # what TensorRT borrows

    def __cinit__(self, Core core not None):
        self.core, self.held = core, []
        with nogil:
            self.native = IRefitter.createInferRefitter(core.engine)

    def prototypes(self) -> dict:
        """The dtype and the number of elements of each weight that can be replaced."""
        cdef Weights weights
        found = {}
        for name in self.native.getAllWeights():
            weights = self.native.getWeightsPrototype(name.c_str())
            dtype = dtypes.from_tensorrt(self.core.library.table.member("DataType", weights.type))
            found[name.decode("utf-8", "surrogateescape")] = dtype, weights.count
        return found

    def missing(self) -> list:
        """The weights that TensorRT needs too: the stripped, and those fused with one that is set.
        """
        return [name.decode("utf-8", "surrogateescape") for name in self.native.getMissingWeights()]

    def set(self, str name not None, array) -> None:
        """Stage a weight, from a contiguous NumPy array of its type and size."""
        cdef View view = view_of(array, name)
        cdef bytes key = name.encode("utf-8", "surrogateescape")
        cdef Weights weights = self.native.getWeightsPrototype(key)
        weights.values = view.data
        self.held.append(array)
        self.native.setNamedWeights(key, weights)

    def commit(self, bytes model=None, path=None) -> None:
        """Wait for the GPU, then apply what is staged, or all the weights of an ONNX model."""
        cdef IParserRefitter parser
        cdef bytes encoded = None if path is None else os.fsencode(path)
        cdef const char* location = NULL
        cdef const char* data = NULL
        cdef size_t size = len(model or b"")
        if encoded is not None:
            location = encoded
        if model is not None:
            data = model
            entry = self.core.library.parser_entry("createNvOnnxParserRefitter_INTERNAL")
            version = self.core.library.table.parser_version
            parser = IParserRefitter.createParserRefitter(self.native, entry, version)
        try:
            with self.core.kernels_lock, nogil:
                synchronize_device(self.core.device.native)
                if data == NULL:
                    self.native.refitCudaEngine()
                else:
                    parser.refitFromBytes(data, size, location)
                synchronize_device(self.core.device.native)
        finally:
            self.core.library.flush_log()
