from typing import Any

import numpy

from trtcy.arrays._device_data import DeviceTensorData
from trtcy.values import Shape

def adopt(source: object, name: str) -> Any: ...
def host_copy(source: object, name: str) -> numpy.ndarray[Any, Any]: ...
def copy_of(address: int, shape: Shape, dtype: Any, ordinal: int, on: int) -> DeviceTensorData: ...
