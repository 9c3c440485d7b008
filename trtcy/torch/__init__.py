"""torch modules that run on TensorRT and read their weights in place.

>>> teacher = trtcy.torch.compile(ema)
"""

from trtcy.torch.module import CompiledMethod, CompiledModule, Report, compile

__all__ = ["CompiledMethod", "CompiledModule", "Report", "compile"]
