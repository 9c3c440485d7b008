"""The other ways to run a model, each as tight as its interface allows. None checks anything.

All but the bare ones give a result that owns its memory. Each runs on the stream that is
current when it is made.
"""

import atexit
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
import tensorrt_rtx_libs  # noqa: F401  loads the library for the bindings
import torch
from cuda.bindings import driver

import trtcy
from benchmarks import floors
from benchmarks.timing import Call

# isort: split
import tensorrt_rtx_bindings as trt

sys.modules.setdefault("tensorrt_rtx", trt)  # where Polygraphy looks for it
os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"

Kernels = trt.DynamicShapesKernelSpecializationStrategy


@functools.cache
def logger() -> Any:
    return trt.Logger(trt.Logger.ERROR)


@functools.cache
def runtime() -> Any:
    return trt.Runtime(logger())


def load_engine(plan: trtcy.Plan) -> Any:
    return runtime().deserialize_cuda_engine(bytes(plan))


def build_as_given(path: Path) -> bytes:
    """A plan for an ONNX model of fixed shapes, with none of trtcy's rewrites."""
    builder = trt.Builder(logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger())
    assert parser.parse_from_file(str(path)), parser.get_error(0)
    return bytes(builder.build_serialized_network(network, builder.create_builder_config()))


class Bindings:
    """A context of NVIDIA's bindings, on an engine of its own or on that of `other`."""

    def __init__(self, plan: trtcy.Plan, other: "Bindings | None" = None, **settings: Any) -> None:
        self.engine = other.engine if other else load_engine(plan)
        self.config = self.engine.create_runtime_config()
        self.cache = other.cache if other else self.config.create_runtime_cache()
        self.config.set_runtime_cache(self.cache)
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED  # which a capture needs
        self.config.set_execution_context_allocation_strategy(strategy)
        for name, value in settings.items():
            setattr(self.config, name, value)
        self.context = self.engine.create_execution_context(self.config)
        size = self.engine.device_memory_size_v2
        self.scratch = torch.empty(size, dtype=torch.uint8, device="cuda")
        self.context.set_device_memory(self.scratch.data_ptr(), size)
        *self.inputs, self.output = self.engine
        self.stream = torch.cuda.current_stream().cuda_stream

    @classmethod
    def in_graph_mode(cls, plan: trtcy.Plan) -> "Bindings":
        return cls(plan, cuda_graph_strategy=trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE)

    def on_tensors(self, allocate: Call) -> Call:
        """Set any varying shapes and the addresses, and enqueue. `allocate` makes the output from
        the first input, which is quicker than asking the context for its shape."""
        context, names, output, stream = self.context, self.inputs, self.output, self.stream
        varies = -1 in self.engine.get_tensor_shape(names[0])

        def one(x: torch.Tensor, name: str = names[0], _keep: object = self) -> torch.Tensor:
            if varies:
                context.set_input_shape(name, x.shape)
            y = allocate(x)
            context.set_tensor_address(name, x.data_ptr())
            context.set_tensor_address(output, y.data_ptr())
            context.execute_async_v3(stream)
            return y

        def several(*tensors: torch.Tensor) -> torch.Tensor:
            for name, x in zip(names[1:], tensors[1:], strict=True):
                context.set_input_shape(name, x.shape)
                context.set_tensor_address(name, x.data_ptr())
            return one(tensors[0])

        return one if len(names) == 1 else several

    def on_arrays(self, example: numpy.ndarray) -> Call:
        """For NumPy arrays of one shape, through pinned buffers that are bound once."""
        x, y = self._bind(torch.from_numpy(example).cuda())
        pinned = [each.cpu().pin_memory() for each in (x, y)]
        into, out_of = (each.numpy() for each in pinned)
        context, stream = self.context, driver.CUstream(self.stream)
        upload = x.data_ptr(), pinned[0].data_ptr(), x.nbytes, stream
        download = pinned[1].data_ptr(), y.data_ptr(), y.nbytes, stream

        def call(array: numpy.ndarray, _keep: object = (x, y)) -> numpy.ndarray:
            into[...] = array
            driver.cuMemcpyHtoDAsync(*upload)
            context.execute_async_v3(self.stream)
            driver.cuMemcpyDtoHAsync(*download)
            driver.cuStreamSynchronize(stream)
            return out_of.copy()

        return call

    def bare_enqueue(self, example: torch.Tensor) -> Call:
        """From `example`, whatever the call is given, into the one output."""
        _, y = self._bind(example)
        return lambda _: (self.context.execute_async_v3(self.stream), y)[1]

    def bare_launch(self, example: torch.Tensor) -> Call:
        """As `bare_enqueue`, in a graph. The kernels must be `EAGER`, or it keeps the slow ones."""
        enqueue = functools.partial(self.bare_enqueue(example), example)
        y = enqueue().zero_()
        return floors.launch(self.stream, enqueue, y)

    def bare_launch_with_copies(self, inputs: Sequence[torch.Tensor]) -> Call:
        """As `bare_launch`, from each of `inputs` in turn, into an output of its own."""
        x = torch.zeros_like(inputs[0])
        enqueue = functools.partial(self.bare_enqueue(x), x)
        y = enqueue()
        outputs = y.new_zeros((len(inputs), *y.shape)).unbind()
        return floors.launch_with_copies(self.stream, enqueue, x, y, inputs, outputs)

    def _bind(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        self.context.set_input_shape(self.inputs[0], x.shape)
        dtype = numpy.dtype(trt.nptype(self.engine.get_tensor_dtype(self.output)))
        shape = tuple(self.context.get_tensor_shape(self.output))
        y = x.new_empty(shape, dtype=getattr(torch, dtype.name))
        self.context.set_tensor_address(self.inputs[0], x.data_ptr())
        self.context.set_tensor_address(self.output, y.data_ptr())
        return x, y


def polygraphy(plan: trtcy.Plan, on_host: bool = False) -> Call:
    from polygraphy.backend.trt import TrtRunner

    engine = load_engine(plan)
    *names, output = engine
    runner = TrtRunner(engine)
    runner.activate()
    atexit.register(runner.deactivate)

    def call(*arrays: Any) -> Any:
        feed = dict(zip(names, arrays, strict=True))
        y = runner.infer(feed, check_inputs=False, copy_outputs_to_host=on_host)[output]
        return y.copy() if on_host else y.clone()

    return call


def torch_graph(module: torch.nn.Module, example: torch.Tensor) -> Call:
    x = example.clone()
    module(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = module(x)

    def call(given: torch.Tensor) -> torch.Tensor:
        x.copy_(given)
        graph.replay()
        return y.clone()

    return call


def torch_compile(module: torch.nn.Module) -> Call:
    compiled = torch.compile(module, mode="reduce-overhead", dynamic=False)
    return lambda x: compiled(x).clone()
