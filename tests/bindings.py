"""NVIDIA's bindings, as a second opinion.

TensorRT has one logger for a process, so the tests use these functions in processes of their own.
"""

import functools
import itertools
import json

import numpy
import onnx
import tensorrt_rtx_libs  # noqa: F401  loads the library for the bindings

import trtcy


@functools.cache
def nvidia():
    import tensorrt_rtx_bindings as trt

    return trt, trt.Logger(trt.Logger.ERROR)


def dtype_of(kind):
    return numpy.dtype(nvidia()[0].nptype(kind))


def compare_metadata(path):
    """Assert that every slot is the same, and count the slots and the empty ones."""
    trt, logger = nvidia()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(onnx.load(path).SerializeToString())
    layers = trtcy.Network.from_onnx(path).layers
    for ours, theirs in zip(layers, network, strict=True):
        assert (ours.name, ours.type) == (theirs.name, theirs.type.name.lower())
        inputs = (_slot(theirs.get_input(i), i, False) for i in range(theirs.num_inputs))
        outputs = (_slot(theirs.get_output(i), i, True) for i in range(theirs.num_outputs))
        for slot, other in zip(ours.inputs + ours.outputs, [*inputs, *outputs], strict=True):
            assert slot == other, (slot, other)
    slots = [slot for layer in layers for slot in layer.inputs + layer.outputs]
    return len(slots), sum(not slot.has_tensor for slot in slots)


def _slot(tensor, index, is_output):
    if tensor is None:
        return trtcy.LayerTensorMetadata(index, is_output)
    formats = trtcy.TensorFormats(0)
    for name, bit in nvidia()[0].TensorFormat.__members__.items():
        if tensor.allowed_formats >> int(bit) & 1:
            formats |= trtcy.TensorFormats[name]
    shape = tuple(tensor.shape) if tensor.shape.__len__() >= 0 else None
    return trtcy.LayerTensorMetadata(
        index=index,
        is_output_slot=is_output,
        has_tensor=True,
        name=tensor.name,
        dtype=dtype_of(tensor.dtype),
        allowed_formats=formats,
        location=tensor.location.name.lower() if hasattr(tensor, "location") else None,
        shape=shape,
        dimension_names=tuple(tensor.get_dimension_name(i) or "" for i in range(len(shape or ()))),
        is_network_input=tensor.is_network_input,
        is_network_output=tensor.is_network_output,
        is_shape_tensor=tensor.is_shape_tensor,
        is_execution_tensor=tensor.is_execution_tensor,
    )


def compare_runtime(plan, feed):
    """Assert that each shared query of an engine, a context and an inspector has one answer."""
    from tests.device.tensors import blank, on_gpu, torch

    trt, logger = nvidia()
    runtime = trt.Runtime(logger)
    engines = trtcy.Engine(plan), runtime.deserialize_cuda_engine(bytes(plan))
    user_managed = trt.ExecutionContextAllocationStrategy.USER_MANAGED
    config = engines[1].create_runtime_config()
    config.set_execution_context_allocation_strategy(user_managed)
    ours, theirs = contexts = (
        engines[0].create_context("user_managed"),
        engines[1].create_execution_context(config),
    )
    names, outputs = list(engines[1]), [tensor.name for tensor in engines[0].outputs]
    _compare_engines(*engines)
    assert sorted(ours.infer_shapes()) == sorted(theirs.infer_shapes())
    assert ours.all_input_dimensions_specified == theirs.all_binding_shapes_specified
    _same(contexts, "get_tensor_shape", names)

    for context, (name, array) in itertools.product(contexts, feed.items()):
        context.set_input_shape(name, array.shape)
    assert ours.infer_shapes() == theirs.infer_shapes() == []
    assert ours.all_input_dimensions_specified == theirs.all_binding_shapes_specified
    _same(contexts, "get_tensor_shape get_tensor_strides get_tensor_address", names)
    _same(contexts, "get_max_output_size get_output_allocator", outputs)
    _same(contexts, "debug_sync enqueue_emits_profile active_optimization_profile")
    _same(contexts, "persistent_cache_limit nvtx_verbosity unfused_tensors_debug_state")
    size = ours.update_device_memory_size_for_shapes()
    assert size == theirs.update_device_memory_size_for_shapes()
    assert ours.device_memory_size == engines[1].get_device_memory_size_for_profile_v2(0)

    inspector, other = engines[0].create_inspector(ours), engines[1].create_engine_inspector()
    other.execution_context = theirs
    for word, format in trt.LayerInformationFormat.__members__.items():
        assert inspector.get_engine_information(word.lower()) == other.get_engine_information(
            format
        )
        for index in range(engines[0].num_layers):
            text = inspector.get_layer_information(index, word.lower())
            assert text == other.get_layer_information(index, format)
    listed = json.loads(other.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
    assert [layer.name for layer in inspector.layers] == [layer["Name"] for layer in listed]
    for layer in inspector.layers:
        assert all(each.io_info.dtype is not None for each in layer.inputs + layer.outputs), layer

    arrays = {name: on_gpu(array) for name, array in feed.items()}
    arrays |= {name: blank(*ours.get_tensor_shape(name)) for name in outputs}
    ours.device_memory = scratch = blank(size, dtype="uint8")
    theirs.set_device_memory(scratch.data_ptr(), size)
    for name, array in arrays.items():
        ours.set_tensor_address(name, array)
        theirs.set_tensor_address(name, array.data_ptr())
    _same(contexts, "get_tensor_address", names)
    stream, profile, heard = torch.cuda.Stream(), trtcy.LayerProfile(), []

    class Profiler(trt.IProfiler):
        def report_layer_time(self, name, milliseconds):
            heard.append(name)

    def results(run):
        for name in outputs:
            arrays[name].fill_(float("nan"))
        torch.cuda.synchronize()
        run()
        stream.synchronize()
        return [arrays[name].cpu().numpy() for name in outputs]

    expected = results(lambda: theirs.execute_async_v3(stream.cuda_stream))
    for count, profiler in ((engines[0].num_aux_streams, None), (1, None), (0, None), (0, profile)):
        ours.set_aux_streams([trtcy.Stream() for _ in range(count)])
        ours.profiler = profiler
        for run in (lambda: ours.enqueue(stream), ours.execute):
            for got, wanted in zip(results(run), expected, strict=True):
                numpy.testing.assert_allclose(got, wanted, rtol=1e-2, atol=2e-2, equal_nan=False)
    theirs.profiler = profiler = Profiler()
    results(lambda: theirs.execute_async_v3(stream.cuda_stream))
    assert list(profile.layers) == list(dict.fromkeys(heard)) != []
    return len(listed)


def _compare_engines(ours, theirs):
    engines, names = (ours, theirs), list(theirs)
    _same(engines, "num_io_tensors num_layers num_optimization_profiles num_aux_streams")
    assert ours.name == theirs.name.partition(" #trtcy1")[0]  # without the plan's note
    _same(engines, "profiling_verbosity")
    _same(engines, "get_tensor_name", range(len(names)))
    _same(engines, "get_tensor_shape get_tensor_mode get_tensor_location", names)
    _same(engines, "get_tensor_format is_shape_inference_io", names)
    assert ours.device_memory_size == theirs.device_memory_size_v2
    context = ours.create_context()
    for name in names:
        info = context.get_io_info(name)
        assert ours.get_tensor_dtype(name) == info.dtype == dtype_of(theirs.get_tensor_dtype(name))
        assert info.vectorized_dim == theirs.get_tensor_vectorized_dim(name)
        assert info.components_per_element == abs(theirs.get_tensor_components_per_element(name))
    for tensor in ours.inputs:
        bounds = tuple(map(tuple, theirs.get_tensor_profile_shape(tensor.name, 0)))
        assert ours.get_tensor_profile_shape(tensor.name) == bounds


def _same(pair, members, arguments=(None,)):
    """Attributes, or methods that are called with each of `arguments`."""
    for member, argument in itertools.product(members.split(), arguments):
        ours, theirs = (
            getattr(each, member) if argument is None else getattr(each, member)(argument)
            for each in pair
        )
        if isinstance(ours, tuple):
            theirs = tuple(theirs)
        elif hasattr(theirs, "name"):  # an enum
            theirs = theirs.name.lower()
        assert ours == theirs, (member, argument, ours, theirs)


def save_stripped(onnx_path, plan_path):
    """A refittable plan without its weights, as another tool would build it."""
    trt, logger = nvidia()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse_from_file(onnx_path)
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.REFIT)
    config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    trtcy.Plan.load(bytes(builder.build_serialized_network(network, config))).save(plan_path)
