"""Two-layer transformers with random weights, as torch's exporters write them."""

import io
import warnings

import pytest

from tests.frameworks.common import nn, torch

transformers = pytest.importorskip("transformers")

NAMES = ("bert", "gpt2", "llama", "whisper", "clip")
_VOCABULARY, _WIDTH, _LONGEST = 100, 64, 32
_TEXT = {"vocab_size": _VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_SIZES = {
    "hidden_size": _WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 2 * _WIDTH,
}


def _create(name):
    if name == "whisper":
        halves = {"layers": 2, "attention_heads": 2, "ffn_dim": 2 * _WIDTH}
        sizes = {f"{side}_{key}": halves[key] for side in ("encoder", "decoder") for key in halves}
        sizes |= {"d_model": _WIDTH, "num_mel_bins": 8, "max_source_positions": 12}
        return transformers.WhisperModel(transformers.WhisperConfig(**_TEXT, **sizes))
    if name == "clip":
        vision = _SIZES | {"image_size": 16, "patch_size": 4}
        config = transformers.CLIPConfig(text_config=_TEXT | _SIZES, vision_config=vision)
        return transformers.CLIPModel(config)
    extra = {"num_key_value_heads": 1} if name == "llama" else {}
    config = transformers.AutoConfig.for_model(name, **_TEXT, **_SIZES, **extra)
    return transformers.AutoModel.from_config(config)


class Transformer(nn.Module):
    """It takes token ids, their mask, and the sound or the image that the model may need."""

    def __init__(self, name):
        super().__init__()
        self.name, self.inner = name, _create(name)
        self.eval()

    def forward(self, ids, mask, other=None):
        if self.name == "whisper":
            given = {"decoder_input_ids": ids, "decoder_attention_mask": mask}
            return self.inner(other, **given, use_cache=False).last_hidden_state
        if self.name == "clip":
            both = self.inner(input_ids=ids, attention_mask=mask, pixel_values=other)
            return both.text_model_output.last_hidden_state + both.image_embeds[:, None, :_WIDTH]
        return self.inner(input_ids=ids, attention_mask=mask, use_cache=False).last_hidden_state

    def batch(self, rows, length):
        """Padded on the right, and for the decoders on the left, which masks some rows whole."""
        mask = (torch.arange(length) < torch.linspace(length, 2, rows)[:, None]).long()
        mask = mask.flip(1) if self.name in ("gpt2", "llama") else mask
        other = {"whisper": [(8, 24)], "clip": [(3, 16, 16)]}.get(self.name, [])
        ids = torch.randint(3, _VOCABULARY, (rows, length)) * mask
        return ids, mask, *(torch.randn(rows, *shape) for shape in other)

    def export(self, dynamo, opset=18):
        """The ONNX model's bytes, whose dimensions are `batch` and `length`."""
        example = self.batch(3, 9)
        names = ["ids", "mask", "other"][: len(example)]
        axes = [{0: "batch", 1: "length"}, {0: "batch", 1: "length"}, {0: "batch"}][: len(names)]
        options = {"input_names": names, "opset_version": opset, "dynamo": dynamo}
        with warnings.catch_warnings(action="ignore"):
            if dynamo:
                done = torch.onnx.export(
                    self, example, dynamic_shapes=axes, verbose=False, **options
                )
                return done.model_proto.SerializeToString()
            by_name = dict(zip(names, axes, strict=True))
            torch.onnx.export(self, example, file := io.BytesIO(), dynamic_axes=by_name, **options)
            return file.getvalue()


class _Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.AutoConfig.for_model("gpt2", **_TEXT, **_SIZES)
        self.inner = transformers.GPT2LMHeadModel(config)
        self.eval()

    def forward(self, ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.inner(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def decoder_with_past():
    """A GPT-2 that takes and gives its cache, with the names that Optimum gives the dimensions."""
    past = [f"past_key_values.{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    axes = {
        "input_ids": {0: "batch_size", 1: "sequence_length"},
        "attention_mask": {0: "batch_size", 1: "past_sequence_length + 1"},
    } | {name: {0: "batch_size", 2: "past_sequence_length"} for name in past}
    example = torch.ones(2, 3).long(), torch.ones(2, 7).long()
    example += tuple(torch.randn(2, 2, 4, 32) for _ in past)
    options = {"input_names": list(axes), "dynamic_axes": axes, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(_Decoder(), example, file := io.BytesIO(), **options)
    return file.getvalue()
