from typing import final

from trtcy.model._call import Executor
from trtcy.model.factory import EngineFactory
from trtcy.model.verifier import Verifier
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
        verifier: Verifier | None,
        kernels: str | None,
        is_probe: bool = False,
    ) -> None: ...
    @property
    def handle(self) -> EngineHandle: ...
    @property
    def factory(self) -> EngineFactory: ...
    @property
    def verifier(self) -> Verifier | None: ...
    @property
    def kernels(self) -> str | None: ...
    @property
    def table_sizes(self) -> list[int]: ...
    @property
    def in_place(self) -> dict[str, str]: ...
    def probe(self, kernels: str) -> GpuExecutor: ...
