"""Measures a call's host time as tensors and shapes grow in number, and with the cache defeated.

Fails unless the time is linear in the tensors and flat in the shapes, the graphs stay within their
share of memory, and a workload that defeats their cache costs at most 5% more than plain enqueues.
"""

import functools
import itertools
import random
import sys
from collections.abc import Iterator

import numpy
import psutil
import torch
from cuda.bindings import driver
from onnx import helper

import trtcy
from benchmarks import common, timing
from benchmarks.timing import Call, Contender, Inputs
from tests import models

TENSORS, SHAPES = (1, 10, 100, 1000), (1, 10, 100, 1000, 10_000)
LINEAR, FLAT, DEFEATED = 1.5, 2.0, 1.05  # the most for each ratio that is printed
GRAPH_SHARE = 1 / 64  # of the GPU's memory


def one_node(
    operator: str, inputs: int, shape: list, result: list, label: str = "node", **options: int
) -> trtcy.Plan:
    names = [f"x{index}" for index in range(inputs)]
    model = models.graph([(operator, *names, "y")], dict.fromkeys(names, shape), {"y": result})
    model.graph.node[0].name = label
    model.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in options.items())
    return trtcy.build(model, dims={"n": (1, 64, max(SHAPES))} if "n" in shape else None)


def by_tensors() -> bool:
    contenders = {}
    for count in TENSORS:
        model = trtcy.load(one_node("Concat", count, [64], [64 * count], axis=0))
        inputs = tuple(torch.randn(count, 64, device="cuda"))
        contenders[count] = Contender(itertools.repeat(inputs), model)
    rows = timing.race(contenders, lambda xs, y: assert_equal(y, torch.cat(xs)), 30, 21)
    for count, row in rows.items():
        print(f"{count} inputs: {row.host:.1f} µs on the host")
    *_, middle, last = (
        (rows[more].host - rows[fewer].host) / (more - fewer)
        for fewer, more in itertools.pairwise(TENSORS)
    )
    print(f"A further input costs {last:.3f} µs, {last / middle:.2f} of what it does below 100")
    return last / middle <= LINEAR


def by_shapes() -> bool:
    x = torch.randn(max(SHAPES), device="cuda")
    contenders, draw, bounded = {}, random.Random(0), True
    for count in SHAPES:
        inputs = [(x[:length],) for length in draw.sample(range(1, len(x) + 1), count)]
        plan = one_node("Neg", 1, ["n"], ["n"], label=str(count))  # so that none shares kernels
        model, before = trtcy.load(plan), memory_in_use()
        for given in inputs:
            for _ in range(8):
                model(*given)
        (host, device), report = memory_in_use() - before, model.report()
        print(
            f"{count} shapes: {report.graphs} graphs, {host >> 20} MiB on the host and "
            f"{device >> 20} on the device, beside {report.device_bytes >> 10} KiB of scratch"
        )
        bounded &= device <= torch.cuda.mem_get_info()[1] * GRAPH_SHARE
        contenders[count] = Contender(itertools.cycle(draw.sample(inputs, count)), model)
        launch = bare_launches(inputs)
        contenders[count, "bare"] = Contender(itertools.cycle(draw.sample(inputs, count)), launch)
    rows = timing.race(contenders, lambda xs, y: assert_equal(y, -xs[0]), 600, 21)
    for count in SHAPES:
        ours, bare = rows[count].host, rows[count, "bare"].host
        print(f"{count} shapes: {ours:.1f} µs on the host, and {bare:.1f} for a bare launch")
    ratio = max(rows[count].host for count in SHAPES) / rows[1].host
    print(f"The slowest takes {ratio:.2f} of the time of one shape")
    return bounded and ratio <= FLAT


def bare_launches(inputs: list[Inputs]) -> Call:
    """A graph of torch's own kernel for each input, which shows the driver's part."""
    stream, graphs = driver.CUstream(torch.cuda.current_stream().cuda_stream), {}
    room = torch.zeros(max(SHAPES), device="cuda").neg()  # which loads the kernel
    for (x,) in inputs:
        y = room[: len(x)]
        graphs[id(x)] = common.capture(stream, functools.partial(torch.neg, x, out=y)), y

    def launch(x: torch.Tensor) -> torch.Tensor:
        graph, y = graphs[id(x)]
        driver.cuGraphLaunch(graph, stream)
        return y

    for given in inputs:
        launch(*given)
    return launch


def defeated() -> bool:
    """Each address comes just often enough to be captured, and never again. The tensors are too
    large for a relay."""
    batch, calls, rounds = 8448, 900, 21
    plan, size = common.small_plan(batch), batch * common.WIDTH
    room = torch.randn(size + 64 * calls * 2 * rounds, device="cuda")

    def twice_each() -> Iterator[Inputs]:
        for offset in itertools.count(0, 64):
            yield from [(room[offset : offset + size].view(batch, -1),)] * 2

    def verify(given: Inputs, y: torch.Tensor) -> None:
        common.check(given[0].cpu().numpy(), y.cpu().numpy())

    loaded = {graphs: trtcy.load(plan, graphs=graphs) for graphs in (True, False)}
    contenders = {graphs: Contender(twice_each(), model) for graphs, model in loaded.items()}
    rows, report = timing.race(contenders, verify, calls, rounds), loaded[True].report()
    ratio = rows[True].total / rows[False].total
    print(
        f"Defeated: {rows[True].total:.1f} µs against {rows[False].total:.1f} for plain enqueues, "
        f"{ratio:.3f} of the time, with {report.captures} captures in {report.calls} calls"
    )
    return ratio <= DEFEATED


def assert_equal(result: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def memory_in_use() -> numpy.ndarray:
    free, total = torch.cuda.mem_get_info()
    return numpy.array([psutil.Process().memory_info().rss, total - free])


def main() -> int:
    print(common.machine())
    torch.cuda.set_stream(torch.cuda.Stream())
    return 0 if all([defeated(), by_shapes(), by_tensors()]) else 1


if __name__ == "__main__":
    sys.exit(main())
