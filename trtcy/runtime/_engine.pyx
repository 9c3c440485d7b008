"""`Engine`: a plan loaded onto a GPU."""

cimport cython

from trtcy.driver._device cimport get_device
from trtcy.runtime._context cimport new_context
from trtcy.runtime._inspector cimport new_inspector

import operator

from trtcy import notebook
from trtcy.abi.plugins import load_plugins
from trtcy.enums import TensorIOMode
from trtcy.errors import ArgumentError, ClosedError
from trtcy.plan import Plan


@cython.final
cdef class Engine:
    """Engine(source, *, device="cuda", plugins=())

    A plan loaded onto a GPU. It may be shared between threads.

    Parameters
    ----------
    source
        A `Plan`, or the path or the bytes of one.
    device
        `"cuda"` for this thread's current GPU, or `"cuda:N"`.
    plugins
        The shared libraries of the plugins that the plan uses.
    """

    def __init__(self, source, *, device="cuda", plugins=()) -> None:
        plan = source if isinstance(source, Plan) else Plan.load(source)
        load_plugins(plugins, plan.line)
        self._core = Core(plan, get_device(device))

    cdef Core open(self):
        if self._core is None:
            raise ClosedError("the engine is closed")
        return self._core

    @property
    def name(self) -> str:
        """The name of the network that it was built from."""
        return self.open().note.name

    @property
    def line(self) -> str:
        """Which TensorRT runs it: `"rtx"`, `"10"` or `"11"`."""
        return self.open().library.line

    @property
    def device(self) -> str:
        """The GPU, such as `"cuda:0"`."""
        return str(self.open().device)

    @property
    def inputs(self) -> tuple:
        """A `TensorInfo` for each input."""
        return self.open().inputs

    @property
    def outputs(self) -> tuple:
        """A `TensorInfo` for each output."""
        return self.open().outputs

    @property
    def num_io_tensors(self) -> int:
        """The number of inputs and outputs."""
        return len(self.open().tensors)

    @property
    def num_layers(self) -> int:
        """The number of layers after TensorRT's fusions."""
        return self.open().engine.getNbLayers()

    @property
    def num_optimization_profiles(self) -> int:
        """The number of profiles, at least 1."""
        return len(self.open().scratch_sizes)

    @property
    def num_aux_streams(self) -> int:
        """The number of streams that a run uses beside the caller's."""
        return self.open().engine.getNbAuxStreams()

    @property
    def profiling_verbosity(self) -> str:
        """The `verbosity` that it was built with."""
        return self.open().verbosity

    @property
    def device_memory_size(self) -> int:
        """The bytes of scratch memory that suffice for any profile."""
        return max(self.open().scratch_sizes)

    def get_tensor_name(self, index: int) -> str:
        """The name of an input or output, by position."""
        tensors = self.open().tensors
        if not 0 <= operator.index(index) < len(tensors):
            raise IndexError(f"no tensor {index}: the engine has {len(tensors)}")
        return tensors[index].name

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        """Whether the tensor is an input or an output."""
        core = self.open()
        return TensorIOMode.INPUT if core.is_input[core.position(name)] else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name: str) -> tuple[int, ...]:
        """The tensor's shape, with -1 where it is dynamic."""
        return _tensor(self, name).shape

    def get_tensor_dtype(self, name: str):
        """The tensor's element type, as a NumPy dtype."""
        return _tensor(self, name).dtype

    def get_tensor_location(self, name: str):
        """Whether the tensor's memory is on the device or on the host."""
        return _tensor(self, name).location

    def get_tensor_format(self, name: str, profile: int = 0):
        """The tensor's layout in memory."""
        core = self.open()
        return core.format(core.names[core.position(name)], core.check_profile(profile))

    def is_shape_inference_io(self, name: str) -> bool:
        """Whether the tensor's values take part in working out shapes."""
        return _tensor(self, name).is_shape_tensor

    def get_tensor_profile_shape(self, name: str, profile: int = 0):
        """An input's `ShapeRange` in a profile. For a shape tensor, the range of its values."""
        ranges = _tensor(self, name).ranges
        if not ranges:
            raise ArgumentError(f"{name!r} is an output, and only inputs have a range")
        return ranges[self.open().check_profile(profile)]

    def create_context(self, strategy: str = "static"):
        """A new `ExecutionContext`. On TensorRT-RTX, an engine's first one compiles its kernels.

        `strategy` says who provides the scratch memory: TensorRT, once for all profiles
        (`"static"`) or for each in turn (`"on_profile_change"`), or the caller (`"user_managed"`).
        """
        return new_context(self, self.open(), strategy)

    def create_inspector(self, context=None):
        """A new `EngineInspector`, attached to `context` if one is given."""
        return new_inspector(self.open(), context)

    def close(self) -> None:
        """Let go of the engine. Its memory is freed once its contexts and inspectors are too."""
        self._core = None

    def __enter__(self):
        return self

    def __exit__(self, *exception) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._core is None:
            return "<Engine, closed>"
        inputs, outputs = ", ".join(map(str, self.inputs)), ", ".join(map(str, self.outputs))
        return f"<Engine on {self.device}: {inputs} -> {outputs}>"

    def _repr_html_(self) -> str | None:
        if self._core is None:
            return None
        return notebook.ports(f"Engine on {self.device}", self.inputs, self.outputs)


def engine_of(Core core not None) -> Engine:
    """An `Engine` for a core that is loaded already."""
    cdef Engine engine = Engine.__new__(Engine)
    engine._core = core
    return engine


def core_of(Engine engine not None) -> Core:
    """The reverse of `engine_of`."""
    return engine.open()


cdef object _tensor(Engine engine, name):
    cdef Core core = engine.open()
    return core.tensors[core.position(name)]
