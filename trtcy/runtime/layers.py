"""The inspector's JSON as values that have one structure on every line."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy

from trtcy import dtypes, text
from trtcy.errors import LibraryError
from trtcy.values import AlgorithmIOInfo, Shape

# Full TensorRT has the first spellings, and its generated kernels and TensorRT-RTX the second.
_TYPES = {
    "fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn",
    "fp4": "float4_e2m1fn", "e8m0": "float8_e8m0fnu",
    "float": "float32", "half": "float16", "double": "float64", "bfloat16": "bfloat16",
    "bool": "bool", "int4": "int4",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip
_WIDTHS = {"two": 2, "four": 4, "eight": 8, "sixteen": 16, "thirty-two": 32, "sixty-four": 64}
# A field that has the model's own words. It ends where the next field or a brace begins a line.
_MODELS_TEXT = re.compile(
    r'(\n +"(?:Name|Metadata)": ")(.*?)(?="(?:,\n +"[\w/]+": |\n *\}))', re.DOTALL
)
_UNESCAPED = re.compile(r'"|\\(?!u[0-9a-fA-F]{4})')
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=\[ONNX Layer: |[^]]*$)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class EngineTensor:
    """An input or output of an `EngineLayer`. `shape` has -1 where it is dynamic."""

    name: str
    shape: Shape | None
    io_info: AlgorithmIOInfo

    def __str__(self) -> str:
        return f"{self.name!r} {self.shape} {self.io_info}"


@dataclass(frozen=True, slots=True)
class EngineLayer:
    """A layer of an engine, after TensorRT's fusions.

    Attributes
    ----------
    name
        As a profiler hears it. In a plan that records no names, that is the layer's index.
    type, tactic
        The kind of layer and the kernel chosen for it, or `None` where the plan does not say.
    onnx_nodes
        The names of the ONNX nodes that it computes.
    note
        Why the details are absent, or an empty string.
    """

    name: str
    type: str | None = None
    tactic: str | None = None
    onnx_nodes: tuple[str, ...] = ()
    inputs: tuple[EngineTensor, ...] = ()
    outputs: tuple[EngineTensor, ...] = ()
    note: str = ""

    def __str__(self) -> str:
        if self.note:
            return f"{self.name!r}: {self.note}"
        inputs, outputs = "; ".join(map(str, self.inputs)), "; ".join(map(str, self.outputs))
        return text.printable(f"{self.name!r} ({self.type}): {inputs} -> {outputs}")


def parse(
    report: str, count: int, verbosity: str, known: Mapping[str, EngineTensor]
) -> tuple[EngineLayer, ...]:
    """The `count` layers of an engine's JSON. `known` tensors replace those of the same name."""
    note = f'the plan was built with verbosity="{verbosity}"; details need "detailed"'
    if verbosity == "none":
        return tuple(EngineLayer(str(index), note=note) for index in range(count))
    try:
        # TensorRT's only escape is \uXXXX, and it writes C's words for odd numbers.
        report = _MODELS_TEXT.sub(_escape, report)
        report = re.sub(r'"(?:\\.|[^"\\])*"|-?\b(inf|nan)\b', _null_if_odd, report, flags=re.DOTALL)
        return tuple(
            EngineLayer(layer, note=note) if isinstance(layer, str) else _layer(layer, known)
            for layer in json.loads(report, strict=False)["Layers"]
        )
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise LibraryError(
            f"the inspector's JSON cannot be read ({error!r}); get_engine_information has its text"
        ) from None


def _escape(found: re.Match[str]) -> str:
    return found[1] + _UNESCAPED.sub(r"\\\g<0>", found[2])


def _null_if_odd(found: re.Match[str]) -> str:
    return "null" if found[1] else found[0]


def _layer(fields: dict[str, Any], known: Mapping[str, EngineTensor]) -> EngineLayer:
    parts = re.split("[\x1e\x1f]", fields.get("Metadata", ""))
    inputs, outputs = (
        tuple(known.get(each["Name"]) or _tensor(each) for each in fields.get(side, ()))
        for side in ("Inputs", "Outputs")
    )
    kind, tactic = fields.get("LayerType"), fields.get("TacticName") or fields.get("TacticValue")
    return EngineLayer(
        str(fields["Name"]),
        None if kind is None else str(kind),
        None if tactic is None else str(tactic),
        tuple(dict.fromkeys(name for part in parts for name in _ONNX_NODE.findall(part))),
        inputs,
        outputs,
    )


def _tensor(fields: dict[str, Any]) -> EngineTensor:
    shape, strides = (
        tuple(map(int, fields[key])) if key in fields else None for key in ("Dimensions", "Strides")
    )
    layout = (fields.get("Format") or fields.get("Format/Datatype", "")).lower()
    dtype = _dtype(fields.get("Datatype", layout))
    channels = len(shape or ()) - (4 if "3 spatial" in layout else 3)
    wide = re.search(r"([\w-]+) wide channel", layout)
    width = _WIDTHS.get(wide[1]) if wide else None
    axis, components = None, None
    if shape is not None and strides is not None:
        # These strides count scalars, and a vector is a dimension of its own after the channels.
        if not wide:
            axis, components = -1, 1
        elif channels > 0 and (shape[channels], strides[channels]) == (width, 1):
            axis, components = channels - 1, shape[channels]
            padded = max(shape[axis] * components, -1)
            shape = (*shape[:axis], padded, *shape[axis + 2 :])
            outer = strides[:channels] + strides[channels + 1 :]
            strides = tuple(stride // components for stride in outer)
        else:
            strides = None
    elif padding := re.search(r"channel % (\d+) == 0", layout):
        axis, components = channels if channels >= 0 else None, int(padding[1])
    elif wide:
        axis, components = channels if channels >= 0 else None, width
    elif " major " in layout and "where" not in layout:
        axis, components = -1, 1
    layout_info = AlgorithmIOInfo(dtype, strides, axis, components)
    return EngineTensor(str(fields["Name"]), shape, layout_info)


def _dtype(description: str) -> numpy.dtype[Any] | None:
    names = (_TYPES[word] for word in description.lower().split() if word in _TYPES)
    return next(map(dtypes.named, names), None)
