"""Runs a model on inputs that are padded up to its buckets, and cuts the results back."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trtcy import profiles
from trtcy.arrays._device_data import DeviceTensorData
from trtcy.arrays._transfers import copy_into, host_copy, upload
from trtcy.arrays._view import ArrayView
from trtcy.arrays.borrow import Array
from trtcy.arrays.libraries import HOST, device_name, library_of
from trtcy.builder.source import OnnxModel
from trtcy.cache import Cache, entry_name
from trtcy.driver._pending import PendingOp, wait_on_thread
from trtcy.driver._stream import Event
from trtcy.errors import MismatchError, ShapeError
from trtcy.model._call import Caller, Executor, InflightSlot, is_captured
from trtcy.model.buckets import Buckets, Sizes, cut, pad, resized
from trtcy.model.cpu import as_result
from trtcy.model.weights import Weights, WeightSource
from trtcy.runtime.engine import Engine
from trtcy.runtime.protocols import Profiler
from trtcy.values import Part, Shape, ShapeRange, TensorInfo
from trtcy.verify.check import Check
from trtcy.verify.reference import Arrays, OnnxReference, Rejected, Unavailable
from trtcy.verify.samples import Samples

Targets = list[ArrayView | None] | None


class PaddingExecutor(Executor):
    """Around the `inner` caller of a model, whose profile spans the buckets.

    With a `cache` for its verdict, it first checks that padding does not change the results.
    """

    pads = True

    def __init__(
        self, inner: Caller, buckets: Buckets, model: OnnxModel, cache: Cache | None
    ) -> None:
        own = inner.executor
        inputs = tuple(_from_zero(tensor, buckets) for tensor in own.inputs)
        super().__init__(inputs, own.outputs, own.ordinal, own.counters)
        self._inner, self._buckets, self._model, self._cache = inner, buckets, model, cache
        self._is_checked, self._failure = cache is None, ""

    @property
    def engine(self) -> Engine | None:  # type: ignore[override]
        return self._inner.executor.engine

    @property
    def profiler(self) -> Profiler | None:  # type: ignore[override]
        return self._inner.executor.profiler

    @property
    def weights(self) -> Weights | None:  # type: ignore[override]
        return self._inner.executor.weights

    @property
    def table_sizes(self) -> list[int]:
        return self._inner.executor.table_sizes

    @property
    def in_place(self) -> dict[str, str]:
        return self._inner.executor.in_place

    def run(self, inputs: list[ArrayView], targets: Targets, result_like: ArrayView) -> list[Any]:
        sizes, arrays = self._padded(inputs)
        if sizes is None:
            return self._inner.call_like(arrays, result_like.array, _arrays_of(targets))
        whole = self._inner.call_like(arrays, result_like.array)
        shapes = self._cut_shapes([each.shape for each in whole], sizes)
        if targets is not None:
            self.check_output_shapes(targets, shapes)
        given = zip(whole, self.outputs, shapes, targets or [None] * len(whole), strict=True)
        return [_cut_back(*each, result_like) for each in given]

    def start(
        self, inputs: list[ArrayView], targets: Targets, result_like: ArrayView, slot: InflightSlot
    ) -> list[Any]:
        if result_like.device != HOST or targets is not None:
            results = self.run(inputs, targets, result_like)
            slot.work = _work_of(results, result_like, self.device)
            return results
        sizes, arrays = self._padded(inputs)
        whole, results = self._inner.start(arrays, {}, None, slot), []
        if sizes is None:
            return whole

        def finish() -> None:  # with NumPy alone, as libraries keep modes for each thread
            library = result_like.kind.library
            shapes = self._cut_shapes([each.shape for each in whole], sizes)
            for array, shape, tensor in zip(whole, shapes, self.outputs, strict=True):
                values = _in_numpy(array, tensor, result_like)
                results.append(as_result(library, cut(values, shape)))

        assert slot.work is not None
        slot.work = work = PendingOp(finish, [slot.work])
        wait_on_thread(work)
        return results

    def infer(self, inputs: list[ArrayView]) -> list[Shape]:
        sizes, shapes = self._shapes([view.shape for view in inputs])
        whole = self._inner.infer(shapes, [view.dtype.name for view in inputs])
        return self._cut_shapes(whole, sizes)

    def compile_for(self, arrays: Sequence[Array]) -> None:
        self._inner.executor.compile_for(arrays)

    def settle(self) -> None:
        self._inner.executor.settle()

    def refit(self, weights: WeightSource, partial: bool) -> Executor:
        self._inner.replace(lambda old: old.refit(weights, partial))
        return PaddingExecutor(self._inner, self._buckets, self._model, self._cache)

    def with_profiler(self, profiler: Profiler | None) -> Executor:
        self._inner.replace(lambda old: old.with_profiler(profiler))
        return self

    def parts(self) -> tuple[Part, ...]:
        return self._inner.executor.parts()

    def memory(self) -> tuple[int, int, int, int]:
        return self._inner.executor.memory()

    def release_scratch(self) -> None:
        self._inner.executor.release_scratch()

    def close(self) -> None:
        self._inner.close()

    def _shapes(self, shapes: list[Shape]) -> tuple[Sizes, list[Shape]]:
        """A call's own sizes, and its shapes once they are padded."""
        profiles.check_shapes(self.inputs, shapes)
        rounded = self._buckets.round_up(sizes := self._buckets.sizes_of(self.inputs, shapes))
        return sizes, [resized(*pair, rounded) for pair in zip(self.inputs, shapes, strict=True)]

    def _cut_shapes(self, shapes: Sequence[Shape], sizes: Sizes) -> list[Shape]:
        return [
            resized(*pair, sizes) for pair in zip(self.outputs, map(tuple, shapes), strict=True)
        ]

    def _padded(self, inputs: list[ArrayView]) -> tuple[Sizes | None, tuple[Any, ...]]:
        """The call's own sizes, or `None` if it needs no padding, and the arrays to run."""
        sizes, shapes = self._shapes(own := [view.shape for view in inputs])
        if not self._is_checked:
            self._check(inputs, sizes)
        return None if shapes == own else sizes, tuple(map(_grown, inputs, shapes))

    def _check(self, inputs: list[ArrayView], sizes: Sizes) -> None:
        assert self._cache is not None
        if self._failure:
            raise MismatchError(self._failure)
        weights = self.weights or Weights(self._model)
        cache = Cache(None) if weights else self._cache  # a refit's are not the model's
        verdict = entry_name("padding", self._model.fingerprint(), self._buckets.sizes)
        if cache.get(verdict) is None:
            try:
                self._failure = self._compare(weights, inputs, sizes)
            except Unavailable:  # the check of the engine says so
                cache = Cache(None)
            if self._failure:
                raise MismatchError(self._failure)
            cache.put(verdict, b"harmless")
        self._is_checked = True

    def _compare(self, weights: Weights, inputs: list[ArrayView], sizes: Sizes) -> str:
        """What padding does to the reference's results, if anything."""
        samples = Samples(self.inputs, self.table_sizes)
        given = samples.make_up_for(inputs) if is_captured(inputs) else _on_host(inputs)
        if samples.is_blank(given):  # as in a warm-up, where a mask of zeros would hide nothing
            given = samples.make_up(given)
        unlisted = self._buckets.needing_padding(sizes)
        shapes = [
            resized(x, view.shape, unlisted) for x, view in zip(self.inputs, inputs, strict=True)
        ]
        reference = OnnxReference(weights.graph or self._model, weights.arrays, None)
        remedy = "load it without those buckets, or give it a mask for what is padded"

        def run_padded(arrays: Arrays) -> Arrays:
            own, larger = self._shapes([array.shape for array in arrays])
            try:
                whole = reference.run(list(map(pad, arrays, larger)))
            except Rejected as error:
                raise MismatchError(
                    f"{self._model.label} cannot run padded inputs ({error}); {remedy}"
                ) from None
            return list(map(cut, whole, self._cut_shapes([each.shape for each in whole], own)))

        try:
            with Check(reference, samples.at(given, shapes), self.output_names) as check:
                mismatch = check.first_mismatch([lambda: contextlib.nullcontext(run_padded)])
        except Rejected as error:
            raise ShapeError(f"the model cannot run these inputs: {error}") from None
        cause = f"padding to the buckets changes the results of {self._model.label}"
        return f"{cause}: {mismatch}; {remedy}" if mismatch else ""


def _from_zero(tensor: TensorInfo, buckets: Buckets) -> TensorInfo:
    """With the ranges that a call may have."""
    none = dict.fromkeys(buckets.sizes, 0)
    ranges = (ShapeRange(resized(tensor, x.min, none), x.opt, x.max) for x in tensor.ranges)
    return tensor if tensor.is_shape_tensor else replace(tensor, ranges=tuple(ranges))


def _on_host(inputs: list[ArrayView]) -> Arrays:
    return [host_copy(view.array, "an input") for view in inputs]


def _arrays_of(targets: Targets) -> list[Any] | None:
    return targets and [target and target.array for target in targets]


def _first_elements(library: Any, array: Any, shape: Shape) -> Any:
    """A view into a contiguous array."""
    strides = tuple(math.prod(array.shape[after:]) for after in range(1, len(shape) + 1))
    return library.strided(array, shape, strides, 0)


def _grown(view: ArrayView, shape: Shape) -> Any:
    """A device array is padded by its library, on the caller's stream, if that can copy."""
    library = view.kind.library
    if shape == view.shape:
        return view.array
    if view.device == HOST:
        return as_result(library, pad(library.to_numpy(view.array, view.dtype), shape))
    if isinstance(view.array, DeviceTensorData):
        return upload(pad(view.array.to_numpy(), shape), view.array.device)
    library.zero(padded := library.allocator(shape, view.dtype, view.device)())
    library.assign(_first_elements(library, padded, view.shape), view.array)
    return padded


def _in_numpy(result: Any, tensor: TensorInfo, like: ArrayView) -> Any:
    """A result of a call like that, without a copy if it is on the host."""
    if like.device != HOST:
        return host_copy(result, tensor.name)
    library: Any = library_of(type(result)) or like.kind.library
    return library.to_numpy(result, tensor.dtype)


def _cut_back(
    whole: Any, tensor: TensorInfo, shape: Shape, target: ArrayView | None, like: ArrayView
) -> Any:
    """An output in its array of `out`, or else in one of the call's kind."""
    if target is None and shape == tuple(whole.shape):
        return whole
    view = target or like
    library = view.kind.library
    is_own = isinstance(view.array, DeviceTensorData)
    if view.device == HOST or tensor.dtype.kind == "O":
        part = as_result(library, cut(_in_numpy(whole, tensor, like), shape))
    elif library is like.kind.library and not is_own:
        part = _first_elements(library, whole, shape)
        part = library.compact(part) if target is None else part
    else:
        is_direct = is_own and target is not None
        part = view.array if is_direct else library.allocator(shape, tensor.dtype, view.device)()
        values = cut(_in_numpy(whole, tensor, like), shape)
        copy_into(part, upload(values, device_name(view.device)), None)
    if target is None:
        return part
    if part is not target.array:
        library.assign(target.array, part)
    library.note_write(target.array)
    return target.array


def _work_of(results: list[Any], like: ArrayView, device: str) -> PendingOp:
    """What ends once a call's results are complete."""
    for result in results:
        if isinstance(result, DeviceTensorData):
            result.synchronize()
    if like.device == HOST or isinstance(like.array, DeviceTensorData):
        return PendingOp()
    library: Any = like.kind.library
    (event := Event(device)).record(library.current_stream(like.device))
    wait_on_thread(work := PendingOp(event.synchronize))
    return work
