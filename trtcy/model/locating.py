"""Finds the node at which a model's engine first goes wrong."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

import onnx

from trtcy.arrays.borrow import Array
from trtcy.builder.job import Job
from trtcy.builder.source import OnnxModel
from trtcy.comparison import Difference, Tolerance
from trtcy.graph import bisection
from trtcy.graph.decoded import DecodedModel
from trtcy.model.probes import probes_of
from trtcy.model.weights import Weights
from trtcy.verify.check import Check, Probes
from trtcy.verify.reference import Arrays, OnnxReference

if TYPE_CHECKING:
    from trtcy.model.factory import EngineFactory

Found = tuple[bisection.Culprit, list[Difference]] | None
Feeds = Sequence[Mapping[str, Array]]  # each has every input by name


def locate(
    factory: "EngineFactory",
    job: Job,
    weights: Weights,
    feeds: Feeds,
    tolerance: Tolerance | None = None,
) -> Found:
    """Check the engines of ever shorter heads of the job's graph."""
    factory = factory.for_trials()
    factory.options = replace(factory.options, bound_inputs=0)
    options = replace(job.options, formats={}, debug_tensors=(), refit=False, strip_weights=False)

    @contextlib.contextmanager
    def open_head(model: OnnxModel) -> Iterator[Probes]:
        ranges = [{x.name: profile[x.name] for x in model.inputs} for profile in job.profiles]
        trial = replace(job, model=model, profiles=ranges, options=options)
        with contextlib.closing(factory.open(trial, Weights(model))) as executor:
            yield probes_of(executor)

    decoded = (weights.graph or job.model).decode()
    decoded.replace(weights.arrays)
    return first_difference(decoded, open_head, feeds, options.precision, tolerance)


def first_difference(
    decoded: DecodedModel,
    open_head: Callable[[OnnxModel], AbstractContextManager[Probes]],
    feeds: Feeds,
    precision: str | None,
    tolerance: Tolerance | None,
) -> Found:
    """Compare ever shorter heads of a graph, as `open_head` runs them, with ONNX Runtime."""

    def compare(head: onnx.ModelProto) -> list[Difference]:
        model = OnnxModel.open(head)
        samples = [_constant([feed[each.name] for each in model.inputs]) for feed in feeds]
        reference = OnnxReference(model, {}, precision)
        with (
            Check(reference, samples, [tensor.name for tensor in model.outputs]) as check,
            open_head(model) as probes,
        ):
            return [each for each in check.differences(probes, tolerance) if each.problem]

    return bisection.first(decoded, compare)


def _constant(arrays: Arrays) -> Callable[[float], Arrays]:
    return lambda room: arrays
