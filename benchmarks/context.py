"""Times a context's setters beside those of NVIDIA's bindings.

Fails if setting a shape or a raw address costs more than theirs.
"""

import statistics
import sys
import timeit

import torch
from rich.console import Console
from rich.table import Table

import trtcy
from benchmarks import common, peers

PAIRS, ROUNDS = 5000, 21
# Two values take turns, so that neither side can skip a repeat. Ours, then theirs:
SHAPE = "context.set_input_shape('x', (4, 64)); context.set_input_shape('x', (8, 64))"
ADDRESS = "context.set_tensor_address('x', first); context.set_tensor_address('x', second)"
TENSOR = "context.set_tensor_address('x', a{0}); context.set_tensor_address('x', b{0})"
TARGETS = {"a shape": (SHAPE, SHAPE), "a raw address": (ADDRESS, ADDRESS)}
CASES = TARGETS | {"a torch tensor": (TENSOR.format(""), TENSOR.format(".data_ptr()"))}


def main() -> int:
    engine = peers.load_engine(plan := common.small_plan())
    contexts = trtcy.Engine(plan).create_context(), engine.create_execution_context()
    a, b = (torch.zeros(common.BATCH, common.WIDTH, device="cuda") for _ in range(2))
    names = {"a": a, "b": b, "first": a.data_ptr(), "second": b.data_ptr()}
    table, missed = Table("setting", "trtcy µs", "NVIDIA's bindings µs"), False
    for case, statements in CASES.items():
        timers = [
            timeit.Timer(statement, globals=names | {"context": context})
            for statement, context in zip(statements, contexts, strict=True)
        ]
        rounds = [
            [timer.timeit(PAIRS) / PAIRS / 2 * 1e6 for timer in timers] for _ in range(ROUNDS)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        table.add_row(case, f"{ours:.2f}", f"{theirs:.2f}")
        missed |= case in TARGETS and ours > theirs
    for context in contexts:
        assert tuple(context.get_tensor_shape("y")) == (8, 64)
        assert context.get_tensor_address("x") == b.data_ptr()
    print(f"{common.machine()}\nMedian of {ROUNDS} interleaved rounds of {2 * PAIRS} calls")
    Console().print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
