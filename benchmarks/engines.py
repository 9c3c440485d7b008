"""Times seven full-size networks in float16: in torch, in TensorRT alone, and through trtcy.

They are prepared side by side, and then checked and timed one at a time. A missed target fails it.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import trtcy
from benchmarks import common, timing, zoo
from trtcy.comparison import Tolerance, measure

CALLS, TOLERANCE = 20, Tolerance(5e-2, None)
LEAST_OVER_TENSORRT = {"resnet50": 1.2, "vit_base_patch16_224": 1.1}
LEAST_OF_TORCH = {"frozen": 1.0, "live": 0.95}  # as geometric means
MOST_LIVE_TO_FROZEN = 1.1

Run = Callable[[], torch.Tensor]


def vision(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    return zoo.from_timm(name)[0], zoo.images(32)[0]


def language(name: str, *shape: int, **sizes: int) -> tuple[torch.nn.Module, torch.Tensor]:
    import transformers

    config = transformers.AutoConfig.for_model(name, use_cache=False, **sizes)
    return transformers.AutoModel.from_config(config), torch.randint(30_000, shape)


LLAMA = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 12}
NETWORKS = {
    **{
        name: functools.partial(vision, name)
        for name in ("resnet50", "convnext_tiny", "efficientnet_b0", "vit_base_patch16_224")
    },
    "bert": functools.partial(language, "bert", 16, 128),
    "gpt2": functools.partial(language, "gpt2", 8, 256),
    "llama": functools.partial(language, "llama", 8, 512, num_attention_heads=16, **LLAMA),
}


def network(name: str) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    """In float16, with an input, and its result in float32."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        module, x = NETWORKS[name]()
    module = zoo.FirstOutput(module).requires_grad_(False).eval()
    zoo.fill_zeros(module)  # a builder may drop a bias of zeros
    zoo.measure_statistics(module, [x])
    expected = module(x)
    return module.half(), x.half() if x.is_floating_point() else x, expected


def channels_last(module: torch.nn.Module, x: torch.Tensor) -> tuple[Any, torch.Tensor]:
    layout = {"memory_format": torch.channels_last} if x.ndim == 4 else {}
    return (module.to(**layout), x.contiguous(**layout)) if layout else (module, x)


def in_graph(run: Run) -> Run:
    for _ in range(3):
        run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = run()
    return lambda _keep=run: (graph.replay(), y)[1]


def torch_ways(module: torch.nn.Module, x: torch.Tensor) -> dict[str, Run]:
    module, x = channels_last(module, x)
    compiled = torch.compile(module, dynamic=False)
    return {"eager": lambda: module(x), "torch.compile": in_graph(lambda: compiled(x))}


def onnx_ways(module: torch.nn.Module, x: torch.Tensor) -> dict[str, Run]:
    from benchmarks import peers

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(module, (x,), path, verbose=False, external_data=False)
        alone = peers.Bindings(peers.build_as_given(path)).bare_launch(x)
        model = trtcy.load(path, cache=False, verify=False)
    return {"TensorRT alone": lambda: alone(x), "from ONNX": lambda: model(x)}


def module_ways(weights: Any, module: torch.nn.Module, x: torch.Tensor) -> dict[str, Run]:
    compiled = trtcy.torch.compile(module, (x,), weights=weights, cache=False, fallback=False)
    return {weights: lambda: compiled(x)}


WAYS = {
    "torch": torch_ways,
    "onnx": onnx_ways,
    "frozen": functools.partial(module_ways, "frozen"),
    "live": functools.partial(module_ways, "live"),
}


def try_ways(name: str, kind: str, ready: Any) -> dict[str, float]:
    """The milliseconds of a call in each way of a kind, once all the processes are `ready`."""
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    try:
        module, x, expected = network(name)
        start = time.perf_counter()
        ways = WAYS[kind](module, x)
        print(f"{name}, {kind}: ready after {time.perf_counter() - start:.0f} s", flush=True)
    finally:
        ready.wait()
    times = {}
    with timing.alone():
        for way, run in ways.items():
            difference = measure(
                way, run().float().cpu().numpy(), expected.cpu().numpy(), TOLERANCE
            )
            assert not difference.problem, f"{name}, {difference}"
            burst = functools.partial(timing.Contender(iter(tuple, None), run).burst, CALLS)
            times[way] = 1e3 * statistics.median([burst()[0] for _ in range(7)][2:])
    return times


def misses(table: dict[str, dict[str, float]]) -> list[str]:
    """Prints each ratio that has a target, and returns those that miss it."""
    figures = []  # each with whether it meets its target
    for name, row in table.items():
        if name in LEAST_OVER_TENSORRT and "from ONNX" in row:
            gain = row["TensorRT alone"] / row["from ONNX"]
            figures += [
                (f"{name}: {gain:.2f} times TensorRT alone", gain >= LEAST_OVER_TENSORRT[name])
            ]
        if {"live", "frozen"} <= row.keys():
            cost = row["live"] / row["frozen"]
            figures += [(f"{name}: live takes {cost:.2f} of frozen", cost <= MOST_LIVE_TO_FROZEN)]
    for way, least in LEAST_OF_TORCH.items():
        rows = [row for row in table.values() if {way, "torch.compile"} <= row.keys()]
        if rows:
            mean = statistics.geometric_mean(row["torch.compile"] / row[way] for row in rows)
            figures += [(f"{way}: {mean:.2f} of torch.compile's speed", mean >= least)]
    for text, is_met in figures:
        print(text + ": MISSES its target" * (not is_met))
    return [text for text, is_met in figures if not is_met]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default="", help="only such a 'network kind'")
    pattern = parser.parse_args().pattern
    tasks = [(name, kind) for name in NETWORKS for kind in WAYS]
    tasks = [each for each in tasks if re.search(pattern, " ".join(each))]
    table: dict[str, dict[str, float]] = {name: {} for name, _ in tasks}
    context, has_failed = multiprocessing.get_context("fork"), False
    with (
        context.Manager() as manager,
        concurrent.futures.ProcessPoolExecutor(len(tasks), context) as pool,
    ):
        ready = manager.Barrier(len(tasks))
        futures = [pool.submit(try_ways, *task, ready) for task in tasks]
        for (name, kind), future in zip(tasks, futures, strict=True):
            if error := future.exception():
                has_failed = True
                print(f"{name}, {kind}: {error!r}")
            else:
                table[name] |= future.result()
    print(f"{common.machine()}, torch {torch.__version__}; ms a call")
    for name, row in table.items():
        print(f"{name:22}", ", ".join(f"{way} {each:.2f}" for way, each in row.items()))
    return bool(misses(table)) or has_failed


if __name__ == "__main__":
    sys.exit(main())
