import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from weightsmith.core.scheme import Scheme
from weightsmith.kernels.devices import CPU
from weightsmith.kernels.quantize.encode import GGUF_ENCODED, encode
from weightsmith.kernels.workspace import Workspace
from weightsmith.tests.kernels.quantize import ggml

FLOAT16_ERROR = 2**-12

pytestmark = pytest.mark.parametrize("name", GGUF_ENCODED)


def error_ratio(weight, name):
    encoded = encode(weight, Scheme.of_blocks(name), Workspace(CPU))
    ours = ggml.squared_error(encoded.parts["codes"], weight, name)
    assert encoded.squared_error == pytest.approx(ours, rel=1e-3, abs=0)
    theirs = ggml.squared_error(ggml.quantized(weight, name), weight, name)
    # A block that fits exactly is left with its scale's rounding, which falls by chance.
    floor = weight.double().square().sum().item() * FLOAT16_ERROR**2
    return (ours / max(theirs, floor)) ** 0.5 if ours else 0


def test_real_weights_lose_less_than_with_ggml(name):
    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M", "model.safetensors")
    with safe_open(path, "pt") as file:
        for layer in ("1.self_attn.k_proj", "11.mlp.down_proj", "28.mlp.gate_proj"):
            weight = file.get_tensor(f"model.layers.{layer}.weight")[:64].float()
            assert error_ratio(weight.view(-1, 256), name) < 1, layer


def test_odd_weights_lose_at_most_two_percent_more_than_with_ggml(name):
    generator = torch.Generator().manual_seed(7)
    normal, other = torch.randn(2, 256, 256, generator=generator)
    per_group = other[:, :8].repeat_interleave(32, 1)
    weights = {
        "zeros": normal * 0,
        "constant blocks": other[:, :1].repeat(1, 256),
        "constant groups": per_group,
        "positive": normal.abs(),
        "negative": -normal.abs(),
        "near one": 1 + normal / 20,
        "near minus one": normal / 20 - 1,
        "outliers": normal * (1 + 100 * (other > 2.6)) / 50,
        "heavy tails": (normal / other).clamp(-1e4, 1e4),
        "sparse": normal * (other > 1.3),
        "unequal groups": normal * (2 * per_group).exp(),
        "shifted groups": normal / 10 + per_group,
        "once FP8": normal.to(torch.float8_e4m3fn).float(),
        "once this type": ggml.decoded(ggml.quantized(normal / 50, name), name),
        "large": normal * 1e4,
        "denormal scales": normal * 1e-5,
        "below any scale": normal * 1e-7,
        "denormal": normal * 1e-40,
    }
    ratios = {kind: error_ratio(weight, name) for kind, weight in weights.items()}
    assert {kind: ratio for kind, ratio in ratios.items() if not ratio <= 1.02} == {}
