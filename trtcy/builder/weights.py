"""The weights of an ONNX model. Like `graph`, this imports onnx."""

from collections.abc import Iterable, Mapping

import numpy
import onnx

from trtcy.arrays.borrow import Array
from trtcy.builder import graph
from trtcy.builder.source import OnnxModel
from trtcy.values import TensorInfo


class OnnxWeights:
    """A model, decoded. `tensors` describes each initializer, by name."""

    def __init__(self, model: OnnxModel) -> None:
        model.require_unchanged()
        self.model = model
        self.proto = graph.decode(model.content.data, model.label)
        self.tensors = {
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
        self.load_side_files()
        wanted = set(names)
        initializers = (each for each in self.proto.graph.initializer if each.name in wanted)
        return {each.name: onnx.numpy_helper.to_array(each) for each in initializers}

    def replace(self, arrays: Mapping[str, Array]) -> None:
        """Give some initializers other values."""
        for each in self.proto.graph.initializer:
            if each.name in arrays:
                values = arrays[each.name].reshape(tuple(each.dims))
                each.CopyFrom(onnx.numpy_helper.from_array(values, each.name))

    def load_side_files(self) -> None:
        """Bring all the values into the message. onnx's own loader refuses a hub's links."""
        for tensor in graph.external_tensors(self.proto):
            location, offset, length = graph.external_extent(tensor, self.model.label)
            path = self.model.side_files[location]
            tensor.raw_data = numpy.fromfile(path, numpy.uint8, length, offset=offset).tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")

    def for_tensorrt(self) -> bytes:
        """As the builder saw it, so that the parser names its own weights alike."""
        ranks = {tensor.name: 0 for tensor in self.model.inputs}  # no weight depends on one
        return graph.for_tensorrt(self.proto, ranks, self.model.label)
