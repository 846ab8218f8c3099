"""What `quantize` writes, read by ComfyUI's own loader, in every family."""

from unittest.mock import patch

import pytest
import torch
from safetensors.torch import save_file

from weightsmith import dequantize, open_checkpoint, quantize, save_checkpoint
from weightsmith.formats.kinds import Kind, kind_of
from weightsmith.formats.targets import layer_choice
from weightsmith.formats.targets.formats import FORMATS
from weightsmith.formats.targets.sensitive import OUTER
from weightsmith.tests.nodes.families import FAMILIES, in_comfyui
from weightsmith.tests.support import shared

# The most relative error of a weight of normal values, in each format.
ERRORS = {"comfy-fp8": 0.03, "comfy-int8": 0.012, "comfy-mxfp8": 0.03, "comfy-nvfp4": 0.1}
GGUF_ERRORS = {"gguf-q8_0": 0.007, "gguf-q4_0": 0.1}
EVERYTHING = ["re:.*"]
# In each family, a layer that is quantized, a modulation layer, and one outside the blocks.
ROLES = {
    "flux": "single_blocks.1.linear2 double_blocks.0.img_mod.lin time_in.out_layer",
    "chroma": "single_blocks.0.linear1 - distilled_guidance_layer.layers.0.in_layer",
    "sd15": "input_blocks.1.1.transformer_blocks.0.ff.net.2 input_blocks.1.0.emb_layers.1 "
    "time_embed.2",
    "sd3": "joint_blocks.0.x_block.attn2.qkv joint_blocks.1.x_block.adaLN_modulation.1 "
    "context_embedder",
    "auraflow": "double_layers.0.attn.w1q single_layers.0.modCX.1 modF.1",
    "wan": "blocks.1.ffn.0 - time_projection.1",
    "wan_animate": "blocks.4.cross_attn.k_img - motion_encoder.enc.fc.1",
    "hunyuan_video": "double_blocks.0.img_mlp.0 single_blocks.0.modulation.lin "
    "txt_in.individual_token_refiner.blocks.0.mlp.0",
    "qwen_image": "transformer_blocks.0.attn.to_out.0 transformer_blocks.0.txt_mod.1 proj_out",
    "z_image": "layers.0.feed_forward.w2 layers.1.adaLN_modulation.0 cap_embedder.1",
    "ltxv": "transformer_blocks.1.attn2.to_k - caption_projection.linear_2",
}


def saved(weights, path):
    save_file(weights, path)
    return open_checkpoint(path)


def error(ours, right):
    return float((ours.float() - right.float()).norm() / right.float().norm())


def effective_weights(patcher):
    """Return what each layer computes with, as ComfyUI decodes it."""
    parameters = patcher.model.diffusion_model.named_parameters()
    return {name: weight.dequantize() for name, weight in parameters}


def assert_loads_as(patcher, source, quantized, most_error):
    loaded = effective_weights(patcher)
    assert loaded.keys() == source.keys()
    for name, weight in source.items():
        if name in quantized:
            assert error(loaded[name], weight) == pytest.approx(quantized[name], rel=0.01), name
            assert 0 < quantized[name] < most_error, name
        else:
            assert torch.equal(loaded[name], weight), name


@pytest.mark.parametrize("name", FAMILIES)
@in_comfyui
def test_comfyui_loads_and_runs_each_format(name, tmp_path):
    from weightsmith.nodes.host.building import build_model

    family = FAMILIES[name]
    source = saved(family.weights(), tmp_path / "plain.safetensors")
    assert kind_of(source.shapes) is Kind.DIFFUSION_MODEL
    plain = family.load(source.path)
    weights, expected = effective_weights(plain), family.run(plain)
    for format, most in (ERRORS | GGUF_ERRORS).items():
        view, quantizer = quantize(source, format)
        path = tmp_path / f"{format}.{'gguf' if format in GGUF_ERRORS else 'safetensors'}"
        save_checkpoint(view, path)
        if format in GGUF_ERRORS:
            with family.shrunk():
                model = build_model(open_checkpoint(path), {})[0]
        else:
            model = family.load(path)
        assert_loads_as(model, weights, quantizer.errors, most)
        assert 0 < error(family.run(model), expected) < 3 * most, format


@pytest.mark.parametrize("name", FAMILIES)
@in_comfyui
def test_sensitive_layers_are_found_by_structure(name, tmp_path):
    from weightsmith.nodes.host.scale_check import misloaded_weights

    family, (usual, modulation, outer) = FAMILIES[name], ROLES[name].split()
    source = saved(family.weights(), tmp_path / "plain.safetensors")
    for format in ERRORS:
        with family.shrunk():
            checked = choice_for(source, format, host_check=misloaded_weights)
        assert checked == choice_for(source, format)  # the command chooses as the node does
        assert f"{usual}.weight" in checked.quantized
        assert checked.kept[f"{outer}.weight"] == OUTER
        assert modulation == "-" or checked.kept[f"{modulation}.weight"] == "modulation"


def choice_for(source, format, include=(), host_check=None):
    return layer_choice.choose_layers(source, FORMATS[format], None, (), include, host_check)


@pytest.mark.parametrize(
    ("name", "format", "plain"),
    [
        ("wan_animate", "comfy-fp8", "motion_encoder.enc.fc.0.weight"),
        ("flux", "comfy-nvfp4", "txt_in.weight"),
        ("ltxv", "comfy-nvfp4", "transformer_blocks.0.attn2.to_k.weight"),
        ("sd15", "comfy-nvfp4", "input_blocks.1.1.transformer_blocks.0.attn2.to_k.weight"),
    ],
)
@in_comfyui
def test_comfyuis_own_model_finds_what_no_rule_foresaw(name, format, plain, tmp_path):
    from weightsmith.nodes.host.scale_check import misloaded_weights

    family = FAMILIES[name]
    source = saved(family.weights(), tmp_path / "plain.safetensors")
    assert plain in choice_for(source, format, EVERYTHING).kept
    with patch.object(layer_choice, "misloaded", lambda *_: {}):
        assert plain in choice_for(source, format, EVERYTHING).quantized
        view, quantizer = quantize(source, format, include=EVERYTHING, host_check=misloaded_weights)
    save_checkpoint(view, tmp_path / "out.safetensors")
    assert "ComfyUI" in quantizer.report().kept[plain]
    weights = effective_weights(family.load(source.path))
    loaded = family.load(tmp_path / "out.safetensors")
    assert_loads_as(loaded, weights, quantizer.errors, ERRORS[format])


def split_as_diffusers(name, weights):
    """Name a model as diffusers does, by ComfyUI's map from those names."""
    import comfy.utils

    places = {
        "flux": lambda: comfy.utils.flux_to_diffusers(FAMILIES[name].settings),
        "sd3": lambda: comfy.utils.mmdit_to_diffusers({"depth": 2, "num_blocks": 2}),
        "z_image": lambda: comfy.utils.z_image_to_diffusers({"n_layers": 2, "dim": 256}),
    }[name]()
    split = {}
    for new, place in places.items():
        old, rows, *swap = (place, None) if isinstance(place, str) else place
        is_of_flux2 = ".linear_in." in new or ".linear_out." in new or "qkv_mlp" in new
        if old in weights and not (is_of_flux2 or new.endswith("to_out.weight")):
            tensor = weights[old].narrow(*rows) if rows else weights[old]
            split[new] = (swap[0](tensor) if swap else tensor).clone()
    return split


@pytest.mark.parametrize("name", ["flux", "sd3", "z_image"])
@in_comfyui
def test_diffusers_names_are_fused_before_quantizing(name, tmp_path):
    family = FAMILIES[name]
    source = saved(split_as_diffusers(name, family.weights()), tmp_path / "plain.safetensors")
    view, quantizer = quantize(source, "comfy-fp8")
    save_checkpoint(view, tmp_path / "out.safetensors")
    weights = effective_weights(family.load(source.path))
    assert_loads_as(family.load(tmp_path / "out.safetensors"), weights, quantizer.errors, 0.03)
    assert any(".qkv." in layer for layer in quantizer.errors)


@in_comfyui
def test_auraflow_and_pixart_get_the_names_and_rows_that_comfyui_gives_them(tmp_path):
    import comfy.model_detection
    import comfy.utils

    from weightsmith.formats.targets.formats import FORMATS
    from weightsmith.formats.targets.readers import as_its_reader_names_it

    for names in (
        comfy.utils.auraflow_to_diffusers({"n_double_layers": 2, "n_layers": 4}),
        comfy.utils.pixart_to_diffusers({"depth": 2}),
    ):
        split = {name: torch.randn(1152, 2) for name in names}  # as ComfyUI takes PixArt's to be
        if "norm_out.linear.weight" in split:
            split["norm_out.linear.weight"] = torch.randn(4, 2)
        source = saved(split, tmp_path / f"{len(names)}.safetensors")
        ours = dict(as_its_reader_names_it(source, FORMATS["comfy-fp8"]))
        cores = comfy.model_detection.convert_diffusers_mmdit(split)
        torch.testing.assert_close(ours, cores, rtol=0, atol=0)


@pytest.mark.parametrize("case", ["fp8_flux_diffusers_names", "fp8_wan_animate"])
def test_files_that_once_loaded_wrongly(case, tmp_path):
    source = open_checkpoint(shared(f"cases/models/{case}/model.pth"))
    view, quantizer = quantize(source, "comfy-fp8")
    layers = {name.partition(".")[0] for name, _ in quantizer.report().errors}
    assert layers == ({"blocks"} if "wan" in case else {"double_blocks", "single_blocks"})
    assert not any("to_q" in name for name in dequantize(view)[0])
