"""`load` and `Model`."""

import logging
import os
import sys
import threading
import uuid
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from trtcy import files, forking, notebook, profiles
from trtcy.abi._process import is_alive
from trtcy.abi.plugins import Plugins, load_plugins, paths_of
from trtcy.arrays.libraries import device_name
from trtcy.builder import source as sources
from trtcy.builder.algorithms import AlgorithmSelector
from trtcy.builder.options import BuildOptions, DebugTensors, Formats
from trtcy.builder.source import OnnxModel, OnnxSource
from trtcy.cache import Cache
from trtcy.driver._device import Device, get_device
from trtcy.driver._patience import BoundedLock
from trtcy.enums import Precision, Verbosity
from trtcy.errors import (
    ArgumentError,
    ClosedError,
    CudaError,
    PlanError,
    ShapeError,
    UnsupportedError,
    require_methods,
)
from trtcy.model._call import Caller, use_native_call
from trtcy.model._gpu import GpuRunner
from trtcy.model._resident import Resident
from trtcy.model._runner import Counters, Runner
from trtcy.model.cpu import CpuRunner
from trtcy.model.engines import Engines, Unbuilt, weights_of
from trtcy.model.futures import Future, Results
from trtcy.model.pipeline import DEPTH, Pipeline, spread
from trtcy.model.refit import refit as refit_engine
from trtcy.model.report import Held, Report, count
from trtcy.model.weights import Weights, WeightSource, revise_graph
from trtcy.plan import Plan
from trtcy.runtime._engine import Engine, engine_of
from trtcy.runtime.protocols import Profiler
from trtcy.values import Shape, TensorInfo

logger = logging.getLogger("trtcy")
_models: "weakref.WeakValueDictionary[str, Model]" = weakref.WeakValueDictionary()  # by token


@dataclass(frozen=True)
class LoadOptions:
    """As `load` describes them."""

    device: str
    graphs: bool
    cache: bool | str | os.PathLike[str]
    shapes: profiles.ProfileOption
    dims: profiles.ProfileOption = None
    build: BuildOptions = field(default_factory=BuildOptions)
    resident: int = 0  # how many of the last inputs are weights, which calls take as a `Resident`
    plugins: tuple[Path, ...] = ()
    favourite: profiles.ProfileOption = None  # shapes that get a fixed profile, as that is faster


class Model(Caller):
    """A model that is ready to call, from `load`.

    `model(*arrays, out=None, **named)` takes arrays of NumPy, torch, CuPy, JAX or trtcy, any
    other that offers DLPack or the CUDA array interface, numbers and lists, and returns one array
    or a tuple. The first array on the GPU, else the first array, sets the kind of the results,
    which own their memory. A call with GPU results is queued, on the current stream of torch or
    CuPy if it has their arrays, and does not wait; one with host results or JAX's waits.

    A model may be shared between threads, pickled, and used in a `with` statement.
    """

    def __init__(
        self,
        source: Plan | files.Content,
        options: LoadOptions | None = None,
        weights: Weights | None = None,
        counters: Counters | None = None,
    ) -> None:
        if not isinstance(options, LoadOptions):
            raise ArgumentError("use trtcy.load")
        self._source: Plan | files.Content | None = source
        self._options = options
        self._lock = BoundedLock(threading.Lock())  # for swapping runners
        forking.reset_in_child(self, Model._after_fork)
        self._pipeline = Pipeline()
        self._widens: OnnxModel | None = None
        self._engines: Engines | None = None
        self._runner = runner = self._load(source, weights or Weights(), counters or Counters())
        self._input_names = tuple(tensor.name for tensor in runner.inputs)
        # torch caches a compiled graph on disk, so no other process may have the same token.
        self._token = uuid.uuid4().hex
        _models[self._token] = self

    def _after_fork(self) -> None:
        self._lock = BoundedLock(threading.Lock())

    def _load(self, source: Plan | files.Content, weights: Weights, counters: Counters) -> Runner:
        options = self._options
        cache = Cache.choose(options.cache)
        ranged = options.shapes is not None or options.dims is not None
        if isinstance(source, Plan):
            if ranged:
                raise ArgumentError("a plan has its profiles already; drop shapes and dims")
            if options.build.needs_a_build:
                raise ArgumentError("a plan is built already; drop the options of build")
            if options.device == "cpu":
                raise UnsupportedError("a plan runs only on a GPU; the CPU needs its ONNX model")
            gpu = get_device("cuda" if options.device == "auto" else options.device)
            load_plugins(options.plugins, source.line)
            return self._use(gpu, cache, counters).from_plan(source, weights)
        model = OnnxModel(source, cache)
        self._source = model.content  # with the digests of its side files
        options.build.check_names(model.inputs + model.outputs)
        weights = weights or Weights(model)
        ranges = None
        if ranged or not profiles.is_dynamic(model.inputs):
            ranges = profiles.resolve(model.inputs, options.shapes, options.dims)
        if (device := _choose_device(options.device)) is None:
            inputs = profiles.with_ranges(model.inputs, ranges) if ranges else model.inputs
            return CpuRunner(weights, inputs, counters)
        load_plugins(options.plugins)
        engines = self._use(device, cache, counters)
        if ranges:
            return engines.from_onnx(model, ranges, weights)
        self._widens = model
        return engines.unbuilt(model, weights)

    def _use(self, device: Device, cache: Cache, counters: Counters) -> Engines:
        options = self._options
        self._engines = Engines(
            device,
            cache,
            counters,
            bool(options.graphs),
            options.build,
            options.resident,
            options.favourite,
        )
        return self._engines

    def __call__(self, *arrays: Any, out: Any = None, **named: Any) -> Any:
        """Run the model, and return its output, or a tuple of them."""
        # This is what torch.compile reads. Python itself goes straight to `Caller`.
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling() and out is None:
            from trtcy.torch.operator import traced_call

            if (results := traced_call(self, arrays, named)) is not None:
                return results
        return Caller.__call__(self, *arrays, out=out, **named)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """Each input's name, dtype, shape and range, in the order that a call takes them."""
        return self._open().inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """Each output's name, dtype and shape, in the order that a call returns them."""
        return self._open().outputs

    @property
    def device(self) -> str:
        """`"cpu"`, or the GPU, such as `"cuda:0"`."""
        return device_name(self._open().ordinal)

    @property
    def engine(self) -> Engine | None:
        """A new reference to the engine in use; `None` on the CPU, and before the first build."""
        runner = self._open()
        return engine_of(runner.core) if isinstance(runner, GpuRunner) else None

    @property
    def profiler(self) -> Profiler | None:
        """What hears each layer's time, or `None`. Assigning it drops the captured graphs.

        While there is one, every call is a plain enqueue that waits. It is not pickled.
        """
        self._open()
        return self._engines.profiler if self._engines else None

    @profiler.setter
    def profiler(self, profiler: Profiler | None) -> None:
        require_methods("profiler", profiler, "report_layer_time")
        with self._lock:
            if profiler is self.profiler:
                return
            if self._engines is None:
                raise UnsupportedError("a model on the CPU has no layers to profile")
            old = self._open()
            new = self._engines.attach(profiler, old)
            if self._runner is old:  # else it was closed meanwhile
                self._runner = new

    def submit(self, *arrays: Any, out: Any = None, **named: Any) -> Future:
        """Begin a call, and return a `concurrent.futures.Future` that can also be awaited.

        Its copies overlap the compute of other batches. Host inputs may be overwritten as soon as
        this returns. With four batches in flight, it first waits for one. A mistake in the
        arguments goes into the future, like any other error of the batch.
        """
        return self._submit(arrays, named, out)

    def map(self, batches: Iterable[Any], *, return_exceptions: bool = False) -> Results:
        """Submit each of `batches`, up to four ahead, and yield the results in order.

        A batch is one input, a tuple of them, or a dict by name. Its error is raised in its turn,
        after which the iterator can go on; with `return_exceptions` it is yielded instead.
        """
        arity = len(self.inputs)
        try:
            source = iter(batches)
        except TypeError as error:
            raise ArgumentError(f"map takes an iterable of batches: {error}") from None
        return Results(
            lambda batch: self._submit(*spread(batch, arity), None),
            source,
            DEPTH,
            return_exceptions,
        )

    def _submit(self, arrays: tuple[Any, ...], named: Mapping[str, Any], out: Any) -> Future:
        self._open()
        return self._pipeline.submit(
            lambda seat: self._start(arrays, named, out, seat), cancellable=out is None
        )

    def report(self) -> Report:
        """Count the calls by path, the builds, and the memory held."""
        return Report(*count(self._open().counters, self._held()))

    def _held(self) -> list[Held]:
        return [self._open().memory(), (0, 0, *self._pipeline.memory())]

    def refit(self, weights: WeightSource, *, partial: bool = False) -> None:
        """Replace the weights, as `Refitter.refit` does. An ONNX model needs `refit=True` for it.

        The new weights pass to a wider engine, a copy and a pickle, and never to the cache.
        """
        with self._lock:
            old = self._open()
            if isinstance(old, GpuRunner):
                refit_engine(old.core, weights, partial)
                return
            if not self._options.build.refit:
                raise UnsupportedError("the model was not loaded to be refitted; give refit=True")
            revised = revise_graph(weights_of(old), weights, partial)
            if isinstance(old, Unbuilt):
                old.weights = revised
                return
            new = CpuRunner(revised, old.inputs, old.counters)
            if self._runner is old:  # else it was closed meanwhile
                self._runner = new

    def release_scratch(self) -> None:
        """Give up the scratch memory that no call is using, as before a backward pass.

        The first time, this waits for the queued calls. Later calls borrow their scratch memory
        from torch's allocator, so that releasing it again neither waits nor costs their graphs.
        """
        self._open().release_scratch()

    def _reside(self, weights: dict[str, Any]) -> Resident:
        runner = self._open()
        assert isinstance(runner, GpuRunner)
        return Resident(runner.core, weights)

    def _call_jax(self, arrays: tuple[Any, ...]) -> list[Any]:
        from trtcy import jax

        return jax.call(self, arrays)

    def _may_widen(self, runner: Runner, shapes: Sequence[Shape]) -> bool:
        if self._widens is None:
            return False
        try:
            profiles.check_shapes(runner.inputs, shapes)
        except ShapeError:
            return False
        return not all(
            tensor.range and tensor.range.holds(shape)
            for tensor, shape in zip(runner.inputs, shapes, strict=True)
        )

    def _widen(self, runner: Runner, shapes: Sequence[Shape]) -> None:
        with self._lock:
            model, engines = self._widens, self._engines
            if model and engines and self._runner is runner:  # else another thread was first
                wider = engines.widen(model, runner, shapes)
                if self._runner is runner:  # else it was closed meanwhile
                    self._runner = wider  # the old one goes once its calls are done

    def close(self) -> None:
        """Wait for the queued work, and free the engine and its memory. Results stay valid."""
        self._pipeline.close()  # first, so that a callback that gives up on it changes nothing
        runner, self._runner = self._runner, None
        self._source = self._widens = None
        if runner is None:
            return
        runner.close()
        if self._engines:
            self._engines.profiler = None
        if self._engines and isinstance(runner, GpuRunner) and is_alive():
            self._engines.save_kernels(runner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._source, self._options, weights_of(self._open()) or None)

    def __repr__(self) -> str:
        if (runner := self._runner) is None:
            return "<Model, closed>"
        inputs, outputs = ", ".join(map(str, runner.inputs)), ", ".join(map(str, runner.outputs))
        return f"<Model on {device_name(runner.ordinal)}: {inputs} -> {outputs}>"

    def _repr_html_(self) -> str | None:
        if self._runner is None:
            return None
        return notebook.ports(f"Model on {self.device}", self.inputs, self.outputs)


use_native_call(Model)


def find_model(token: str) -> Model:
    """The model that a compiled graph names."""
    if (model := _models.get(token)) is None:
        raise ClosedError("the model that this graph was compiled with is gone")
    return model


def load(
    source: "Plan | OnnxSource",
    *,
    device: str = "cuda",
    graphs: bool = True,
    cache: bool | str | os.PathLike[str] = True,
    shapes: profiles.ProfileOption = None,
    dims: profiles.ProfileOption = None,
    precision: Precision | None = None,
    tf32: bool = True,
    refit: bool = False,
    plugins: Plugins = (),
    formats: Formats = None,
    debug_tensors: DebugTensors = (),
    verbosity: Verbosity = "detailed",
    timing_cache: str | os.PathLike[str] | None = None,
    algorithm_selector: AlgorithmSelector | None = None,
    isolate: bool = True,
) -> Model:
    """Load an ONNX model or a plan, ready to call.

    Parameters
    ----------
    source
        A path, bytes, a `Plan` or an `onnx.ModelProto`. The content tells ONNX from a plan.
    device
        `"cuda"` for this thread's current GPU, `"cuda:N"`, `"cpu"`, or `"auto"` for the GPU if
        there is one. `"cuda"` never falls back to the CPU.
    graphs
        Whether repeated calls are replayed as CUDA graphs.
    cache
        Whether to keep plans and compiled kernels on disk, or the folder for them.
    shapes, dims
        As for `build`. A dynamic model with neither builds at its first call, and again, wider,
        when a call falls outside its range.
    precision, tf32
        As for `build`. The CPU ignores them.
    refit, plugins, formats, debug_tensors, verbosity, timing_cache, algorithm_selector, isolate
        As for `build`. Calls take and give ordinary arrays, whatever the `formats`.
    """
    build = BuildOptions.read(
        verbosity,
        formats,
        debug_tensors,
        timing_cache,
        algorithm_selector,
        isolate,
        refit,
        False,
        precision,
        tf32,
    )
    device = str(device)
    if device not in ("cpu", "auto") and not device.startswith("cuda"):
        raise ArgumentError(f'device is "cuda", "cuda:N", "cpu" or "auto", not {device!r}')
    options = LoadOptions(device, graphs, cache, shapes, dims, build, plugins=paths_of(plugins))
    if isinstance(source, Plan):
        return Model(source, options)
    content = sources.read(source, PlanError)
    return Model(content if files.find_plan(content.data) is None else Plan(content), options)


def _choose_device(name: str) -> Device | None:
    """The GPU, or `None` for the CPU."""
    if name != "auto":
        return None if name == "cpu" else get_device(name)
    try:
        device = get_device("cuda")
    except CudaError as error:
        logger.warning('device="auto" chose the CPU (%s)', str(error).partition(". ")[0])
        return None
    logger.info('device="auto" chose %s (%s)', device, device.gpu.name)
    return device
