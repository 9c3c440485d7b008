"""Small ONNX models, and their results as NumPy computes them.

The values are small whole numbers, which every type holds exactly, TF32 too. They are random, as
a constant input would hide faults of layout.
"""

import itertools

import numpy
import onnx
from onnx import helper, numpy_helper

_random = numpy.random.default_rng(0)


def reseed():
    _random.bit_generator.state = numpy.random.PCG64(0).state


def values(*shape, dtype="float32"):
    low, high = {"b": (0, 2), "u": (0, 9)}.get(numpy.dtype(dtype).kind, (-4, 5))
    return _random.integers(low, high, shape).astype(dtype)


def graph(nodes, inputs, outputs, weights=None, dtype="float32", opset=20):
    """`nodes` are `(operator, *inputs, output)`. A port is a shape, or a dtype and a shape."""

    def ports(given):
        for name, port in given.items():
            kind, shape = port if isinstance(port, tuple) else (dtype, port)
            element = helper.np_dtype_to_tensor_dtype(numpy.dtype(kind))
            yield helper.make_tensor_value_info(name, element, shape)

    made = helper.make_graph(
        [
            helper.make_node(operator, names[:-1], names[-1:], name=f"{operator.lower()}{index}")
            for index, (operator, *names) in enumerate(nodes)
        ],
        "test",
        list(ports(inputs)),
        list(ports(outputs)),
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    return helper.make_model(made, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


_fixed = numpy.random.default_rng(1)
W1, W2 = (_fixed.integers(-2, 3, (8, 8)).astype("float32") for _ in range(2))


def mlp(batch="batch", w1=W1, w2=W2, label=None):
    """Its input and its output have the same size. Plans of different labels share no kernels."""
    nodes = [("MatMul", "x", "w1", "a"), ("Relu", "a", "b"), ("MatMul", "b", "w2", "y")]
    model = graph(nodes, {"x": [batch, 8]}, {"y": [batch, 8]}, {"w1": w1, "w2": w2})
    if label:
        model.graph.node[0].name = label
    return model


def mlp_result(x, w1=W1, w2=W2):
    return numpy.maximum(x @ w1, 0) @ w2


def pair(dtype="float32"):
    """Two inputs and two outputs, named against the alphabet's order."""
    nodes = [("Add", "x", "b", "sum"), ("Sub", "x", "b", "difference")]
    shape = ["rows", "columns"]
    return graph(nodes, {"x": shape, "b": shape}, {"sum": shape, "difference": shape}, dtype=dtype)


def reshape(length=12):
    """Input `s` is a shape tensor."""
    inputs = {"x": [length], "s": ("int64", [2])}
    return graph([("Neg", "x", "a"), ("Reshape", "a", "s", "y")], inputs, {"y": [None, None]})


def triples():
    """It runs only lengths that are multiples of 3."""
    weights = {"s": numpy.array([-1, 3])}
    nodes = [("Neg", "x", "a"), ("Reshape", "a", "s", "y")]
    return graph(nodes, {"x": ["n"]}, {"y": [None, 3]}, weights)


def roots():
    """A matrix product, and the square roots of it, which are NaN where it is negative."""
    nodes = [("MatMul", "x", "w1", "a"), ("Sqrt", "a", "b"), ("MatMul", "b", "w2", "c")]
    nodes.append(("MatMul", "c", "w2", "y"))
    return graph(nodes, {"x": [4, 8]}, {"y": [4, 8]}, {"w1": W1, "w2": W2})


def overflowing():
    """In float16, `c` is the first tensor to overflow, as `b` is too large for a cast."""
    weights = {"w": numpy.ones((8, 8), "float32"), "large": numpy.full((4, 8), 1e6, "float32")}
    nodes = [("MatMul", "x", "w", "a"), ("Add", "a", "large", "b"), ("MatMul", "b", "w", "c")]
    nodes += [("Neg", "c", "d"), ("MatMul", "d", "w2", "y")]
    return graph(nodes, {"x": [4, 8]}, {"y": [4, 8]}, weights | {"w2": W2})


def chain(count):
    """That many layers, with a skip at every fifth and the input again at every twentieth."""
    nodes = [
        ("Add", f"t{i}", "t0" if i % 20 == 4 else f"t{i - 4}", f"t{i + 1}")
        if i % 5 == 4
        else ("Relu", f"t{i}", f"t{i + 1}")
        for i in range(count)
    ]
    return graph(nodes, {"t0": [4, 8]}, {f"t{count}": [4, 8]})


def quantized(kind="int8"):
    """`mlp`, with the operands of its first product quantized. Small whole numbers stay exact."""
    model = mlp()
    model.graph.node[0].input[:] = ["x_again", "w1_again"]
    for name, value in ("scale", numpy.float32(0.5)), ("zero", numpy.zeros((), kind)):
        model.graph.initializer.append(numpy_helper.from_array(numpy.array(value), name))
    for name in "x", "w1":
        steps = (
            ("DequantizeLinear", f"{name}_q", f"{name}_again"),
            ("QuantizeLinear", name, f"{name}_q"),
        )
        for operator, source, target in steps:
            model.graph.node.insert(
                0, helper.make_node(operator, [source, "scale", "zero"], [target])
            )
    return model


def normalized_convolution(seed=0):
    """A convolution, a batch norm, a clip and a pool."""
    random = numpy.random.default_rng(seed)
    sizes = {"w": (8, 3, 3, 3), "scale": 8, "bias": 8, "mean": 8, "variance": 8}
    weights = {
        name: random.uniform(0.1, 0.5, size).astype("float32") for name, size in sizes.items()
    }
    weights |= {"low": numpy.array(0, "float32"), "high": numpy.array(6, "float32")}
    nodes = [("Conv", "x", "w", "a"), ("BatchNormalization", "a", *list(sizes)[1:], "b")]
    nodes += [("Clip", "b", "low", "high", "c"), ("GlobalAveragePool", "c", "y")]
    return graph(nodes, {"x": [2, 3, 16, 16]}, {"y": [2, 8, 1, 1]}, weights)


def nonzero():
    """The size of `y` depends on the data, and that of `n` does not."""
    nodes = [("NonZero", "x", "y"), ("Neg", "x", "n")]
    return graph(nodes, {"x": [3000]}, {"y": ("int64", [1, None]), "n": [3000]})


def resnet(side=64, dtype="float32"):
    """ResNet-18 with random weights and its normalization folded away.

    It computes in `dtype`, but takes and gives float32.
    """
    nodes, weights = [], {}

    def add(operator, *inputs, **attributes):
        name = f"{operator.lower()}{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], name=name, **attributes))
        return name

    def weight(*shape):
        drawn = _random.normal(0, numpy.prod(shape[1:]) ** -0.5, shape)
        weights[name := f"w{len(weights)}"] = drawn.astype(dtype)
        return name

    def conv(x, before, after, size, stride):
        kernel = weight(after, before, size, size)
        return add("Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4)

    def cast(x, to):
        element = helper.np_dtype_to_tensor_dtype(numpy.dtype(to))
        return x if dtype == "float32" else add("Cast", x, to=element)

    x = add("Relu", conv(cast("x", dtype), 3, 64, 7, 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for before, after in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        branch = add("Relu", conv(x, before, after, 3, after // before))
        skip = x if before == after else conv(x, before, after, 1, 2)
        x = add("Relu", add("Add", conv(branch, after, after, 3, 1), skip))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), weight(1000, 512), transB=1)
    x = cast(x, "float32")
    model = graph([], {"x": ["batch", 3, side, side]}, {x: ["batch", 1000]}, weights)
    model.graph.node.extend(nodes)
    return model


def slow_to_build():
    """The real builder takes about a minute."""
    nodes = [
        node
        for i in range(2500)
        for node in (("MatMul", f"t{i}", "w", f"m{i}"), ("Relu", f"m{i}", f"t{i + 1}"))
    ]
    return graph(nodes, {"t0": [4, 8]}, {"t2500": [4, 8]}, {"w": W1})


def save_with_external_data(model, folder):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path
