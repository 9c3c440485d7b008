"""Times `model(...)` beside its peers and floors: in one process, interleaved, on the same plans.

Fails if a result is wrong or a target is missed.
"""

import argparse
import dataclasses
import functools
import importlib.metadata
import json
import sys
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

from benchmarks import common, workloads

PEERS = ("torch", "polygraphy", "tensorrt-rtx-cu12-bindings")
COLUMNS = ("µs", "total", "range", "on the host", "latency", "99th percentile", "total / trtcy's")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, help="a local copy of MiniLM")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=("small", "resnet", "live", "minilm"))
    choice.add_argument(
        "--floors", action="store_true", help="only the small model and its floors, without peers"
    )
    parser.add_argument("--json", type=Path, help="where to write the results")
    options = parser.parse_args()

    runs = {
        "small": workloads.small,
        "resnet": workloads.resnet,
        "live": workloads.live,
        "minilm": functools.partial(workloads.sentences, options.folder),
    }
    if options.floors:
        runs, versions = {"small": functools.partial(workloads.small, with_peers=False)}, {}
    else:
        versions = {name: importlib.metadata.version(name) for name in PEERS}
    report = {"machine": common.machine(), "versions": versions, "workloads": []}
    print(report["machine"], *(f"{name} {version}" for name, version in versions.items()), sep="\n")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())
    met = True
    for outcome in (each for name in options.only or runs for each in runs[name]()):
        table = Table(*COLUMNS, title=outcome.title)
        for name, row in outcome.rows.items():
            total, fastest, slowest, *rest = (f"{each:.1f}" for each in dataclasses.astuple(row))
            ratio = row.total / outcome.rows[workloads.OURS].total
            table.add_row(name, total, f"{fastest} to {slowest}", *rest, f"{ratio:.2f}")
        Console(width=130).print(table)
        for target in outcome.targets:
            verdict = "meets" if target.met else "MISSES"
            print(f"{target.value:.3f} {target.name}: {verdict} {target.least or target.most}")
            met &= target.met
        report["workloads"].append(dataclasses.asdict(outcome))
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
