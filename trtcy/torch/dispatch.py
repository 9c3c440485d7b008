"""Sends each call of a compiled module to torch, or to the program that fits it."""

import logging
import os
import threading
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch.autograd import forward_ad

from trtcy import forking
from trtcy.errors import ArgumentError, MismatchError, ShapeError, UnsupportedError
from trtcy.model._runner import Counters
from trtcy.model.model import Model
from trtcy.torch import accuracy
from trtcy.torch._census import Census
from trtcy.torch.arguments import Arguments
from trtcy.torch.frozen import Seal
from trtcy.torch.program import Options, Program, Shapes
from trtcy.torch.tracing import Request, evaluating
from trtcy.torch.variant import Dims, Variant

VARIANT_LIMIT = 16

logger = logging.getLogger("trtcy")


class Dispatcher:
    """All that a compiled module holds beside its source. A copy starts empty."""

    def __init__(self, source: Any, options: Options) -> None:
        self.source, self.options = source, options
        self.counters = Counters()
        self.in_torch = self.exports = 0
        self.models: weakref.WeakValueDictionary[str, Model] = weakref.WeakValueDictionary()
        self.eager = os.environ.get("TRTCY_EAGER", "") not in ("", "0")
        self._label = type(source).__name__
        self._lock = threading.RLock()  # an export puts fake weights into the source
        self._census: Census | None = None
        self._seal = Seal()
        self._variants: dict[Hashable, Variant] = {}
        self._said: set[str] = set()
        forking.reset_in_child(self, Dispatcher._after_fork)

    def _after_fork(self) -> None:
        self._lock = forking.lock_for_child(self._lock, f"a call of compiled {self._label}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Dispatcher, (self.source, self.options)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(self.source, args, kwargs)
        with self._lock:
            if self._census is None or not self._census.is_current():
                self._census = Census(self.source, not self.options.as_eval)
                self._variants.clear()
            census = self._census
            shapes = self._shapes_for_engine(census, arguments)
            if shapes is not None:
                census.update()
                program = self._choose(census, arguments, shapes)
                arrays, resident = program.gather(arguments.tensors, census)
        if shapes is None:
            self.in_torch += 1
            return self.run_source(args, kwargs)
        result = program.run(arrays, resident)
        if self.options.check and (how := self._difference(result, arguments, census)):
            raise MismatchError(f"compiled {self._label} disagrees with its source: {how}")
        return result

    def run_source(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the source in torch."""
        if not self.options.as_eval:
            return self.source(*args, **kwargs)
        with evaluating(self.source.modules()):
            return self.source(*args, **kwargs)

    def _shapes_for_engine(self, census: Census, arguments: Arguments) -> Shapes | None:
        """The shapes of the inputs, or `None` if the call is one for torch."""
        tensors = arguments.tensors
        if self.eager or torch.compiler.is_exporting() or torch.jit.is_tracing():
            return None
        if forward_ad._current_level >= 0 or (
            torch.is_grad_enabled()
            and (census.needs_gradient() or any(each.requires_grad for each in tensors))
        ):
            self._say_once(
                "gradient",
                f"a call of compiled {self._label} needs a gradient, so such calls run in torch; "
                "under torch.no_grad() they use the engine",
            )
            return None
        for tensor in tensors:
            if not tensor.numel():  # torch's trace says nothing about empty tensors
                return None
        return tuple([() if tensor.is_nested else tensor.shape for tensor in tensors])

    def _choose(self, census: Census, arguments: Arguments, shapes: Shapes) -> Program:
        if self.options.frozen:
            if self._seal.check(census, self._label):
                self._variants.clear()
        elif census.unfit >= 0 and "copy" not in self._said:
            self._say_once(
                "copy",
                f"weight {census.slots()[census.unfit][0]!r} of {self._label} is strided or not "
                "aligned to 256 bytes, so it and any like it are copied on every call",
            )
        key = arguments.key(), census.facts, _autocast("cuda"), _autocast("cpu")
        variant = self._variants.get(key)
        if variant is not None and (program := variant.known.get(shapes)) is not None:
            return program

        weights = census.weights()
        variant = variant or Variant(self.options)
        device = _device(arguments, census, weights)
        autocast, as_eval = _autocast(device.type), self.options.as_eval
        request = Request(
            census, arguments, weights, device, autocast, as_eval, self.options.frozen
        )

        def export(example: Shapes, dims: Dims) -> Program:
            _refuse_capture(request)
            earlier = variant.largest() if variant.programs else None
            program = Program(
                request, example, dims, self.options, self.models, self.counters, earlier
            )
            self.exports += 1
            return program

        def agrees(program: Program) -> bool:
            _refuse_capture(request)
            try:
                result = program.run(*program.gather(arguments.tensors, census))
            except ShapeError:
                return False
            return self._difference(result, arguments, census) is None

        program = variant.choose(request, tuple(map(tuple, shapes)), export, agrees)
        self._variants[key] = variant
        if len(self._variants) > VARIANT_LIMIT:
            del self._variants[next(iter(self._variants))]
            self._say_once(
                "variants",
                f"{self._label} has been exported for more than {VARIANT_LIMIT} kinds of call; "
                "pass a number that keeps changing as a tensor",
            )
        return program

    def _difference(self, result: Any, arguments: Arguments, census: Census) -> str | None:
        expected = self.run_source(arguments.args, arguments.kwargs)
        precisions = {each.dtype for each in arguments.tensors + census.weights()}
        precisions |= {_autocast("cuda"), _autocast("cpu")}
        return accuracy.difference(result, expected, precisions)

    def _say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            logger.warning("%s", text)


def _autocast(kind: str) -> Any:
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _device(arguments: Arguments, census: Census, weights: list[Any]) -> Any:
    """The one device of the call. As in torch, a scalar on the CPU goes with any."""
    names = [f"argument {name!r}" for name in arguments.names()]
    names += [f"weight {name!r}" for name, *_ in census.slots()]
    places: dict[Any, str] = {}
    for name, tensor in zip(names, arguments.tensors + weights, strict=True):
        if tensor.ndim or not tensor.is_cpu:
            places.setdefault(tensor.device, name)
    if len(places) > 1 or any(device.type not in ("cpu", "cuda") for device in places):
        where = " and ".join(f"{name} is on {device}" for device, name in places.items())
        raise ArgumentError(f"a compiled module runs on the CPU or on one GPU, but {where}")
    return next(iter(places), torch.device("cpu"))


def _refuse_capture(request: Request) -> None:
    if request.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise UnsupportedError(
            f"{request.label} is not compiled for such a call yet, and the stream is being "
            "captured into a CUDA graph; make the call once before the capture"
        )
