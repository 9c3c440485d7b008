from typing import final

from trtcy.model._runner import Counters, Runner
from trtcy.runtime._core import Core
from trtcy.runtime.protocols import Profiler
from trtcy.values import TensorInfo

@final
class GpuRunner(Runner):
    def __init__(
        self,
        core: Core,
        inputs: tuple[TensorInfo, ...],
        outputs: tuple[TensorInfo, ...],
        counters: Counters,
        graphs: bool,
        profiler: Profiler | None,
    ) -> None: ...
    @property
    def core(self) -> Core: ...
