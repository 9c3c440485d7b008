"""Whole graphs in the patterns of real networks, as a Hypothesis strategy.

TensorRT's faults come from the fusion of neighbours, which no test of one operator meets.
`python -m tests.graphs COUNT [FIRST]` takes that many through the builder, and through the GPU if
there is one.
"""

import collections
import logging
import math
import multiprocessing
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass

import hypothesis
import numpy
import onnx
from hypothesis import strategies as st
from onnx import helper

import trtcy
from tests import models
from trtcy.comparison import Tolerance, measure
from trtcy.model._call import Caller

FEWEST_NODES, MOST_NODES = 5, 25
BATCHES = 3, 4, 3, 1  # in this order, as a context may keep something of an earlier shape
TOLERANCES = {None: 1e-2, "fp16": 3e-2}  # of the largest value; float32 is multiplied in TF32


@dataclass(frozen=True, repr=False)
class Case:
    """A float32 model of one input, and how to build it."""

    model: onnx.ModelProto
    shape: tuple[int, ...]  # without the batch
    dynamic: bool
    precision: str | None

    @property
    def options(self):
        dims = {"batch": (1, 2, 4)} if self.dynamic else None
        return {"precision": self.precision, "dims": dims, "isolate": False}

    def inputs(self, batches=BATCHES):
        random = numpy.random.default_rng(0)
        batches = batches if self.dynamic else batches[:1] * 3
        return [random.standard_normal((batch, *self.shape), "float32") for batch in batches]

    def __repr__(self):
        operators = " ".join(node.op_type for node in self.model.graph.node)
        return f"<{list(self.shape)} {self.options}: {operators}>"


class _Network:
    """A growing graph. Without the batch, `shape` is an image's C, H, W or a sequence's T, C."""

    def __init__(self, draw, shape):
        self.draw, self.nodes, self.weights = draw, [], {}
        self.last, self.shape = "x", shape
        self.earlier = collections.defaultdict(list, {shape: ["x"]})
        self.random = numpy.random.default_rng(0)

    def choose(self, *options):
        return self.draw(st.sampled_from(options))

    def constant(self, values, dtype="int64"):
        self.weights[name := f"w{len(self.weights)}"] = numpy.array(values, dtype)
        return name

    def weight(self, *shape, scale=0.3, mean=0):
        return self.constant(self.random.normal(mean, scale, shape), "float32")

    def add(self, operator, *inputs, **attributes):
        self.last = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [self.last], **attributes))
        return self.last

    def then(self, operator, *operands, **attributes):
        return self.add(operator, self.last, *operands, **attributes)

    def reshape(self, *shape):
        return self.then("Reshape", self.constant([0, *shape]))

    def dense(self, x, width):
        count = self.shape[-1]
        return self.add("MatMul", x, self.weight(count, width, scale=count**-0.5))

    def activation(self):
        operator = self.choose("Relu", "Gelu", "Tanh", "HardSwish", "LeakyRelu", "SiLU")
        if operator == "SiLU":
            return self.add("Mul", self.last, self.then("Sigmoid"))
        return self.then(operator)

    def residual(self):
        other = self.choose(*self.earlier[self.shape])
        self.then(self.choose("Add", "Mean", "Max"), other)

    def concatenation(self):
        axis = self.choose(*range(len(self.shape)))
        self.then("Concat", self.choose(*self.earlier[self.shape]), axis=axis + 1)
        self.resized(axis, 2 * self.shape[axis])

    def gather(self):
        axis, count = self.choose(*range(len(self.shape))), self.choose(4, 8)
        indices = self.random.permutation(max(count, self.shape[axis]))[:count] % self.shape[axis]
        self.then("Gather", self.constant(indices), axis=axis + 1)
        self.resized(axis, count)

    def gate(self):
        """Squeeze and excitation, over any axis."""
        x, axis = self.last, self.choose(*range(len(self.shape)))
        self.then(self.choose("ReduceMean", "ReduceMax"), self.constant([axis + 1]))
        self.add("Mul", x, self.then("Sigmoid"))

    def resized(self, axis, size):
        self.shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def convolution(self):
        channels, height, width = self.shape
        side, stride = self.choose(1, 3, 5), self.choose(1, 2) if min(height, width) >= 8 else 1
        groups = self.choose(1, channels)
        count = channels if groups > 1 else self.choose(8, 16, 24)
        each = channels // groups
        kernel = self.weight(count, each, side, side, scale=(each * side**2) ** -0.5)
        window = {"pads": [side // 2] * 4, "strides": [stride] * 2}
        self.then("Conv", kernel, self.weight(count), group=groups, **window)
        self.shape = count, -(-height // stride), -(-width // stride)

    def image_norm(self):
        kind, channels = self.choose("batch", "instance", "group", "torch's group"), self.shape[0]
        scale, bias = self.weight(channels, mean=1), self.weight(channels)
        groups = math.gcd(channels, self.choose(1, 2, 4))
        if kind == "batch":
            variance = self.weight(channels, scale=0.1, mean=1)
            self.then("BatchNormalization", scale, bias, self.weight(channels), variance)
        elif kind == "instance":
            self.then("InstanceNormalization", scale, bias)
        elif kind == "group":
            self.then("GroupNormalization", scale, bias, num_groups=groups)
        else:
            self.reshape(groups, -1)
            self.then("InstanceNormalization", self.weight(groups, mean=1), self.weight(groups))
            self.reshape(*self.shape)

    def pool(self):
        self.then(self.choose("MaxPool", "AveragePool"), kernel_shape=[3, 3], pads=[1] * 4)

    def resize(self):
        channels, height, width = self.shape
        scale = 0.5 if min(height, width) >= 8 else 2
        scales = self.constant([1, 1, scale, scale], "float32")
        self.then("Resize", "", scales, mode=self.choose("nearest", "linear", "cubic"))
        self.shape = channels, int(height * scale), int(width * scale)

    def to_sequence(self):
        channels, height, width = self.shape
        self.reshape(channels, height * width)
        self.then("Transpose", perm=[0, 2, 1])
        self.shape = height * width, channels

    def linear(self):
        width = self.choose(16, 32, 48)
        self.add("Add", self.dense(self.last, width), self.weight(width))
        self.resized(1, width)

    def sequence_norm(self):
        x, width = self.last, self.shape[1]
        if self.choose("layer", "rms") == "layer":
            self.then("LayerNormalization", self.weight(width, mean=1), self.weight(width))
        else:
            self.then("Pow", self.constant(2, "float32"))
            self.then("ReduceMean", self.constant([-1]))
            self.then("Add", self.constant(1e-2, "float32"))
            self.add("Div", x, self.then("Sqrt"))

    def attention(self):
        x, length, heads, size = self.last, self.shape[0], self.choose(1, 2, 4), self.choose(8, 16)

        def project(*order):
            self.dense(x, heads * size)
            self.reshape(length, heads, size)
            return self.then("Transpose", perm=order)

        query, key, value = project(0, 2, 1, 3), project(0, 2, 3, 1), project(0, 2, 1, 3)
        self.add("MatMul", query, key)
        self.then("Mul", self.constant(size**-0.5, "float32"))
        if self.choose("full", "causal") == "causal":
            mask = numpy.triu(numpy.full([length] * 2, -1e4), 1)
            self.then("Add", self.constant(mask, "float32"))
        self.add("MatMul", self.then("Softmax"), value)
        self.then("Transpose", perm=[0, 2, 1, 3])
        self.reshape(length, heads * size)
        self.resized(1, heads * size)

    def transposition(self):
        self.then("Transpose", perm=[0, 2, 1])
        self.shape = self.shape[::-1]

    def to_image(self):
        length, width = self.shape
        height = max(each for each in range(1, math.isqrt(length) + 1) if length % each == 0)
        self.transposition()
        self.reshape(width, height, length // height)
        self.shape = width, height, length // height

    def grow(self):
        """Add a block that fits the last tensor, and the room that is left."""
        blocks = [self.activation, self.residual, self.gate, self.gather]
        if math.prod(self.shape) < 4096:
            blocks.append(self.concatenation)
        if len(self.shape) == 3:
            blocks += [self.convolution, self.image_norm] * 2
            blocks += [self.pool, self.resize, self.to_sequence]
        else:
            blocks += [self.linear, self.sequence_norm] * 2 + [self.transposition, self.to_image]
            blocks += [self.attention] * 3 * (len(self.nodes) + 16 <= MOST_NODES)
        self.choose(*blocks)()
        self.earlier[self.shape].append(self.last)


@st.composite
def cases(draw):
    shape = draw(st.sampled_from([(3, 16, 16), (8, 8, 12), (16, 7, 7), (16, 32), (13, 16)]))
    network = _Network(draw, shape)
    count = draw(st.integers(FEWEST_NODES, MOST_NODES - 4))  # no block but attention has over 5
    while len(network.nodes) < count:
        network.grow()
    dynamic = draw(st.booleans())
    batch = "batch" if dynamic else BATCHES[0]
    inputs, outputs = {"x": [batch, *shape]}, {network.last: [batch, *network.shape]}
    model = models.graph([], inputs, outputs, network.weights, opset=21)
    model.graph.node.extend(network.nodes)
    return Case(model, shape, dynamic, draw(st.sampled_from([*TOLERANCES])))


def check(case, model, tolerance, batches=BATCHES):
    """Compare a model with ONNX Runtime's results for the case as it was drawn."""
    with trtcy.load(case.model, device="cpu", cache=False) as reference:
        for x in case.inputs(batches):
            difference = measure("", model(x), reference(x), Tolerance(tolerance, None))
            assert not difference.problem, f"at batch {len(x)}, {difference}"


def check_on_gpu(case):
    """Returns whether it took a repair. That is a false alarm if the engine was right before."""
    with tempfile.TemporaryDirectory() as cache:
        with trtcy.load(case.model, cache=cache, fallback=False, **case.options) as model:
            check(case, model, TOLERANCES[case.precision])
            assert not model.report().unchecked
            if not model.report().repairs:
                return False
        with trtcy.load(case.model, cache=cache, verify=False, **case.options) as model:
            # A fault may show only with later kernels, or with the sizes in a check's order.
            probes = map(Caller, map(model._caller.executor.probe, ("generic", "specialized")))
            try:
                check(case, model, TOLERANCES[case.precision], batches=(*BATCHES, 2))
                for each in probes:
                    check(case, each, TOLERANCES[case.precision], batches=(3, 1, 4, 3, 3, 2))
            except AssertionError:
                return True
    raise FalseAlarm


class FalseAlarm(Exception):
    pass


def draw(count):
    """The same cases every time."""
    drawn = []

    @hypothesis.settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @hypothesis.given(cases())
    def collect(case):
        drawn.append(case)

    collect()
    return drawn


def _outcome(number, case, on_gpu):
    logging.basicConfig(format=f"{number}: %(message)s", stream=sys.stdout, force=True)
    try:
        if on_gpu:
            return "repaired" if check_on_gpu(case) else "right"
        trtcy.build(case.model, **case.options)
    except (trtcy.Error, AssertionError, FalseAlarm) as error:
        print(f"{number}: {case}", repr(error), sep="\n  ", flush=True)
        kinds = {AssertionError: "wrong", FalseAlarm: "repaired for nothing"}
        return kinds.get(type(error), "refused")
    return "built"


def main(count, first=0):
    drawn = draw(count)
    on_gpu = trtcy.load(models.mlp(), device="auto").device != "cpu"
    context = multiprocessing.get_context("spawn")  # a forked child cannot use CUDA
    local, outcomes = threading.local(), collections.Counter()

    def in_worker(number):
        """Each thread has a process, and replaces it if TensorRT's builder ends it."""
        local.pool = getattr(local, "pool", None) or ProcessPoolExecutor(1, context)
        try:
            return local.pool.submit(_outcome, number, drawn[number], on_gpu).result()
        except BrokenProcessPool:
            local.pool = None
        try:
            trtcy.build(
                drawn[number].model, verify=False, **drawn[number].options | {"isolate": True}
            )
        except trtcy.BuildError as error:
            print(f"{number}: {drawn[number]}\n  {error}", flush=True)
            return "crashes the builder"
        print(f"{number}: {drawn[number]}\n  crashed", flush=True)
        return "crashed"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        for outcome in threads.map(in_worker, range(first, count)):
            outcomes[outcome] += 1
            if outcomes.total() % 50 == 0 or outcomes.total() == count - first:
                print(dict(outcomes), flush=True)
    return bool(outcomes.keys() - {"right", "repaired", "built", "crashes the builder"})


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
