"""Has the float32 parts of a graph compute in 16 bits. Like `graph`, this imports onnx.

Only casts are added, which TensorRT folds into weights and kernels. So every tensor keeps its name
and type, a refit takes the same weights as before, and side files are not read.
"""

import numpy
import onnx
from onnx import helper

from trtcy.builder.operators import STANDARD_DOMAINS, opset_of
from trtcy.builder.splice import Facts, graphs

_FLOAT: int = onnx.TensorProto.FLOAT
_TYPES = {"fp16": onnx.TensorProto.FLOAT16, "bf16": onnx.TensorProto.BFLOAT16}
_LIMITS = {"fp16": (2.0**-14, 65504.0), "bf16": (2.0**-126, 3.38e38)}  # of the normal numbers
_PRODUCTS = {"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
_MOVES = {
    "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice",
    "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where",
}  # fmt: skip
# Sums, powers and normalizations are absent, as they overflow or lose too much. With casts on its
# weights, a batch norm could not be refitted either.
_FOLLOWERS = _MOVES | {
    "Abs", "Add", "AveragePool", "Clip", "Div", "Elu", "Erf", "Gelu",
    "GlobalAveragePool", "GlobalMaxPool", "HardSigmoid", "HardSwish", "LeakyRelu", "Max", "MaxPool",
    "Min", "Mul", "Neg", "PRelu", "Relu", "Resize", "Sigmoid", "Sub", "Tanh",
}  # fmt: skip


def lower(model: onnx.ModelProto, precision: str) -> None:
    """Lower each product, and each follower that reads only lowered tensors and constants."""
    facts = Facts(model, opset_of(model))
    for number, graph in enumerate(list(graphs(model.graph))):
        lowering = _Lowering(facts, precision, f"/{precision}_{number}")
        for node in graph.node:
            lowering.visit(node)
        graph.ClearField("node")
        graph.node.extend(lowering.nodes)


class _Lowering:
    """Of one graph, whose nodes it visits in order."""

    def __init__(self, facts: Facts, precision: str, suffix: str) -> None:
        self.facts, self.type, self.suffix = facts, _TYPES[precision], suffix
        self.limits = _LIMITS[precision]
        self.nodes: list[onnx.NodeProto] = []
        self.lowered: set[str] = set()  # computed in 16 bits
        self.cast: set[str] = set()  # computed in 32, and there in 16 too
        self.dequantized: set[str] = set()
        self.moved: dict[str, bool] = {}  # constants in another shape, and whether they fit

    def visit(self, node: onnx.NodeProto) -> None:
        if node.op_type == "DequantizeLinear":
            self.dequantized.update(node.output)
        reads, writes = self.slots(node)
        names = [node.input[index] for index in reads]
        fits = [self.fits(name) for name in names]
        if node.op_type in _MOVES and names:
            if None not in fits:
                self.moved |= dict.fromkeys(node.output, all(fits))
            if self.dequantized.issuperset(names):
                self.dequantized.update(node.output)
        if node.op_type in ("Shape", "Size") and node.input[0] in self.lowered:
            node.input[0] = self.twin(node.input[0])
        if False in fits or not self.suits(node, names, fits):
            self.nodes.append(node)
            return
        for index, name in zip(reads, names, strict=True):
            if name not in self.lowered and name not in self.cast:
                self.add_cast(name, self.twin(name), self.type)
                self.cast.add(name)
            node.input[index] = self.twin(name)
        self.nodes.append(node)
        for index in writes:  # TensorRT drops the casts that nothing reads
            self.lowered.add(name := node.output[index])
            node.output[index] = self.twin(name)
            self.add_cast(self.twin(name), name, _FLOAT)

    def suits(self, node: onnx.NodeProto, names: list[str], fits: list[bool | None]) -> bool:
        if not self.dequantized.isdisjoint(names):  # a cast would keep it from running quantized
            return False
        if node.op_type in _PRODUCTS:
            return any(name in self.lowered or self.facts.type(name) == _FLOAT for name in names)
        varying = [name for name, fit in zip(names, fits, strict=True) if fit is None]
        return bool(varying) and self.lowered.issuperset(varying)

    def slots(self, node: onnx.NodeProto) -> tuple[list[int], list[int]]:
        """The inputs and the outputs that have the type of its result, if it may be lowered."""
        operator, opset = node.op_type, self.facts.opset
        is_listed = operator in _PRODUCTS or operator in _FOLLOWERS
        if not (is_listed and node.domain in STANDARD_DOMAINS and onnx.defs.has(operator, opset)):
            return [], []
        schema = onnx.defs.get_schema(operator, opset)
        kinds = {schema.outputs[0].type_str}
        if operator == "Attention":  # TensorRT wants all its types alike
            kinds |= {"T1", "T2", "U"}
        reads, writes = (
            [
                index
                for index, name in enumerate(names)
                if name
                and formals[min(index, len(formals) - 1)].type_str in kinds
                and self.facts.type(name) != onnx.TensorProto.BOOL
            ]
            for names, formals in ((node.input, schema.inputs), (node.output, schema.outputs))
        )
        return reads, writes

    def fits(self, name: str) -> bool | None:
        """Whether a constant survives the cast, unlike a mask's -3e38 or an epsilon of 1e-12.

        `None` for any other tensor. One in a side file is a weight, and is taken to fit.
        """
        if name in self.moved or not self.facts.is_constant(name):
            return self.moved.get(name)
        values = self.facts.values(name)
        if values is None or values.dtype.kind != "f":
            return True
        largest = float(numpy.abs(values).max(initial=0, where=numpy.isfinite(values)))
        return not largest or self.limits[0] <= largest <= self.limits[1]

    def twin(self, name: str) -> str:
        """The name in 16 bits. Each graph has its own, as an inner one may not repeat a name."""
        return name + self.suffix

    def add_cast(self, source: str, target: str, to: int) -> None:
        self.nodes.append(helper.make_node("Cast", [source], [target], f"{target}/Cast", to=to))
