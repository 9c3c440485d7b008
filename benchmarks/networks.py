"""The torch modules that the training benchmarks time, with random weights."""

from typing import Any

import torch
from torch import nn

ENCODER_INPUT = (8, 128, 384)


class Block(nn.Module):
    """A transformer block as people write one."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        packed = self.qkv(self.first(x)).view(batch, length, 3, self.heads, -1)
        heads = nn.functional.scaled_dot_product_attention(*packed.permute(2, 0, 3, 1, 4))
        x = x + self.mix(heads.transpose(1, 2).reshape(batch, length, width))
        return x + self.feed(self.second(x))


def plain_encoder() -> tuple[nn.Module, dict[str, Any]]:
    module = nn.Sequential(*(Block(384, 12) for _ in range(6)))
    return module, {"input": torch.randn(ENCODER_INPUT)}


def stock_encoder() -> tuple[nn.Module, dict[str, Any]]:
    layer = nn.TransformerEncoderLayer(384, 6, 4 * 384, batch_first=True)
    return nn.TransformerEncoder(layer, 6), {"src": torch.randn(ENCODER_INPUT)}


def resnet() -> tuple[nn.Module, dict[str, Any]]:
    import torchvision

    return torchvision.models.resnet18(), {"x": torch.randn(32, 3, 224, 224)}


def large_bert() -> tuple[nn.Module, dict[str, Any]]:
    """335M parameters."""
    import transformers

    config = transformers.BertConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    )
    return transformers.BertModel(config), {"input_ids": torch.randint(30_000, (8, 128))}
