from collections.abc import Iterable
from typing import Any, NoReturn, SupportsIndex, final

import numpy
from numpy.typing import DTypeLike

from trtcy.arrays._view import OwnArray
from trtcy.values import Shape

@final
class DeviceStorage: ...

@final
class DeviceTensorData(OwnArray):
    @staticmethod
    def empty(
        shape: SupportsIndex | Iterable[SupportsIndex],
        dtype: DTypeLike = "uint8",
        *,
        device: str = "cuda",
    ) -> DeviceTensorData: ...
    @property
    def device(self) -> str: ...
    def to_numpy(self) -> numpy.ndarray[Any, Any]: ...
    def synchronize(self) -> None: ...
    def close(self) -> None: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn: ...
    def _viewed_as(self, shape: Shape, dtype: DTypeLike) -> DeviceTensorData: ...
