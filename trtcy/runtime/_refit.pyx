"""TensorRT's refitter, for one engine."""

cimport cython
from NvInferRuntime cimport IRefitter, Weights
from NvOnnxParser cimport IParserRefitter

from trtcy.arrays._view cimport ArrayView, view_of
from trtcy.runtime._handle cimport EngineHandle

import os

from trtcy import dtypes


@cython.final
cdef class NativeRefitter:
    """NativeRefitter(engine)

    One refit. Nothing changes before `commit`.
    """

    cdef EngineHandle engine
    cdef IRefitter native
    # What TensorRT borrows until then:
    cdef IParserRefitter parser
    cdef list held

    def __cinit__(self, EngineHandle engine not None):
        self.engine, self.held = engine, []
        with nogil:
            self.native = IRefitter.createInferRefitter(engine.native)

    def prototypes(self) -> dict:
        """The dtype and the number of elements of each weight that can be replaced."""
        cdef Weights weights
        found = {}
        for name in self.native.getAllWeights():
            weights = self.native.getWeightsPrototype(name.c_str())
            dtype = dtypes.from_tensorrt(self.engine.library.table.member("DataType", weights.type))
            found[name.decode("utf-8", "surrogateescape")] = dtype, weights.count
        return found

    def missing(self) -> list:
        """The weights that TensorRT has fused with a staged one, and so needs too."""
        return [name.decode("utf-8", "surrogateescape") for name in self.native.getMissingWeights()]

    def stage(self, str name not None, array) -> None:
        """Take a weight from a contiguous NumPy array of its type and size."""
        cdef ArrayView view = view_of(array, name)
        cdef bytes key = name.encode("utf-8", "surrogateescape")
        cdef Weights weights = self.native.getWeightsPrototype(key)
        weights.values = view.data
        self.held.append(array)
        self.native.setNamedWeights(key, weights)

    def stage_onnx(self, bytes model not None, path) -> None:
        """Take every weight from an ONNX model, whose external data lies beside `path`."""
        cdef bytes encoded = None if path is None else os.fsencode(path)
        cdef const char* location = NULL
        cdef const char* data = model
        cdef size_t size = len(model)
        if encoded is not None:
            location = encoded
        library = self.engine.library
        entry = library.parser_entry("createNvOnnxParserRefitter_INTERNAL")
        self.parser = IParserRefitter.createParserRefitter(
            self.native, entry, library.table.parser_version
        )
        self.held.append(model)
        try:
            with nogil:
                self.parser.refitFromBytes(data, size, location)
        finally:
            library.flush_log()

    def commit(self, weights) -> None:
        """Wait for the GPU, and apply what is staged. The caller holds the engine's refit lock.

        `weights` is noted here, where Ctrl-C cannot come between the two.
        """
        refit_lock = self.engine.refit_lock
        with self.engine.commit_lock:
            self.engine.device.synchronize()
            refit_lock.obstacle = (
                "a refit of this engine failed halfway; refit it with all its weights"
            )
            self.engine.device.waits += 1  # TensorRT may wait too
            try:
                with nogil:
                    self.native.refitCudaEngine()
                self.engine.device.synchronize()
                refit_lock.obstacle, self.engine.weights = None, weights
            finally:
                self.engine.device.waits -= 1
                self.engine.library.flush_log()
