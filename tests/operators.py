"""Forms of the operators that trtcy rewrites, beyond those in ONNX's own suite."""

import itertools
import types

import numpy
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator

from tests import models
from trtcy import backend

ALIGNED = {"coordinate_transformation_mode": "align_corners"}
_random = numpy.random.default_rng(0)


def normal(*shape, scale=1, dtype="float32"):
    return _random.normal(0, scale, shape).astype(dtype)


def case(operator, x, *operands, outputs=1, opset=20, free=(), **attributes):
    """One node on `x`, whose `free` axes are dynamic. `operands` are weights, or `None`."""
    names = ["" if each is None else f"w{index}" for index, each in enumerate(operands)]
    weights = {name: numpy.array(each) for name, each in zip(names, operands, strict=True) if name}
    shape = [f"n{axis}" if axis in free else size for axis, size in enumerate(x.shape)]
    results = dict.fromkeys(f"y{index}" for index in range(outputs))
    model = models.graph([], {"x": shape}, results, weights, x.dtype, opset)
    model.graph.node.append(helper.make_node(operator, ["x", *names], results, **attributes))
    name = f"{operator}-{opset} {x.dtype}{shape} {len(operands)} {attributes}"
    return types.SimpleNamespace(name=name, model=model, inputs=[x], rtol=1e-3, atol=1e-7)


def written(name, text, *inputs, opset=18, **weights):
    """A graph in ONNX's own syntax."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(weights[key], key) for key in weights)
    return types.SimpleNamespace(name=name, model=model, inputs=[*map(numpy.asarray, inputs)])


def expected(case):
    """The results for the model as it is given. ONNX Runtime has no batch-first layout."""
    if helper.make_attribute("layout", 1) in case.model.graph.node[0].attribute:
        return ReferenceEvaluator(case.model).run(None, {"x": case.inputs[0]})
    return list(backend.run_model(case.model, case.inputs, "CPU", cache=False))


def _logarithms():
    for opset, axis in (11, 1), (13, 1), (18, -1):
        yield case("LogSoftmax", normal(2, 3, 5, scale=100), opset=opset, free=[0], axis=axis)
    yield case("LogSoftmax", normal(2, 100_000, scale=0.1, dtype="float16"))
    x = normal(2, 3, 5, scale=100)
    yield case("ReduceLogSumExp", x, opset=13, axes=[0, 2], keepdims=0)
    yield case("ReduceLogSumExp", x, keepdims=0)
    yield case("ReduceLogSumExp", normal(4, 9, scale=10, dtype="float16"), [1])
    yield case("ReduceLogSumExp", numpy.array([[-numpy.inf] * 2, [1, -numpy.inf]], "float32"), [1])


def _pools():
    for operator, side in itertools.product(["MaxPool", "AveragePool", "LpPool"], [5, 6]):
        window = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
        yield case(operator, normal(2, 3, side, side), free=[2], ceil_mode=1, **window)
    window = {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [1, 1, 1, 1]}
    yield case("AveragePool", normal(1, 2, 5, 8), ceil_mode=1, count_include_pad=1, **window)
    for size, pad in (3, 1), (2, 0):
        window = {"kernel_shape": [size] * 2, "strides": [2, 2], "pads": [pad] * 4}
        yield case("AveragePool", normal(2, 3, 7, 8), ceil_mode=1, count_include_pad=1, **window)
    for p in 1, 2, 3:
        yield case("GlobalLpPool", normal(2, 3, 4, 5), p=p)


def _recurrent():
    for (operator, gates), batch in itertools.product(
        [("RNN", 1), ("GRU", 3), ("LSTM", 4)], [1, 3]
    ):
        weights = [normal(2, gates * 3, size, scale=0.5) for size in (2, 3)]
        states = [normal(2, batch, 3) for _ in range(1 + (operator == "LSTM"))]
        lengths = numpy.array([2, 3, 1][:batch], "int32")
        sizes = {"outputs": 1 + len(states), "hidden_size": 3}
        x = normal(3, batch, 2)
        yield case(
            operator, x, *weights, None, lengths, *states, direction="bidirectional", **sizes
        )
        forward, sizes["outputs"] = [each[:1] for each in weights], 2
        yield case(operator, x.transpose(1, 0, 2), *forward, layout=1, **sizes)


def _others():
    for operator in "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare":
        x = abs(normal(2, 3)) if operator == "ReduceLogSum" else normal(2, 3)
        yield case(operator, x, noop_with_empty_axes=1)
    yield case("ReduceL1", normal(2, 3), numpy.array([], "int64"), noop_with_empty_axes=1)
    yield case("LpNormalization", normal(2, 50, scale=100, dtype="float16"))
    yield written(
        "a convolution plus zeros_like of it",
        """(float[1, 4, n] x) => (float[1, 4, ?] y) {
            c = Conv(x, w)  s = Shape(c)  z = ConstantOfShape(s)  y = Add(c, z)
        }""",
        normal(1, 4, 9),
        w=normal(4, 4, 1, scale=0.1),
    )
    yield case("Clip", normal(9), numpy.float32(1), numpy.float32(-1))
    scales = numpy.array([1, 1, 0.6, 1.5], "float32")
    yield case("Resize", normal(1, 2, 5, 4), None, scales, mode="linear", **ALIGNED)
    x, kernel, bias = models.values(2, 4, 7, 8), models.values(4, 2, 3, 3), models.values(2)
    for shape in [14, 16], [12, 15], [16, 14]:
        yield case("ConvTranspose", x, kernel, bias, strides=[2, 2], output_shape=shape)


def _few_axes():
    for operator, opset in ("Softmax", 20), ("Softmax", 11), ("Hardmax", 20):
        yield case(operator, normal(7), axis=0, opset=opset, free=[0])
    yield written("ArgMax of a vector", "(float[n] x) => (int64[1] y) {y = ArgMax(x)}", normal(7))
    text = "(float[7] x) => (int64 y) {y = ArgMin<keepdims=0>(x)}"
    yield written("ArgMin of a vector", text, normal(7))
    for operator in "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum":
        yield case(operator, numpy.array(1.5, "float32"))
    yield case("MatMul", normal(4, scale=0.1), normal(2, 3, 4, 5, scale=0.1))
    operands = normal(2, 3, 4, scale=0.1), normal(5, 4, scale=0.1)
    yield case("Einsum", *operands, equation="bNd,Md->bNM")


def _norms():
    for opset, count in (18, 1), (21, 4):
        weights = normal(count), normal(count)
        yield case("GroupNormalization", normal(2, 4, 5, 5), *weights, opset=opset, num_groups=1)
    x, *weights = (normal(*shape, dtype="float16") for shape in ([3, 4, 70], [4], [4]))
    yield case("GroupNormalization", 99 * x, *weights, opset=21, free=[0, 2], num_groups=1)
    yield case("InstanceNormalization", 99 * x, *weights, free=[0, 2])
    yield case("InstanceNormalization", normal(2, 1, 3, 4, 5), normal(1), normal(1), epsilon=0.5)
    yield written(
        "torch's GroupNorm between convolutions",
        """(float[4, 3, 16, 32] x) => (float[4, 8, 9, 25] y)
        <float two = {2}, int64[1] last = {-1}, int64[3] four = {4, 4, 1344},
         int64[3] pair = {4, 2, 900}> {
            a = Conv<dilations = [2, 2]>(x, first)
            square = Pow(a, two) mean = ReduceMean(square, last) root = Sqrt(mean) b = Div(a, root)
            c = Reshape(b, four) d = InstanceNormalization(c, ones4, zeros4)
            shape = Shape(b) e = Reshape(d, shape) f = Mul(e, gain16)
            g = Conv<dilations = [2, 2], pads = [0, 0, 1, 1]>(f, second)
            h = Reshape(g, pair) i = InstanceNormalization(h, ones2, zeros2)
            other = Shape(g) j = Reshape(i, other) y = Mul(j, gain8)
        }""",
        models.values(4, 3, 16, 32),
        first=models.values(16, 3, 3, 3),
        second=normal(8, 16, 3, 3),
        **{f"gain{size}": normal(size, 1, 1, scale=0.3) for size in (8, 16)},
        **{f"ones{size}": numpy.ones(size, "float32") for size in (2, 4)},
        **{f"zeros{size}": numpy.zeros(size, "float32") for size in (2, 4)},
    )


def _arithmetic():
    x = normal(3, 8, dtype="float16")
    for operands in (), (x[::-1],), (x[::-1], x[0]):
        yield case("Mean", x, *operands)
    yield case("Mean", numpy.full(4, 6e4, "float16"), numpy.float16(5e4))
    yield case("Pow", numpy.array([3, -7, 11, 0]), 15)
    yield case("Pow", numpy.array([3, -7, 5], "int32"), numpy.float32(11))
    bases, powers = [3, -7, 2, -1, -1, 1, 0, 5], [33, 17, 62, 1001, -3, 999, 0, -2]
    yield case("Pow", numpy.array(bases), powers)
    yield case("Pow", numpy.array([3, 10]), numpy.array([17, 0.5], "float32"))


def _resizes():
    for shape, scales in ([1, 1, 10, 10], [1, 1, 0.6, 0.6]), ([2, 3, 23, 7], [1, 1, 0.35, 2.5]):
        for free in (), (2, 3):
            yield case("Resize", normal(*shape), numpy.float32(scales), opset=10, free=free)
    scales = numpy.float32([1, 1, 0.6, 1.7])
    for free in (), (2, 3):
        yield case("Resize", normal(1, 2, 8, 4), None, scales, mode="linear", free=free, **ALIGNED)
    yield from map(resize_after, ["If", "LSTM"])


def resize_after(operator, doubled=False):
    """With `doubled`, the branches give a shape that no input has."""
    yes, no = ("Concat<axis = 0>(x, x)",) * 2 if doubled else ("Add(x, x)", "Neg(x)")
    before = {
        "If": f"""a = If(flag) <then_branch = yes () => (float[?, ?, ?, ?] p) {{ p = {yes} }},
                                else_branch = no () => (float[?, ?, ?, ?] q) {{ q = {no} }}>""",
        "LSTM": "h = LSTM<hidden_size = 8>(steps, w, w) mean = ReduceMean(h) a = Add(x, mean)",
        "Loop": """a = Loop(two, "", x) <body = b (int64 i, bool c, float[?, ?, ?, ?] v)
                     => (bool d, float[?, ?, ?, ?] u) { d = Identity(c) u = Add(v, v) }>""",
    }[operator]
    return written(
        f"Resize after {operator}",
        f"""(float[4, 1, h, w] x, bool flag) => (float[4, 1, ?, ?] y)
        <int64[4] sizes = {{4, 1, 24, 40}}, int64 two = {{2}}> {{
            {before}
            turned = Transpose<perm = [0, 1, 3, 2]>(a)
            y = Resize<mode = "linear">(turned, "", "", sizes)
        }}""",
        normal(4, 1, 19, 31),
        True,
        opset=19,
        steps=normal(3, 1, 8),
        w=normal(1, 32, 8),
    )


def _clipped():
    x, w, r, bias = normal(6, 2, 8), normal(2, 64, 8), normal(2, 64, 16), normal(2, 128)
    yield case("LSTM", x, w[:1] / 4, r[:1] / 4, hidden_size=16, clip=0.5)
    states = normal(2, 2, 16), normal(2, 2, 16, scale=3), normal(2, 48, scale=0.2)
    options = {"outputs": 3, "hidden_size": 16, "direction": "bidirectional", "clip": 1.5}
    yield case("LSTM", x, w / 8, r / 8, bias, None, *states, **options)
    for operator, rows in ("GRU", 48), ("RNN", 16):
        yield case(operator, x, w[:1, :rows] / 4, r[:1, :rows] / 4, hidden_size=16, clip=0.5)


def _attention():
    for name, operands in ("distinct", "x, k, k"), ("one tensor", "x, x, x"):
        yield written(
            f"Attention in float32, {name}",
            f"(float[2, 4, 8, 16] x) => (float[2, 4, 8, 16] y) {{ y = Attention({operands}) }}",
            normal(2, 4, 8, 16, scale=0.5),
            opset=23,
            k=normal(2, 4, 8, 16, scale=0.5),
        )
    yield written(
        "attention with one head",
        """(float[3, 13, 16] x) => (float[3, 13, 16] y) {
            heads = Reshape(x, apart) v = Transpose<perm = [0, 2, 1, 3]>(heads)
            a = MatMul(x, w) b = Reshape(a, apart) q = Transpose<perm = [0, 2, 1, 3]>(b)
            k = Transpose<perm = [0, 2, 3, 1]>(heads) scores = MatMul(q, k) p = Softmax(scores)
            mixed = MatMul(p, v) t = Transpose<perm = [0, 2, 1, 3]>(mixed)
            joined = Reshape(t, together) y = Add(joined, x)
        }""",
        models.values(3, 13, 16) / 8,
        w=numpy.eye(16, dtype="float32")[::-1],
        apart=numpy.array([0, 13, 1, 16]),
        together=numpy.array([0, 13, 16]),
    )


def guarded_softmax(name, masking="Add(scores, mask)", is_cast=False):
    """Attention as torch exports it. The first rows are masked whole."""
    dtype, number = ("float32", 1) if is_cast else ("float16", 10)
    text = f"""(float16[2, 2, 16, 32] x, bool[16, 16] seen) => (float16[2, 2, 16, 32] y) {{
        k = Transpose<perm = [0, 1, 3, 2]>(x) products = MatMul(x, k)
        scores = Cast<to = {number}>(products) mask = Where(seen, zero, least) masked = {masking}
        p = Softmax(masked) nan = IsNaN(p) safe = Where(nan, zero, p)
        {"narrow = Cast<to = 10>(safe) y = MatMul(narrow, x)" if is_cast else "y = MatMul(safe, x)"}
    }}"""
    inputs = normal(2, 2, 16, 32, scale=0.3, dtype="float16"), numpy.tri(16, k=-3, dtype=bool)
    numbers = {"zero": numpy.zeros((), dtype), "least": numpy.array(-numpy.inf, dtype)}
    return written(f"the guard after a softmax, {name}", text, *inputs, opset=20, **numbers)


SOFTMAX_GUARDS = [
    guarded_softmax("as it is fused"),
    guarded_softmax("with a cast", is_cast=True),
    guarded_softmax("with a cast and no sum", "Where(seen, scores, least)", is_cast=True),
]


def counting_loop(start):
    """It stops at 5, and stacks the numbers on its way."""
    return written(
        f"a loop from {start} that stops early",
        """(float x) => (float[n] y, float last)
        <float one = {1}, float five = {5}, int64 trips = {100}, bool go = {1}> {
            last, y = Loop(trips, go, x) <body = b (int64 i, bool c, float v)
                => (bool more, float w, float seen) {
                    w = Add(v, one) more = Less(w, five) seen = Identity(w)
                }>
        }""",
        numpy.float32(start),
    )


CASES = [
    *_norms(),
    *_arithmetic(),
    *_resizes(),
    *_clipped(),
    *_attention(),
    *SOFTMAX_GUARDS,
    *map(counting_loop, (0, 7, -500)),
    *_others(),
    *_few_axes(),
    *_logarithms(),
    *_pools(),
    *_recurrent(),
    case("Trilu", normal(2, 4, 5), 1),
    case("Pad", normal(3, 6), [0, 2, 1, -2], mode="wrap"),
    case("Pad", normal(3, 6), [-1, 3], None, [1], mode="wrap"),
]


def _gather(name, body, shape, spoiled, table):
    """Of a table with 5 rows and 5 columns. A stray index at [1, 0] spoils those results."""
    made = written(
        name,
        f"(int64[3, 2] indices) => (float{shape} y) {{ {body} }}",
        [[0, -1], [4, 1], [-5, 2]],
        table=table,
    )
    made.spoiled = spoiled
    return made


_TABLE = numpy.arange(1, 26, dtype="float32").reshape(5, 5)
GATHERS = [
    _gather("rows", "y = Gather(table, indices)", [3, 2, 5], numpy.s_[1, 0], _TABLE),
    _gather(
        "columns", "y = Gather<axis = 1>(table, indices)", [5, 3, 2], numpy.s_[:, 1, 0], _TABLE
    ),
    _gather("elements", "y = GatherElements(table, indices)", [3, 2], numpy.s_[1, 0], _TABLE),
    _gather("points", "y = GatherND(table, indices)", [3], numpy.s_[1], _TABLE),
    _gather(
        "ids that are mapped first",
        "ids = Gather(table, indices) t = Cast<to = 1>(table) y = Gather(t, ids)",
        [3, 2],
        numpy.s_[1, 0],
        numpy.array([3, 0, 4, 1, 2]),
    ),
]


PRODUCTS = [
    case("MatMul", normal(4, 64, 256), normal(256, 64), free=[0]),
    case("MatMul", normal(64, 256), normal(256)),
    case("Gemm", normal(256, 64), normal(32, 256), normal(32), transA=1, transB=1, alpha=0.5),
    case("MatMul", normal(4, 256, 256), normal(256, 64), free=[0]),
    case("Gemm", normal(8, 256), normal(32, 256), normal(32), transB=1, free=[0]),
    case("Gemm", normal(8, 256), normal(256, 32), normal(8, 1), opset=9),
    case("Einsum", normal(4, 64, 128), normal(4, 128, 32), equation="bij,bjk->bik"),
    case("Conv", normal(2, 32, 16, 16), normal(16, 32, 3, 3), normal(16), free=[0]),
    case("Conv", normal(2, 32, 16, 16), normal(32, 16, 3, 3), normal(32), group=2),
    case("ConvTranspose", normal(2, 32, 8, 8), normal(32, 16, 2, 2), normal(16), strides=[2, 2]),
]


def narrow_groups(groups=13, width=8):
    """As in a RegNet."""
    count = groups * width
    text = f"""(float[b, {count}, 28, 28] x) => (float[b, {count}, 14, 14] y) {{
        p = Conv<group={groups}, pads=[1, 1, 1, 1], strides=[2, 2]>(x, first)
        q = Relu(p)
        y = Conv<group={groups}, pads=[1, 1, 1, 1]>(q, second)
    }}"""
    weights = {name: normal(count, width, 3, 3, scale=0.15) for name in ("first", "second")}
    return written("narrow groups", text, normal(3, count, 28, 28), **weights)


def depthwise_filters():
    """The last works on other shapes than the rest."""
    text = """(float[b, 480, 14, 14] x) => (float[b, 480, 7, 7] y) {
        p = Conv<group=480, pads=[1, 1, 1, 1]>(x, small)
        q = Conv<group=480, pads=[2, 2, 2, 2], kernel_shape=[5, 5]>(p, large)
        r = Conv<group=480, pads=[1, 0, 1, 1]>(q, even)
        y = Conv<group=480, pads=[1, 1, 1, 1], strides=[2, 2]>(r, small)
    }"""
    sizes = {"small": (3, 3), "large": (5, 5), "even": (3, 2)}
    weights = {name: normal(480, 1, *size, scale=0.3) for name, size in sizes.items()}
    return written("depthwise", text, normal(3, 480, 14, 14), **weights)
