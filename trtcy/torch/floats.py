"""Floats that are inputs of an engine, so that a schedule needs no export at each step.

Python's arithmetic on such a float is done again on the host at each call. A comparison becomes a
guard on its outcome, and any use that needs the number itself becomes a guard on its value.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy
import torch

from trtcy.torch.constants import FLOATS, same
from trtcy.torch.internals import pytree

Formula = Callable[[Sequence[Any]], Any]  # of the floats that a call starts from

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_MATH = ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tanh", "pow")
# These take a tensor without dimensions in place of any number that is not a keyword's.
_ELEMENTWISE = {
    *("add", "sub", "rsub", "mul", "div", "truediv", "rtruediv", "rdiv", "pow", "rpow"),
    *("radd", "rmul", "iadd", "isub", "imul", "idiv", "itruediv", "ipow"),
    *("subtract", "multiply", "divide", "true_divide", "lerp", "masked_fill", "where"),
    *("clamp", "clip", "clamp_min", "clamp_max", *_COMPARISONS),
}
_OPERANDS = ("other", "exponent", "weight", "value", "min", "max")  # and of these keywords


class FloatProgram:
    """What a trace did with floats: the conditions on them, and the numbers for the engine."""

    def __init__(self, device: Any) -> None:
        self._count = 0
        self.conditions: list[tuple[Formula, Any, str]] = []
        self.outputs: list[Formula] = []
        self._device = device
        self.failure = ""
        self.in_message = False  # the trace is making a text that is no part of the result
        self._latest: tuple[Sequence[Any], list[Any]] = (), []

    def add(self, name: str, value: Any) -> "LiveFloat":
        """The stand-in for the next of the floats that a call starts from."""
        self._count += 1
        return LiveFloat(self, operator.itemgetter(self._count - 1), value, name)

    def run(self, floats: Sequence[Any]) -> list[Any] | None:
        """The engine's input, if it has one for floats, or `None` if a condition fails."""
        earlier, result = self._latest
        if earlier and all(map(operator.is_, floats, earlier)):
            return result
        try:
            for formula, expected, name in self.conditions:
                if not same(formula(floats), expected):
                    self.failure = name
                    return None
            values = [formula(floats) for formula in self.outputs]
        except (ArithmeticError, ValueError, TypeError):  # the trace will say where
            return None
        result = [vector(values, self._device)] if values else []
        self._latest = floats, result
        return result


def _operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    """The method of `LiveFloat` for one of Python's binary operators."""

    def method(self: "LiveFloat", other: Any) -> Any:
        if _are_numbers((self, other)):
            return apply(function, *((other, self) if reflected else (self, other)))
        if torch.is_tensor(other) and not reflected:
            return NotImplemented  # the tensor's method comes to `call_torch`
        return function(other, self.pin()) if reflected else function(self.pin(), other)

    return method


class LiveFloat:
    """Stands in for a float during a trace.

    It is no subclass, as C code would then read the number without a word.
    """

    __slots__ = ("formula", "name", "program", "value")
    __array_ufunc__ = None  # so that NumPy's scalars leave their arithmetic to this class

    def __init__(self, program: FloatProgram, formula: Formula, value: Any, name: str) -> None:
        self.program, self.formula, self.value, self.name = program, formula, value, name

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def pin(self) -> Any:
        """The value, to which the export is then tied."""
        self.program.conditions.append((self.formula, self.value, self.name))
        return self.value

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)
        return getattr(self.pin(), name)

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, True)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)

    def __neg__(self) -> Any:
        return apply(operator.neg, self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return apply(abs, self)

    def __bool__(self) -> bool:
        return bool(apply(bool, self))

    def __int__(self) -> int:
        return int(apply(int, self))

    def __round__(self, digits: int | None = None) -> Any:
        return apply(round, self, digits)

    def __float__(self) -> float:
        return float(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __repr__(self) -> str:
        return repr(self.value if self.program.in_message else self.pin())

    def __format__(self, form: str) -> str:
        return format(self.value if self.program.in_message else self.pin(), form)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (self.pin(),)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = pinned((args, kwargs or {}))
        return function(*args, **kwargs)


def vector(values: list[float], device: Any) -> Any:
    """The input with the live floats, for an engine on `device`. It is on the host."""
    return torch.from_numpy(numpy.array(values, "float64" if device.type == "cpu" else "float32"))


def is_live(value: Any) -> bool:
    """`isinstance` takes a `LiveFloat` for a float too."""
    return type(value) is LiveFloat


def pinned(tree: Any) -> Any:
    """A nest of arguments, with the plain value of each `LiveFloat`."""
    return pytree.tree_map_only(is_live, LiveFloat.pin, tree)


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """Call a pure function of numbers. A float stays live, and any other result is guarded."""
    first = next(filter(is_live, operands))
    parts = [each.formula if is_live(each) else _constant(each) for each in operands]
    value = function(*[each.value if is_live(each) else each for each in operands])

    def formula(floats: Sequence[Any]) -> Any:
        return function(*[part(floats) for part in parts])

    result = LiveFloat(first.program, formula, value, first.name)
    return result if isinstance(value, FLOATS) else result.pin()


def call_torch(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    as_tensor: Callable[[LiveFloat], Any],
) -> Any:
    """Call one of torch's functions, with a tensor for each `LiveFloat` where it can take one."""
    name = getattr(function, "__name__", "").strip("_")
    tensors = [each for each in (*args, *kwargs.values()) if torch.is_tensor(each)]
    tensors = tensors[1:] if name == "where" else tensors
    if name in _ELEMENTWISE and tensors and not tensors[0].is_complex():
        like = tensors[0]
        dtype = like.dtype if like.is_floating_point() else torch.get_default_dtype()

        def operand(value: Any) -> Any:
            if is_live(value):
                return as_tensor(value).to(like.device, dtype)
            if name in ("clamp", "clip") and isinstance(value, int | float):  # it cannot mix them
                return torch.full((), value, dtype=dtype, device=like.device)
            return value

        if name != "masked_fill" or like.is_floating_point():
            args = [operand(each) for each in args]
            kwargs = {key: operand(at) if key in _OPERANDS else at for key, at in kwargs.items()}
    elif name in ("tensor", "as_tensor", "scalar_tensor") and args and is_live(args[0]):
        like = function(type(args[0].value)(0), *args[1:], **kwargs)
        return as_tensor(args[0]).to(like.device, like.dtype, copy=True)
    elif name in ("full", "full_like", "new_full") and args and is_live(args[-1]):
        zeros = function(*args[:-1], 0.0, **kwargs)
        return zeros + as_tensor(args[-1]).to(zeros.device, zeros.dtype)
    elif name.startswith("dropout") and kwargs.get("training") is False and is_live(kwargs["p"]):
        kwargs = kwargs | {"p": 0.0 if 0 <= kwargs["p"] <= 1 else kwargs["p"]}
    args, kwargs = pinned((args, kwargs))
    return function(*args, **kwargs)


@contextlib.contextmanager
def live_math() -> Iterator[None]:
    """Let the functions of `math` keep a float live, by wrapping them as `torch.fx` does."""

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: apply(function, *args) if _are_numbers(args) else function(*args)

    originals = {name: getattr(math, name) for name in _MATH}
    vars(math).update({name: wrap(function) for name, function in originals.items()})
    try:
        yield
    finally:
        vars(math).update(originals)


def _constant(value: Any) -> Formula:
    return lambda _: value


def _are_numbers(operands: Sequence[Any]) -> bool:
    """Whether they are, and one of them is live."""
    numbers = (int, float, numpy.number)
    return any(map(is_live, operands)) and all(isinstance(each, numbers) for each in operands)
