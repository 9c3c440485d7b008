"""Times a forward pass in float16 with new weights at every call, beside torch's ways and a refit.

Each network is prepared in a process of its own, and they are timed in turn. Fails unless the plain
encoder is 1.3 times as fast as torch's CUDA graph, the stock one is 4 times as fast as eager and no
slower than torch's graph, every result is right, and no compiled module holds a copy of its
weights.
"""

import argparse
import functools
import gc
import itertools
import math
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import onnx
import torch
from rich.console import Console
from rich.table import Table

import trtcy
from benchmarks import common, networks

NETWORKS = {
    "plain": networks.plain_encoder,
    "plain-fused": functools.partial(networks.plain_encoder, fused=True),
    "stock": networks.stock_encoder,
    "resnet": networks.resnet,
    "bert": networks.large_bert,
}
TARGETS = (("plain", "torch graph", 1.3), ("stock", "eager", 4.0), ("stock", "torch graph", 1.0))
CALLS, ROUNDS = 40, 9
SLACK_MIB = 64  # for the kernels, the context and the relay


def flatten_weights(module: torch.nn.Module) -> Callable[[], None]:
    """Move the parameters into one buffer, and return what changes them all, in one copy."""
    parameters = list(module.parameters())
    rooms = [each.numel() + -each.numel() % 128 for each in parameters]
    flat = parameters[0].new_zeros(sum(rooms))
    for each, room in zip(parameters, flat.split(rooms), strict=True):
        each.data = room[: each.numel()].view_as(each).copy_(each)
    versions = itertools.cycle([flat * (1 + 0.2 * torch.randn_like(flat)), flat.clone()])
    return lambda: flat.copy_(next(versions))


def torch_graph(call: Callable[[], Any]) -> Callable[[], Any]:
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    return lambda: (graph.replay(), result)[1]


def refitted(frozen: Any, inputs: dict[str, Any]) -> Callable[[], Any]:
    """A frozen module's graph in a refittable plan, and a refit before each call."""
    (baked,) = frozen._dispatcher.models.values()
    graph = onnx.load_from_string(baked.content.data)
    named = itertools.chain(frozen.named_parameters(), frozen.named_buffers())
    weights = {f"self.{name}": each.detach() for name, each in named}
    shapes = {name: each.shape for name, each in inputs.items()}
    model = trtcy.load(trtcy.build(graph, shapes=shapes, refit=True, verify=False))
    known = trtcy.Refitter(model.engine).weights
    if any(name.startswith("tmp_") for name in known):  # batch norms need the ONNX model
        model.refit(graph)
        known = trtcy.Refitter(model.engine).weights
    weights = {name: each for name, each in weights.items() if name in known}
    return lambda: (model.refit(weights, partial=True), model(**inputs))[1]


def measure(call: Callable[[], Any], update: Callable[[], None], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        update()
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e3


@torch.no_grad()
def prepare(name: str) -> tuple[dict[str, Callable[[], Any]], Callable[[], None], Any]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        module, inputs = NETWORKS[name]()
    module.half().eval()
    inputs = {key: x.half() if x.is_floating_point() else x for key, x in inputs.items()}
    update = flatten_weights(module)
    compiled = trtcy.torch.compile(module, kwargs=inputs)
    frozen = trtcy.torch.compile(module, kwargs=inputs, weights="frozen")
    eager = functools.partial(module, **inputs)
    contenders = {"eager": eager, "torch graph": torch_graph(eager)}
    with ThreadPoolExecutor(1) as pool:
        refit = pool.submit(refitted, frozen, inputs)
        inductor = functools.partial(torch.compile(module, mode="reduce-overhead"), **inputs)
        inductor()
        contenders |= {"reduce-overhead": inductor, "refit": refit.result()}
    contenders["trtcy"] = functools.partial(compiled, **inputs)
    return contenders, update, compiled


def find_wrong(contenders: dict[str, Callable[[], Any]], update: Callable[[], None]) -> dict:
    """The contenders that differ from eager, each with its error over the largest value."""
    wrong = {}
    for label, _ in itertools.product(contenders, range(3)):
        update()
        results = contenders[label](), contenders["eager"]()
        ours, theirs = (each if torch.is_tensor(each) else each[0] for each in results)
        if not (error := float((ours - theirs).abs().max() / theirs.abs().max())) < 3e-2:
            wrong[label] = error
    return wrong


@torch.no_grad()
def run(name: str, ready: Any, turn: Any) -> dict[str, Any]:
    try:
        contenders, update, compiled = prepare(name)
        wrong = find_wrong(contenders, update)
    finally:
        ready.wait()
    refit = contenders.pop("refit")
    contenders["update alone"] = lambda: None
    with turn:
        rounds = [
            {label: measure(call, update, CALLS) for label, call in contenders.items()}
            for _ in range(ROUNDS + 1)
        ][1:]
        facts = {label: statistics.median(each[label] for each in rounds) for label in contenders}
        facts["refit"] = statistics.median(measure(refit, update, 1) for _ in range(3))
        facts["weights"] = sum(each.nbytes for each in compiled.parameters()) / 2**20
        facts["scratch"] = compiled.report().device_bytes / 2**20
        gc.collect()
        free = torch.cuda.mem_get_info()[0]
        del compiled, contenders["trtcy"]
        gc.collect()
        facts["held"] = (torch.cuda.mem_get_info()[0] - free) / 2**20
    return facts | dict.fromkeys(wrong, math.nan) | {"wrong": wrong}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    names, context = parser.parse_args().only, multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(names), context) as pool:
        ready, turn = manager.Barrier(len(names)), manager.Lock()
        futures = {name: pool.submit(run, name, ready, turn) for name in names}
        results = {name: each.result() for name, each in futures.items() if not each.exception()}

    times = ("eager", "torch graph", "reduce-overhead", "refit", "trtcy", "update alone")
    sizes = ("weights", "scratch", "held")
    table = Table("network", *times, *(f"{each} MiB" for each in sizes))
    for name, row in results.items():
        rest = (f"{row[each]:.0f}" for each in sizes)
        table.add_row(name, *(f"{row[each]:.3f}" for each in times), *rest)
    print(f"{common.machine()}, torch {torch.__version__}")
    print(
        f"Milliseconds for an update and a call; median of {ROUNDS} interleaved rounds of {CALLS}"
    )
    Console(width=160).print(table)
    for future in futures.values():
        future.result()
    met = [row["held"] <= row["scratch"] + SLACK_MIB for row in results.values()]
    for name, row in results.items():
        for label, error in row["wrong"].items():
            print(f"{name}: {label} is wrong, by {error:.3f} of the largest value")
            met.append(False)
    for name, peer, target in TARGETS:
        if name in results:
            ratio = results[name][peer] / results[name]["trtcy"]
            print(f"{name}: {ratio:.2f} times as fast as {peer}; the target is {target}")
            met.append(ratio >= target)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
