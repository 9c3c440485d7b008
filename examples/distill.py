"""Trains a transformer from a few labels, by distilling from its own moving average.

    python examples/distill.py
    torchrun --standalone --nproc-per-node 2 examples/distill.py

The data is generated: each sequence hides one of ten patterns in noise. TRTCY_EAGER=1 runs the
same training in torch alone.
"""

import argparse
import copy
import time

import ranks
import torch
from torch import nn
from torch.nn import functional

import trtcy

CLASSES, FEATURES = 10, 32


class Classifier(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(
            width, max(width // 64, 1), 4 * width, batch_first=True, norm_first=True
        )
        self.embed = nn.Linear(FEATURES, width)
        self.encoder = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CLASSES))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.embed(x)).mean(1))


def draw(patterns: torch.Tensor, count: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(CLASSES, (count,), device=patterns.device)
    noise = torch.randn(count, length, FEATURES, device=patterns.device)
    return patterns[labels, None] * length**-0.5 + noise, labels


def train(options: argparse.Namespace, rank: int, device: torch.device) -> None:
    torch.manual_seed(0)
    patterns = torch.randn(CLASSES, FEATURES, device=device)
    student = Classifier(options.width, options.depth).to(device)
    average = copy.deepcopy(student).requires_grad_(False)
    teacher = trtcy.torch.compile(average, mode="eval")  # the one line; it reads `average` in place
    learner = ranks.parallel(student)
    optimizer = torch.optim.AdamW(student.parameters(), options.rate, fused=True)
    autocast = torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda")

    torch.manual_seed(1 + rank)
    seconds, labelled = [], options.batch // 2
    for step in range(options.steps):
        start = time.perf_counter()
        x, labels = draw(patterns, options.batch, options.length)
        with autocast:
            targets = teacher(x).softmax(-1)
            logits = learner(x + 0.5 * torch.randn_like(x))
            loss = functional.cross_entropy(logits[:labelled], labels[:labelled])
            loss = loss + step / options.steps * functional.cross_entropy(logits, targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(average.parameters()), list(student.parameters()), 0.1)
        loss.item()
        seconds.append(time.perf_counter() - start)

    with autocast:
        batches = [draw(patterns, options.batch, options.length) for _ in range(20)]
        hits = torch.cat([teacher(x).argmax(-1) == labels for x, labels in batches])
    ranks.summarize(rank, f"teacher's accuracy {hits.float().mean():.2f}", seconds, teacher)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    parser.add_argument("--rate", type=float, default=3e-4, help="of learning")
    for name, default in {
        "steps": 300,
        "batch": 8,
        "length": 128,
        "width": 384,
        "depth": 6,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with ranks.joined(options.device) as (rank, device):
        train(options, rank, device)


if __name__ == "__main__":
    main()
