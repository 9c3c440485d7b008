"""Gets a model its executor: on the CPU, or on an engine from a plan, the cache or a build."""

import contextlib
import functools
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trtcy import dtypes, profiles
from trtcy.abi.plugins import load_plugins
from trtcy.arrays._view import ArrayView
from trtcy.builder.job import Job
from trtcy.builder.options import BuildOptions
from trtcy.builder.plans import get_plan
from trtcy.builder.progress import show_progress
from trtcy.builder.source import OnnxModel
from trtcy.cache import Cache
from trtcy.driver._device import Device, get_device
from trtcy.errors import (
    ArgumentError,
    BuildError,
    CudaError,
    OutOfMemoryError,
    ShapeError,
    UnsupportedError,
)
from trtcy.model._call import CallCounters, Executor
from trtcy.model._gpu import GpuExecutor
from trtcy.model.buckets import NO_BUCKETS, Buckets
from trtcy.model.cpu import CpuExecutor
from trtcy.model.per_shape import PerShapeExecutor
from trtcy.model.refit import restore
from trtcy.model.runtime_cache import RuntimeCacheEntry, open_engine
from trtcy.model.verifier import Verdict, Verifier
from trtcy.model.weights import Weights, WeightSource, revise_graph
from trtcy.model.widening import widenings
from trtcy.plan import Plan
from trtcy.runtime._handle import EngineHandle
from trtcy.runtime.engine import require_streaming
from trtcy.runtime.protocols import Profiler
from trtcy.values import NO_REPAIR, Repair, Shape, TensorInfo

Tensors = tuple[TensorInfo, ...]


logger = logging.getLogger("trtcy")


@dataclass(frozen=True)
class LoadOptions:
    """As `load` describes them."""

    device: str
    graphs: bool
    cache: bool | str | os.PathLike[str]
    shapes: profiles.ProfileOption
    dims: profiles.ProfileOption = None
    build: BuildOptions = field(default_factory=BuildOptions)
    plugins: tuple[Path, ...] = ()
    bound_inputs: int = 0  # how many of the last inputs are weights, for `Executor.bind_weights`
    static_profile: profiles.ProfileOption = None  # shapes that get a faster profile of their own
    verify: bool = True
    has_source: bool = False  # it is a compiled module's, whose calls bring the reference
    fallback: bool = True
    buckets: Buckets = NO_BUCKETS
    is_part: bool = False  # of a split model, whose user can give it no range


def open_executor(
    source: Plan | OnnxModel,
    options: LoadOptions,
    weights: Weights | None = None,
    counters: CallCounters | None = None,
) -> Executor:
    """What runs a plan or an ONNX model. `weights` are those that a refit has given it."""
    cache, counters = Cache.choose(options.cache), counters or CallCounters()
    if isinstance(source, Plan):
        if options.shapes is not None or options.dims is not None:
            raise ArgumentError("a plan has its profiles already; drop shapes and dims")
        if options.build.needs_a_build:
            raise ArgumentError("a plan is built already; drop the options of build")
        if options.device == "cpu":
            raise UnsupportedError("a plan runs only on a GPU; the CPU needs its ONNX model")
        gpu = get_device("cuda" if options.device == "auto" else options.device)
        load_plugins(options.plugins, source.line)
        return EngineFactory(gpu, cache, counters, options).from_plan(source, weights or Weights())
    model = source
    weights, ranges = weights or Weights(model), ranges_of(model, options)
    if (device := choose_device(options.device)) is None:
        inputs = profiles.with_ranges(model.inputs, ranges) if ranges else model.inputs
        return CpuExecutor(weights, inputs, counters, options.build.refit)
    load_plugins(options.plugins)
    if ranges:
        return EngineFactory(device, cache, counters, options).from_onnx(model, ranges, weights)
    return LazyExecutor(EngineFactory(device, cache, counters, options, model), weights, None)


def ranges_of(model: OnnxModel, options: LoadOptions) -> list[profiles.Profile]:
    """The model's profiles; none if it is to be built for its first call."""
    options.build.check_names(model.inputs + model.outputs)
    if options.shapes is None and options.dims is None and profiles.is_dynamic(model.inputs):
        return []
    return profiles.resolve(model.inputs, options.shapes, options.dims)


def in_engine(tensors: Tensors) -> Tensors:
    """With the types that an engine has for them."""
    return tuple(replace(each, dtype=dtypes.in_engine(each.dtype)) for each in tensors)


def choose_device(name: str) -> Device | None:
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


@dataclass
class EngineFactory:
    """Makes the executors of one model on one GPU.

    It keeps an `unsized` model, one that was given no sizes, to build it for the calls' shapes.
    """

    device: Device
    cache: Cache
    counters: CallCounters
    options: LoadOptions
    unsized: OnnxModel | None = None
    repair: Repair = NO_REPAIR  # what its engines have needed so far, and a wider one starts with
    _entry: RuntimeCacheEntry = field(init=False)  # of the newest engine

    def from_plan(self, plan: Plan, weights: Weights) -> GpuExecutor:
        """An executor with the plan's own inputs and outputs."""
        budget = self.options.build.weight_streaming
        handle, entry = open_engine(plan, self.device, self.cache, budget)
        require_streaming(handle, plan)
        restore(handle, weights)
        return self._start(handle, entry, handle.inputs, handle.outputs, None, None)

    def from_onnx(
        self, model: OnnxModel, ranges: list[profiles.Profile], weights: Weights
    ) -> Executor:
        """An executor for the profiles, whose inputs and outputs are in the ONNX graph's order."""
        return self.open(self._job(model, ranges), weights)

    def for_trials(self) -> "EngineFactory":
        """One for engines that are only tried: they are neither cached nor checked by it."""
        options = replace(self.options, verify=False)
        return replace(self, cache=Cache(None), options=options, unsized=None)

    def may_widen(self, inputs: Tensors, shapes: Sequence[Shape]) -> bool:
        """Whether the shapes suit the model, and only the engine's range is in their way."""
        if self.unsized is None:
            return False
        try:
            profiles.check_shapes(inputs, shapes)
        except ShapeError:
            return False
        pairs = zip(inputs, shapes, strict=True)
        return not all(tensor.range and tensor.range.holds(shape) for tensor, shape in pairs)

    def widen(self, old: Executor, shapes: Sequence[Shape]) -> Executor:
        """An executor for `shapes` and for all that `old` could run."""
        model, weights = self.unsized, old.weights
        assert model is not None and weights is not None
        (fixed,) = profiles.resolve(model.inputs[len(old.inputs) :], None, None)
        *roomy, tightest = (self._job(model, [x | fixed]) for x in widenings(old.inputs, shapes))
        last_resort = functools.cache(lambda: self.plan(tightest))
        for job in roomy:
            try:
                return self.open(job, weights, old.profiler, self.plan(job, is_guess=True))
            except (ShapeError, BuildError, OutOfMemoryError) as error:
                logger.info("trying a narrower range: %s", error)
                is_build_error = isinstance(error, BuildError)
            if is_build_error:
                last_resort()  # which raises at once if the range was not the cause
        return self.open(tightest, weights, old.profiler, last_resort())

    def save_kernels(self, handle: EngineHandle) -> None:
        """Put the newest engine's compiled kernels into the cache, if there are more of them."""
        self._entry.save(handle.runtime_cache)

    def declared_tensors(self, model: OnnxModel) -> tuple[Tensors, Tensors]:
        """The inputs that a call takes one by one, and the outputs."""
        passed = model.inputs[: len(model.inputs) - self.options.bound_inputs]
        return in_engine(passed), in_engine(model.outputs)

    def _job(self, model: OnnxModel, ranges: list[profiles.Profile]) -> Job:
        if self.options.static_profile is not None and profiles.is_dynamic(model.inputs):
            ranges = ranges + profiles.resolve(model.inputs, self.options.static_profile, None)
        return Job(model, ranges, self.options.build, repair=self.repair)

    def plan(self, job: Job, is_guess: bool = False) -> Plan:
        """From the cache, or built."""
        plan, was_built = get_plan(job, self.cache, self.device.gpu, is_guess)
        self.counters.builds += was_built
        return plan

    def open(
        self, job: Job, weights: Weights, profiler: Profiler | None = None, plan: Plan | None = None
    ) -> Executor:
        """The executor of a job, or of the repaired one if its plan is known to be wrong."""
        if job.repair.fixed_shapes and (job.varies or self.unsized):
            return PerShapeExecutor(self, job, weights, profiler)
        verdict = Verdict(self, job, plan := plan or self.plan(job))
        known = verdict.read() if self.options.verify else None
        if known not in (None, NO_REPAIR, job.repair):
            assert known is not None
            self.repair = known
            return self.open(replace(job, repair=known), weights, profiler)
        handle, entry = open_engine(plan, self.device, self.cache, job.options.weight_streaming)
        restore(handle, weights if job.options.refit else Weights())
        built = {tensor.name: tensor for tensor in handle.tensors}
        inputs = tuple(
            replace(built[tensor.name], shape=tensor.shape, dimension_names=tensor.dimension_names)
            for tensor in profiles.with_ranges(self.declared_tensors(job.model)[0], job.profiles)
        )
        outputs = tuple(
            replace(tensor, dtype=built[tensor.name].dtype)
            if tensor.shape is not None and len(tensor.shape) == len(built[tensor.name].shape or ())
            else built[tensor.name]
            for tensor in job.model.outputs
        )
        verifier = (
            Verifier(self, job, verdict, handle.refit_lock, entry) if self.options.verify else None
        )
        if verifier and known == NO_REPAIR and not weights:
            verifier.trust(has_later_checks=False)
        kernels = "generic" if job.repair.generic_kernels else None
        return self._start(handle, entry, inputs, outputs, profiler, verifier, kernels)

    def _start(
        self,
        handle: EngineHandle,
        entry: RuntimeCacheEntry,
        inputs: Tensors,
        outputs: Tensors,
        profiler: Profiler | None,
        verifier: Verifier | None,
        kernels: str | None = None,
    ) -> GpuExecutor:
        with contextlib.nullcontext() if entry.size else show_progress("Compiling kernels"):
            executor = GpuExecutor(handle, inputs, outputs, self, profiler, verifier, kernels)
        self._entry = entry
        if not entry.size:
            self.save_kernels(handle)
        return executor


class LazyExecutor(Executor):
    """Stands in for the engine of a dynamic model, until the first call shows its shapes."""

    weights: Weights

    def __init__(self, factory: EngineFactory, weights: Weights, profiler: Profiler | None) -> None:
        model = factory.unsized
        assert model is not None
        super().__init__(*factory.declared_tensors(model), factory.device.ordinal, factory.counters)
        self._factory, self.weights, self.profiler = factory, weights, profiler

    def infer(self, inputs: list[ArrayView]) -> None:
        profiles.check_shapes(self.inputs, [view.shape for view in inputs])

    def run(self, inputs: list[ArrayView], targets: Any, result_like: ArrayView) -> None:
        return self.infer(inputs)

    def widen(self, shapes: Sequence[Shape]) -> Executor:
        return self._factory.widen(self, shapes)

    def refit(self, weights: WeightSource, partial: bool) -> Executor:
        revised = revise_graph(self.weights, weights, partial, self._factory.options.build.refit)
        return LazyExecutor(self._factory, revised, self.profiler)

    def with_profiler(self, profiler: Profiler | None) -> Executor:
        return LazyExecutor(self._factory, self.weights, profiler)
