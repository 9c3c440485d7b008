"""Rewrites of RNN, GRU and LSTM."""

import math
from typing import Any

from trtcy.errors import UnsupportedError
from trtcy.graph.replacement import Outputs, Replacement

_LEAST_SAFE_HIDDEN_SIZE = 8
_TANH_SATURATES = 10  # from where it is 1 in float32
_LSTM_ACTIVATIONS = ["Sigmoid", "Tanh", "Tanh"]


def recurrent(new: Replacement) -> Outputs:
    """The parser ignores `layout`, and clips an LSTM's cell as well as its gates.

    At batch 1, a tiny GRU or LSTM also takes minutes to compile.
    """
    batch_first = new.get("layout")
    is_tiny = new.get("hidden_size", _LEAST_SAFE_HIDDEN_SIZE) < _LEAST_SAFE_HIDDEN_SIZE
    widens = is_tiny and new.node.op_type != "RNN"
    clips = new.node.op_type == "LSTM" and 0 < new.get("clip", math.inf) < _TANH_SATURATES
    if not (batch_first or widens or clips):
        return None
    inputs = new.operands(max(len(new.inputs), 8 * clips))
    for index, axis in ((0, 1), (4, 0), (5, 1), (6, 1)):  # X, the lengths, and the first states
        if index >= len(inputs) or inputs[index] is None:
            continue
        if batch_first and axis:
            inputs[index] = new.add("Transpose", inputs[index], perm=[1, 0, 2])
        if widens:  # by a copy of the first sequence
            extra = new.slice(inputs[index], axis, end=1)
            inputs[index] = new.add("Concat", inputs[index], extra, axis=axis)
    outputs = _with_small_cell(new, inputs) if clips else new.again(inputs, layout=None)
    for index, order in enumerate([[2, 0, 1, 3], [1, 0, 2], [1, 0, 2]][: len(outputs)]):
        if outputs[index].name and widens:
            outputs[index] = new.slice(outputs[index], order[0], end=-1)
        if outputs[index].name and batch_first:
            outputs[index] = new.add("Transpose", outputs[index], perm=order)
    return outputs


def _with_small_cell(new: Replacement, inputs: list[Any]) -> list[Any]:
    """The LSTM with its cell divided by a power of two, so that a clip of it changes nothing."""
    directions = 2 if new.get("direction") == "bidirectional" else 1
    usual = _LSTM_ACTIVATIONS * directions
    if list(new.get("activations", usual)) != usual:
        raise UnsupportedError(
            "has a clip, which TensorRT would apply to its cell too, and other activations than "
            "the usual; export it without one of them"
        )
    factor = 2.0 ** math.ceil(math.log2(_TANH_SATURATES / new.get("clip")))
    scale = new.scalar(factor, inputs[0])
    for index, operator in ((6, "Div"), (7, "Mul")):  # the first cell, and the peepholes
        if inputs[index] is not None:
            inputs[index] = new.add(operator, inputs[index], scale)
    outputs = new.again(
        inputs,
        layout=None,
        activations=["Sigmoid", "ScaledTanh", "ScaledTanh"] * directions,
        activation_alpha=[1 / factor, 1.0] * directions,
        activation_beta=[1.0, factor] * directions,
    )
    if len(outputs) > 2 and outputs[2].name:
        outputs[2] = new.add("Mul", outputs[2], scale)
    return outputs
