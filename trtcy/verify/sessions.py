"""Opens a model in ONNX Runtime."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from trtcy.arrays.borrow import Array
from trtcy.builder.source import OnnxModel

if TYPE_CHECKING:
    import onnx

Edit = Callable[["onnx.ModelProto"], "onnx.ModelProto"]


def session_options() -> Any:
    """ONNX Runtime's defaults, without its log and its telemetry."""
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # too late if it was imported before trtcy
        onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors come as exceptions too
    return options


def open_session(
    model: OnnxModel,
    arrays: Mapping[str, Array],
    options: Any,
    edit: Edit | None = None,
    part: "onnx.ModelProto | None" = None,
) -> Any:
    """A session on the CPU, with `arrays` in the place of those weights, and after any `edit`.

    With a `part` that was cut from the model, which it uses up, the session is of that alone.
    """
    import onnxruntime

    source = model.content.data
    if arrays or model.external_files or edit or part:
        # Given a path, it would map the external data, and so follow every later change to it.
        graph = model.decode(part)
        buffers = graph.load_into_buffers(arrays)
        options.add_external_initializers_from_files_in_memory(
            list(buffers), list(buffers.values()), list(map(len, buffers.values()))
        )
        source = (edit(graph.proto) if edit else graph.proto).SerializeToString()
    # These two make sound models fail. One takes the Pad of a filter for that of the input, and
    # the other moves a Resize to a layout in which it has no cubic mode.
    faulty = ["Pad_Fusion"]
    if "Resize" in model.operators and b"cubic" in source:
        faulty.append("TransposeOptimizer_CPUExecutionProvider")
    session = onnxruntime.InferenceSession(
        source, options, providers=["CPUExecutionProvider"], disabled_optimizers=faulty
    )
    session.disable_fallback()  # which would make a new session from the freed buffers
    return session
