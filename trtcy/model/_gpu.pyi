from typing import final

from trtcy.model._call import Executor
from trtcy.model.factory import EngineFactory
from trtcy.runtime._handle import EngineHandle
from trtcy.runtime.protocols import Profiler
from trtcy.values import TensorInfo

@final
class GpuExecutor(Executor):
    def __init__(
        self,
        engine: EngineHandle,
        inputs: tuple[TensorInfo, ...],
        outputs: tuple[TensorInfo, ...],
        factory: EngineFactory,
        profiler: Profiler | None,
    ) -> None: ...
