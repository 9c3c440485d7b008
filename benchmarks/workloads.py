"""The workloads of `benchmarks.call`. Each gives a row for every contender, and its targets."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch

import trtcy
from benchmarks import common, floors, networks, peers, timing
from benchmarks.peers import Bindings, Kernels
from benchmarks.timing import Call, Contender, Inputs, Row

OURS, PLAIN, GRAPHS = "trtcy", "NVIDIA's bindings", "their graph mode"
ENQUEUE, LAUNCH, COPIES = "bare enqueue", "bare graph launch", "bare launch with two copies"
EAGER = {"dynamic_shapes_kernel_specialization_strategy": Kernels.EAGER}


@dataclass(frozen=True)
class Target:
    """`value` should be at least `least`, or at most `most`."""

    name: str
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        return self.value <= self.most if self.least is None else self.value >= self.least


@dataclass(frozen=True)
class Outcome:
    title: str
    rows: dict[str, Row]
    targets: list[Target]


def speed_up(rows: dict[str, Row], peer: str, least: float) -> Target:
    return Target(f"times as fast as {peer}", rows[peer].total / rows[OURS].total, least=least)


def near_floor(rows: dict[str, Row], floor: str, most: float) -> Target:
    return Target(f"of the time of a {floor}", rows[OURS].total / rows[floor].total, most=most)


def assert_close(result: torch.Tensor, expected: torch.Tensor) -> None:
    atol = 2e-2 * float(expected.abs().max())
    torch.testing.assert_close(result, expected, rtol=0, atol=atol)


def repeating(calls: dict[str, Call], x: Any) -> dict[str, Contender]:
    return {name: Contender(itertools.repeat((x,)), call) for name, call in calls.items()}


def every_way(plan: trtcy.Plan, module: Any, x: torch.Tensor, allocate: Call) -> dict[str, Call]:
    return {
        OURS: trtcy.load(plan),
        PLAIN: Bindings(plan).on_tensors(allocate),
        GRAPHS: Bindings.in_graph_mode(plan).on_tensors(allocate),
        "Polygraphy": peers.polygraphy(plan),
        "torch eager": module,
        "torch.compile": peers.torch_compile(module),
        "torch's CUDA graph": peers.torch_graph(module, x),
    }


def bare_ways(plan: trtcy.Plan, x: torch.Tensor, first: Bindings) -> dict[str, Call]:
    """On the engine of `first`, whose kernels are `EAGER`."""
    return {ENQUEUE: first.bare_enqueue(x), LAUNCH: Bindings(plan, first, **EAGER).bare_launch(x)}


def small(with_peers: bool = True) -> Iterator[Outcome]:
    calls, rounds = 300, 11
    with ThreadPoolExecutor() as pool:  # each waits for a compiler in another process
        compiled = pool.submit(floors.launches)
        plan = common.small_plan()
        compiled.result()
    x = torch.randn(common.BATCH, common.WIDTH, device="cuda")

    def verify(given: Inputs, y: Any) -> None:
        common.check(*(torch.as_tensor(each).cpu().numpy() for each in (*given, y)))

    if with_peers:
        ways = every_way(plan, networks.small().cuda(), x, torch.empty_like)
    else:
        ways = {OURS: trtcy.load(plan)}
    first = Bindings(plan, **EAGER)
    rows = timing.race(repeating(ways | bare_ways(plan, x, first), x), verify, calls, rounds)
    yield Outcome("Small model, torch in, new tensor out", rows, [near_floor(rows, LAUNCH, 1.1)])

    def keeping(call: Call) -> Call:
        results = []

        def keep(x: torch.Tensor) -> torch.Tensor:
            results.append(y := call(x))
            return y

        return keep

    count = calls * 2 * (rounds + timing.WARM_UP_ROUNDS)
    supply = torch.randn(count, *x.shape, device="cuda").unbind()
    scattered = [(each,) for each in supply]
    contenders = {name: Contender(scattered, keeping(call)) for name, call in ways.items()}
    floor = Bindings(plan, first, **EAGER).bare_launch_with_copies(supply)
    rows = timing.race(contenders | {COPIES: Contender(scattered, floor)}, verify, calls, rounds)
    targets = [near_floor(rows, COPIES, 1.15)]
    yield Outcome("Small model, new addresses, results kept", rows, targets)
    if not with_peers:
        return

    array = x.cpu().numpy()
    ways = {
        OURS: ways[OURS],
        PLAIN: Bindings(plan).on_arrays(array),
        GRAPHS: Bindings.in_graph_mode(plan).on_arrays(array),
        "Polygraphy": peers.polygraphy(plan, on_host=True),
    }
    rows = timing.race(repeating(ways, array), verify, calls, rounds)
    yield Outcome("Small model, NumPy in and out", rows, [speed_up(rows, PLAIN, 2.5)])


def resnet() -> Iterator[Outcome]:
    module, source = networks.resnet50()
    module.cuda()

    def allocate(x: torch.Tensor) -> torch.Tensor:
        return x.new_empty((len(x), 1000))

    def verify(given: Inputs, y: torch.Tensor) -> None:
        assert_close(y, module(*given))

    def race(batch: int, calls: int) -> tuple[trtcy.Plan, torch.Tensor, dict[str, Row]]:
        x = torch.randn(batch, 3, 224, 224, device="cuda", dtype=torch.float16)
        plan = trtcy.build(source, shapes={"x": x.shape})
        ways = every_way(plan, module, x, allocate) | bare_ways(plan, x, Bindings(plan, **EAGER))
        return plan, x, timing.race(repeating(ways, x), verify, calls, 11)

    plan, x, rows = race(1, 30)
    yield Outcome("ResNet-50, float16, batch 1", rows, [near_floor(rows, LAUNCH, 1.03)])

    model, first, theirs = trtcy.load(plan), Bindings(plan), []
    streams = [torch.cuda.Stream() for _ in range(4)]
    for stream in streams:
        with torch.cuda.stream(stream):
            theirs.append(Bindings(plan, first).on_tensors(allocate))
    torch.cuda.synchronize()
    inputs, alone = itertools.repeat((x,)), "trtcy, one thread"
    contenders = {
        OURS: Contender(inputs, *[model] * 4, streams=streams),
        alone: Contender(inputs, model, streams=streams[:1]),
        PLAIN: Contender(inputs, *theirs, streams=streams),
    }
    rows = timing.race(contenders, verify, 90, 11)
    yield Outcome("ResNet-50, batch 1, four threads", rows, [speed_up(rows, alone, 2.5)])

    *_, rows = race(64, 9)
    yield Outcome("ResNet-50, float16, batch 64", rows, [speed_up(rows, ENQUEUE, 1)])


def sentences(folder: Path | None) -> Iterator[Outcome]:
    """Batches of 1 to 16 sentences whose lengths are log-normal around 18 tokens, each padded to
    its longest."""
    import onnxruntime

    from examples import minilm

    count, random = 600, numpy.random.default_rng(0)
    path = minilm.fetch(folder, "onnx/model.onnx")
    plan, reference = trtcy.build(path, dims=minilm.DIMS), onnxruntime.InferenceSession(path)
    requests = []
    for batch in random.integers(1, 17, count):
        lengths = random.lognormal(2.9, 0.5, (batch, 1)).clip(3, 256).astype(int)
        mask = (numpy.arange(lengths.max()) < lengths).astype("int64")
        arrays = random.integers(1000, 30_000, mask.shape) * mask, mask, 0 * mask
        requests.append(tuple(torch.from_numpy(each).cuda() for each in arrays))

    def allocate(ids: torch.Tensor) -> torch.Tensor:
        return torch.empty((*ids.shape, 384), device="cuda")

    def verify(given: Inputs, y: torch.Tensor) -> None:
        pairs = zip(reference.get_inputs(), given, strict=True)
        (expected,) = reference.run(None, {port.name: x.cpu().numpy() for port, x in pairs})
        assert_close(y.cpu(), torch.from_numpy(expected))

    generic = {"dynamic_shapes_kernel_specialization_strategy": Kernels.NONE}
    ways = {
        OURS: trtcy.load(plan),
        PLAIN: Bindings(plan).on_tensors(allocate),
        GRAPHS: Bindings.in_graph_mode(plan).on_tensors(allocate),
        "the bindings, generic kernels": Bindings(plan, **generic).on_tensors(allocate),
    }
    contenders = {name: Contender(itertools.cycle(requests), call) for name, call in ways.items()}
    timing.check(contenders, verify)
    waits = {name: [] for name in ways}
    for turn in range(count):
        names = list(ways)
        for name in names[turn % len(ways) :] + names[: turn % len(ways)]:
            waits[name] += contenders[name].latencies(1)
    rows = {name: timing.summarize([(numpy.mean(at),) * 2], at) for name, at in waits.items()}
    shapes = len({ids.shape for ids, *_ in requests})
    tail = Target(f"of the 99th percentile of {PLAIN}", rows[OURS].p99 / rows[PLAIN].p99, most=1)
    yield Outcome(f"MiniLM, {count} requests of {shapes} shapes, warming", rows, [tail])

    rows = timing.race(contenders, verify, count // 4, 6, warm_up=6)
    yield Outcome("MiniLM, those requests, warm", rows, [speed_up(rows, PLAIN, 1.5)])


def live() -> Iterator[Outcome]:
    module = networks.tower(150).cuda()
    x = torch.randn(common.BATCH, common.WIDTH, device="cuda")
    ways = {
        OURS: trtcy.torch.compile(module, (x,)),
        "torch eager": module,
        "torch's CUDA graph": peers.torch_graph(module, x),
    }

    def verify(given: Inputs, y: torch.Tensor) -> None:
        assert_close(y, module(*given))

    rows = timing.race(repeating(ways, x), verify, 30, 11)
    target = Target("µs on the host", rows[OURS].host, most=35)
    yield Outcome("A compiled module with 300 live parameters", rows, [target])
