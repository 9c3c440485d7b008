"""Times the whole training step of each example, with trtcy and without. It has no target."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks import common

EXAMPLES = Path(__file__).parents[1] / "examples"


def main() -> int:
    print(common.machine())
    for name in "distill.py", "actor.py":
        for label, eager in ("torch", "1"), ("trtcy", "0"):
            print(f"{name} with {label}:", flush=True)
            environment = os.environ | {"TRTCY_EAGER": eager}
            subprocess.run([sys.executable, EXAMPLES / name], env=environment, check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
