"""200 optimizer steps with a compiled teacher, beside the same run in torch alone."""

import copy

import pytest

import trtcy
from tests.frameworks.common import DEVICE, bert, nn, padded_batch, randn, torch

STEPS = 200


def train(student, draw, output, autocast, compiled):
    """Each step's loss, and the teacher's worst error. The teacher is the student's average."""
    torch.manual_seed(1)
    student, average = copy.deepcopy(student), copy.deepcopy(student).requires_grad_(False)
    teacher = trtcy.torch.compile(average) if compiled else average
    optimizer = torch.optim.AdamW(student.parameters(), 1e-3)
    losses, worst = [], 0
    for _ in range(STEPS):
        batch, goal = draw()
        with torch.autocast(DEVICE, torch.float16, enabled=autocast):
            target, reference = output(teacher(**batch)), output(average(**batch))
            guess = output(student(**batch))
            loss = (guess - target).square().mean() + (guess - goal).square().mean()
        assert target.dtype == reference.dtype
        worst = max(worst, float((target - reference).abs().max() / reference.abs().max()))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for slow, fast in zip(average.parameters(), student.parameters(), strict=True):
            slow.data.lerp_(fast.data, 0.1)
        losses.append(loss.item())
    if compiled:
        assert teacher.report().in_torch == 0 and teacher.report().exports <= 2
    return torch.tensor(losses), worst


def compare(student, draw, output, autocast):
    ours, error = train(student, draw, output, autocast, compiled=True)
    theirs, _ = train(student, draw, output, autocast, compiled=False)
    drift = float((ours / theirs - 1).abs().max())
    print(f"teacher's worst error {error:.1e}, loss drift {drift:.1e}")
    assert error < 5e-3 and drift < 2e-2
    assert ours[-10:].mean() < 0.8 * ours[:10].mean()


@pytest.mark.parametrize("autocast", [False, True] if DEVICE == "cuda" else [False])
def test_an_encoder(autocast):
    layer = nn.TransformerEncoderLayer(64, 2, 128, dropout=0.0, batch_first=True)

    def draw():
        return {"src": (x := randn(8, 16, 64))}, x.roll(1, -1)

    compare(nn.TransformerEncoder(layer, 2).to(DEVICE), draw, lambda y: y, autocast)


def test_bert_on_padded_batches_of_changing_length():
    table = randn(100, 64)

    def draw():
        batch = padded_batch(8, 5 * int(torch.randint(1, 7, ())))
        return batch, table[batch["input_ids"]]

    compare(bert(), draw, lambda output: output.last_hidden_state, DEVICE == "cuda")
