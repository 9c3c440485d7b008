"""`build`: from an ONNX model to a plan."""

import logging
import os
from typing import TYPE_CHECKING

from trtcy import files, profiles
from trtcy.abi._library import get_library
from trtcy.abi.plugins import Plugins, load_plugins
from trtcy.builder.algorithms import AlgorithmSelector
from trtcy.builder.child import BuilderKilledError, run_in_child
from trtcy.builder.job import Job
from trtcy.builder.network import Network
from trtcy.builder.options import TF32_OVERRIDE, BuildOptions, DebugTensors, Formats
from trtcy.builder.progress import show_progress
from trtcy.builder.source import OnnxModel, OnnxSource
from trtcy.cache import Cache, entry_name, file_digest
from trtcy.driver._device import get_device
from trtcy.enums import Precision, Verbosity
from trtcy.errors import BuildError, CudaError, ShapeError
from trtcy.plan import Plan

if TYPE_CHECKING:
    from trtcy.driver.calls import Gpu

logger = logging.getLogger("trtcy")


def build(
    source: "Network | OnnxSource",
    *,
    shapes: profiles.ProfileOption = None,
    dims: profiles.ProfileOption = None,
    precision: Precision | None = None,
    tf32: bool = True,
    refit: bool = False,
    strip_weights: bool = False,
    plugins: Plugins = (),
    formats: Formats = None,
    debug_tensors: DebugTensors = (),
    verbosity: Verbosity = "detailed",
    timing_cache: str | os.PathLike[str] | None = None,
    algorithm_selector: AlgorithmSelector | None = None,
    isolate: bool = True,
) -> Plan:
    """Build a plan. With TensorRT-RTX this needs no GPU.

    Parameters
    ----------
    source
        A `Network`, or an ONNX model as a path, bytes or an `onnx.ModelProto`.
    shapes
        For each dynamic input, its shape or `[min, opt, max]` shapes; for a shape tensor, its
        values. A list of such dicts gives several profiles.
    dims
        For each named dimension, its size or `(min, opt, max)`. It may be a list too.
    precision
        `"fp16"` or `"bf16"` has a float32 model compute its products, and what follows them, in
        that type. Its inputs and outputs keep theirs. These and `"fp32"` also allow float64, which
        TensorRT lacks, to be computed as float32.
    tf32
        Let float32 products and convolutions round their operands to TF32, which is faster.
        On TensorRT-RTX, `False` also needs `NVIDIA_TF32_OVERRIDE=0` in the environment.
    refit
        Let a `Refitter` replace the weights. TensorRT-RTX needs a GPU for such a build.
    strip_weights
        Leave the weights out of the plan, which then runs only after a refit. It implies `refit`.
    plugins
        Shared libraries of TensorRT plugins. They stay loaded, for the whole process.
    formats
        For inputs and outputs that are not to be linear, their `TensorFormat`.
    debug_tensors
        The tensors that a debug listener can hear of: their names, or `"unfused"` for all that
        remain after TensorRT's fusions.
    verbosity
        How much an `EngineInspector` can tell about the layers.
    timing_cache
        A file of kernel timings, which is read if it exists, and written after the build.
        Full TensorRT only.
    algorithm_selector
        Takes part in choosing each layer's algorithm, in this process. TensorRT 10 only.
    isolate
        Build in a child process, so that a crash is a `BuildError` and Ctrl-C is immediate.

    Raises
    ------
    ShapeError
        If a dynamic dimension has no size, or the sizes contradict the model.
    BuildError
        If the model is damaged, or TensorRT refuses it.
    """
    options = BuildOptions.read(
        verbosity,
        formats,
        debug_tensors,
        timing_cache,
        algorithm_selector,
        isolate,
        refit,
        strip_weights,
        precision,
        tf32,
    )
    model = source._model if isinstance(source, Network) else OnnxModel.open(source)
    load_plugins(plugins)
    options.check_names(model.inputs + model.outputs)
    job = Job(model, profiles.resolve(model.inputs, shapes, dims), options)
    return get_plan(job, Cache(None))[0]


def get_plan(
    job: Job, cache: Cache, gpu: "Gpu | None" = None, is_guess: bool = False
) -> tuple[Plan, bool]:
    """The job's plan for a GPU, and whether it had to be built. Every plan is made here.

    The failure of a guessed profile is cached too, so that no later start builds it again.
    """
    if (key := job.options.cache_key) is None:
        cache = Cache(None)
    target = get_library().version, gpu and (gpu.name, gpu.capability), os.getenv(TF32_OVERRIDE)
    plugins = list(map(file_digest, job.plugins))
    ingredients = job.model.fingerprint(), job.profiles, key, target, plugins
    failure, was_built = entry_name("failure", *ingredients), False

    def make() -> bytes:
        nonlocal was_built
        if is_guess and (reason := cache.get(failure)):
            raise ShapeError(reason.decode())
        logger.info("building %s", job)
        was_built = True
        try:
            return run_job(job, gpu.uuid if gpu else None)
        except (ShapeError, BuildError) as error:
            if is_guess and not isinstance(error, BuilderKilledError):
                job.model.require_unchanged()  # or the range was not the cause
                cache.put(failure, ascii(error).encode())
            raise

    data = cache.get_or_make(entry_name("plan", *ingredients), make)
    if not was_built:
        job.model.require_unchanged()  # a build checks that itself
    return Plan(files.Content(data, None)), was_built


def run_job(job: Job, gpu_uuid: str | None) -> bytes:
    """Run a build, showing its progress."""
    job.options.check_support(table := get_library().table)
    if job.options.refit and table.quirks.refit_build_needs_gpu:
        try:
            get_device("cuda")
        except CudaError as error:
            reason = str(error).partition(". ")[0]
            raise BuildError(
                f"TensorRT-RTX builds a refittable plan only on a GPU ({reason})"
            ) from None
    path = job.model.content.path
    with show_progress(f"Building {path.name!r}" if path else "Building") as listener:
        return run_in_child(job, listener, gpu_uuid) if job.options.isolate else job.run(listener)
