"""TensorRT's parser and builder."""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport unique_ptr
from libcpp.vector cimport vector
from NvInfer cimport (
    IBuilder,
    IBuilderConfig,
    INetworkDefinition,
    IOptimizationProfile,
    IProgressMonitor,
    ITimingCache,
    ProgressEvent,
)
from NvInferRuntime cimport IHostMemory
from NvOnnxParser cimport IParser

from trtcy.abi._dims cimport to_dims
from trtcy.abi._library cimport Library, get_library
from trtcy.builder._selector cimport attach_selector
from trtcy.builder._tensors cimport describe_port, mark_debug, read_layers, set_formats

import os

from trtcy import files
from trtcy.errors import BuildError, LibraryError

_EVENTS = ("start", "step", "finish")  # as IProgressMonitor::Event


@cython.final
cdef class Parsed:
    """Parsed(model, path)

    An ONNX model as a TensorRT network. Its side files are sought beside `path`.
    A failure raises `LibraryError` with TensorRT's text.
    """

    cdef IBuilder builder
    cdef INetworkDefinition network
    cdef IParser parser  # owns the network's weights
    cdef Library library

    def __cinit__(self, bytes model not None, path):
        self.library = get_library()
        table = self.library.table
        cdef unsigned flags = 1 << table.value("NetworkDefinitionCreationFlag", "kSTRONGLY_TYPED")
        cdef bytes encoded = None if path is None else os.fsencode(path)
        cdef const char* location = NULL
        if encoded is not None:
            location = encoded
        cdef const char* data = model
        cdef size_t size = len(model)
        try:
            with nogil:
                self.builder = IBuilder.createInferBuilder(self.library.native)
                self.network = self.builder.createNetworkV2(flags)
            entry = self.library.parser_entry("createNvOnnxParser_INTERNAL")
            self.parser = IParser.createParser(self.network, entry, table.parser_version)
            with nogil:
                self.parser.parse(data, size, location)
        finally:
            self.library.flush_log()

    @property
    def num_layers(self) -> int:
        return self.network.getNbLayers()

    @property
    def inputs(self) -> tuple:
        table, count = self.library.table, self.network.getNbInputs()
        return tuple([describe_port(self.network.getInput(index), table) for index in range(count)])

    @property
    def outputs(self) -> tuple:
        table, count = self.library.table, self.network.getNbOutputs()
        return tuple([
            describe_port(self.network.getOutput(index), table) for index in range(count)
        ])

    @property
    def name(self) -> str:
        return self.network.getName().decode("utf-8", "replace")

    @name.setter
    def name(self, str name not None) -> None:
        self.network.setName(name.encode())

    def read_layers(self) -> tuple:
        try:
            return read_layers(self.network, self.library.table)
        finally:
            self.library.flush_log()

    def build(self, profiles: list, options, listener, on_warning) -> bytes:
        """Build a plan, without the GIL.

        `listener(event, phase, number)` hears of each phase's `"start"` with its steps, of each
        `"step"` and of its `"finish"`, and `on_warning(text)` of each warning. They are called on
        any thread. If either raises, the build stops.
        """
        table = self.library.table
        cdef IHostMemory plan
        cdef ITimingCache timings
        cdef _Relay relay = _Relay()
        relay.errors = []
        relay.library, relay.listener, relay.on_warning = self.library, listener, on_warning
        cdef unique_ptr[IProgressMonitor] monitor
        monitor.reset(new IProgressMonitor(self.library.native, _tell, <void*>relay))
        cdef IBuilderConfig config = self.builder.createBuilderConfig()
        config.setProgressMonitor(monitor.get())
        config.setProfilingVerbosity(table.number("ProfilingVerbosity", options.verbosity))
        if options.refit:
            config.setFlag(table.value("BuilderFlag", "kREFIT"))
        if options.strip_weights:
            config.setFlag(table.value("BuilderFlag", "kSTRIP_PLAN"))
        if not options.tf32:
            config.clearFlag(table.value("BuilderFlag", "kTF32"))
        set_formats(self.network, options.formats, table)
        if options.debug_tensors:
            mark_debug(self.network, options.debug_tensors)
        if options.debug_unfused:
            self.network.markUnfusedTensorsAsDebugTensors()
        if options.timing_cache is not None:
            timings = _attach_timings(config, options.timing_cache)
        if options.algorithm_selector is not None:
            relay.selection = attach_selector(
                config, options.algorithm_selector, table, relay.errors
            )
            if options.timing_cache is None:  # a layer that was timed before would not be offered
                config.setFlag(table.value("BuilderFlag", "kDISABLE_TIMING_CACHE"))
        varying = [each for each in self.inputs if each.is_shape_tensor or -1 in each.shape]
        for profile in profiles if varying else ():
            config.addOptimizationProfile(self.make_profile(varying, profile))
        try:
            with nogil:
                plan = self.builder.buildSerializedNetwork(self.network, config)
        finally:
            if relay.errors:
                raise relay.errors.pop(0) from None
            relay.flush()
        if options.timing_cache is not None:
            _save_timings(timings, options.timing_cache)
        return plan.data()[:plan.size()]

    cdef IOptimizationProfile make_profile(self, list inputs, dict ranges) except *:
        cdef IOptimizationProfile profile = self.builder.createOptimizationProfile()
        cdef vector[int64_t] values
        for tensor in inputs:
            name = tensor.name.encode()
            for member, bound in zip(("kMIN", "kOPT", "kMAX"), ranges[tensor.name]):
                selector = self.library.table.value("OptProfileSelector", member)
                if tensor.is_shape_tensor:
                    values = bound
                    profile.setShapeValuesV2(name, selector, values)
                else:
                    profile.setDimensions(name, selector, to_dims(bound))
        return profile


cdef ITimingCache _attach_timings(IBuilderConfig config, object path) except *:
    cdef ITimingCache timings
    cdef bytes saved = path.read_bytes() if path.exists() else b""
    try:
        timings = config.createTimingCache(<const char*>saved, len(saved))
        config.setTimingCache(timings)
    except LibraryError as error:
        raise BuildError(
            f"{str(path)!r} is not a timing cache for this TensorRT and GPU: {error}"
        ) from None
    return timings


cdef int _save_timings(ITimingCache timings, object path) except -1:
    cdef IHostMemory saved = timings.serialize()
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(path, saved.data()[:saved.size()])
    return 0


cdef class _Relay:
    cdef Library library
    cdef object listener, on_warning, selection
    cdef list errors  # from any of the callbacks; the first stops the build

    cdef flush(self):
        for text in self.library.flush_log():
            self.on_warning(text)


cdef cbool _tell(
    void* state, ProgressEvent event, const char* phase, int32_t number
) noexcept with gil:
    cdef _Relay relay = <_Relay>state
    if not relay.errors:
        try:
            relay.flush()
            relay.listener(_EVENTS[<int>event], phase.decode("utf-8", "replace"), number)
        except BaseException as error:  # Ctrl-C too; it is raised once TensorRT has returned
            relay.errors.append(error)
    return not relay.errors
