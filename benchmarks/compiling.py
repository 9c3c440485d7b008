"""Times `trtcy.torch.compile` on the stock encoder, with an empty cache and then a warm one.

Fails unless the second takes under a third of the time of the first.
"""

import gc
import sys
import tempfile
import time

import torch

import trtcy.torch
from benchmarks import common, networks


def measure(cache: str) -> float:
    """Seconds from a new module to its first result."""
    with torch.device("cuda"):
        module, inputs = networks.stock_encoder()
    module, x = module.half().eval(), inputs["src"].half()
    gc.collect()  # or an earlier module would share its kernels
    start = time.perf_counter()
    trtcy.torch.compile(module, (x,), cache=cache)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = measure(cache), measure(cache)
    print(f"{common.machine()}, torch {torch.__version__}")
    print(f"cold {cold:.1f} s, warm {warm:.1f} s")
    return 0 if warm < cold / 3 else 1


if __name__ == "__main__":
    sys.exit(main())
