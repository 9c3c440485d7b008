"""Resize as gathers along one axis after another, for the cases that TensorRT gets wrong."""

import functools

import onnx_ir as ir

from trtcy.errors import UnsupportedError
from trtcy.graph import analysis
from trtcy.graph.replacement import Outputs, Replacement

_CONTROL_FLOW = {"GRU", "If", "LSTM", "Loop", "RNN", "Scan"}
_INT64 = ir.DataType.INT64


def resize(new: Replacement) -> Outputs:
    """TensorRT misplaces the arithmetic on varying sizes in a graph that has control flow.

    When opset 10 shrinks by `nearest`, it also rounds down where ONNX Runtime rounds up.
    """
    x, scales, sizes = _operands(new)
    known = analysis.constant(scales)
    is_old_nearest = new.opset == 10 and new.get("mode", "nearest") == "nearest"
    may_shrink = is_old_nearest and (known is None or (known < 1).any())
    if not (may_shrink or _has_control_flow(new.model.graph)):
        return None
    axes = _changing_axes(new, x, scales, sizes)
    before, after = map(analysis.static_shape, (x, *new.node.outputs))
    if not may_shrink and before and after and all(before[a] and after[a] for a in axes.values()):
        return None
    if new.get("antialias") and new.get("mode", "nearest") != "nearest":
        raise _refusal("antialias")
    if new.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise _refusal("a keep_aspect_ratio_policy")
    is_nearest = new.get("mode", "nearest") == "nearest"
    result = x if is_nearest else new.float32(x)
    for index, axis in axes.items():
        sampler = _Axis(new, x, axis, scales, sizes, index)
        result = sampler.nearest(result) if is_nearest else sampler.interpolate(result)
    return [new.cast_like(result, x)]


def _operands(new: Replacement) -> tuple[ir.Value, ir.Value | None, ir.Value | None]:
    """The input, and its scales or else its sizes."""
    if new.opset < 9:
        return new.inputs[0], new.constant(new.get("scales"), "float32"), None
    if new.opset < 11:
        return new.inputs[0], new.inputs[1], None
    x, _, scales, sizes = new.operands(4)
    return (x, scales, None) if sizes is None or sizes.shape == (0,) else (x, None, sizes)


def _has_control_flow(graph: ir.Graph) -> bool:
    return any(analysis.operator(node) in _CONTROL_FLOW for node in graph)


def _changing_axes(
    new: Replacement, x: ir.Value, scales: ir.Value | None, sizes: ir.Value | None
) -> dict[int, int]:
    """The axes that may get another size, counted from the end, by their place in the operand."""
    given = scales if sizes is None else sizes
    shape, known = analysis.static_shape(x), analysis.constant(given)
    rank = len(shape) or (0 if new.get("axes") else sum(analysis.static_shape(given)))
    if not rank:
        raise _refusal("an input of unknown rank")
    axes = [axis % rank - rank for axis in new.get("axes", range(rank))]
    same = [1 if sizes is None else shape[axis] if shape else 0 for axis in axes]
    return {
        index: axis
        for index, axis in enumerate(axes)
        if known is None or known[index] != same[index]
    }


def _refusal(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"has {what} beside control flow, where TensorRT resizes wrongly; "
        "export the model with fixed sizes"
    )


class _Axis:
    """Samples one axis. `position` says where each element of the result lies in the input."""

    def __init__(
        self,
        new: Replacement,
        x: ir.Value,
        axis: int,
        scales: ir.Value | None,
        sizes: ir.Value | None,
        index: int,
    ) -> None:
        self.new, self.axis = new, axis
        self.length = new.float32(new.size(x, axis))
        if sizes is None:
            self.scale = new.add("Gather", scales, new.constant(index))
            count = new.add(
                "Cast", self.op("Floor", self.op("Mul", self.length, self.scale)), to=_INT64
            )
        else:
            count = new.add("Gather", sizes, new.constant(index))
            self.scale = self.op("Div", new.float32(count), self.length)
        self.last = self.op("Sub", self.length, 1)
        steps = new.float32(new.add("Range", new.constant(0), count, new.constant(1)))
        self.position = self.locate(steps, new.float32(count))

    def op(self, operator: str, *operands: ir.Value | float) -> ir.Value:
        """A node whose operands may be plain numbers."""
        new = self.new
        values = (x if isinstance(x, ir.Value) else new.constant(x, "float32") for x in operands)
        return new.add(operator, *values)

    def locate(self, steps: ir.Value, count: ir.Value) -> ir.Value:
        op, default = self.op, "half_pixel" if self.new.opset > 10 else "asymmetric"
        mode = self.new.get("coordinate_transformation_mode", default)
        if mode == "asymmetric":
            return op("Div", steps, self.scale)
        if mode == "align_corners":
            return op("Div", op("Mul", steps, self.last), op("Max", op("Sub", count, 1), 1))
        center = op("Div", op("Add", steps, 0.5), self.scale)
        if mode == "tf_half_pixel_for_nn":
            return center
        position = op("Sub", center, 0.5)
        if mode == "pytorch_half_pixel":
            return op("Where", op("Greater", count, 1), position, 0)
        if mode == "half_pixel_symmetric":
            uncovered = op("Sub", self.length, op("Div", count, self.scale))
            return op("Add", position, op("Mul", uncovered, 0.5))
        if mode != "half_pixel":
            raise _refusal(f"the mode {mode!r}")
        return position

    def nearest(self, x: ir.Value) -> ir.Value:
        op, at = self.op, self.position
        if self.new.opset <= 10:
            return self.take(
                x, op("Where", op("Less", self.scale, 1), op("Ceil", at), op("Floor", at))
            )
        rounding, offset = {
            "round_prefer_floor": ("Ceil", -0.5),
            "round_prefer_ceil": ("Floor", 0.5),
            "floor": ("Floor", 0),
            "ceil": ("Ceil", 0),
        }[self.new.get("nearest_mode", "round_prefer_floor")]
        return self.take(x, op(rounding, op("Add", at, offset)))

    def interpolate(self, x: ir.Value) -> ir.Value:
        op, new = self.op, self.new
        is_cubic, left = new.get("mode") == "cubic", op("Floor", self.position)
        taps = [op("Add", left, offset) for offset in ((-1, 0, 1, 2) if is_cubic else (0, 1))]
        distances = [op("Abs", op("Sub", self.position, tap)) for tap in taps]
        weights = [self.cubic(each) if is_cubic else op("Sub", 1, each) for each in distances]
        add = functools.partial(op, "Add")
        if new.get("exclude_outside"):
            weights = [
                op("Where", op("Equal", self.clamp(tap), tap), weight, 0)
                for tap, weight in zip(taps, weights, strict=True)
            ]
            total = functools.reduce(add, weights)
            weights = [op("Div", weight, total) for weight in weights]
        column, terms = new.constant([-1] + [1] * (-1 - self.axis)), []
        for tap, weight in zip(taps, weights, strict=True):
            weight = op("Reshape", weight, column)
            # A NaN must not spread along an axis that keeps its size, such as the batch.
            terms.append(
                op("Where", op("Equal", weight, 0), 0, op("Mul", self.take(x, tap), weight))
            )
        return functools.reduce(add, terms)

    def cubic(self, distance: ir.Value) -> ir.Value:
        """Keys's kernel."""
        op, a = self.op, self.new.get("cubic_coeff_a", -0.75)
        before, beyond = op("Sub", distance, 1), op("Sub", distance, 2)
        near = op("Sub", op("Mul", op("Sub", op("Mul", distance, a + 2), 1), distance), 1)
        far = op("Mul", op("Mul", beyond, beyond), a)
        return op("Mul", before, op("Where", op("Less", distance, 1), near, far))

    def clamp(self, position: ir.Value) -> ir.Value:
        return self.op("Min", self.op("Max", position, 0), self.last)

    def take(self, x: ir.Value, position: ir.Value) -> ir.Value:
        indices = self.new.add("Cast", self.clamp(position), to=_INT64)
        return self.new.add("Gather", x, indices, axis=self.axis)
