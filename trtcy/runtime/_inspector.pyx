"""`EngineInspector`: what TensorRT made of a network."""

cimport cython
from libcpp.string cimport string

from trtcy.abi._process cimport process
from trtcy.runtime._bindings cimport ContextBinding
from trtcy.runtime._state cimport ContextState, try_inference

import operator
import threading

from trtcy.driver._locks import BoundedLock
from trtcy.errors import ArgumentError, ClosedError
from trtcy.runtime import layers

_FORMATS = ("oneline", "json")


@cython.final
cdef class EngineInspector:
    """Describes an engine's layers, from `Engine.create_inspector`. Safe between threads.

    How much it can tell depends on the `verbosity` that the plan was built with.
    """

    def __init__(self) -> None:
        raise TypeError("use Engine.create_inspector")

    def __dealloc__(self) -> None:
        self._native.reset()  # before the context that it borrows

    cdef EngineHandle _open(self):
        if self._engine is None:
            raise ClosedError("the inspector is closed")
        process().require_unforked()
        if self._context is not None:
            self._context.lock.refuse_callback()  # before it could wait for this inspector's lock
        return self._engine

    @property
    def execution_context(self):
        """The context whose shapes the texts describe, or `None`. It is kept alive meanwhile."""
        self._open()
        return self._context

    @execution_context.setter
    def execution_context(self, context) -> None:
        self._open()
        if context is not None and not isinstance(context, ExecutionContext):
            raise ArgumentError(f"{context!r} is not an ExecutionContext")
        try:
            self._attach(context)
        finally:
            self._recorder.flush()

    cdef int _attach(self, ExecutionContext context) except -1:
        cdef IExecutionContext native
        with self._lock:
            engine = self._open()
            _hold(context)
            try:
                if context is not None:
                    if not context.lock.is_open:
                        raise ClosedError("the execution context is closed")
                    if context.state.engine is not engine:
                        raise ArgumentError("the context belongs to another engine")
                    native = context.state.native
                self._native.setExecutionContext(native)
            finally:
                _release(context)
            self._attached = native
            previous, self._context = self._context, context
        del previous  # outside the lock, as it may wait for its work
        return 0

    @property
    def error_recorder(self):
        """An `ErrorRecorder`, or `None`. The errors are raised as well."""
        self._open()
        return self._recorder.user

    @error_recorder.setter
    def error_recorder(self, recorder) -> None:
        self._open()
        self._recorder.attach(recorder)

    def errors(self):
        """The latest errors that TensorRT has reported for this inspector."""
        self._open()
        return self._recorder.errors()

    @property
    def layers(self) -> tuple:
        """An `EngineLayer` for each layer, read anew each time.

        The engine's inputs and outputs have the shapes of the attached context, once it has them.
        """
        cdef EngineHandle engine = self._open()
        cdef dict tensors = {}
        report = "" if engine.verbosity == "none" else self._text(-1, "json", tensors)
        return layers.parse(report, engine.native.getNbLayers(), engine.verbosity, tensors)

    def get_layer_information(self, index: int, format: str = "oneline") -> str:
        """One layer, as `"oneline"` text or as `"json"`."""
        count = self._open().native.getNbLayers()
        if not 0 <= operator.index(index) < count:
            raise IndexError(f"no layer {index}: the engine has {count}")
        return self._text(operator.index(index), format, None)

    def get_engine_information(self, format: str = "oneline") -> str:
        """Every layer, as `"oneline"` text or as `"json"`."""
        return self._text(-1, format, None)

    cdef str _text(self, int layer, object format, dict tensors):
        """Also puts the context's tensors into `tensors`, as they were at the same moment."""
        cdef EngineHandle engine = self._open()
        cdef string text
        if format not in _FORMATS:
            raise ArgumentError(f"format is one of {_FORMATS}, not {format!r}")
        cdef int number = engine.library.table.number("LayerInformationFormat", format)
        try:
            with self._lock:
                self._open()
                _hold(self._context)
                try:
                    with nogil:
                        if layer < 0:
                            text = self._native.getEngineInformation(number)
                        else:
                            text = self._native.getLayerInformation(layer, number)
                    if tensors is not None and self._context is not None:
                        _describe(self._context.state, tensors)
                finally:
                    _release(self._context)
        finally:
            engine.library.flush_log()
            self._recorder.flush()
        return text.decode("utf-8", "replace")

    def close(self) -> None:
        """Free the inspector, and let go of its engine and context."""
        if self._engine is None:
            return
        if not process().alive():  # its lock may have been held at the fork
            self._engine = None
            return
        self._open()
        with self._lock:
            self._engine = None
            self._native.reset()
            self._attached.reset()
            self._context = self._recorder.user = None

    def __enter__(self):
        return self

    def __exit__(self, *exception) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._engine is None:
            return "<EngineInspector, closed>"
        return f"<EngineInspector of {self._engine.native.getNbLayers()} layers>"


cdef int _hold(ExecutionContext context) except -1:
    return 0 if context is None else context.lock.wait()


cdef void _release(ExecutionContext context) noexcept:
    if context is not None:
        context.lock.mutex.unlock()


cdef int _describe(ContextState state, dict tensors) except -1:
    cdef ContextBinding binding
    if state is None or not try_inference(state):
        return 0
    for binding in state.tensors.bindings:
        shape, io_info = state.tensors.shape(binding, True), state.tensors.io_info(binding, True)
        tensors[binding.name] = layers.EngineTensor(binding.name, shape, io_info)
    return 0


cpdef EngineInspector new_inspector(EngineHandle engine, object context):
    cdef EngineInspector inspector = EngineInspector.__new__(EngineInspector)
    with nogil:
        inspector._native = engine.native.createEngineInspector()
    inspector._recorder = ErrorCollector(engine.library)
    inspector._native.setErrorRecorder(inspector._recorder.native)
    inspector._lock = BoundedLock(threading.Lock())
    inspector._engine = engine
    if context is not None:
        inspector.execution_context = context
    return inspector
