import pytest
import torch
from safetensors.torch import save_file

from weightsmith import WeightsmithError, open_checkpoint, quantize
from weightsmith.cli.main import main
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.support import shared

FLUX = synthetic.flux()
DIFFUSERS_FLUX = synthetic.with_diffusers_names(FLUX)
VAE = {
    "decoder.conv.weight": (64, 64, 3, 3),
    "decoder.mid.attn.to_q.weight": (64, 64),
}
T5 = {"encoder.block.0.layer.0.SelfAttention.k.weight": (64, 64)}
UNET = {
    "time_embedding.linear_1.weight": (64, 64),
    "down_blocks.0.resnets.0.time_emb_proj.weight": (64, 64),
    "down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_q.weight": (64, 64),
}


@pytest.fixture
def opened(tmp_path):
    def save_and_open(tensors, prefix=""):
        values = {
            prefix + name: torch.randn(each) if isinstance(each, tuple) else each
            for name, each in tensors.items()
        }
        save_file(values, tmp_path / "in.safetensors")
        return open_checkpoint(tmp_path / "in.safetensors")

    return save_and_open


@pytest.mark.parametrize(
    ("tensors", "format", "cause"),
    [
        (VAE, "comfy-fp8", "this is a VAE"),
        (VAE, "gguf-q8_0", "this is a VAE"),
        (FLUX | {"controlnet_blocks.0.weight": (64, 64)}, "comfy-int8", "this is a ControlNet"),
        (T5, "comfy-mxfp8", "scales of this text encoder"),
        ({"vision_model.encoder.layers.0.mlp.fc1.weight": (64, 64)}, "comfy-fp8", "image encoder"),
        (UNET, "comfy-fp8", "diffusers' names"),
        (DIFFUSERS_FLUX | {"transformer_blocks.0.attn.to_k.bias": (2, 2)}, "comfy-fp8", "differ"),
    ],
)
def test_refuses_what_the_reader_would_misload(opened, tensors, format, cause):
    with pytest.raises(WeightsmithError, match=cause):
        quantize(opened(tensors), format)


@pytest.mark.parametrize("format", ["block-fp8", "ct-int4"])
def test_warns_of_a_format_that_only_to_model_loads(opened, format):
    notes = quantize(opened(FLUX), format)[1].report().notes
    assert any("ComfyUI's own loaders drop its scales" in note for note in notes)


@pytest.mark.parametrize(
    ("file", "cause"),
    [("fp8_clip_l/model.pth", "text encoder"), ("fp8_lora/kohya.safetensors", "this is a LoRA")],
)
def test_the_command_leaves_nothing(tmp_path, capsys, file, cause):
    source, out = shared(f"cases/models/{file}"), tmp_path / "out.safetensors"
    assert main(["quantize", str(source), str(out), "--format", "comfy-fp8"]) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_t5_xxl_is_taken_and_an_unknown_model_is_warned_of(opened):
    xxl = T5 | {"encoder.block.23.layer.1.layer_norm.weight": (4096,)}
    assert not quantize(opened(xxl), "comfy-fp8")[1].report().notes
    (note,) = quantize(opened({"fc.weight": (64, 64)}), "comfy-fp8")[1].report().notes
    assert "ignores the scales" in note


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
def test_flux_is_the_same_from_either_names(opened, prefix):
    expected = dict(quantize(opened(FLUX, prefix), "comfy-int8")[0])
    view, _ = quantize(opened(DIFFUSERS_FLUX, prefix), "comfy-int8")
    torch.testing.assert_close(dict(view), expected, rtol=0, atol=0)


def test_wan_gets_its_original_names(opened):
    layers = "condition_embedder.time_proj", "blocks.0.attn1.to_q", "blocks.0.ffn.net.2"
    view, _ = quantize(opened({f"{layer}.weight": (64, 64) for layer in layers}), "comfy-fp8")
    scaled = {name.removesuffix(".weight_scale") for name in view if name.endswith("_scale")}
    assert scaled == {"blocks.0.self_attn.q", "blocks.0.ffn.2"}


def test_modulation_is_kept_at_a_stated_cost_until_it_is_included(opened):
    source = opened(FLUX)
    report = quantize(source, "comfy-fp8")[1].report()
    modulation = {name for name in FLUX if name.endswith(".lin.weight")}
    assert {name for name, why in report.kept.items() if why == "modulation"} == modulation
    assert "960 KiB" in report.notes[0]  # 15 × 128 × 128 float32 values
    more = quantize(source, "comfy-fp8", include=["modulation"])[1].report()
    assert report.kept.keys() - more.kept.keys() == modulation
    assert not more.notes


def test_only_the_diffusion_model_of_an_all_in_one_is_quantized(opened):
    tensors = {f"model.diffusion_model.{name}": tensor for name, tensor in FLUX.items()}
    source = opened(tensors | {f"text_encoders.t5.{name}": shape for name, shape in T5.items()})
    report = quantize(source, "comfy-fp8", include=["re:.*"])[1].report()
    assert [name.partition(".")[0] for name in report.kept] == ["text_encoders"]


@pytest.mark.parametrize("format", ["comfy-mxfp8", "comfy-nvfp4"])
def test_a_layer_that_would_be_padded_stays_plain(opened, format):
    source = opened({"a.weight": (64, 64), "b.weight": (72, 64), "c.weight": (64, 72)})
    assert list(quantize(source, format)[1].report().kept) == ["b.weight", "c.weight"]


def test_a_gguf_that_keeps_diffusers_names_is_warned_of(opened):
    notes = quantize(opened(UNET), "gguf-q8_0")[1].report().notes
    assert any("keeps diffusers' names" in note for note in notes)
