"""Times transformers' `generate` on a Llama of 135M random weights, in float16.

Fails unless a step takes the GPU at most 1.15 of a bare replay, and `generate` is 6 times as fast
as it is in eager torch.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import transformers

import trtcy.torch
from benchmarks import common, timing
from trtcy.torch.dispatch import Dispatcher

PROMPT, NEW_TOKENS, STEPS = 384, 128, 20
MOST_OF_REPLAY, LEAST_SPEEDUP = 1.15, 6


def llama() -> Any:
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(
        vocab_size=49152, tie_word_embeddings=True, eos_token_id=None, **sizes, **heads
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(config).half().eval()


def generator(model: Any, prompts: torch.Tensor, **settings: Any) -> Callable[[], torch.Tensor]:
    """With a compiled step, if there are `settings` for it."""
    options = {"attention_mask": torch.ones_like(prompts), "max_new_tokens": NEW_TOKENS}
    if settings:
        config = transformers.CompileConfig(dynamic=False, **settings)
        options |= {"cache_implementation": "static", "compile_config": config}
    return functools.partial(model.generate, prompts, do_sample=False, **options)


def check(model: Any, tokens: torch.Tensor) -> None:
    """Each new token must be eager's choice, or all but tie with it."""
    logits = model(tokens, use_cache=False).logits[:, PROMPT - 1 : -1].float()
    shortfall = logits.amax(-1) - logits.gather(-1, tokens[:, PROMPT:, None])[..., 0]
    assert shortfall.max() < 0.02 * logits.abs().max(), f"a token is {shortfall.max()} behind"


def last_step(model: Any, generate: Callable[[], object]) -> tuple[Callable[[], object], ...]:
    """Dynamo's call of a `generate`'s last step, and a bare graph of that step's engine."""
    compiled = mock.Mock(wraps=(original := model._compiled_call))
    engine = mock.patch.object(
        Dispatcher, "__call__", autospec=True, side_effect=Dispatcher.__call__
    )
    with mock.patch.object(model, "_compiled_call", compiled), engine as called:
        generate()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        Dispatcher.__call__(*called.call_args.args)
    arguments = compiled.call_args.kwargs
    for layer in arguments["past_key_values"].layers:  # so that the steps stay inside the cache
        layer.cumulative_length.zero_()
    return functools.partial(original, **arguments), graph.replay


def per_token(generate: Callable[[], torch.Tensor], rounds: int) -> float:
    """The milliseconds of the best round, with the prompt's pass."""
    times = common.interleave({"": lambda: generate().cpu()}, rounds)[""]
    return 1e3 * min(times) / NEW_TOKENS


def meets_targets(batch: int, with_inductor: bool) -> bool:
    prompts = torch.randint(49152, (batch, PROMPT), device="cuda")
    model, backend, start = llama(), trtcy.torch.Backend(), time.perf_counter()
    ways = {"trtcy": generator(model, prompts, backend=backend)}
    check(model, ways["trtcy"]())
    print(f"Batch {batch}: the first result after {time.perf_counter() - start:.0f} s")
    step, replay = last_step(model, ways["trtcy"])
    if with_inductor:
        ways["torch.compile"] = generator(llama(), prompts, mode="reduce-overhead")
        check(model, ways["torch.compile"]())
    (eager := generator(model, prompts))()  # cuDNN makes a plan for each length
    with timing.alone():
        ours, bare = (timing.on_gpu(each, STEPS) for each in (step, replay))
        times = {name: per_token(way, 3) for name, way in ways.items()}
        times["eager"] = per_token(eager, 1)
    print(f"  a step takes the GPU {ours:.2f} ms, {ours / bare:.2f} of a bare replay")
    for name, each in times.items():
        print(f"  {name}: {each:.2f} ms a token, {times['eager'] / each:.1f} times eager's speed")
    print(f"  {backend.report()}")
    return ours <= MOST_OF_REPLAY * bare and times["eager"] >= LEAST_SPEEDUP * times["trtcy"]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("batches", nargs="*", type=int, default=[1, 16])
    parser.add_argument("--without-inductor", action="store_true", help="which is slow to compile")
    options = parser.parse_args()
    print(f"{common.machine()}, torch {torch.__version__}")
    torch.set_grad_enabled(False)
    verdicts = [meets_targets(each, not options.without_inductor) for each in options.batches]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
