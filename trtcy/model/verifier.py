"""Decides when an engine is checked, keeps the verdict, and replaces a wrong engine."""

import contextlib
import functools
import json
import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from trtcy import profiles
from trtcy.abi._library import get_library
from trtcy.arrays._transfers import host_copy
from trtcy.builder.job import Job
from trtcy.cache import Cache, entry_name
from trtcy.errors import (
    BuildError,
    LibraryError,
    MismatchError,
    OutOfMemoryError,
    PlanError,
    ShapeError,
    UnsupportedError,
)
from trtcy.model._call import DeclinedCall, Executor
from trtcy.model._gpu import GpuExecutor
from trtcy.model.probes import probes_of
from trtcy.model.runtime_cache import RuntimeCacheEntry
from trtcy.model.weights import Weights
from trtcy.plan import Plan
from trtcy.runtime._handle import RefitLock
from trtcy.values import NO_REPAIR, Repair, Shape
from trtcy.verify.check import Check, Mismatch, Probes
from trtcy.verify.reference import Arrays, OnnxReference, Reference, Rejected, Unavailable
from trtcy.verify.repair import find_repair
from trtcy.verify.samples import Samples

if TYPE_CHECKING:
    from trtcy.model.factory import EngineFactory

LATER_CHECKS = (4, 16, 64, 256, 1024, 4096)  # at which new shape, counting the first
NO_ENGINE = (BuildError, LibraryError, OutOfMemoryError, PlanError, ShapeError, UnsupportedError)

logger = logging.getLogger("trtcy")


class ReferenceNeeded(Exception):
    """A check is due, so the call must be made again with its compiled module's reference."""


class Irreparable(MismatchError):
    """`finding` says what is wrong. `result` names that of the node at fault, if it is known."""

    finding = result = ""
    has_served = False  # results of the wrong engine


class Verdict:
    """What the cache knows of a plan on a GPU: that it is right, or what repairs it."""

    def __init__(self, factory: "EngineFactory", job: Job, plan: Plan) -> None:
        gpu, usage = factory.device.gpu, (bool(factory.options.graphs), job.repair.generic_kernels)
        machine = get_library().version, gpu.name, gpu.driver_version
        self._name = entry_name("verdict", plan._digest, machine, usage)
        self._cache: Cache = factory.cache

    def read(self) -> Repair | None:
        """`NO_REPAIR` for a right plan, and `None` for one that has not been checked."""
        if (data := self._cache.get(self._name)) is None:
            return None
        barriers, float32, *flags = json.loads(data)
        return Repair(tuple(barriers), tuple(float32), *flags)

    def write(self, repair: Repair) -> None:
        self._cache.put(self._name, json.dumps(repair).encode())


class Verifier:
    """Of one engine. Its executors ask `is_due` whenever a call is of a new kind."""

    def __init__(
        self,
        factory: "EngineFactory",
        job: Job,
        verdict: Verdict,
        weights_lock: RefitLock,
        kernels: RuntimeCacheEntry,
    ) -> None:
        self._factory, self._job, self._verdict, self._lock = factory, job, verdict, weights_lock
        self._kernels = kernels
        self._first_extents: tuple[Shape, ...] = ()
        self._checked: int | None = None  # the generation of the weights, when they last were
        self._shapes: set[tuple[Shape, ...]] | None = set()  # `None` once no later check will come
        self._is_later_due = False
        self._failure = ""
        self._plans: list[Plan] = []  # for `verify_plan` alone, as a plan is large
        self.unchecked = ""  # why the reference could not run

    def trust(self, has_later_checks: bool) -> None:
        """Let the engine run with its present weights."""
        self._checked = self._lock.generation
        self._shapes = self._shapes if has_later_checks else None

    def is_due(self, extents: tuple[Shape, ...], is_captured: bool) -> bool:
        """Whether a call must go through `verify` first."""
        if self._checked is None:
            self._first_extents = extents
        elif extents != self._first_extents:
            self._kernels.resume()  # the check may have compiled this shape's
        if self._failure or self._checked != self._lock.generation:
            return True
        if is_captured or self._shapes is None or extents in self._shapes:
            return False
        self._shapes.add(extents)
        if (count := len(self._shapes)) == LATER_CHECKS[-1]:
            self._shapes = None
        self._is_later_due |= count in LATER_CHECKS
        return count in LATER_CHECKS

    def verify_plan(self, executor: GpuExecutor, plan: Plan) -> Plan:
        """The executor's plan once it is checked on generated inputs, or a repaired one."""
        self._plans = [plan]
        if (successor := self.verify(executor, None)) is not executor:
            successor.close()
        return self._plans[-1]

    def verify(self, executor: GpuExecutor, call: DeclinedCall | None) -> Executor:
        """The executor once it is checked, or a repaired one."""
        generation = self._lock.generation
        is_later = self._checked == generation
        if is_later and self._failure:
            raise MismatchError(self._failure)
        if is_later and not self._is_later_due:  # another thread has seen to it
            return executor
        reference = self._reference(executor, call)
        self._is_later_due = False
        try:
            successor = self._check(executor, call, reference, is_later)
        except MismatchError as error:
            self._checked, self._failure = generation, str(error)
            raise
        except (Unavailable, OutOfMemoryError) as error:
            self._give_up(f"{reference.name} cannot run it: {error}")
            successor = executor
        if successor is executor:
            self._checked, self._failure = generation, ""
        return successor

    def _reference(self, executor: GpuExecutor, call: DeclinedCall | None) -> Reference:
        if not self._factory.options.has_source:
            weights, job = _weights(executor), self._job
            return OnnxReference(weights.graph or job.model, weights.arrays, job.options.precision)
        assert call is not None
        call.refuse_build_in_capture()
        if call.reference is None:
            raise ReferenceNeeded
        return call.reference

    def _give_up(self, reason: str) -> None:
        if not self.unchecked:
            self._factory.counters.unchecked += 1
            logger.warning("the engine of %s runs unchecked, as %s", self._job.model.label, reason)
        self.unchecked, self._shapes = reason, None

    def _check(
        self, executor: GpuExecutor, call: DeclinedCall | None, reference: Reference, is_later: bool
    ) -> Executor:
        fixed = [*reference.fixed_inputs, *self._fixed_inputs(executor)]
        samples = Samples(executor.inputs, executor.table_sizes, fixed)
        first = samples.make_up() if call is None else _inputs_of(call, samples)
        bound, label = call and call.weights, self._job.model.label
        around = samples.around(first, thorough=self._checked is None)
        with Check(reference, around, executor.output_names) as check:
            try:
                mismatch = check.first_mismatch(self._probes(executor, bound))
            except Rejected as error:
                if call is not None and not call.is_captured:
                    _blame_inputs(reference, samples.make_up(first), error)
                raise Unavailable(error) from None
            self._factory.counters.checks += 1
            if mismatch is None:
                self._record(executor, NO_REPAIR)
                return executor
            wrong = f"TensorRT computes {label} wrongly: against {reference.name}, {mismatch}"
            served = ". Results that it has given so far may be wrong" if is_later else ""
            logger.info("%s; searching for a repair", wrong)
            repair = self._search(executor, check, mismatch, bound, keeps_io=call is None)
            successor = repair and self._repaired(executor, repair, check, bound)
            if not (repair and successor):
                place, result = self._locate(executor, check)
                remedy = _NO_REPAIR if call is not None else _NO_REPAIR_FOR_PLAN
                failure = Irreparable(f"{wrong}{served}. {place}. {remedy}")
                failure.finding, failure.result = f"{wrong}{served}. {place}", result
                failure.has_served = is_later
                raise failure
        self._factory.counters.repairs += 1
        logger.warning("%s. It is repaired with %s", wrong, repair)
        if call is not None and is_later:
            call.error = MismatchError(f"{wrong}{served}. It is now repaired, so call it again")
        return successor

    def _probes(self, executor: GpuExecutor, bound: Any) -> Probes:
        """Where a verdict will spare later starts this check, they are spared its kernels too.

        So only those of the caller's shape are saved, until another shape or check comes.
        """
        self._kernels.resume()
        if self._checked is not None or executor.weights:
            return probes_of(executor, bound)
        pause = functools.partial(self._kernels.pause, executor.handle.runtime_cache)
        return probes_of(executor, bound, after_run=pause)

    def _fixed_inputs(self, executor: Executor) -> list[int]:
        """Those whose values would leave the result undefined in a sample of another shape."""
        inputs, operators = executor.inputs, self._job.model.operators
        integers = [at for at, each in enumerate(inputs) if each.dtype.kind == "i"]
        if "GroupQueryAttention" in operators and any(inputs[x].dtype == "int32" for x in integers):
            return list(range(len(inputs)))  # its lengths are given, and must fit every shape
        scatters = any(each.startswith("Scatter") for each in operators)
        return integers if scatters and self._factory.options.is_part else []  # or they may repeat

    def _record(self, executor: Executor, repair: Repair) -> None:
        if not executor.weights:  # a refit's are not the plan's
            self._verdict.write(repair)

    def _search(
        self, executor: GpuExecutor, check: Check, mismatch: Mismatch, bound: Any, keeps_io: bool
    ) -> Repair | None:
        from trtcy.graph.repairs import find_sites

        job, factory = self._job, self._factory.for_trials()

        def works(repair: Repair) -> bool:
            trial, only = replace(job, repair=repair), None
            if repair.fixed_shapes:
                only = mismatch.case
                trial = trial.fixed(extents_of(executor, only.arrays))
            try:
                with contextlib.closing(factory.open(trial, _weights(executor))) as candidate:
                    return check.first_mismatch(probes_of(candidate, bound), only) is None
            except NO_ENGINE as error:
                logger.info("%s gives no engine: %s", repair, error)
                return False

        workarounds = job.workarounds._replace(repair=NO_REPAIR)
        sites, plain = (
            find_sites(job.model.decode().legalize(job.ranks, job.options.precision, each).data)
            for each in (workarounds, workarounds._replace(optimize=False))
        )
        last_resorts = [job.repair._replace(unoptimized=True)] * (sites != plain)
        if keeps_io:
            sites.barriers.clear()
        if mismatch.is_specialized and not keeps_io:
            last_resorts.append(job.repair._replace(generic_kernels=True))
        if profiles.is_dynamic(job.model.inputs) and not (keeps_io and job.varies):
            last_resorts.append(job.repair._replace(fixed_shapes=True))
        return find_repair(sites, job.repair, works, last_resorts)

    def _repaired(
        self, executor: GpuExecutor, repair: Repair, check: Check, bound: Any
    ) -> Executor | None:
        """The engine that goes into the cache. It is checked itself, as builds may differ."""
        job = replace(self._job, repair=repair)
        plan = self._factory.plan(job) if self._plans else None
        successor = self._factory.open(job, _weights(executor), executor.profiler, plan)
        if isinstance(successor, GpuExecutor):
            if check.first_mismatch(probes_of(successor, bound)) is not None:
                return None
            assert successor.verifier is not None
            successor.verifier.trust(has_later_checks=True)
            successor.verifier._record(successor, NO_REPAIR)
        if plan is not None:
            self._plans.append(plan)
        self._factory.repair = repair
        self._record(executor, repair)
        return successor

    def _locate(self, executor: GpuExecutor, check: Check) -> tuple[str, str]:
        """A sentence about the node at fault, and the name of its result."""
        from trtcy.model.locating import locate

        extra = check.reference.bound_weights()
        feeds = [dict(zip(executor.input_names, c.arrays, strict=True)) for c in check.cases()]
        try:
            found = locate(self._factory, self._job, _weights(executor), [x | extra for x in feeds])
        except (*NO_ENGINE, Rejected, Unavailable) as error:
            return f"The node at fault could not be found ({error})", ""
        if found is None:
            return "No part of the graph differs from ONNX Runtime by itself", ""
        return f"The first to differ is {found[0].description}", found[0].result


_NO_REPAIR = (
    "No repair helps; change that part of the model, or pass verify=False to accept the results"
)
_NO_REPAIR_FOR_PLAN = (
    "No repair keeps the plan's inputs and outputs; trtcy.load has more repairs for the ONNX "
    "model, and verify=False builds the plan as it is"
)


def extents_of(executor: Executor, arrays: Arrays) -> dict[str, Shape]:
    """Each input's shape, or a shape tensor's values."""
    return {
        tensor.name: tuple(array.ravel().tolist()) if tensor.is_shape_tensor else array.shape
        for tensor, array in zip(executor.inputs, arrays, strict=True)
    }


def _weights(executor: Executor) -> Weights:
    assert executor.weights is not None
    return executor.weights


def _inputs_of(call: DeclinedCall, samples: Samples) -> Arrays:
    """On the host. The arrays of a call that is being captured hold nothing yet."""
    if call.is_captured:
        return samples.make_up_for(call.inputs)
    return [host_copy(view.array, "an input") for view in call.inputs]


def _blame_inputs(reference: Reference, others: Arrays, error: Rejected) -> None:
    """Raise if the reference can run other inputs, and so has nothing against the model."""
    with contextlib.suppress(Rejected):
        reference.run(others)
        raise ShapeError(f"the model cannot run these inputs: {error}") from None
