"""Runs an engine that `needs_full_order` for a context whose own enqueue cannot be captured."""

cimport cython
from libc.stdint cimport uintptr_t
from trtcy_execution cimport select_profile

from trtcy.abi._dims cimport to_shape

from trtcy.runtime import hopper


@cython.final
@cython.no_gc
cdef class FullOrderRunner:
    """FullOrderRunner(engine)

    A second context, without callbacks and with scratch memory of its own, and the graph of its
    last run. Its owner keeps it until the timeline that it ran on has been drained.
    """

    def __cinit__(self, EngineHandle engine not None):
        cdef size_t size = max(*engine.scratch_sizes, 1)
        if engine.aliased:  # it has to run once before a capture
            raise hopper.refusal("it writes into one of its inputs")
        self.engine = engine
        self.native = engine.create_context("user_managed", None)
        with nogil:
            self.scratch = Memory.on_device(engine.device.native, size)
        self.native.setDeviceMemoryV2(self.scratch.data(), size)

    cdef int run(
        self, const IExecutionContext& source, int profile, const vector[void*]& addresses,
        Timeline* timeline, CUstream stream,
    ) except -1:
        """Queue a run with the input shapes of `source`. `addresses` are in the engine's order."""
        cdef EngineHandle engine = self.engine
        cdef list shapes = [], pointers = []
        cdef bint by_value = any([tensor.is_shape_tensor for tensor in engine.tensors])
        for position, name in enumerate(engine.names):
            pointers.append(<uintptr_t>addresses[position])
            if engine.is_input[position]:
                shapes.append(to_shape(source.getTensorShape(<bytes>name)))
        engine.refit_lock.enter()
        try:
            if profile != self.profile:
                self.shapes = self.key = None
                with nogil:
                    select_profile(self.native, profile, timeline[0], stream)
                self.profile = profile
            key = engine.refit_lock.generation, shapes, pointers
            if by_value or key != self.key:
                self.key = None
                if by_value or self.generation != engine.refit_lock.generation:
                    self.shapes, self.generation = None, engine.refit_lock.generation
                self.capture(source, tuple(shapes), addresses, timeline, stream)
                self.key = key
            with nogil:
                self.graph.launch(stream)
                if by_value:  # the graph uses memory that the next values free
                    timeline.drain()
                    timeline.enter(stream)
        finally:
            engine.refit_lock.leave()
        return 0

    cdef int capture(
        self, const IExecutionContext& source, tuple shapes, const vector[void*]& addresses,
        Timeline* timeline, CUstream stream,
    ) except -1:
        cdef EngineHandle engine = self.engine
        cdef void* address
        for position, name in enumerate(engine.names):
            address = addresses[position] or <void*>engine.placeholder.data()
            self.native.setTensorAddress(<bytes>name, address)
        if shapes != self.shapes:
            self.shapes = None
            for name, is_input in zip(engine.names, engine.is_input):
                if is_input:
                    self.native.setInputShape(<bytes>name, source.getTensorShape(<bytes>name))
            # TensorRT puts off some updates until an enqueue, and they must stay out of the graph.
            engine.enqueue(self.native, timeline[0], stream, False)
            self.shapes = shapes
        if not engine.capture_now(&self.graph, self.native, timeline[0]):
            raise hopper.refusal("this run cannot be captured")
        with nogil:
            self.graph.instantiate()
        return 0
