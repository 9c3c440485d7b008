"""Takes public architectures through `load`, fp16 and `compile`, and compares each with torch.

Without a GPU, it shows only which of their exports build.
"""

import argparse
import collections
import concurrent.futures
import copy
import functools
import gc
import importlib
import multiprocessing
import os
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch

import trtcy
from benchmarks import timing
from trtcy.builder.source import OnnxModel
from trtcy.comparison import Tolerance, measure
from trtcy.driver._device import get_device
from trtcy.values import Workarounds

BATCHES = 3, 2, 3  # the first again, as a context may keep something of another shape
TOLERANCES = {"load": 2e-2, "fp16": 5e-2, "compile": 2e-2}  # of the largest value
ROUNDING_MARGIN = 3  # as another order of the same sums rounds otherwise
MOST_OF_PLAIN = 1.03  # for the noise of timing
PRECISIONS = {"load": None, "fp16": "fp16"}
SIDE, TOKENS, VOCABULARY = 224, 24, 100

TORCHVISION = """resnet18 resnet50 efficientnet_b1 mobilenet_v2 mobilenet_v3_small
    shufflenet_v2_x0_5 squeezenet1_1 mnasnet0_5 regnet_y_400mf densenet121 convnext_tiny swin_t
    lraspp_mobilenet_v3_large deeplabv3_mobilenet_v3_large"""
TIMM = """vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 levit_128s mobilevit_xxs
    poolformer_s12 ghostnet_050 repvgg_a0 resnest14d nf_regnet_b0 mixer_s32_224 pvt_v2_b0
    edgenext_xx_small convnextv2_atto tf_efficientnet_lite0 efficientnet_b0 resnext26ts"""
TRANSFORMERS = "bert roberta electra gpt2 llama qwen2 gemma gpt_neox deberta-v2 mpnet"

Built = tuple[torch.nn.Module, Callable[[int], tuple[torch.Tensor, ...]]]
Calls = list[tuple[Any, torch.Tensor, float]]  # inputs, torch's result, and its rounding error


def images(batch: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch, 3, SIDE, SIDE),)


def from_torchvision(name: str) -> Built:
    import torchvision

    backbone = {"weights_backbone": None} if "_mobilenet" in name else {}
    return torchvision.models.get_model(name, **backbone), images


def from_timm(name: str) -> Built:
    import timm

    return timm.create_model(name), images


def from_transformers(name: str) -> Built:
    import transformers

    def padded(batch: int) -> tuple[torch.Tensor, ...]:
        mask = (torch.arange(TOKENS) < torch.linspace(TOKENS, 5, batch)[:, None]).long()
        return torch.randint(3, VOCABULARY, (batch, TOKENS)) * mask, mask

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "use_cache": False}
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, **sizes, **tokens)
    return transformers.AutoModel.from_config(config), padded


def from_torchaudio(name: str) -> Built:
    from torchaudio import models

    create, shape = {
        "wav2letter": (functools.partial(models.Wav2Letter, input_type="mfcc"), (1, 200)),
        "conv_tasnet": (functools.partial(models.ConvTasNet, msk_num_stacks=1), (1, 4000)),
        "deepspeech": (functools.partial(models.DeepSpeech, 40, 128), (1, 50, 40)),
    }[name]
    return create(), lambda batch: (torch.randn(batch, *shape),)


ARCHITECTURES = {
    name: functools.partial(create, name)
    for create, names in [
        (from_torchvision, TORCHVISION),
        (from_timm, TIMM),
        (from_transformers, TRANSFORMERS),
        (from_torchaudio, "wav2letter conv_tasnet deepspeech"),
    ]
    for name in names.split()
}


class FirstOutput(torch.nn.Module):
    """Gives one tensor, whatever the architecture wraps it in."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        result = self.inner(x) if mask is None else self.inner(x, attention_mask=mask)
        return next(iter(result.values())) if isinstance(result, dict) else result


def prepare(name: str) -> Built:
    """Zero weights and unit statistics would hide faults, so neither is left."""
    torch.manual_seed(0)
    module, draw = ARCHITECTURES[name]()
    module = FirstOutput(module).requires_grad_(False).eval()
    fill_zeros(module)
    measure_statistics(module, draw(8))
    return module, draw


def fill_zeros(module: torch.nn.Module) -> None:
    for parameter in module.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.normal_(0, 0.1)


def measure_statistics(module: torch.nn.Module, inputs: Iterable[torch.Tensor]) -> None:
    """Give the batch norms of a module in eval mode the statistics of one call."""
    for norm in module.modules():
        if getattr(norm, "track_running_stats", False):
            norm.train().momentum = None  # which averages over the calls
    module(*inputs)
    module.eval()


def rounding_error(module: torch.nn.Module, inputs: Any, expected: torch.Tensor) -> float:
    """The share by which 10 bits in products, as in TF32 and float16, may move torch's result.

    Random weights magnify rounding, and some kernels cut the other bits off, which adds up.
    """

    def error(narrow: Callable[[torch.Tensor], torch.Tensor]) -> float:
        for layer in (narrowed := copy.deepcopy(module)).modules():
            is_dense = isinstance(layer, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d)
            if is_dense and getattr(layer, "groups", 1) == 1:
                layer.weight.copy_(narrow(layer.weight))
                layer.register_forward_pre_hook(lambda _, given: narrow(given[0]))
        return float((narrowed(*inputs) - expected).abs().max() / expected.abs().max())

    cut = error(lambda x: (x.view(torch.int32) & -(1 << 13)).view(torch.float32))
    return max(cut, ROUNDING_MARGIN * error(lambda x: x.half().float()))


def export(module: torch.nn.Module, example: Any, path: Path, dynamo: bool = True) -> None:
    """With today's exporter, or with the older one, from which most published files come."""
    shapes = {f"x{index}": {0: "batch"} for index in range(len(example))}
    axes = {"dynamic_shapes": [*shapes.values()]} if dynamo else {"dynamic_axes": shapes}
    torch.onnx.export(
        module, example, path, input_names=[*shapes], dynamo=dynamo, verbose=False, **axes
    )


def judge(route: str, run: Callable[..., Any], calls: Calls) -> str:
    for inputs, expected, rounding in calls:
        result = run(*(each.cuda() for each in inputs)).cpu().numpy()
        tolerance = Tolerance(max(TOLERANCES[route], rounding), None)
        difference = measure("", result, expected.numpy(), tolerance)
        if difference.problem:
            return f"wrong: at batch {len(expected)}, {difference.problem}"
    return "right"


def try_route(route: str, start: Callable[[bool], Any], calls: Calls) -> str:
    """A repair, a refusal or a split counts against the check if the engine was right before."""
    began = time.perf_counter()
    try:
        verdict, report = judge(route, model := start(True), calls), model.report()
    except trtcy.MismatchError as error:
        verdict = f"refused: {error}"
    except trtcy.Error as error:
        return f"refused: {error}"
    else:
        parts = trtcy.torch.parts(model) if route == "compile" else model.parts
        if route != "compile":  # or TensorRT would go on compiling kernels for it
            model.close()
        reasons = "; ".join(dict.fromkeys(part.reason for part in parts if part.reason))
        if verdict == "right" and reasons:
            verdict = f"split: {reasons}"
            if "wrongly" not in reasons:
                return verdict
        elif verdict != "right" or not report.repairs:
            return verdict + ": unchecked" * report.unchecked
        else:
            seconds = time.perf_counter() - began
            verdict = f"repaired: in {seconds:.0f} s, with {report.builds} builds"
    unchecked = judge(route, start(False), calls)
    return f"false alarm: {verdict}" if unchecked == "right" else f"{verdict}; was {unchecked}"


def try_routes(name: str) -> dict[str, str]:
    """Each route's verdict, with its reason after a colon."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    module, draw = prepare(name)
    calls = [(x, y := module(*x), rounding_error(module, x, y)) for x in map(draw, BATCHES)]
    is_from_hub = ARCHITECTURES[name].func in (from_timm, from_transformers)
    try:
        on_gpu = bool(get_device("cuda"))
    except trtcy.CudaError:
        on_gpu = False
    with tempfile.TemporaryDirectory() as folder:
        export(module, calls[0][0], path := Path(folder, "model.onnx"), dynamo=is_from_hub)

        def start(route: str, verify: bool) -> Any:
            if route == "compile":
                return trtcy.torch.compile(module.cuda(), cache=folder, verify=verify)
            return trtcy.load(path, precision=PRECISIONS[route], cache=folder, verify=verify)

        if not on_gpu:
            return {route: try_build(path, precision) for route, precision in PRECISIONS.items()}
        verdicts = {at: try_route(at, functools.partial(start, at), calls) for at in TOLERANCES}
        if verdicts["fp16"] == "right" and draw is images and has_faster_form(path):
            verdicts["speed"] = judge_speed(start("fp16", False), calls[0][0][0])
        return verdicts


def has_faster_form(path: Path) -> bool:
    def operators(optimize: bool) -> list[str]:
        legalized = (
            OnnxModel.open(path).decode().legalize({}, "fp16", Workarounds(optimize=optimize))
        )
        return [node.op_type for node in onnx.load_from_string(legalized.data).graph.node]

    return operators(True) != operators(False)


def judge_speed(model: trtcy.Model, x: torch.Tensor) -> str:
    """Beside the graph as it was given. The best of many rounds is free of the other workers."""
    options, on_gpu = model._options, x.cuda()
    plain = trtcy.Model(
        model._source, replace(options, build=replace(options.build, optimize=False))
    )
    times: dict[trtcy.Model, list[float]] = {model: [], plain: []}
    with model, plain:
        for each in times:
            each(x.numpy())
            each._caller.executor.compile_for([x.numpy()])
        for each in [*times] * 8:
            times[each].append(timing.on_gpu(functools.partial(each, on_gpu), 1, rounds=40))
    ours, theirs = map(min, times.values())
    kind = "slower" if ours > MOST_OF_PLAIN * theirs else "no slower"
    return f"{kind}: {ours:.3f} ms, and {theirs:.3f} without the faster forms"


def try_build(path: Path, precision: Any) -> str:
    try:
        trtcy.build(path, dims={"batch": (1, 3, 4)}, precision=precision)
    except trtcy.Error as error:
        return f"refused: {error}"
    return "built"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the models with such a name")
    pattern = parser.parse_args().pattern
    names = [name for name in ARCHITECTURES if re.search(pattern, name)]
    for package in "onnxscript", "timm", "torchaudio", "torchvision", "transformers":
        importlib.import_module(package)  # once, for all the workers; none of them starts CUDA
    gc.freeze()
    totals: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(len(os.sched_getaffinity(0)), context) as pool:
        futures = {pool.submit(try_routes, name): name for name in names}
        for future in concurrent.futures.as_completed(futures):
            name, verdicts = futures[future], future.result()
            for route, verdict in verdicts.items():
                totals[route][verdict.partition(":")[0]] += 1
                print(f"{name:34} {route:8} {verdict}", flush=True)
    for route, counts in totals.items():
        print(f"{route:8}", ", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return any(counts.keys() & {"wrong", "false alarm", "slower"} for counts in totals.values())


if __name__ == "__main__":
    sys.exit(main())
