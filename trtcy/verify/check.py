"""Runs an engine and its reference on the same inputs, and finds where they part."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

from trtcy.arrays.borrow import Array
from trtcy.comparison import Difference, Tolerance, measure
from trtcy.errors import LibraryError, OutOfMemoryError, ShapeError, UnsupportedError
from trtcy.verify.expectation import Expectation
from trtcy.verify.reference import Arrays, Reference, Rejected, Unavailable
from trtcy.verify.samples import Sample

T = TypeVar("T")
Run = Callable[[Arrays], Arrays]
Probe = Callable[[], AbstractContextManager[Run]]
Probes = Sequence[Probe]  # generic kernels, then specialized

DRAW_LIMIT, DRAW_LIMIT_IN_DOUBT = 16, 48
# A sample is made smaller if, at the first one's rate, it would take more than these.
SAMPLE_SECONDS, SAMPLE_BYTES = 5.0, 128 << 20
_SPECIALIZED_SAMPLES = 2  # each may take seconds to compile
_NO_KERNEL = "graph compilation failed"  # which TensorRT-RTX says only at an enqueue


@dataclass
class Case:
    """A sample that the reference has run."""

    arrays: Arrays
    outputs: list[Expectation]
    draws: int = 0


class Mismatch(NamedTuple):
    """An output of a case that rounding does not explain."""

    case: Case
    output: Difference
    is_specialized: bool  # the generic kernels were right

    def __str__(self) -> str:
        output, shapes = self.output, [list(array.shape) for array in self.case.arrays]
        size = ""
        if output.max_error and output.max_value is not None:
            size = f", by up to {output.max_error:.3g} where values reach {output.max_value:.3g}"
        return f"for inputs of the shapes {shapes}, in {output.name!r} {output.problem}{size}"


class Check:
    """The reference's results for some samples, to which any number of engines can be held.

    The first sample must run, and any other is left out if either side refuses it. Where it can,
    the reference works on a thread of its own, beside the GPU and within reach of Ctrl-C.
    """

    def __init__(
        self, reference: Reference, samples: Sequence[Sample], output_names: Sequence[str]
    ) -> None:
        self.reference, self._names = reference, output_names
        self._worker = ThreadPoolExecutor(1, "trtcy-reference")
        self._room = 1.0
        self._cases = [
            self._start(functools.partial(self._expect, sample, index == 0))
            for index, sample in enumerate(samples)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.reference.interrupt()
        is_interrupted = kind is not None and not issubclass(kind, Exception)
        self._worker.shutdown(wait=not is_interrupted, cancel_futures=True)

    def cases(self) -> Iterator[Case]:
        """Raises `Rejected` or `Unavailable` if the reference cannot run the first."""
        return filter(None, (case() for case in self._cases))

    def _results(
        self, probe: Probe, is_specialized: bool, only: Case | None = None
    ) -> Iterator[tuple[Case, Arrays]]:
        """An engine's results, from one context.

        The first case comes again at the end, to be captured and then replayed.
        """
        with probe() as run:
            first, count = None, 0
            for case in [only] if only else self.cases():
                try:
                    results = run(case.arrays)
                except (ShapeError, LibraryError, UnsupportedError, OutOfMemoryError):
                    if first is None:
                        raise
                    continue
                yield case, results
                first, count = first or case, count + 1
                if is_specialized and count == _SPECIALIZED_SAMPLES:
                    break
            assert first is not None
            yield first, run(first.arrays)
            yield first, run(first.arrays)

    def first_mismatch(self, probes: Probes, only: Case | None = None) -> Mismatch | None:
        """`None` if the engine is right."""
        for index, probe in enumerate(probes):
            try:
                for case, results in self._results(probe, index > 0, only):
                    for output, result in zip(case.outputs, results, strict=True):
                        if not self.explains(case, output, result):
                            return Mismatch(case, output.describe(result), index > 0)
            except LibraryError as error:
                if _NO_KERNEL not in str(error):
                    raise
                first = (case := only or next(self.cases())).outputs[0]
                absent = Difference(first.name, first.values.shape, "there is no result", 1)
                return Mismatch(case, absent, index > 0)
        return None

    def differences(self, probes: Probes, tolerance: Tolerance | None) -> list[Difference]:
        """Each output where it first differs, or else in the first case.

        `tolerance` is a fixed one, in the place of the judgement by noise.
        """
        worst: dict[str, Difference] = {}
        runs = (self._results(probe, index > 0) for index, probe in enumerate(probes))
        for case, results in itertools.chain.from_iterable(runs):
            for output, result in zip(case.outputs, results, strict=True):
                if tolerance is None:
                    self.explains(case, output, result)
                    found = output.describe(result)
                else:
                    found = measure(output.name, result, output.values, tolerance)
                if output.name not in worst or (found.problem and not worst[output.name].problem):
                    worst[output.name] = found
        return list(worst.values())

    def explains(self, case: Case, output: Expectation, result: Array) -> bool:
        """Whether rounding could give the result. It draws noise only while that is in doubt."""
        while output.count_wrong(result):
            limit = DRAW_LIMIT_IN_DOUBT if output.is_nearly_explained(result) else DRAW_LIMIT
            if case.draws >= limit:
                return False
            case.draws += 1
            try:
                noisy = self._start(functools.partial(self.reference.run, case.arrays, True))()
            except (Rejected, Unavailable):  # noise may move an index out of its table
                continue
            for each, values in zip(case.outputs, noisy, strict=True):
                each.add_draw(values)
        return True

    def _start(self, task: Callable[[], T]) -> Callable[[], T]:
        if self.reference.runs_on_any_thread:
            return self._worker.submit(task).result
        return functools.cache(task)

    def _expect(self, sample: Sample, is_first: bool) -> Case | None:
        arrays = sample(self._room)
        try:
            self.reference.open()
            start = time.perf_counter()
            values = self.reference.run(arrays)
        except (Rejected, Unavailable):
            if is_first:
                raise
            return None
        if is_first:
            size = 1 + sum(array.nbytes for array in arrays + values)
            self._room = min(SAMPLE_SECONDS / (time.perf_counter() - start), SAMPLE_BYTES / size)
        pairs = zip(self._names, values, strict=True)
        return Case(arrays, [Expectation(*pair, self.reference.precision) for pair in pairs])
