import gzip

import pytest
import torch
import transformers

from weightsmith import open_checkpoint
from weightsmith.formats.kinds import Kind, diffusion_prefix, kind_of
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.support import shared

FLUX = {name: tuple(tensor.shape) for name, tensor in synthetic.flux().items()}
VAE = {"encoder.down.0.conv.weight": (64, 64, 3, 3), "decoder.up.0.conv.weight": (64, 64, 3, 3)}


def under(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("shapes", "kind"),
    [
        (FLUX, Kind.DIFFUSION_MODEL),
        (under("model.diffusion_model.", FLUX), Kind.DIFFUSION_MODEL),
        (under("model.diffusion_model.", FLUX) | under("first_stage_model.", VAE), Kind.ALL_IN_ONE),
        (under("transformer.", FLUX) | under("vae.", VAE), Kind.ALL_IN_ONE),
        (FLUX | {"controlnet_blocks.0.weight": (128, 128)}, Kind.CONTROLNET),
        (VAE, Kind.VAE),
        (VAE | {"decoder.last_time_embedder.linear_1.weight": (8, 8)}, Kind.VAE),
        ({"body.0.conv1.weight": (64, 64, 3, 3)}, Kind.UNKNOWN),
        ({}, Kind.UNKNOWN),
    ],
)
def test_kinds(shapes, kind):
    assert kind_of(shapes) is kind


@pytest.mark.parametrize(
    "name",
    [
        "lora_unet_double_blocks_0_img_mod_lin.lora_down.weight",
        "base_model.model.layers.0.q_proj.lora_A.default.weight",
        "transformer.time_text_embed.linear_1.lora_B.weight",
        "unet.mid_block.attn1.to_q.lora.down.weight",
        "mid_block.attn1.processor.to_q_lora.up.weight",
        "double_blocks.0.processor.qkv_lora1.down.weight",
        "diffusion_model.blocks.0.self_attn.q.lokr_w1",
        "diffusion_model.blocks.0.self_attn.q.hada_w1_a",
        "diffusion_model.time_embedding.0.diff",
        "blk.0.attn_q.weight.lora_a",
    ],
)
def test_a_lora_in_any_dialect(name):
    assert kind_of({name: (4, 64)}) is Kind.LORA
    assert kind_of(FLUX | {name: (4, 64)}) is Kind.DIFFUSION_MODEL


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("CLIPTextModel", Kind.TEXT_ENCODER),
        ("T5EncoderModel", Kind.TEXT_ENCODER),
        ("BertModel", Kind.TEXT_ENCODER),
        ("GPT2LMHeadModel", Kind.LANGUAGE_MODEL),
        ("Qwen3Model", Kind.LANGUAGE_MODEL),
        ("CLIPVisionModel", Kind.UNKNOWN),
        ("WhisperModel", Kind.UNKNOWN),
    ],
)
def test_models_of_transformers(model, kind):
    model_class = getattr(transformers, model)
    with torch.device("meta"):
        state = model_class(model_class.config_class()).state_dict()
    assert kind_of({name: tuple(tensor.shape) for name, tensor in state.items()}) is kind


@pytest.mark.parametrize(
    "model", ["hidream-i1", "hunyuanimage-3.0", "gpt-oss-20b-mxfp4", "qwen2.5-vl-7b"]
)
def test_released_models(model):
    with gzip.open(shared(f"inspect/models/{model}/tensors.tsv.gz"), "rt") as table:
        shapes = {row.split("\t")[0]: (8, 8) for row in table}
    assert kind_of(shapes) is (Kind.DIFFUSION_MODEL if "hidream" in model else Kind.LANGUAGE_MODEL)


def test_a_lora_from_kohya():
    checkpoint = open_checkpoint(shared("cases/models/fp8_lora/kohya.safetensors"))
    assert kind_of(checkpoint.shapes) is Kind.LORA


@pytest.mark.parametrize("prefix", ["", "model.", "model.diffusion_model.", "transformer."])
def test_the_prefix_of_the_diffusion_model(prefix):
    assert diffusion_prefix(under(prefix, FLUX) | under("vae.", VAE)) == prefix
