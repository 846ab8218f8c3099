from dataclasses import replace

import numpy as np
import pytest
import torch

from weightsmith import MattingError, load_sdmatte, open_checkpoint
from weightsmith.loaders.tensors.lazy import Derived
from weightsmith.matting.pictures.images import load_photo
from weightsmith.matting.pictures.resize import resize_bilinear
from weightsmith.matting.sdmatte import precision
from weightsmith.matting.sdmatte.prompts import box_prompt
from weightsmith.tests.support import read_png, shared

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])]
MEAN_ERRORS = {"float32": 1e-3, "float16": 0.005, "bfloat16": 0.03}

# Each makes one value a million times as large and another layer takes that back, so the alpha
# stays the official one. The U-Net's weights still fit float16, and only its queries do not.
OVERFLOWS = {
    "nothing": {},
    "encoder": {"vae.encoder.conv_out.": 2.0**20, "vae.quant_conv.weight": 2.0**-20},
    "decoder": {"vae.post_quant_conv.": 2.0**20, "vae.decoder.conv_in.weight": 2.0**-20},
    "unet": {
        "unet.mid_block.attentions.0.transformer_blocks.0.norm2.": 2.0**10,
        "unet.mid_block.attentions.0.transformer_blocks.0.attn2.to_q.": 2.0**10,
        "unet.mid_block.attentions.0.transformer_blocks.0.attn2.to_k.": 2.0**-20,
    },
}


def load_scaled(path, factors, **options):
    stored = open_checkpoint(path)
    scaled = {
        name: Derived(stored.info(name), lambda name=name, factor=factor: stored[name] * factor)
        for prefix, factor in factors.items()
        for name in stored
        if name.startswith(prefix)
    }
    return load_sdmatte(replace(stored, tensors={**stored.tensors, **scaled}), **options)


def mean_error(model):
    cases = shared("sdmatte/golden/cases")
    lemur = load_photo(cases / "lemur.png").pixels
    height, width, _ = lemur.shape
    alpha = model.predict(lemur, box_prompt((39, 12, 150, 90), width, height, 128))
    expected = read_png(cases / "box.expected.png")
    return np.abs(resize_bilinear(alpha, height, width).numpy() - expected).mean()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "overflow", "vae", "unet"),
    [
        ("float16", "nothing", "float16", "float16"),
        ("float16", "encoder", "float32", "float16"),
        ("float16", "decoder", "float32", "float16"),
        ("float16", "unet", "float16", "float32"),
        ("bfloat16", "unet", "bfloat16", "bfloat16"),
    ],
)
def test_only_what_overflows_goes_on_in_float32(tiny_weights, device, dtype, overflow, vae, unet):
    model = load_scaled(tiny_weights, OVERFLOWS[overflow], device=device, dtype=dtype)
    assert mean_error(model) < MEAN_ERRORS[dtype]
    assert model.to_json()["precision"] == {"vae": vae, "unet": unet}
    assert model.summary.count("overflowed float16") == (vae != unet)


def test_a_failed_widening_can_be_tried_again(tiny_weights, monkeypatch):
    def run_out(*_):
        raise MemoryError

    model = load_scaled(tiny_weights, OVERFLOWS["encoder"], device="cpu", dtype="float16")
    with monkeypatch.context() as patch:
        patch.setattr(precision, "load_weights", run_out)
        with pytest.raises(MemoryError):
            mean_error(model)
    assert mean_error(model) < MEAN_ERRORS["float16"]


def test_damaged_weights_are_an_error_even_where_clipping_would_hide_them(tiny_weights):
    model = load_scaled(tiny_weights, {"vae.decoder.conv_out.bias": torch.inf}, device="cpu")
    with pytest.raises(MattingError, match=r"tiny\.pth: the autoencoder .* even in float32"):
        model.predict(torch.rand(8, 8, 3), box_prompt((0, 0, 8, 8), 8, 8, 64))


@pytest.mark.parametrize(("runs_on", "dtype"), [(None, torch.float32), ("cuda", torch.float16)])
def test_auto_goes_by_where_the_network_will_run(tiny_weights, runs_on, dtype):
    model = load_sdmatte(tiny_weights, device="cpu", runs_on=runs_on)
    assert {weight.dtype for weight in model.network.parameters()} == {dtype}


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize(("given", "dtype"), [("auto", "float16"), ("float32", "float32")])
def test_a_batch_on_a_gpu(tiny_weights, given, dtype):
    model = load_sdmatte(tiny_weights, device="cuda", dtype=given)
    assert mean_error(model) < MEAN_ERRORS[dtype]
    assert set(model.to_json()["precision"].values()) == {dtype}
    shots = [(torch.rand(20, 30, 3), box_prompt((n, n, 50, 40), 64, 64, 64)) for n in range(20)]
    together, apart = (torch.stack([*model.predict_each(shots, chunk=n)]) for n in (None, 1))
    assert together.device.type == "cpu"
    assert (together - apart).abs().mean() < MEAN_ERRORS[dtype]
