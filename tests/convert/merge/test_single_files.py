"""Downloaded LoRAs. tests/nodes/host/test_lora_patches.py holds each kind to ComfyUI."""

import json

import peft
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from weightsmith import WeightsmithError, dequantize, merge_lora, open_checkpoint, quantize
from weightsmith.cli.main import main
from weightsmith.convert.merge import tensors as lora_tensors
from weightsmith.tests.loras import every_kind, pair, parts, random, saved
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.support import shared

WIDTH = synthetic.WIDTH
MLP = "lora_unet_double_blocks_0_img_mlp_0"


@pytest.fixture(autouse=True)
def seeded_and_in_several_blocks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(lora_tensors, "BLOCK_VALUES", 9000)


@pytest.fixture
def merge(tmp_path):
    def merged(weights, tensors, metadata=None, **options):
        base = open_checkpoint(saved(tmp_path / "base.safetensors", weights))
        lora = saved(tmp_path / "lora.safetensors", tensors, **metadata or {})
        view, report = merge_lora(base, lora, **options)
        return dict(view), report

    return merged


def product(tensors):
    up, down = tensors.values()
    return up.flatten(1) @ down.flatten(1)


@pytest.mark.parametrize("kind", ["kohya", "lokr"])
def test_the_command_gives_what_comfyui_computed(tmp_path, kind):
    case, out = shared("cases/models/merge_single_file_loras"), tmp_path / "out.safetensors"
    paths = case / "base.safetensors", case / f"{kind}.safetensors", out
    assert main(["merge-lora", *map(str, paths)]) == 0
    (weight,) = load_file(out).values()
    assert torch.equal(weight[:32], load_file(case / "expected.safetensors")[kind].bfloat16())


def test_several_are_rounded_once_and_a_check_writes_nothing(tmp_path, capsys):
    weight, loras = random(64, 64).bfloat16(), [pair("fc", (64, 64), rank=1) for _ in "ab"]
    files = {"base": {"fc.weight": weight}, "a": loras[0], "b": loras[1]}
    base, a, b = (str(saved(tmp_path / f"{n}.safetensors", t)) for n, t in files.items())
    options = ["--lora", b, "--strength", "0.5", "--strength", "-2"]
    out = tmp_path / "out.safetensors"
    for destination in ([], [str(out)]):
        assert main(["merge-lora", base, a, *destination, *options, "--check"]) == 0
        assert "Would merge 2 adapters" in capsys.readouterr().out
    assert main(["merge-lora", base, a, str(out), *options[:4]]) == 1
    assert main(["merge-lora", base, a, str(out), "--strength", "nan"]) == 1
    assert not out.exists()
    assert main(["merge-lora", base, a, str(out), *options]) == 0
    expected = weight.float() + 0.5 * product(loras[0]) - 2 * product(loras[1])
    assert torch.equal(load_file(out)["fc.weight"], expected.bfloat16())


def test_fused_layers_are_split_for_a_base_with_diffusers_names(merge):
    weights, tensors = synthetic.flux(), {}
    for number, (name, weight) in enumerate(weights.items()):
        if weight.dim() == 2:
            kinds = every_kind("lora_unet_" + name[:-7].replace(".", "_"), weight.shape)
            tensors |= kinds[("alpha", "loha", "lokr", "differences", "lokr")[number % 5]]
    expected = synthetic.with_diffusers_names(merge(weights, tensors)[0])
    torch.testing.assert_close(merge(synthetic.with_diffusers_names(weights), tensors)[0], expected)


UNET = "model.diffusion_model."
SDXL = {
    "lora_unet_down_blocks_1_attentions_1_transformer_blocks_0_attn1_to_out_0": (
        f"{UNET}input_blocks.5.1.transformer_blocks.0.attn1.to_out.0.weight"
    ),
    "unet.up_blocks.1.resnets.2.conv1": f"{UNET}output_blocks.5.0.in_layers.2.weight",
    "lora_unet_up_blocks_0_upsamplers_0_conv": f"{UNET}output_blocks.2.2.conv.weight",
    "lora_unet_mid_block_resnets_1_conv2": f"{UNET}middle_block.2.out_layers.3.weight",
    "lora_te1_text_model_encoder_layers_0_mlp_fc1": (
        "conditioner.embedders.0.transformer.text_model.encoder.layers.0.mlp.fc1.weight"
    ),
    "lora_te2_text_model_encoder_layers_0_mlp_fc1": (
        "conditioner.embedders.1.model.transformer.resblocks.0.mlp.c_fc.weight"
    ),
}


def test_an_all_in_one_checkpoint(merge):
    loras = {name: pair(layer, (8, 8)) for layer, name in SDXL.items()}
    expected = {name: product(tensors) for name, tensors in loras.items()}
    key = pair("text_encoder_2.text_model.encoder.layers.0.self_attn.k_proj", (8, 8))
    projection = pair("lora_te2_text_projection", (8, 8))
    start, nothing = "conditioner.embedders.1.model.", torch.zeros(8, 8)
    fused = torch.cat([nothing, product(key), nothing])
    expected[f"{start}transformer.resblocks.0.attn.in_proj_weight"] = fused
    expected[f"{start}text_projection"] = product(projection).T
    tensors = {n: t for lora in (*loras.values(), key, projection) for n, t in lora.items()}
    weights = {name: torch.zeros(tensor.shape) for name, tensor in expected.items()}
    torch.testing.assert_close(merge(weights, tensors)[0], expected)

    for start, left_out in (
        ("model.diffusion_model.", 4),
        ("conditioner.embedders.0.transformer.", 7),
    ):
        alone = {n.removeprefix(start): t for n, t in expected.items() if n.startswith(start)}
        result, report = merge({name: 0 * tensor for name, tensor in alone.items()}, tensors)
        torch.testing.assert_close(result, alone)
        assert (len(report.skipped), "was not given" in str(report)) == (left_out, True)


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(r=2, lora_alpha=5, use_dora=True, target_modules=["0", "1"]),
        peft.LoraConfig(r=2, use_rslora=True, alpha_pattern={"1": 3}, target_modules=["0", "1"]),
        peft.LoHaConfig(r=2, alpha=5, use_effective_conv2d=True, target_modules=["0", "1"]),
        peft.LoKrConfig(r=2, alpha=5, use_effective_conv2d=True, target_modules=["0", "1"]),
        peft.LoKrConfig(r=8, alpha=5, target_modules=["0", "1"]),
    ],
    ids=["dora", "rslora", "loha", "lokr", "whole lokr"],
)
def test_equals_peft_from_a_folder_and_from_a_header(tmp_path, merge, config):
    model = nn.Sequential(nn.Linear(36, 36), nn.Conv2d(25, 36, 3))
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    adapted = peft.get_peft_model(model, config)
    for parameter in adapted.parameters():
        parameter.data += parameter.requires_grad * torch.randn_like(parameter) / 10
    adapted.save_pretrained(tmp_path / "folder")
    expected = dict(adapted.merge_and_unload().state_dict())
    stored = load_file(tmp_path / "folder/adapter_model.safetensors")
    tensors = {name.replace("base_model.model", "unet"): t for name, t in stored.items()}
    settings = json.loads((tmp_path / "folder/adapter_config.json").read_text())
    header = {"lora_adapter_metadata": json.dumps({f"unet.{k}": v for k, v in settings.items()})}
    torch.testing.assert_close(merge(weights, tensors, header)[0], expected)
    base = open_checkpoint(tmp_path / "base.safetensors")
    torch.testing.assert_close(dict(merge_lora(base, tmp_path / "folder")[0]), expected)


def test_a_peft_folder_for_a_diffusion_model(tmp_path):
    tensors = pair("base_model.model.blocks.0.attn1.to_out.0", (8, 8), "peft")
    (tmp_path / "lora").mkdir()
    saved(tmp_path / "lora/adapter_model.safetensors", tensors)
    weights = {"blocks.0.self_attn.o.weight": torch.zeros(8, 8)}
    base = open_checkpoint(saved(tmp_path / "base.safetensors", weights))
    with pytest.raises(WeightsmithError, match="strength is unknown"):
        merge_lora(base, tmp_path / "lora")
    (tmp_path / "lora/adapter_config.json").write_text('{"r": 2, "lora_alpha": 6}')
    (weight,) = merge_lora(base, tmp_path / "lora", strength=0.5)[0].values()
    torch.testing.assert_close(weight, 1.5 * product(tensors))


@pytest.mark.parametrize("format", ["comfy-fp8", "bare"])
def test_a_quantized_base_becomes_plain(tmp_path, format):
    weights, name = synthetic.flux(), "double_blocks.0.img_mlp.0.weight"
    if format == "bare":
        weights = {name: tensor.to(torch.float8_e4m3fn) for name, tensor in weights.items()}
    base = open_checkpoint(saved(tmp_path / "base.safetensors", weights))
    base = base if format == "bare" else quantize(base, format)[0]
    tensors = pair(MLP, (4 * WIDTH, WIDTH))
    view, report = merge_lora(base, saved(tmp_path / "lora.safetensors", tensors), dtype="float32")
    before = dequantize(base, dtype="float32")[0][name].float()
    torch.testing.assert_close(view[name], before + product(tensors))
    assert "plain float32" in str(report)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (pair("lora_unet_img_in", (64, WIDTH)), r"img_in.weight is \[128, 64\], not \[64, 128\]"),
        (parts("diffusion_model.img_in", diff=(64, WIDTH)), r"not \[64, 128\]"),
        (pair("transformer_blocks.0.attn.to_v", (64, WIDTH)), "its part of double_blocks.0.img"),
        (pair("lora_unet_double_blocks_1_img_mlp_0", (4, 4)), "it lacks 1 of 2 layers"),
        (pair(MLP.replace("unet", "transformer"), (4 * WIDTH, WIDTH)), "another name for a layer"),
        ({"bundle_emb.word.clip_l": random(2, 8)}, r"not understood\): bundle_emb"),
    ],
)
def test_a_layer_without_a_place_stops_the_merge_unless_it_is_partial(merge, tensors, message):
    tensors = pair(MLP, (4 * WIDTH, WIDTH)) | tensors
    with pytest.raises(WeightsmithError, match=message):
        merge(synthetic.flux(), tensors)
    report = merge(synthetic.flux(), tensors, partial=True)[1]
    assert (report.merged, len(report.skipped)) == (1, 1)


def test_a_lora_for_another_model_says_which(merge):
    tensors = pair("lora_unet_input_blocks_4_1_transformer_blocks_0_attn2_to_k", (640, 2048))
    with pytest.raises(WeightsmithError, match=r"\(Flux\).*made for SDXL \(its metadata says v1\)"):
        merge(synthetic.flux(), tensors, {"ss_base_model_version": "v1"}, partial=True)
    with pytest.raises(WeightsmithError, match="not a model to merge into"):
        merge(tensors, tensors)


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        ("transformer.blocks.0.attn2.to_out.0", "model.diffusion_model.blocks.0.cross_attn.o"),
        ("lycoris_blocks_0_ffn_net_0_proj", "blocks.0.ffn.0"),
        ("lora_unet__blocks_0_cross_attn_k", "transformer.blocks.0.attn2.to_k"),
        ("transformer.transformer_blocks.0.attn.to_q", "transformer_blocks.0.attn.to_q"),
        ("lora_unet_double_blocks_0_img_mlp_fc1", "model.model.double_blocks.0.img_mlp.0"),
        ("double_blocks.0.processor.proj2", "double_blocks.0.txt_attn.proj"),
        ("transformer.transformer_blocks.0.ff.net.2", "joint_blocks.0.x_block.mlp.fc2"),
        ("diffusion_model.layers.0.attention.to_out.0", "layers.0.attention.out"),
        ("mid_block.attentions.0.attn1.processor.to_out", "middle_block.1.attn1.to_out.0"),
        ("lora_te_text_model_final_layer_norm", "cond_stage_model.transformer.final_layer_norm"),
        ("lora_te2_encoder_block_0_wo", "text_encoders.t5xxl.transformer.encoder.block.0.wo"),
    ],
)
def test_other_names_for_one_layer(merge, layer, name):
    tensors = pair(layer, (8, 6))
    result, _ = merge({f"{name}.weight": torch.zeros(8, 6)}, tensors)
    torch.testing.assert_close(result[f"{name}.weight"], product(tensors))
