"""The torch modules that the benchmarks time, most with random weights."""

from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

from benchmarks import common

ENCODER_INPUT = (8, 128, 384)


class Block(nn.Module):
    """A hand-written transformer block. If it is `fused`, its attention is torch's one operator."""

    def __init__(self, width: int, heads: int, fused: bool) -> None:
        super().__init__()
        self.heads, self.fused = heads, fused
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        packed = self.qkv(self.first(x)).view(batch, length, 3, self.heads, -1)
        q, k, v = packed.permute(2, 0, 3, 1, 4)
        if self.fused:
            heads = nn.functional.scaled_dot_product_attention(q, k, v)
        else:
            heads = (q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5).softmax(-1) @ v
        x = x + self.mix(heads.transpose(1, 2).reshape(batch, length, width))
        return x + self.feed(self.second(x))


class ProductAfterAttention(nn.Module):
    """TensorRT-RTX 1.6 keeps the rows of its fused attention in another order, and forgets that."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(384, 3 * 384), nn.Linear(384, 384)
        self.up, self.down = nn.Linear(384, 1536), nn.Linear(1536, 384)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, 6, 64)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v)
        x = nn.functional.layer_norm(x + self.out(attended.transpose(1, 2).flatten(2)), [384])
        halves = self.up(x).relu().reshape(-1, 2, 768).transpose(0, 1)
        return (halves @ self.down.weight.unflatten(1, (2, -1)).permute(1, 2, 0)).sum(0)


def plain_encoder(fused: bool = False) -> tuple[nn.Module, dict[str, Any]]:
    module = nn.Sequential(*(Block(384, 12, fused) for _ in range(6)))
    return module, {"input": torch.randn(ENCODER_INPUT)}


def stock_encoder() -> tuple[nn.Module, dict[str, Any]]:
    layer = nn.TransformerEncoderLayer(384, 6, 4 * 384, batch_first=True)
    return nn.TransformerEncoder(layer, 6), {"src": torch.randn(ENCODER_INPUT)}


def resnet() -> tuple[nn.Module, dict[str, Any]]:
    import torchvision

    return torchvision.models.resnet18(), {"x": torch.randn(32, 3, 224, 224)}


def small() -> nn.Module:
    """What `common.small_model` computes."""
    layers = []
    for weights in map(torch.from_numpy, common.WEIGHTS):
        layers += [dense := nn.Linear(common.WIDTH, common.WIDTH), nn.ReLU()]
        dense.load_state_dict({"weight": weights[:-1].T, "bias": weights[-1]})
    return nn.Sequential(*layers)


def tower(depth: int) -> nn.Module:
    """That many dense layers, each with two parameters and an activation."""
    pairs = ((nn.Linear(common.WIDTH, common.WIDTH), nn.Tanh()) for _ in range(depth))
    return nn.Sequential(*(each for pair in pairs for each in pair))


def resnet50() -> tuple[nn.Module, onnx.ModelProto]:
    """In float16, with its export for any batch."""
    import torchvision

    module = torchvision.models.resnet50().half().eval()
    example = torch.zeros(2, 3, 224, 224, dtype=torch.float16)
    exported = torch.onnx.export(module, (example,), dynamic_shapes=({0: "batch"},), verbose=False)
    return module.to(memory_format=torch.channels_last), exported.model_proto


def trained_resnet50(folder: Path | None) -> nn.Module:
    """For where rounding matters, which random weights magnify. `folder` is as for `published`."""
    import timm

    weights = common.published(folder, "timm/resnet50.a1_in1k", "model.safetensors")
    return timm.create_model("resnet50", checkpoint_path=str(weights)).eval()


def large_bert() -> tuple[nn.Module, dict[str, Any]]:
    """335M parameters, on a padded batch."""
    import transformers

    config = transformers.BertConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    )
    mask = (torch.arange(128) < torch.randint(64, 129, (8, 1))).long()
    inputs = {"input_ids": torch.randint(30_000, (8, 128)), "attention_mask": mask}
    return transformers.BertModel(config), inputs
