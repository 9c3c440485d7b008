"""Models and layers of other projects, with default settings."""

import pytest

import trtcy
from tests.frameworks.common import (
    DEVICE,
    Function,
    assert_close,
    assert_matches,
    bert,
    nn,
    padded_batch,
    randn,
    torch,
)

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def lora(transformers):
    peft = pytest.importorskip("peft")
    layers = 2 if DEVICE == "cuda" else 1
    config = transformers.LlamaConfig(vocab_size=100, num_hidden_layers=layers, **SIZES)
    adapter = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config), adapter)
    model.add_adapter("other", adapter)
    return model.to(DEVICE)


def test_policy_and_reference_passes_of_a_lora_llama(lora, tmp_path):
    compiled = trtcy.torch.compile(lora, cache=tmp_path)
    optimizer = torch.optim.AdamW([at for at in lora.parameters() if at.requires_grad], 1e-2)

    def log_probabilities(model, batch):
        return model(**batch, use_cache=False).logits.log_softmax(-1)

    for step in range(200 if DEVICE == "cuda" else 20):
        batch = padded_batch(4, 12)
        with torch.no_grad():
            policy = log_probabilities(compiled, batch)
            with lora.disable_adapter():
                reference = log_probabilities(compiled, batch)
                assert_close(reference, log_probabilities(lora, batch), 2e-5)
        learned = log_probabilities(compiled, batch)
        assert_close(policy, learned, 2e-5)
        assert (policy - reference).abs().max() > 1e-3
        divergence = (learned.exp() * (learned - reference)).sum(-1).mean()
        (divergence - learned[..., 0].mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        report = compiled.report()
        assert (report.exports, report.builds) == (2, 2 if DEVICE == "cuda" else 0)
        assert report.in_torch == step + 1


def test_adapters_that_are_switched_and_merged(lora):
    compiled, ids = trtcy.torch.compile(lora), padded_batch(4, 12)["input_ids"]
    changes = [lambda: lora.set_adapter("other"), lambda: lora.set_adapter("default")]
    for change in [*changes, lora.merge_adapter, lora.unmerge_adapter] * 2:
        change()
        assert_matches(compiled, lora, ids, use_cache=False, tolerance=2e-5)
    assert compiled.report().exports == 3


def test_wav2vec2_whose_layer_drop_is_off(transformers):
    convolutions = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(num_hidden_layers=1, **SIZES, **convolutions, **positions)
    source = transformers.Wav2Vec2Model(config).to(DEVICE)
    compiled = trtcy.torch.compile(source, mode="eval")
    assert_matches(compiled, source.eval(), randn(2, 400), tolerance=1e-2)


def test_a_method_of_clip(transformers):
    tower = SIZES | {"num_hidden_layers": 1}
    vision = tower | {"image_size": 16, "patch_size": 8}
    config = transformers.CLIPConfig(text_config=tower, vision_config=vision, projection_dim=8)
    method = transformers.CLIPModel(config).to(DEVICE).eval().get_image_features
    assert_matches(trtcy.torch.compile(method), method, randn(2, 3, 16, 16))


def test_a_tokenizers_batch(transformers):
    source = Function(lambda self, batch: self.bert(**batch)[0] * batch.attention_mask[..., None])
    source.bert = bert()
    compiled = trtcy.torch.compile(source)
    for rows in 4, 3:
        assert_matches(compiled, source, transformers.BatchEncoding(padded_batch(rows, 12)))
    assert compiled.report().exports == 1


def test_distributions(monkeypatch):
    kinds = torch.distributions
    monkeypatch.setattr(kinds.Distribution, "_validate_args", True)  # torch.compile turns it off

    def forward(self, x, action, choice):
        y = self.layer(x)
        normal = kinds.Independent(kinds.Normal(y, y.exp()), 1)
        choices = kinds.Categorical(logits=y, validate_args=True)
        return (
            normal.log_prob(action),
            choices.log_prob(choice),
            choices.entropy(),
            kinds.kl_divergence(normal.base_dist, self.prior),
        )

    source, call = Function(forward), (randn(6, 8), randn(6, 8), torch.arange(6, device=DEVICE))
    source.prior = kinds.Normal(randn(8), 1)
    compiled = trtcy.torch.compile(source, call)
    source.prior.loc.add_(1)
    assert_matches(compiled, source, *call)
    with pytest.raises(ValueError, match="Expected parameter scale"):
        kinds.Normal(0, -1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hop_length": 10, "center": False, "normalized": True, "onesided": False},
        {"n_fft": 81, "pad_mode": "constant"},
    ],
)
def test_a_spectrogram_with_a_window_that_is_a_buffer(options):
    def forward(self, x):
        given = {"n_fft": 64, "win_length": 64, "window": self.window} | options
        spectrum = torch.stft(x, **given, return_complex=True)
        return spectrum.abs().pow(2), torch.view_as_real(spectrum)

    source = Function(forward)
    source.window = nn.Buffer(torch.hann_window(64, device=DEVICE))
    compiled = trtcy.torch.compile(source)
    for shape in (3, 400), (2, 400), (3, 500), (3, 457):
        assert_matches(compiled, source, randn(*shape), tolerance=2e-4)
        source.window.sqrt_()
    assert compiled.report().exports == 2
