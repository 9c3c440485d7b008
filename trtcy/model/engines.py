"""Gets a model its engines: from a plan, from the cache, or from a build."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy

from trtcy import files, profiles
from trtcy.abi._library import get_library
from trtcy.arrays._view import View
from trtcy.builder.build import run_job
from trtcy.builder.job import Job
from trtcy.builder.options import BuildOptions
from trtcy.builder.source import OnnxModel
from trtcy.cache import Cache, entry_name, file_digest
from trtcy.driver._device import Device
from trtcy.errors import BuildError, OutOfMemoryError, ShapeError
from trtcy.model._gpu import GpuRunner
from trtcy.model._runner import Counters, Runner
from trtcy.model.kernels import KernelEntry, open_engine
from trtcy.model.refit import restore
from trtcy.model.weights import Weights
from trtcy.model.widening import widenings
from trtcy.plan import Plan
from trtcy.runtime._core import Core
from trtcy.runtime.protocols import Profiler
from trtcy.values import Shape, TensorInfo

Tensors = tuple[TensorInfo, ...]

logger = logging.getLogger("trtcy")


class Unbuilt(Runner):
    """Stands in for the engine of a dynamic model, until the first call shows its shapes."""

    def __init__(
        self, inputs: Tensors, outputs: Tensors, weights: Weights, ordinal: int, counters: Counters
    ) -> None:
        super().__init__(_narrowed(inputs), _narrowed(outputs), ordinal, counters)
        self.weights = weights

    def run(self, inputs: list[View], targets: list[View | None] | None, lead: View) -> list[Any]:
        profiles.check_shapes(self.inputs, [view.shape for view in inputs])
        raise ShapeError("the model has no engine yet")


def weights_of(runner: Runner) -> Weights:
    """The weights that a runner has now, by whichever route it got them."""
    weights: Weights = runner.core.weights if isinstance(runner, GpuRunner) else runner.weights  # type: ignore[attr-defined]
    return weights


@dataclass
class Engines:
    """Makes the runners of one model on one GPU."""

    device: Device
    cache: Cache
    counters: Counters
    graphs: bool
    options: BuildOptions
    resident: int
    favourite: profiles.ProfileOption
    profiler: Profiler | None = None
    _saved: KernelEntry = field(init=False)  # of the newest engine

    def unbuilt(self, model: OnnxModel, weights: Weights) -> Unbuilt:
        """A runner that leaves the build to `widen`."""
        inputs = self._passed(model)
        return Unbuilt(inputs, model.outputs, weights, self.device.ordinal, self.counters)

    def from_plan(self, plan: Plan, weights: Weights) -> GpuRunner:
        """A runner with the plan's own inputs and outputs."""
        core, saved = open_engine(plan, self.device, self.cache)
        restore(core, weights)
        return self._start(core, saved, core.inputs, core.outputs)

    def from_onnx(
        self, model: OnnxModel, ranges: list[profiles.Profile], weights: Weights
    ) -> GpuRunner:
        """A runner for the profiles, whose inputs and outputs are in the ONNX graph's order."""
        return self._open(model, *self._plan(model, ranges), weights)

    def _plan(
        self, model: OnnxModel, ranges: list[profiles.Profile], is_guess: bool = False
    ) -> tuple[bytes, list[profiles.Profile]]:
        """A plan from the cache or from a build, and its profiles.

        The failure of a guessed profile is cached too, so that no later start builds it again.
        """
        if self.favourite is not None and profiles.is_dynamic(model.inputs):
            ranges = ranges + profiles.resolve(model.inputs, self.favourite, None)
        job = Job(model, ranges, self.options)
        gpu = self.device.gpu
        target = get_library().version, gpu.name, gpu.capability
        key = self.options.cache_key
        cache = Cache(None) if key is None else self.cache
        plugins = list(map(file_digest, job.plugins))
        ingredients = model.fingerprint(), ranges, key, target, plugins
        model.require_unchanged()

        def build() -> bytes:
            if is_guess and (reason := cache.get(entry_name("failure", *ingredients))):
                raise ShapeError(reason.decode())
            logger.info("building %s", job)
            try:
                data = run_job(job, gpu.uuid)
            except (ShapeError, BuildError) as error:
                if is_guess:
                    cache.put(entry_name("failure", *ingredients), ascii(error).encode())
                raise
            self.counters.builds += 1
            return data

        return cache.get_or_make(entry_name("plan", *ingredients), build), ranges

    def _open(
        self, model: OnnxModel, data: bytes, ranges: list[profiles.Profile], weights: Weights
    ) -> GpuRunner:
        core, saved = open_engine(Plan(files.Content(data, None)), self.device, self.cache)
        restore(core, weights if self.options.refit else Weights())
        built = {tensor.name: tensor for tensor in core.tensors}
        inputs = tuple(
            replace(built[tensor.name], shape=tensor.shape, dimension_names=tensor.dimension_names)
            for tensor in profiles.with_ranges(self._passed(model), ranges)
        )
        outputs = tuple(
            replace(tensor, dtype=built[tensor.name].dtype)
            if tensor.shape is not None and len(tensor.shape) == len(built[tensor.name].shape or ())
            else built[tensor.name]
            for tensor in model.outputs
        )
        return self._start(core, saved, inputs, outputs)

    def widen(self, model: OnnxModel, old: Runner, shapes: Sequence[Shape]) -> GpuRunner:
        """A runner for `shapes` and for all that `old` could run."""
        if isinstance(old, GpuRunner):
            logger.warning(
                "the shapes %s are outside the engine's range, so %s gets a wider engine; "
                "dims, shapes or dynamic_shapes would set the range at the start",
                list(shapes),
                model.label,
            )
            self.save_kernels(old)
        (fixed,) = profiles.resolve(model.inputs[len(old.inputs) :], None, None)
        *roomy, tightest = ([each | fixed] for each in widenings(old.inputs, shapes))
        last_resort = functools.cache(lambda: self._plan(model, tightest))
        for ranges in roomy:
            try:
                return self._open(model, *self._plan(model, ranges, True), weights_of(old))
            except (ShapeError, BuildError, OutOfMemoryError) as error:
                logger.info("trying a narrower range: %s", error)
                is_build_error = isinstance(error, BuildError)
            if is_build_error:
                last_resort()  # which raises at once if the range was not the cause
        return self._open(model, *last_resort(), weights_of(old))

    def attach(self, profiler: Profiler | None, old: Runner) -> Runner:
        """A runner like `old` that reports to `profiler`. Its contexts and graphs are its own."""
        runner = old
        if isinstance(old, GpuRunner):
            runner = self._runner(old.core, old.inputs, old.outputs, profiler)
        self.profiler = profiler
        return runner

    def save_kernels(self, runner: GpuRunner) -> None:
        """Put the newest engine's compiled kernels into the cache, if there are more of them."""
        self._saved.save(runner.core.kernels)

    def _passed(self, model: OnnxModel) -> Tensors:
        """The inputs that a call takes one by one."""
        return model.inputs[: len(model.inputs) - self.resident]

    def _start(
        self, core: Core, saved: KernelEntry, inputs: Tensors, outputs: Tensors
    ) -> GpuRunner:
        runner = self._runner(core, inputs, outputs, self.profiler)
        self._saved = saved
        if not saved.size:
            self.save_kernels(runner)
        return runner

    def _runner(
        self, core: Core, inputs: Tensors, outputs: Tensors, profiler: Profiler | None
    ) -> GpuRunner:
        return GpuRunner(core, inputs, outputs, self.counters, self.graphs, profiler)


def _narrowed(tensors: Tensors) -> Tensors:
    """TensorRT has no float64."""
    return tuple(
        replace(tensor, dtype=numpy.dtype("float32")) if tensor.dtype == "float64" else tensor
        for tensor in tensors
    )
