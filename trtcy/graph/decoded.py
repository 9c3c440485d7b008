"""An ONNX model, decoded: its weights, and its way to TensorRT's parser."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy
import onnx

from trtcy import profiles
from trtcy.arrays.borrow import Array
from trtcy.graph import blame, reading
from trtcy.values import NO_WORKAROUNDS, Shape, TensorInfo, Workarounds

if TYPE_CHECKING:
    from trtcy.builder.source import OnnxModel
    from trtcy.graph.legalize import Legalized

_HALVES: tuple[int, ...] = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_MOST_LOADED_BYTES = 1 << 30
_SMALL_BYTES = 1024  # shape inference reads such weights, and only from the message


class DecodedModel:
    """It is made for one task, such as a build or a refit, which may change `proto`."""

    def __init__(self, model: "OnnxModel", part: onnx.ModelProto | None = None) -> None:
        self.model = model
        self.proto = part or reading.decode(model.content.data, model.label)
        self._nodes: list[blame.NodeOutline] = []

    @functools.cached_property
    def tensors(self) -> dict[str, TensorInfo]:
        """A description of each initializer, by name."""
        return {
            each.name: TensorInfo(
                each.name,
                numpy.dtype(onnx.helper.tensor_dtype_to_np_dtype(each.data_type)),
                tuple(each.dims),
            )
            for each in self.proto.graph.initializer
        }

    def normalizing(self) -> set[str]:
        """The weights of batch norms, which TensorRT's parser folds into two of its own."""
        nodes = (node for node in self.proto.graph.node if node.op_type == "BatchNormalization")
        return {name for node in nodes for name in node.input[1:] if name in self.tensors}

    def read(self, names: Iterable[str]) -> dict[str, Array]:
        """The values of some initializers."""
        wanted = set(names)
        initializers = [each for each in self.proto.graph.initializer if each.name in wanted]
        self._load(initializers, functools.cache(self.model.read_external_file))
        return {each.name: onnx.numpy_helper.to_array(each) for each in initializers}

    def replace(self, arrays: Mapping[str, Array]) -> None:
        """Give some initializers other values."""
        for each in self.proto.graph.initializer:
            if each.name in arrays:
                values = arrays[each.name].reshape(tuple(each.dims))
                each.CopyFrom(onnx.numpy_helper.from_array(values, each.name))

    def fix_shapes(self, shapes: Mapping[str, Shape]) -> None:
        """Give the dynamic inputs these shapes."""
        for value in self.proto.graph.input:
            tensor_type = value.type.tensor_type
            is_fixed = all(dim.HasField("dim_value") for dim in tensor_type.shape.dim)
            if value.name in shapes and not (is_fixed and tensor_type.HasField("shape")):
                value.type.CopyFrom(
                    onnx.helper.make_tensor_type_proto(tensor_type.elem_type, shapes[value.name])
                )

    def load_external_data(self) -> None:
        """Bring all the values into the message. onnx's own loader refuses a hub's links."""
        self._load(
            reading.external_tensors(self.proto), functools.cache(self.model.read_external_file)
        )

    def load_into_buffers(self, arrays: Mapping[str, Array]) -> dict[str, memoryview]:
        """As `replace` and `load_external_data`, for a model that may be too large for one message.

        Each large initializer from an external data file stays external, and is returned by its new
        location.
        """
        read = functools.cache(self.model.read_external_file)
        buffers: dict[str, memoryview] = {}
        detached = []
        for tensor in filter(_is_external, self.proto.graph.initializer):
            location, offset, length = reading.external_extent(tensor, self.model.label)
            if length > _SMALL_BYTES:
                if (array := arrays.get(tensor.name)) is None:
                    buffers[f"buffer{len(buffers)}"] = read(location)[offset : offset + length]
                else:
                    buffers[f"buffer{len(buffers)}"] = array.ravel().view(numpy.uint8).data
                tensor.ClearField("data_location")
                detached.append(tensor)
        self.replace({name: arrays[name] for name in arrays.keys() - {t.name for t in detached}})
        self._load(reading.external_tensors(self.proto), read)
        for tensor, (location, buffer) in zip(detached, buffers.items(), strict=True):
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.ClearField("external_data")
            tensor.external_data.add(key="location", value=location)
            tensor.external_data.add(key="length", value=str(len(buffer)))
        return buffers

    def _load(self, tensors: Iterable[onnx.TensorProto], read: Callable[[str], memoryview]) -> None:
        for tensor in filter(_is_external, tensors):
            location, offset, length = reading.external_extent(tensor, self.model.label)
            tensor.raw_data = bytes(read(location)[offset : offset + length])
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")

    def legalize(
        self,
        ranks: Mapping[str, int],
        precision: str | None,
        workarounds: Workarounds = NO_WORKAROUNDS,
    ) -> "Legalized":
        """The model for the parser. It uses up `proto`, so that a build holds no second copy."""
        from trtcy.graph.legalize import legalize

        if workarounds.optimize and self._has_weights_to_rewrite(precision):
            self.load_external_data()
        self._nodes, proto = blame.outline(self.proto), self.proto
        self.proto = onnx.ModelProto()
        return legalize(proto, ranks, self.model.label, precision, workarounds)

    def _has_weights_to_rewrite(self, precision: str | None) -> bool:
        """Whether `optimizations.projections` may want external data, and the message has room."""
        sizes = [path.stat().st_size for path in self.model.external_files.values()]
        types = {each.data_type for each in self.proto.graph.initializer}
        return (
            0 < sum(sizes) <= _MOST_LOADED_BYTES - len(self.model.content.data)
            and "Softmax" in self.model.operators
            and (precision in ("fp16", "bf16") or not types.isdisjoint(_HALVES))
            and not profiles.is_dynamic(self.model.inputs)
        )

    def explain(self, refusal: str) -> str:
        """TensorRT's refusal of what `legalize` gave, with the nodes or types that it is about."""
        return blame.explain(self._nodes, self.model.inputs + self.model.outputs, refusal)


def _is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)
