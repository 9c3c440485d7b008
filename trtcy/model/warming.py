"""Has a model do beforehand all that the first calls of its shapes would."""

import time
from typing import TYPE_CHECKING

import numpy

from trtcy.arrays.borrow import Array
from trtcy.builder.progress import show_progress
from trtcy.errors import ShapeError
from trtcy.model.buckets import Buckets, Sizes, resized
from trtcy.model.pipeline import DEPTH
from trtcy.verify.samples import Samples

if TYPE_CHECKING:
    from trtcy.model.model import Model

CALLS = 36  # after which a shape has its own kernels, and a graph that uses them
BATCHES = 3 * DEPTH  # after which each slot has its graph
HANDOVER_SECONDS = 0.2  # for a context's own threads to find the last shape's kernels compiled


def warm_up(model: "Model", buckets: Buckets) -> None:
    """On made-up NumPy arrays, in every bucket of each profile."""
    if unsized := [tensor for tensor in model.inputs if not tensor.ranges]:
        raise ShapeError(
            f"warm_up needs the sizes of {', '.join(map(str, unsized))}; "
            "load the model with buckets, dims or shapes"
        )
    profile_count = len(model.inputs[0].ranges) if model.inputs else 1
    # The largest first, as staging memory that has to grow drops the graphs that use it.
    cases = [(at, sizes) for at in range(profile_count) for sizes in buckets.combinations()][::-1]
    samples = Samples(model.inputs, model._caller.executor.table_sizes)

    def made_up(profile: int, sizes: Sizes) -> tuple[Array, ...]:
        like = [
            numpy.reshape(numpy.array(x.ranges[profile].opt, x.dtype), x.shape or ())
            if x.is_shape_tensor
            else numpy.ones(resized(x, x.ranges[profile].opt, sizes), x.dtype)
            for x in model.inputs
        ]
        return tuple(samples.make_up(like))

    with show_progress("Warming up") as listener:
        listener("start", "shapes", len(cases))
        for step, case in enumerate(cases):
            model(*(arrays := made_up(*case)))
            if model.device != "cpu":
                model._caller.executor.compile_for(arrays)
                _repeat(model, arrays, CALLS)
            listener("step", "shapes", step)
        if model.device != "cpu":
            time.sleep(HANDOVER_SECONDS)
            model._caller.executor.settle()
            for case in cases:
                _repeat(model, made_up(*case), 2)


def _repeat(model: "Model", arrays: tuple[Array, ...], calls: int) -> None:
    for _ in range(calls):
        model(*arrays)
    for _ in model.map([arrays] * BATCHES):
        pass
