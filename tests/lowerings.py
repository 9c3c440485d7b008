"""Forms of the operators and the types that TensorRT lacks, and that trtcy lowers."""

import itertools
import types

import ml_dtypes
import numpy
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests import models, operators

MICROSOFT = "com.microsoft"
_random = numpy.random.default_rng(0)


class Fed:
    """An operand that is an input of the model, whose `free` axes are dynamic."""

    def __init__(self, array, free=()):
        self.array = numpy.asarray(array)
        self.shape = [None if axis in free else size for axis, size in enumerate(self.array.shape)]


def normal(*shape, scale=1, dtype="float32"):
    return _random.normal(0, scale, shape).astype(dtype)


def levels(dtype, *shape, bits=None):
    """Over the whole range of the type, or of a type of fewer `bits`."""
    limits = ml_dtypes.iinfo(dtype)
    spare = limits.bits - (bits or limits.bits)
    low, high = int(limits.min) >> spare, int(limits.max) >> spare
    return numpy.asarray(_random.integers(low, high, shape, endpoint=True)).astype(dtype)


def scales(*shape, about=0.02):
    return numpy.asarray(_random.uniform(about / 2, 2 * about, shape), "float32")


def int32(*values):
    return numpy.array(values, "int32")


def node(operator, *operands, gives=("float32",), domain=MICROSOFT, opset=21, **attributes):
    """An operand is `Fed`, a weight or `None`. `gives` has each output's type, or `None`."""
    named = {f"v{index}": each for index, each in enumerate(operands) if each is not None}
    fed = {name: each for name, each in named.items() if isinstance(each, Fed)}
    results = {f"y{index}": (dtype, None) for index, dtype in enumerate(gives) if dtype}
    model = models.graph(
        [],
        {name: (each.array.dtype, each.shape) for name, each in fed.items()},
        results,
        {name: numpy.asarray(each) for name, each in named.items() if name not in fed},
        opset=opset,
    )
    inputs = [name * (name in named) for name in map("v{}".format, range(len(operands)))]
    outputs = [name * (name in results) for name in map("y{}".format, range(len(gives)))]
    model.graph.node.append(
        helper.make_node(operator, inputs, outputs, domain=domain, **attributes)
    )
    model.opset_import.add(domain=MICROSOFT, version=1)
    arrays = [each.array for each in fed.values()]
    name = f"{operator}-{opset} {arrays[0].dtype}{list(arrays[0].shape)} {len(named)} {attributes}"
    return types.SimpleNamespace(name=name, model=model, inputs=arrays)


def standard(operator, *operands, **options):
    return node(operator, *operands, domain="", **options)


def run_on_cpu(model, inputs):
    """Without ONNX Runtime's own fusions, some of which quantize operands that are floats.

    The inputs are cast to the model's types, which a lowering may have widened.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    feed = {
        port.name: array.astype(helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
        for port, array in zip(model.graph.input, inputs, strict=True)
    }
    if any(node.op_type == "TensorScatter" for node in model.graph.node):
        return ReferenceEvaluator(model).run(None, feed)  # the lowest ONNX Runtime has no kernel
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def written(name, text, *inputs, **options):
    case = operators.written(name, text, *inputs, **options)
    case.model.opset_import.add(domain=MICROSOFT, version=1)
    return case


def _quantizers():
    x = Fed(normal(2, 4, 6, scale=2), free=[0])
    for dtype in "uint8", "int8", "uint16", "int16":
        about = 0.02 if dtype.endswith("8") else 1e-4
        for shape, options in ((), {}), ((4,), {}), ((2, 4, 2), {"axis": -1, "block_size": 4}):
            parameters = (
                scales(*shape, about=about),
                levels(dtype, *shape, bits=6) | numpy.ones((), dtype),
            )
            yield standard("QuantizeLinear", x, *parameters, gives=[dtype], **options)
            yield standard("DequantizeLinear", Fed(levels(dtype, 2, 4, 6)), *parameters, **options)
    ties = Fed(numpy.arange(-4, 600, dtype="float32") / 2)
    yield standard("QuantizeLinear", ties, numpy.float32(1), gives=["uint8"], opset=11)
    yield node("QuantizeLinear", x, scales(), numpy.uint8(100), gives=["uint8"])
    yield standard("DequantizeLinear", Fed(levels("int32", 3, 4)), scales(3), axis=0)
    yield standard("DequantizeLinear", Fed(levels("int8", 5)), Fed(scales()), Fed(numpy.int8(3)))
    for dtype in ml_dtypes.uint4, ml_dtypes.int4:
        parameters = Fed(scales(2, 8)), levels(dtype, 2, 8)
        yield standard("DequantizeLinear", levels(dtype, 32, 8), *parameters, axis=0, block_size=16)
    for values in x.array, abs(x.array), -abs(x.array), 0 * x.array:
        gives = "uint8", "float32", "uint8"
        yield standard("DynamicQuantizeLinear", Fed(values, free=[0, 1]), gives=gives, opset=11)


def _weights(dtype, *shape):
    """ONNX Runtime's sums of uint8 times int8 saturate on some CPUs, unless a bit is spare."""
    return levels(dtype, *shape, bits=7 if dtype == "int8" else 8)


def _integer_products():
    for depth in 16, 2000, 5000:  # whose sums need no digits, those of one operand, and of both
        a, b = (levels("uint8", *shape) | 224 for shape in ([2, 3, depth], [depth, 4]))
        yield standard("MatMulInteger", Fed(a), b, numpy.uint8(1), gives=["int32"])
    for left, right in ("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8"):
        a, b = Fed(levels(left, 2, 3, 64), free=[1]), _weights(right, 64, 24)
        zero, zeros = levels(left, bits=7), levels(right, 24, bits=5)
        yield standard("MatMulInteger", a, b, zero, zeros, gives=["int32"])
        operands = scales(), zero, b, scales(24), zeros
        yield standard("QLinearMatMul", a, *operands, scales(about=1), zero, gives=[left])
        yield node("MatMulIntegerToFloat", a, b, scales(), scales(24), zero, zeros, normal(24))
        a, bias = Fed(levels(left, 64, 3)), levels("int32", 24, bits=14)
        yield node("QGemm", a, *operands, bias, scales(about=1), zero, gives=[left], transA=1)
        x, w = Fed(levels(left, 2, 8, 7, 7), free=[0]), _weights(right, 32, 4, 3, 3)
        window = {"group": 2, "pads": [1, 1, 0, 1], "strides": [2, 1]}
        operands = scales(), zero, w, scales(32), numpy.zeros(32, right), scales(about=1), zero
        bias = levels("int32", 32, bits=14)
        yield standard("QLinearConv", x, *operands, bias, gives=[left], opset=13, **window)
    x, w, zero = Fed(levels("uint8", 1, 40, 9)), levels("uint8", 6, 40, 7), numpy.uint8(99)
    yield standard("ConvInteger", x, w, zero, numpy.uint8(7), gives=["int32"], pads=[2, 2])
    a, b = Fed(levels("uint8", 3, 64)), _weights("int8", 8, 64)
    yield node("QGemm", a, scales(), zero, b, scales(), numpy.int8(0), transB=1, alpha=0.5)
    x = Fed(normal(2, 5, 64), free=[0, 1])
    yield node("DynamicQuantizeMatMul", x, b.T, scales(8), levels("int8", 8, bits=3), normal(8))
    yield node("DynamicQuantizeMatMul", x, levels("uint8", 64, 32), scales())


def _qlinear():
    for dtype in "uint8", "int8":

        def tensor(*shape, dtype=dtype):
            return Fed(levels(dtype, *shape)), scales(), levels(dtype, bits=7)

        x, gives = tensor(2, 3, 5, 4), [dtype]
        result, fractions = (scales(), x[2]), (numpy.float32(1 / 256), numpy.array(0, dtype))
        for operator in "QLinearAdd", "QLinearMul":
            yield node(operator, *x, *tensor(3, 1, 4), *result, gives=gives)
        yield node("QLinearLeakyRelu", *x, *result, gives=gives, alpha=0.2)
        yield node("QLinearSigmoid", *x, *fractions, gives=gives)
        yield node("QLinearConcat", *result, *x, *tensor(2, 1, 5, 4), gives=gives, axis=1)
        condition = Fed(normal(5, 4) > 0)
        yield node("QLinearWhere", condition, *x, *tensor(2, 3, 5, 4), *result, gives=gives)
        for last in 0, 1:
            yield node("QLinearGlobalAveragePool", *x, *result, gives=gives, channels_last=last)
        window = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [0, 1, 0, 1], "ceil_mode": 1}
        yield node("QLinearAveragePool", *x, *result, gives=gives, **window)
        for version in 11, 13:
            yield (case := node("QLinearSoftmax", *x, *fractions, gives=gives, axis=2))
            case.model.graph.node[0].attribute.append(helper.make_attribute("opset", version))


def _blockwise():
    for bits, depth, zeros in [
        (4, 64, None),
        (4, 80, None),
        (4, 96, levels("uint8", 8, 2)),
        (4, 64, normal(8, 2) + 8),
        (8, 64, None),
        (2, 64, levels("uint8", 8, 1)),
    ]:
        x, blocks = Fed(normal(2, 3, depth), free=[1]), -(-depth // 32)
        weights = levels("uint8", 8, blocks, 4 * bits), scales(8 * blocks), zeros
        sizes = {"K": depth, "N": 8, "bits": bits, "block_size": 32}
        yield node("MatMulNBits", x, *weights, None, normal(8), **sizes)
    x, weights = Fed(normal(3, 64, dtype="float16")), levels("uint8", 64, 2, 16)
    sizes = {"K": 64, "N": 64, "block_size": 32, "gives": ["float16"]}
    yield node("MatMulNBits", x, weights, scales(64, 2, about=0.005).astype("float16"), **sizes)
    ids = Fed([[0, 9, 3], [-1, 2, 2]])
    for table, zeros in [
        (levels("uint8", 10, 16), None),
        (levels("uint8", 10, 16), levels("uint8", 10, 1)),
        (levels(ml_dtypes.uint4, 10, 32), levels(ml_dtypes.uint4, 10, 2)),
        (levels(ml_dtypes.int4, 10, 32), None),
    ]:
        yield node("GatherBlockQuantized", table, ids, scales(10, 2), zeros, block_size=16)


def _fusions():
    x, bias = Fed(normal(2, 3, 8, scale=2), free=[0, 1]), normal(8)
    yield node("BiasGelu", x, bias, opset=11)
    yield node("FastGelu", x, bias)
    yield node("FastGelu", Fed(normal(4, 8, scale=200, dtype="float16")), gives=["float16"])
    yield node("QuickGelu", x)
    yield node("QuickGelu", x, alpha=1.0)
    yield node("FusedMatMul", x, Fed(normal(2, 5, 8)), transB=1, alpha=0.25)
    a, b = Fed(normal(4, 2, 3, 5)), Fed(normal(4, 2, 3, 6))
    yield node("FusedMatMul", a, b, transA=1, transBatchA=1, transBatchB=1)
    options = {"activation": "LeakyRelu", "activation_alpha": 0.3}
    yield node("FusedGemm", Fed(normal(3, 4)), normal(8, 4), bias, transB=1, beta=2.0, **options)
    image, kernel = Fed(normal(2, 4, 5, 5)), normal(8, 4, 3, 3, scale=0.3)
    yield node("FusedConv", image, kernel, bias, Fed(normal(2, 8, 3, 3)), activation="Relu")
    for name, parameters in ("Clip", [0.0, 1.5]), ("HardSigmoid", [0.1, 0.4]):
        options = {"activation": name, "activation_params": parameters}
        yield node("FusedConv", image, kernel, pads=[1, 1, 1, 1], **options)


def _norms():
    x, skip, gain = Fed(normal(2, 3, 8), free=[0, 1]), Fed(normal(2, 3, 8), free=[0, 1]), normal(8)
    with_sum = "float32", None, None, "float32"
    yield node("SkipLayerNormalization", x, skip, gain, normal(8), normal(8), gives=with_sum)
    yield node("SkipLayerNormalization", x, normal(3, 8), gain, epsilon=0.5)
    yield node("SkipSimplifiedLayerNormalization", x, skip, gain, normal(8), gives=with_sum)
    yield standard("SimplifiedLayerNormalization", x, normal(3, 8), axis=1, opset=14, epsilon=0.1)
    large = Fed(normal(2, 8, scale=300, dtype="float16"))
    yield standard("SimplifiedLayerNormalization", large, gain.astype("e"), gives=["float16"])
    ids, kinds, mask = (
        Fed(int32(*rows), free=[0, 1])
        for rows in ([[1, 7, 3], [0, 9, 2]], [[0, 1, 1], [1, 0, 0]], [[1, 1, 0], [1, 0, 0]])
    )
    shapes, gives = [(10, 8), (5, 8), (2, 8), (8,), (8,)], ["float32", "int32", "float32"]
    weights = [normal(*shape) for shape in shapes]
    yield node("EmbedLayerNormalization", ids, kinds, *weights, mask, gives=gives)
    weights[2], positions = None, Fed(int32([4, 0, 2]))
    yield node("EmbedLayerNormalization", ids, None, *weights, None, positions, gives=gives[:2])
    weights = [levels("uint8", *shape) for shape in shapes]
    parameters = *scales(5), *levels("uint8", 5)
    yield node("QEmbedLayerNormalization", ids, kinds, *weights, mask, *parameters, gives=gives[:2])


def _rotary():
    positions = Fed([[3, 4, 5], [0, 9, 1]], free=[0, 1])
    for interleaved, shape in itertools.product([0, 1], [(2, 3, 32), (2, 2, 3, 16)]):
        x, options = Fed(normal(*shape), free=[0]), {"interleaved": interleaved}
        yield node("RotaryEmbedding", x, positions, normal(10, 8), normal(10, 8), **options)
        options |= {"num_heads": 2, "rotary_embedding_dim": 8}
        yield node("RotaryEmbedding", x, Fed([2]), normal(10, 4), normal(10, 4), **options)


def _attention():
    x, w, bias = (
        Fed(normal(2, 4, 16), free=[0, 1]),
        normal(16, 48, scale=0.2),
        normal(48, scale=0.2),
    )
    flags, ends = Fed(int32([1, 1, 0, 1], [0, 1, 1, 0]), free=[0, 1]), Fed(int32(4, 2), free=[0])
    square = Fed(numpy.eye(4, dtype="int32") | levels("uint8", 2, 4, 4, bits=1))
    for mask in None, flags, ends, Fed(int32(4, 3, 1, 2)), square:
        yield node("Attention", x, w, bias, mask, num_heads=2, opset=12)
    options = {"num_heads": 2, "qkv_hidden_sizes": [12, 12, 24], "scale": 0.5}
    yield node("Attention", x, w, bias, None, None, Fed(normal(1, 2, 4, 4)), **options)
    causal = {"num_heads": 2, "unidirectional": 1}
    yield node("Attention", x, w, bias, flags, mask_filter_value=-2.0, **causal)
    past, two = Fed(normal(2, 2, 2, 3, 8), free=[3]), ["float32"] * 2
    yield node("Attention", x, w, bias, Fed(int32(7, 5)), past, gives=two, **causal)
    operands = levels("uint8", 16, 48), bias, scales(about=0.01), scales(48, about=0.002), flags
    zeros = numpy.uint8(120), levels("uint8", 48, bits=4) + 120
    yield node("QAttention", Fed(levels("uint8", 2, 4, 16)), *operands, *zeros, num_heads=2)

    k, v = Fed(normal(2, 4, 16), free=[1]), Fed(normal(2, 4, 24), free=[1])
    for mask in None, flags, ends:
        yield node("MultiHeadAttention", x, k, v, normal(56), mask, num_heads=2)
    longer = [Fed(normal(2, 6, 16)) for _ in "kv"]
    yield node("MultiHeadAttention", x, *longer, bias, gives=["float32"] * 3, **causal)
    cache = [Fed(normal(2, 2, 3, 8), free=[2]) for _ in "kv"]
    yield node("MultiHeadAttention", x, *cache, bias, num_heads=2)
    operands = x, k, Fed(normal(2, 4, 16)), None, None, Fed(normal(2, 1, 4, 7)), *cache
    yield node("MultiHeadAttention", *operands, gives=["float32"] * 3, **causal)


def grouped(lengths, count, past, *more, packed=False, dtype="float32", **attributes):
    """GroupQueryAttention on `count` new tokens, which bring the sequences to these `lengths`."""
    widths = [128] if packed else [64, 32, 32]
    operands = [Fed(normal(len(lengths), count, width, dtype=dtype), free=[1]) for width in widths]
    operands += [None] * (3 - len(widths))
    operands += [
        None if past is None else Fed(normal(len(lengths), 2, past, 16, dtype=dtype), free=[2])
        for _ in "kv"
    ]
    operands += [Fed(int32(*lengths) - 1), numpy.int32(max(*lengths, count)), *more]
    options = {"num_heads": 4, "kv_num_heads": 2, "gives": [dtype] * 3}
    return node("GroupQueryAttention", *operands, **options, **attributes)


def _grouped():
    tables = numpy.cos(angles := normal(12, 8)), numpy.sin(angles)
    yield grouped([5, 5], 5, None)
    yield grouped([5, 3], 5, 0, *tables, do_rotary=1)
    yield grouped([7, 4], 1, 6, *tables, do_rotary=1, rotary_interleaved=1, packed=True)
    yield grouped([7], 3, 4, *tables, do_rotary=1, local_window_size=3, softcap=2.0, scale=0.5)
    yield grouped([4, 6], 1, 9, None, None, None, Fed(normal(2, 1, 1, 6)))
    yield grouped([7, 7], 1, 6, dtype="float16")


def _narrow_integers():
    yield written(
        "an image that is cropped and transposed before its cast",
        """(uint8[n, 6, 5, 3] x) => (float[n, 3, 20] y)
        <int64[1] one = {1}, int64[1] five = {5}, int64[3] flat = {0, 3, 20}, float top = {255}> {
            cropped = Slice(x, one, five, one) planes = Transpose<perm = [0, 3, 1, 2]>(cropped)
            rows = Reshape(planes, flat) wide = Cast<to = 1>(rows) y = Div(wide, top)
        }""",
        levels("uint8", 2, 6, 5, 3),
    )
    yield written(
        "an image that is transposed after its cast",
        """(float[3, 4, 5] x) => (uint8[4, 5, 3] y, float[3, 4, 5] z) {
            bytes = Cast<to = 2>(x) y = Transpose<perm = [1, 2, 0]>(bytes) z = Cast<to = 1>(bytes)
        }""",
        levels("uint8", 3, 4, 5) + numpy.float32(0.75),
    )
    yield written(
        "audio in int16",
        """(int16[n, 2] x) => (float[2, n] y, int16[n, 2] quiet) <float half = {0.5}> {
            channels = Transpose(x) y = Cast<to = 1>(channels)
            wide = Cast<to = 1>(x) halved = Mul(wide, half) quiet = Cast<to = 5>(halved)
        }""",
        levels("int16", 50, 2),
    )
    for dtype in "uint8", "int16", "uint16", "uint32":
        x, other = Fed(levels(dtype, 3, 8)), levels(dtype, 8) | 1
        for operator in "Add", "Sub", "Mul", "Div":
            yield standard(operator, x, other, gives=[dtype])
        yield standard("Less", x, other, gives=["bool"])
        to = helper.np_dtype_to_tensor_dtype(x.array.dtype)
        yield written(
            f"a cast through {dtype}",
            f"(int32[9] x) => (int64[9] y) {{ cut = Cast<to = {to}>(x) y = Cast<to = 7>(cut) }}",
            levels("int32", 9),
        )
    image = Fed(levels("uint8", 1, 2, 4, 4))
    yield standard("MaxPool", image, gives=["uint8"], kernel_shape=[2, 2])
    yield standard("Resize", image, None, numpy.float32([1, 1, 2, 2]), gives=["uint8"])
    yield standard("Pad", image, [0, 0, 1, 1] * 2, numpy.uint8(200), gives=["uint8"])
    yield standard("ArgMax", image, gives=["int64"], axis=2)


def quantized_product(operator, dtype, zero, shape, weights, axis, bias="", attributes=""):
    """A product between quantizers, as `quantize_static` writes it."""
    columns = weights[axis]
    return written(
        f"{operator}{attributes} between {dtype} quantizers with the zero point {zero}",
        f"""(float{shape} x) => (float[{", ".join("?" * len(shape))}] y)
        <float step = {{0.03}}, {dtype} zero = {{{zero}}}> {{
            q = QuantizeLinear(x, step, zero) a = DequantizeLinear(q, step, zero)
            b = DequantizeLinear<axis = {axis}>(w, steps) c = DequantizeLinear(offsets, step)
            y = {operator}{attributes}(a, b{bias})
        }}""",
        normal(*shape),
        w=_weights("int8", *weights),
        steps=scales(columns, about=0.002),
        offsets=levels("int32", columns, bits=8),
    )


def _quantized_products():
    yield quantized_product("Conv", "int8", 0, [2, 16, 5, 5], [8, 16, 3, 3], 0, ", c")
    yield quantized_product("ConvTranspose", "int8", 0, [2, 4, 5, 5], [4, 8, 3, 3], 1, ", c")
    for dtype, zero in ("int8", 0), ("int8", -9), ("uint8", 120):
        yield quantized_product("Gemm", dtype, zero, [4, 32], [16, 32], 0, ", c", "<transB = 1>")
    yield quantized_product(
        "Gemm", "uint8", 99, [32, 4], [32, 8], 1, ", c", "<transA = 1, alpha = 0.5, beta = 2.0>"
    )
    for axis in 0, 1:
        yield quantized_product("MatMul", "uint8", 128 + axis, [2, 3, 32], [32, 32], axis)
    yield written(
        "int8 weights without a quantizer",
        "(float[3, 64] x) => (float[3, 32] y) { wide = Cast<to = 1>(w) y = MatMul(x, wide) }",
        models.values(3, 64),
        w=levels("int8", 64, 32),
    )
    yield written(
        "a scalar in TensorRT's own int8",
        """(float[4] x) => (float[4] y) <float c = {1.23}, float step = {0.1}, int8 zero = {0}> {
            q = QuantizeLinear(c, step, zero) d = DequantizeLinear(q, step, zero) y = Mul(x, d)
        }""",
        normal(4),
    )


def _bits():
    for dtype in "int8", "uint8", "int16", "uint32", "int32", "int64":
        x, other = Fed(levels(dtype, 3, 8)), Fed(levels(dtype, 8))
        yield standard("BitwiseNot", x, gives=[dtype])
        for operator in "BitwiseAnd", "BitwiseOr", "BitwiseXor":
            yield standard(operator, x, other, gives=[dtype])
    for dtype, direction in itertools.product(["uint8", "uint32"], ["LEFT", "RIGHT"]):
        x, counts = Fed(levels(dtype, 3, 8)), numpy.arange(8, dtype=dtype)
        counts *= x.array.itemsize
        yield standard("BitShift", x, counts, gives=[dtype], direction=direction)
    for operator in "ReduceMax", "ReduceMin":
        yield standard(operator, Fed(normal(8, 2) > 0), [1], gives=["bool"], keepdims=0)


def _others():
    x = Fed(normal(2, 3, 1, 4))
    for operator, axes, keepdims in [
        ("ReduceSum", [-1, 0], 0),
        ("ReduceMean", [1], 1),
        ("ReduceL2", [2], 0),
        ("ReduceMax", [3, 1, 0, 2], 0),
        ("ReduceLogSumExp", [1, 3], 1),
    ]:
        yield standard(operator, x, Fed(axes), keepdims=keepdims)
    yield standard("Squeeze", x, Fed([-2]))
    yield standard("Unsqueeze", x, Fed([-1, 1]))
    for corners, size in itertools.product([0, 1], [[2, 3, 4, 5], [2, 1, 3, 2, 4]]):
        theta = Fed(normal(2, len(size) - 2, len(size) - 1))
        yield standard("AffineGrid", theta, size, align_corners=corners)
    scores, labels = Fed(normal(4, 5)), Fed([1, 4, 0, 2])
    yield standard("SoftmaxCrossEntropyLoss", scores, labels, abs(normal(5)), ignore_index=2)
    yield standard("CenterCropPad", scores, [2, 8])
    yield standard("LayerNormalization", scores, normal(5), gives=["float32"] * 3)
    q, k, v, *cache = (Fed(normal(2, 2, 3, 8)) for _ in range(5))
    yield standard("Attention", q, k, v, None, *cache, gives=["float32"] * 3, opset=23)
    yield standard("Attention", q, k, Fed(normal(2, 2, 3, 4)), opset=23, softcap=1.0)


def embedding(dtype):
    return written(
        f"a table in {dtype}",
        """(int64[4] ids) => (float[4, 64] y) <float scale = {0.1}> {
            rows = Gather(table, ids) y = DequantizeLinear(rows, scale, zero)
        }""",
        [3, 0, 19, -1],
        table=levels(dtype, 20, 64),
        zero=numpy.array(131 * (dtype == "uint8"), dtype),
    )


def dynamic_layer():
    """As `quantize_dynamic` writes a layer, between fused nodes whose types onnx cannot infer."""
    return written(
        "a dynamically quantized layer",
        """(float[n, 3, 512] x) => (float[n, 3, 16] y) <float scale = {0.001}, int8 zero = {0}> {
            active = com.microsoft.Gelu(x)
            q, step, offset = DynamicQuantizeLinear(active)
            sums = MatMulInteger(q, w, offset, zero) wide = Cast<to = 1>(sums)
            factor = Mul(step, scale) scaled = Mul(wide, factor)
            y = com.microsoft.BiasGelu(scaled, bias)
        }""",
        models.values(2, 3, 512),
        opset=11,
        w=abs(_weights("int8", 512, 16)),
        bias=normal(16),
    )


def cache_write(shape, starts, steps=2, dtype="float32", **attributes):
    """A `TensorScatter` of some steps into a cache of that shape."""
    update = list(shape)
    update[attributes.get("axis", -2)] = steps
    arrays = Fed(normal(*shape, dtype=dtype)), Fed(normal(*update, dtype=dtype))
    starts = None if starts is None else Fed(numpy.array(starts))
    return standard("TensorScatter", *arrays, starts, gives=[dtype], opset=24, **attributes)


def _caches():
    yield cache_write([2, 3, 8, 16], [6, 1])
    yield cache_write([2, 3, 8, 16], None, dtype="float16")
    yield cache_write([2, 3, 8, 16], [7, 17], mode="circular")
    yield cache_write([2, 8, 3, 16], [0, 5], axis=1)
    yield cache_write([3, 8, 4], [0, 5, 2], 3)


def _branches():
    """A merged decoder has all its layers in the branches of an If."""
    return written(
        "lowerings inside a branch",
        """(float[n, 3, 64] x, bool flag) => (float[n, 3, 64] y) {
            y = If(flag) <then_branch = yes () => (float[n, 3, 64] p) {
                q, step, offset = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, offset)
                wide = Cast<to = 1>(sums) scaled = Mul(wide, step)
                p = com.microsoft.SkipLayerNormalization(scaled, x, gain)
            }, else_branch = no () => (float[n, 3, 64] r) { r = com.microsoft.FastGelu(x) }>
        }""",
        normal(2, 3, 64),
        True,
        w=_weights("int8", 64, 64),
        gain=normal(64),
    )


CASES = [
    *_quantizers(),
    *_integer_products(),
    *_qlinear(),
    *_blockwise(),
    *_fusions(),
    *_norms(),
    *_rotary(),
    *_attention(),
    *_grouped(),
    *_narrow_integers(),
    *_quantized_products(),
    *_bits(),
    *_others(),
    *_caches(),
    *map(embedding, ["uint8", "int8"]),
    dynamic_layer(),
    _branches(),
]
