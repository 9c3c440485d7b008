"""A block of attention in float16, in the spellings that exporters have for its operands."""

import numpy
from onnx import helper

from tests import models

BATCH, LENGTH, HEADS, SIZE = 3, 37, 2, 64
WIDTH = HEADS * SIZE
SPELLINGS = "separate", "permuted", "split", "interleaved"


def block(spelling, dtype="float16", batch=BATCH):
    """The model and its inputs. With "mixed", the heads do not keep the rows of their input."""
    nodes, weights, random = [], {}, numpy.random.default_rng(0)

    def constant(values, kind="int64"):
        weights[name := f"w{len(weights)}"] = numpy.array(values, kind)
        return name

    def add(operator, *inputs, count=1, **attributes):
        outputs = [f"t{len(nodes)}.{index}" for index in range(count)]
        nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs if count > 1 else outputs[0]

    def parameters(width):
        matrix = random.normal(0, WIDTH**-0.5, (WIDTH, width))
        return constant(matrix, dtype), constant(random.normal(0, 0.5, width), dtype)

    def dense(x, width):
        matrix, bias = parameters(width)
        return add("Add", bias, add("MatMul", x, matrix))

    def reshape(x, *shape):
        return add("Reshape", x, constant(shape))

    def heads(x, *shape):
        return add("Transpose", reshape(x, *shape or (-1, LENGTH, HEADS, SIZE)), perm=[0, 2, 1, 3])

    if spelling == "permuted":
        packed = reshape(dense("x", 3 * WIDTH), -1, LENGTH, 3, HEADS, SIZE)
        packed = add("Transpose", packed, perm=[2, 0, 3, 1, 4])
        q, k, v = (add("Gather", packed, constant(index)) for index in range(3))
    elif spelling == "split":
        packed = add("Gemm", reshape("x", -1, WIDTH), *parameters(3 * WIDTH))
        q, k, v = map(heads, add("Split", packed, count=3, axis=-1, num_outputs=3))
    elif spelling == "interleaved":
        packed = heads(dense("x", 3 * WIDTH), -1, LENGTH, HEADS, 3 * SIZE)
        bounds = ([[index], [3 * SIZE], [-1], [3]] for index in range(3))
        q, k, v = (add("Slice", packed, *map(constant, each)) for each in bounds)
    elif spelling == "mixed":
        q, k, v = (reshape(dense("x", WIDTH), -1, HEADS, LENGTH, SIZE) for _ in range(3))
    else:
        q, k, v = (heads(dense("x", WIDTH)) for _ in range(3))
    turned = add("Transpose", reshape(k, -1, LENGTH, SIZE), perm=[0, 2, 1])
    operands = q, reshape(turned, -1, HEADS, SIZE, LENGTH)
    scores = add("MatMul", *(add("Mul", x, constant(SIZE**-0.25, dtype)) for x in operands))
    mixed = add("Transpose", add("MatMul", add("Softmax", scores), v), perm=[0, 2, 1, 3])
    result, shape = dense(reshape(mixed, -1, LENGTH, WIDTH), WIDTH), [batch, LENGTH, WIDTH]
    model = models.graph([], {"x": shape}, {result: shape}, weights, dtype)
    model.graph.node.extend(nodes)
    return model, [random.standard_normal((BATCH, LENGTH, WIDTH)).astype(dtype)]
