import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from weightsmith import inspect_model
from weightsmith.tests.analysis.models import sparse_model, sparse_wan, write_model
from weightsmith.tests.support import shared

LANGUAGE_LINES = ("dense", "KV cache", "Experts")
UNET = {"time_embed.0.weight": (8, 8), "input_blocks.1.1.attn2.to_k.weight": (8, 2048)}
VAE = {"decoder.conv_in.weight": (8, 4, 3, 3)}
WHISPER = {"model.encoder.conv1.weight": (2, 2, 3), "model.decoder.embed_tokens.weight": (8, 8)}


def saved(path, shapes, metadata=None):
    save_file({name: np.zeros(shape, "float16") for name, shape in shapes.items()}, path, metadata)
    return path


def test_a_lora_says_how_to_use_it_also_from_the_cache():
    path = shared("cases/models/lora_metadata/kohya.safetensors")
    first, again = inspect_model(path), inspect_model(path)
    assert again.cached
    assert again.identity == first.identity
    found, text = first.to_json(), str(first)
    assert (found["kind"], found["folder"], found["loader"]) == ("LoRA", "loras", "Load LoRA")
    assert found["lora"]["trigger_words"] == ["inkwash"]
    assert "A LoRA of rank 4 and alpha 2 for wan2.2." in text
    assert "Top tags: " in text
    assert "ss_base_model_version: wan2.2" in text
    assert not any(words in text for words in LANGUAGE_LINES)


def test_a_broken_lora_is_still_reported(tmp_path):
    path = saved(tmp_path / "half.safetensors", {"lora_unet_x.lora_up.weight": (8, 2)})
    report = inspect_model(path)
    assert (report.identity.kind, report.identity.lora) == ("LoRA", None)
    assert "This LoRA cannot be used" in report.notes[0]


@pytest.mark.parametrize(
    ("shapes", "lines"),
    [
        (UNET, ["diffusion model", "SDXL, going by", "diffusion_models, for Load Diffusion Model"]),
        (
            {f"model.diffusion_model.{name}": shape for name, shape in UNET.items()}
            | {f"first_stage_model.{name}": shape for name, shape in VAE.items()},
            ["all-in-one", "SDXL, going by", "checkpoints, for Load Checkpoint"],
        ),
        ({"condition_embedder.time_proj.weight": (8, 8)}, ["for Open Checkpoint and To Model"]),
        (VAE, ["models/vae, for Load VAE"]),
        ({"text_model.encoder.layers.0.mlp.fc1.weight": (8, 8)}, ["text_encoders, for Load CLIP"]),
        (UNET | {"zero_convs.0.0.weight": (8, 8)}, ["controlnet, for Load ControlNet Model"]),
        ({"controlnet_blocks.0.y_rms.weight": (8,)}, ["model_patches, for Load Model Patch"]),
        ({"body.0.conv1.weight": (8, 8, 3, 3)}, ["Kind        unknown"]),
        (WHISPER, ["Kind        unknown"]),
    ],
)
def test_each_kind_has_its_place_and_no_line_on_language_models(tmp_path, shapes, lines):
    text = str(inspect_model(saved(tmp_path / "file.safetensors", shapes)))
    assert all(line in text for line in lines), text
    assert not any(words in text for words in LANGUAGE_LINES)


@pytest.mark.parametrize(
    ("layers", "family"),
    [
        ("double_blocks.0.img_attn.qkv vector_in.in_layer", "Flux"),
        ("double_blocks.0.img_attn.qkv distilled_guidance_layer.in_proj", "Chroma"),
        ("single_transformer_blocks.0.attn.to_q", None),  # LongCat, Ovis and Bria
        ("transformer_blocks.0.attn1.to_q proj_in", "LTX-Video 2B"),
        ("transformer_blocks.0.attn1.to_q patch_embed.proj", None),  # Cosmos
        ("layers.0.mlp.up_proj", None),  # ERNIE-Image
        ("input_blocks.1.1.time_stack.0.attn2.to_k", "Stable Video Diffusion"),
    ],
)
def test_a_model_is_not_named_for_another_with_the_same_blocks(tmp_path, layers, family):
    shapes = {f"{layer}.weight": (1, 2048) for layer in ("time_in", *layers.split())}
    assert inspect_model(saved(tmp_path / "m.safetensors", shapes)).identity.family == family


def test_released_models(tmp_path):
    wan = inspect_model(sparse_wan(tmp_path / "m.safetensors")).identity
    assert (wan.kind, wan.family) == ("diffusion model", "Wan 14B")
    text = str(inspect_model(sparse_model("llama-3.1-8b", tmp_path / "llama")))
    assert "Kind        language model" in text
    assert "none, the model is dense" in text


def test_a_folder_needs_our_loader(tmp_path):
    identity = inspect_model(write_model(tmp_path / "unet", UNET)).identity
    assert identity.loader == "Open Checkpoint and To Model"


def test_metadata_is_bounded_and_stays_text(tmp_path):
    metadata = {f"key\x1b[2J{n}": "\n\u202e" + "x" * 10_000 for n in range(500)}
    report = inspect_model(saved(tmp_path / "vae.safetensors", VAE, metadata))
    text, found = str(report), report.to_json()
    assert (len(found["metadata"]), found["metadata_count"]) == (200, 500)
    assert "and 470 more" in text
    assert text.replace("\n", "").isprintable()
    assert len(text) < 10_000
    assert len(json.dumps(found)) < 50_000
