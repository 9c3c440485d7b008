"""A loaded engine and its facts, shared by an `Engine`, its contexts and a `Model`'s lanes."""

cimport cython
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libcpp.string cimport string
from NvInferRuntime cimport IRuntime

from trtcy.abi._dims cimport to_shape
from trtcy.abi._library cimport get_library
from trtcy.abi._process cimport process

import contextlib
import math
import operator
import threading
import typing

from trtcy import dtypes
from trtcy.driver._patience import BoundedLock
from trtcy.enums import Strategy, TensorFormat, TensorLocation
from trtcy.errors import ArgumentError, LibraryError, OutOfMemoryError, PlanError
from trtcy.plan import describe_version
from trtcy.runtime import hopper
from trtcy.values import AlgorithmIOInfo, ShapeRange, TensorInfo
from trtcy.weight_note import WeightNote

cdef extern from "<malloc.h>" nogil:
    int malloc_trim(size_t pad)

_STRATEGIES = typing.get_args(Strategy)


@cython.final
cdef class Core:
    """Core(plan, device, kernels=None)

    `kernels` are those of another engine of the plan on that device.
    """

    def __cinit__(self, plan, Device device not None, Kernels kernels=None):
        cdef object body = plan._body
        cdef const Py_buffer* blob = PyMemoryView_GET_BUFFER(body)
        cdef IRuntime runtime
        cdef bytes name
        self.device = device
        self.gate = Gate()
        self.library = get_library(plan.line)
        if plan.line != self.library.line and "rtx" in (plan.line, self.library.line):
            raise _refusal(self, plan, "each reads only its own plans")
        # TensorRT-RTX would try. Full TensorRT checks for itself, and has compatible plans.
        if plan.line == "rtx" and plan.version[:2] != self.library.version[:2]:
            raise _refusal(self, plan, "the versions differ")
        with nogil:
            # First, so that a broken CUDA context is not taken for a bad plan.
            self.placeholder = Memory.on_device(device.native, 256)
            runtime = IRuntime.createInferRuntime(self.library.native, device.native)
        try:
            with nogil:
                self.engine = runtime.deserializeCudaEngine(blob.buf, blob.len)
        except LibraryError as error:
            raise _out_of_memory(error) or _refusal(self, plan, error) from None
        finally:
            self.library.flush_log()
        if kernels is None:
            kernels = Kernels()
            with nogil:
                kernels.native = self.engine.createRuntimeCache(runtime)
        self.kernels, self.commit_lock = kernels, threading.RLock()

        profiles = self.engine.getNbOptimizationProfiles()
        input_mode = self.library.table.value("TensorIOMode", "kINPUT")
        self.names = tuple(
            [<bytes>self.engine.getIOTensorName(i) for i in range(self.engine.getNbIOTensors())]
        )
        is_input, tensors, aliased = [], [], []
        for name in self.names:
            is_input.append(self.engine.getTensorIOMode(name) == input_mode)
            tensors.append(self.describe(name, is_input[-1], profiles))
            aliased.append(not is_input[-1] and self.engine.getAliasedInputTensor(name) != NULL)
        self.is_input, self.tensors, self.aliased = tuple(is_input), tuple(tensors), tuple(aliased)
        self.positions = {tensor.name: index for index, tensor in enumerate(self.tensors)}
        self.scratch_sizes = tuple(
            [self.engine.getDeviceMemorySizeForProfileV2(profile) for profile in range(profiles)]
        )
        self.verbosity = self.library.table.word(
            "ProfilingVerbosity", self.engine.getProfilingVerbosity()
        )
        self.specializes = self.library.line == "rtx" and any(
            [tensor.is_shape_tensor or -1 in tensor.shape for tensor in self.tensors]
        )
        self.turn = Turn(kernels.lock if self.specializes else contextlib.nullcontext())
        if self.library.line == "rtx" and device.gpu.capability == hopper.CAPABILITY:
            self.races = hopper.may_race(self.report(), self.verbosity, self.tensors)
        self.note = WeightNote(self.engine.getName().decode("utf-8", "replace"))
        self.refittable = self.engine.isRefittable()
        self.refit_lock = BoundedLock(threading.RLock())
        if self.refittable and self.is_stripped():  # TensorRT would run it without a word
            self.gate.obstacle = f"{plan._content.label} was built without its weights; refit it"

    def __dealloc__(self) -> None:
        # Compiling leaves tens of MiB free in the heap of each of TensorRT's threads. Those of the
        # next engine get other heaps, so a process that replaces models would grow by gigabytes.
        cdef bint compiles = self.kernels is not None and <bint>self.kernels.native
        self.kernels = None
        if compiles and process().alive():
            with nogil:
                malloc_trim(0)

    cdef str report(self):
        cdef int format = self.library.table.number("LayerInformationFormat", "json")
        cdef string text
        if self.verbosity == "detailed":
            with nogil:
                text = self.engine.createEngineInspector().getEngineInformation(format)
        return text.decode("utf-8", "replace")

    cdef bint is_stripped(self) except -1:
        table = self.library.table
        if "VCudaEngine.getEngineStat" not in table.methods:
            return self.note.stripped
        return self.engine.getEngineStat(table.value("EngineStat", "kSTRIPPED_WEIGHTS_SIZE")) > 0

    cdef object describe(self, const char* name, bint is_input, int profiles):
        table = self.library.table
        shape = to_shape(self.engine.getTensorShape(name))
        is_shape_tensor = self.engine.isShapeInferenceIO(name)
        selectors = [table.value("OptProfileSelector", each) for each in ("kMIN", "kOPT", "kMAX")]
        ranges = []
        for profile in range(profiles if is_input else 0):
            if is_shape_tensor:
                bounds = [
                    tuple(self.engine.getProfileTensorValuesV2(name, profile, s, math.prod(shape)))
                    for s in selectors
                ]
            elif -1 in shape:
                bounds = [
                    to_shape(self.engine.getProfileShape(name, profile, s)) for s in selectors
                ]
            else:
                bounds = [shape] * 3
            ranges.append(ShapeRange(*bounds))
        return TensorInfo(
            name.decode("utf-8", "replace"),
            dtypes.from_tensorrt(table.member("DataType", self.engine.getTensorDataType(name))),
            shape,
            ranges=tuple(ranges),
            is_shape_tensor=is_shape_tensor,
            location=TensorLocation[
                table.member("TensorLocation", self.engine.getTensorLocation(name))[1:]
            ],
            format=self.format(name, 0),
        )

    def format(self, bytes name not None, int profile):
        """The tensor's `TensorFormat` in a profile."""
        number = self.engine.getTensorFormat(name, profile)
        return TensorFormat[self.library.table.member("TensorFormat", number)[1:]]

    @property
    def inputs(self) -> tuple:
        return tuple([tensor for tensor, is_input in zip(self.tensors, self.is_input) if is_input])

    @property
    def outputs(self) -> tuple:
        return tuple(
            [tensor for tensor, is_input in zip(self.tensors, self.is_input) if not is_input]
        )

    cdef Py_ssize_t position(self, object name) except -1:
        position = self.positions.get(name) if isinstance(name, str) else None
        if position is None:
            raise ArgumentError(f"the engine has no tensor {name!r}; it has {list(self.positions)}")
        return position

    cdef int check_profile(self, object profile) except -1:
        if not 0 <= operator.index(profile) < len(self.scratch_sizes):
            raise IndexError(f"no profile {profile}: the engine has {len(self.scratch_sizes)}")
        return profile

    cdef IExecutionContext create_context(self, str strategy, bint generic) except *:
        """A `generic` context runs every shape on the same kernels. It needs `specializes`."""
        cdef IExecutionContext context
        cdef int specialization = -1
        if strategy not in _STRATEGIES:
            raise ArgumentError(f"strategy is one of {_STRATEGIES}, not {strategy!r}")
        table = self.library.table
        cdef int number = table.number("ExecutionContextAllocationStrategy", strategy)
        if generic:
            specialization = table.number("DynamicShapesKernelSpecializationStrategy", "none")
        try:
            with self.kernels.lock, self.commit_lock, nogil:
                context = self.engine.createExecutionContext(
                    number, self.kernels.native, specialization
                )
        except LibraryError as error:
            raise _out_of_memory(error) or error from None
        finally:
            self.library.flush_log()
        return context

    cdef tuple output_shape(self, const IExecutionContext& context, Py_ssize_t position):
        """An output's shape once the inputs are specified; -1 where it depends on the data."""
        shape = to_shape(context.getTensorShape(<bytes>self.names[position]))
        if shape is None:
            raise LibraryError(f"TensorRT gives {self.tensors[position].name!r} no shape")
        return shape

    cdef object io_info(self, Py_ssize_t position, int profile, tuple strides):
        name = <bytes>self.names[position]
        axis = self.engine.getTensorVectorizedDim(name, profile)
        components = self.engine.getTensorComponentsPerElement(name, profile) if axis >= 0 else 1
        return AlgorithmIOInfo(self.tensors[position].dtype, strides, axis, components)


cdef object _refusal(Core core, plan, reason):
    major, minor = core.device.gpu.capability
    if "plugin" in str(reason).lower():
        return PlanError(
            f"cannot load {plan._content.label}: {reason}\nGive plugins=[paths] the shared "
            "libraries of the plugins that it was built with."
        )
    return PlanError(
        f"cannot load {plan._content.label}, a plan of {describe_version(plan.line, plan.version)},"
        f" with {core.library} on {core.device.gpu.name} (compute capability {major}.{minor}): "
        f"{reason}\nBuild it again here from its ONNX model, or set TRTCY_LIBRARY to the library "
        "that wrote it."
    )


cdef object _out_of_memory(error):
    """The error as an `OutOfMemoryError`, if that is what TensorRT's text tells of."""
    is_memory = "outofmemory" in str(error).lower().replace(" ", "")
    return OutOfMemoryError(str(error)) if is_memory else None
