"""Learns to steer a puck to the centre, with one module as both actor and learner.

    python examples/actor.py
    torchrun --standalone --nproc-per-node 2 examples/actor.py

Acting is a call at batch 1 without a gradient, so it runs on the engine. Learning needs a gradient,
so the same module runs it in torch. TRTCY_EAGER=1 runs both in torch.
"""

import argparse
import statistics
import time

import numpy
import ranks
import torch
from torch import nn

import trtcy

PUSHES = numpy.array([[1, 0], [-1, 0], [0, 1], [0, -1]], "float32")
EPISODES, MOVES, DISCOUNT = 8, 16, 0.7  # episodes for each update, and moves in each


def make_policy(width: int) -> nn.Module:
    hidden = [each for _ in range(3) for each in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), *hidden, nn.Linear(width, len(PUSHES)))


@torch.no_grad()
def play(policy: nn.Module, device: torch.device, random: numpy.random.Generator) -> tuple:
    """One episode's states, actions and discounted returns, and the distance that it ends at."""
    place, speed = random.uniform(-1, 1, 2).astype("float32"), numpy.zeros(2, "float32")
    states, actions, returns = [], [], []
    for _ in range(MOVES):
        states.append(numpy.concatenate([place, speed]))
        logits = policy(torch.from_numpy(states[-1][None]).to(device)).cpu().numpy()
        actions.append((logits + random.gumbel(size=len(PUSHES))).argmax())  # a draw from softmax
        speed = 0.5 * speed + 0.08 * PUSHES[actions[-1]]
        returns.append(numpy.linalg.norm(place) - numpy.linalg.norm(place := place + speed))
    for move in reversed(range(MOVES - 1)):
        returns[move] += DISCOUNT * returns[move + 1]
    return states, actions, returns, numpy.linalg.norm(place)


def train(options: argparse.Namespace, rank: int, device: torch.device) -> None:
    torch.manual_seed(0)
    policy = trtcy.torch.compile(make_policy(options.width).to(device))  # the one line
    learner = ranks.parallel(policy)
    optimizer = torch.optim.Adam(policy.parameters(), 0.25 / options.width, fused=True)
    random = numpy.random.default_rng(rank)

    seconds, distances = [], []
    for _ in range(options.steps):
        start = time.perf_counter()
        *columns, ends = zip(*(play(policy, device, random) for _ in range(EPISODES)), strict=True)
        states, actions, returns = (
            torch.tensor(numpy.concatenate(c), device=device) for c in columns
        )
        surprise = nn.functional.cross_entropy(learner(states), actions, reduction="none")
        loss = (surprise * (returns - returns.mean()) / returns.std()).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        seconds.append(time.perf_counter() - start)
        distances.append(statistics.fmean(ends))

    first, last = statistics.fmean(distances[:3]), statistics.fmean(distances[-3:])
    ranks.summarize(rank, f"distance {first:.2f} at first and {last:.2f} at last", seconds, policy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--width", type=int, default=256)
    options = parser.parse_args()
    with ranks.joined(options.device) as (rank, device):
        train(options, rank, device)


if __name__ == "__main__":
    main()
