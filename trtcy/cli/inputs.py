"""A model's inputs, from .npy files or made up."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy

from trtcy.arrays.borrow import Array
from trtcy.errors import ArgumentError
from trtcy.values import Shape, TensorInfo


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=FILE.npy",
        help="an input; a model with only one needs no NAME=",
    )


def locate(arguments: Sequence[str], tensors: Sequence[TensorInfo]) -> dict[TensorInfo, Path]:
    """The file that `--input` gives for each input."""
    paths = {}
    for tensor, path in (_split(argument, tensors) for argument in arguments):
        if tensor in paths:
            raise ArgumentError(f"input {tensor.name!r} is given twice")
        paths[tensor] = path
    return paths


def read(paths: Mapping[TensorInfo, Path]) -> dict[str, Array]:
    """The arrays, by name. Nothing is unpickled."""
    return {tensor.name: _read(path, tensor) for tensor, path in paths.items()}


def make_up(tensor: TensorInfo, extent: Shape, seed: int) -> Array:
    """Numbers from 0 to 1, which also suit masks and indices. A shape tensor's are its `extent`."""
    if tensor.is_shape_tensor:
        return numpy.array(extent, tensor.dtype).reshape(tensor.shape or ())
    numbers = numpy.random.default_rng(seed).random(extent, "float32")
    return numpy.array(numbers.round() if tensor.dtype.kind in "biu" else numbers, tensor.dtype)


def _split(argument: str, tensors: Sequence[TensorInfo]) -> tuple[TensorInfo, Path]:
    """Either part may contain an equals sign, so the model's names decide."""
    for tensor in sorted(tensors, key=lambda tensor: -len(tensor.name)):
        if argument.startswith(f"{tensor.name}="):
            return tensor, Path(argument.removeprefix(f"{tensor.name}=")).expanduser()
    if len(tensors) == 1 and ("=" not in argument or Path(argument).exists()):
        return tensors[0], Path(argument)
    inputs = ", ".join(map(str, tensors))
    raise ArgumentError(f"--input {argument!r} is not NAME=FILE.npy for any of {inputs}")


def _read(path: Path, tensor: TensorInfo) -> Array:
    with path.open("rb") as file:
        try:
            array = numpy.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, MemoryError) as error:
            raise ArgumentError(f"{str(path)!r} is not a usable .npy file: {error}") from None
    if array.dtype == f"V{tensor.dtype.itemsize}" and tensor.dtype.isbuiltin == 2:
        return array.view(tensor.dtype)  # .npy keeps only the size of a type from ml_dtypes
    return array.astype(array.dtype.newbyteorder("="), copy=False)
