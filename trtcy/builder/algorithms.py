"""The algorithms that TensorRT 10's builder chooses among, and recording its choices."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from trtcy import files
from trtcy.errors import ArgumentError, BuildError
from trtcy.values import AlgorithmIOInfo, ShapeRange

FORMAT = 1


@dataclass(frozen=True, slots=True)
class AlgorithmContext:
    """A layer that needs an algorithm, with the range of each of its inputs and outputs."""

    name: str
    inputs: tuple[ShapeRange, ...]
    outputs: tuple[ShapeRange, ...]


@dataclass(frozen=True, slots=True)
class Algorithm:
    """One way to compute a layer. `implementation` and `tactic` are its variant."""

    implementation: int
    tactic: int
    timing_msec: float
    workspace_size: int
    inputs: tuple[AlgorithmIOInfo, ...]
    outputs: tuple[AlgorithmIOInfo, ...]


class AlgorithmSelector(Protocol):
    """Takes part in a build. If it raises, the build stops and raises that."""

    def select_algorithms(
        self, context: AlgorithmContext, choices: Sequence[Algorithm], /
    ) -> Iterable[int]:
        """The indices of the choices that TensorRT may take. None of them means all."""

    def report_algorithms(
        self, contexts: Sequence[AlgorithmContext], choices: Sequence[Algorithm], /
    ) -> object:
        """What TensorRT chose for each layer, once for each profile."""


class AlgorithmRecorder:
    """An `AlgorithmSelector` that records a build's choices, and holds later builds to them.

    A later build raises `BuildError` if a recorded choice is not on offer. Layers that have no
    record, such as those that the first build fused away, are left to TensorRT.
    """

    def __init__(self) -> None:
        self._choices: dict[str, str] = {}  # the JSON of an algorithm, by that of its layer

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the choices that `save` wrote."""
        recorder = cls()
        try:
            saved = json.loads(Path(path).read_bytes())
            if saved["format"] != FORMAT:
                raise ValueError(f"its format is {saved['format']}, and this trtcy reads {FORMAT}")
            for choice in saved["choices"]:
                recorder._choices[_canonical(choice["layer"])] = _canonical(choice["algorithm"])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise ArgumentError(
                f"{os.fspath(path)!r} is not a record of algorithms: {error!r}"
            ) from None
        return recorder

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the choices as JSON. A reader never sees half of a file."""
        choices = [
            {"layer": json.loads(layer), "algorithm": json.loads(algorithm)}
            for layer, algorithm in self._choices.items()
        ]
        text = json.dumps({"format": FORMAT, "choices": choices}, indent=1)
        files.write_atomically(Path(path), f"{text}\n".encode())

    def __len__(self) -> int:
        return len(self._choices)

    def select_algorithms(
        self, context: AlgorithmContext, choices: Sequence[Algorithm]
    ) -> list[int]:
        if (recorded := self._choices.get(_layer(context))) is None:
            return []
        same = [index for index, choice in enumerate(choices) if _algorithm(choice) == recorded]
        if not same:
            raise BuildError(
                f"the algorithm recorded for layer {context.name!r} is not on offer; "
                "a record holds for one version of TensorRT and one kind of GPU"
            )
        return same[:1]

    def report_algorithms(
        self, contexts: Sequence[AlgorithmContext], choices: Sequence[Algorithm]
    ) -> None:
        for context, choice in zip(contexts, map(_algorithm, choices), strict=True):
            if self._choices.setdefault(_layer(context), choice) != choice:
                raise BuildError(f"TensorRT did not use the recorded algorithm of {context.name!r}")


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _layer(context: AlgorithmContext) -> str:
    return _canonical({"name": context.name, "inputs": context.inputs, "outputs": context.outputs})


def _algorithm(algorithm: Algorithm) -> str:
    """What identifies it. Its time and its workspace do not."""
    tensors = [
        (info.dtype, info.strides, info.vectorized_dim, info.components_per_element)
        for info in algorithm.inputs + algorithm.outputs
    ]
    return _canonical(
        {"implementation": algorithm.implementation, "tactic": algorithm.tactic, "tensors": tensors}
    )
