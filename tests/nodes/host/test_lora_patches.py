"""Load LoRA and Merge LoRA, held to ComfyUI's own patching of the same files."""

import pytest
import torch

from weightsmith import WeightsmithError, merge_lora, open_checkpoint
from weightsmith.formats.lora.reading import open_lora
from weightsmith.tests.loras import every_kind, pair, parts, saved
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.nodes.host.packed.test_patcher import both, core_model, start, step
from weightsmith.tests.pretend_gpu import on_pretend_gpu

WIDTH, STRENGTH = synthetic.WIDTH, 0.7
MLP = "lora_unet_double_blocks_0_img_mlp_0"
MLP_SHAPE = (4 * WIDTH, WIDTH)


def flux(gpu, folder):
    start(gpu, "--force-fp32")
    torch.manual_seed(0)
    weights = synthetic.flux()
    return core_model(weights), saved(folder / "base.safetensors", weights)


def loaded(model, folder, tensors, partial=False):
    from weightsmith.nodes.host.lora_patches import with_lora

    adapter = open_lora(saved(folder / "lora.safetensors", tensors))
    model, _, report = with_lora(model, None, adapter, (STRENGTH, 1), partial)
    return model, report


def by_core(model, tensors):
    import comfy.sd

    return comfy.sd.load_lora_for_models(model, None, dict(tensors), STRENGTH, 0)[0]


def patched(model):
    import comfy.lora

    state = model.model.state_dict()
    return {
        key.removeprefix("diffusion_model."): comfy.lora.calculate_weight(
            patches, state[key].clone(), key
        )
        for key, patches in model.patches.items()
    }


def merged(base, tensors):
    base, lora = open_checkpoint(base), saved(base.with_name("lora.safetensors"), tensors)
    view, _ = merge_lora(base, lora, strength=STRENGTH)
    return {name: view[name] for name in view if view.tensors[name] is not base.tensors[name]}


def assert_both_give(expected, model, base, tensors):
    assert expected
    torch.testing.assert_close(patched(loaded(model, base.parent, tensors)[0]), expected)
    torch.testing.assert_close(merged(base, tensors), expected)


@on_pretend_gpu
def test_every_kind_equals_cores(gpu, tmp_path):
    model, base = flux(gpu, tmp_path)
    for tensors in every_kind(MLP, MLP_SHAPE).values():
        assert_both_give(patched(by_core(model, tensors)), model, base, tensors)


@on_pretend_gpu
def test_convolutions_equal_cores(gpu, tmp_path):
    start(gpu)
    import comfy.lora

    weights = {"conv.weight": torch.randn(8, 6, 3, 3), "conv.bias": torch.randn(8)}
    base = saved(tmp_path / "base.safetensors", weights)
    for tensors in every_kind("lora_unet_conv", (8, 6, 3, 3)).values():
        patches = comfy.lora.load_lora(tensors, {"lora_unet_conv": "conv.weight"})
        expected = {
            key: comfy.lora.calculate_weight(
                [(STRENGTH, patch, 1.0, None, None)], weights[key].clone(), key
            )
            for key, patch in patches.items()
        }
        torch.testing.assert_close(merged(base, tensors), expected)


@on_pretend_gpu
def test_diffusers_names_with_any_prefix_land_where_core_puts_them(gpu, tmp_path):
    model, base = flux(gpu, tmp_path)
    tensors = {}
    for name, weight in synthetic.with_diffusers_names(synthetic.flux()).items():
        if weight.dim() == 2:
            tensors |= pair(name.removesuffix(".weight"), weight.shape, "peft")
    expected = patched(by_core(model, {f"transformer.{n}": t for n, t in tensors.items()}))
    for prefix in ("base_model.model.", "diffusion_model.", "transformer."):
        assert_both_give(expected, model, base, {prefix + n: t for n, t in tensors.items()})
    flat = {n.replace(".", "_", n.count(".") - 2): t for n, t in tensors.items()}
    assert_both_give(expected, model, base, {f"lora_unet_{n}": t for n, t in flat.items()})


@on_pretend_gpu
def test_dora_follows_its_trainers_and_other_kinds_go_to_core(gpu, tmp_path):
    model, base = flux(gpu, tmp_path)
    dora = pair(MLP, MLP_SHAPE) | parts(MLP, dora_scale=(4 * WIDTH, 1))
    ours, report = loaded(model, tmp_path, dora)
    torch.testing.assert_close(patched(ours), merged(base, dora))  # which is held to PEFT
    assert "as it was trained" in str(report)
    glora = {"a1": (WIDTH, 2), "a2": (2, WIDTH), "b1": (4 * WIDTH, 2), "b2": (2, WIDTH)}
    for tensors, kind in (
        (parts(MLP, oft_blocks=(WIDTH // 2, 8, 8), alpha=()), "OFT"),
        (parts(MLP, alpha=(), **{f"{n}.weight": shape for n, shape in glora.items()}), "GLoRA"),
    ):
        ours, _ = loaded(model, tmp_path, tensors)
        torch.testing.assert_close(patched(ours), patched(by_core(model, tensors)))
        with pytest.raises(WeightsmithError, match=f"{kind}, which only Load LoRA applies"):
            merged(base, tensors)


@on_pretend_gpu
def test_what_does_not_fit_is_named_or_refused(gpu, tmp_path):
    model, _ = flux(gpu, tmp_path)
    good = pair(MLP, MLP_SHAPE)
    further = pair(MLP.replace("s_0", "s_7"), MLP_SHAPE) | pair("lora_te1_text_model_fc", (4, 4))
    text = str(loaded(model, tmp_path, good | further)[1])
    assert "1 of 3 layers took effect" in text
    assert "no such layer): lora_unet_double_blocks_7_img_mlp_0." in text
    transposed = good | pair(MLP.replace("img", "txt"), MLP_SHAPE[::-1])
    with pytest.raises(WeightsmithError, match=r"is \[512, 128\], not \[128, 512\]"):
        loaded(model, tmp_path, transposed)
    assert len(loaded(model, tmp_path, transposed, partial=True)[0].patches) == 1
    with pytest.raises(WeightsmithError, match=r"this model \(Flux\).* made for Wan 1.3B"):
        loaded(model, tmp_path, pair("lora_unet_blocks_0_self_attn_q", (1536, 1536)), partial=True)
    with pytest.raises(WeightsmithError, match="holds NaN"):
        loaded(model, tmp_path, {n: (t / 0 * 0).to(torch.float8_e4m3fn) for n, t in good.items()})
    assert not model.patches


@on_pretend_gpu
def test_a_packed_model_samples_as_the_plain_one(gpu, tmp_path):
    start(gpu, "--force-fp32")
    plain = synthetic.write_gguf(tmp_path / "flux.gguf", "flux", synthetic.flux(), "")
    torch.save(plain, tmp_path / "plain.pt")
    models = both(tmp_path / "flux.gguf")
    key = pair("base_model.model.transformer_blocks.0.attn.to_k", (WIDTH, WIDTH), "peft")
    tensors = key | pair(MLP, MLP_SHAPE) | parts(MLP, dora_scale=(4 * WIDTH, 1))
    packed, cores = (step(loaded(model, tmp_path, tensors)[0]) for model in models)
    torch.testing.assert_close(packed, cores, rtol=0, atol=1e-4)
    assert (cores - step(models[1])).abs().max() > 2e-3


@on_pretend_gpu
def test_a_control_lora_widens_the_first_layer_as_in_core(gpu, tmp_path):
    model, base = flux(gpu, tmp_path)
    tensors = pair("img_in", (WIDTH, 128), "peft") | parts("img_in.lora_B", bias=(WIDTH,))
    tensors |= parts("single_blocks.0.norm.key_norm", scale=(WIDTH,))
    expected = patched(by_core(model, tensors))
    assert expected["img_in.weight"].shape == (WIDTH, 128)
    torch.testing.assert_close(patched(loaded(model, tmp_path, tensors)[0]), expected)
    with pytest.raises(WeightsmithError, match="control LoRA"):
        merged(base, tensors)


@on_pretend_gpu
def test_clip_has_its_own_strength_and_more_names(gpu, tmp_path):
    model, _ = flux(gpu, tmp_path)
    import comfy.sd

    from weightsmith.nodes.host.lora_patches import with_lora

    clip = comfy.sd.load_text_encoder_state_dicts([synthetic.clip(layers=2)])
    layer = "text_model.encoder.layers.0.self_attn."
    tensors = pair(f"text_encoder.{layer}q_proj", (768, 768))
    expected = comfy.sd.load_lora_for_models(None, clip, tensors, 0, 0.3)[1]
    renamed = {name.replace("text_encoder.text_model", "te1"): t for name, t in tensors.items()}
    adapter = open_lora(saved(tmp_path / "lora.safetensors", renamed | pair(MLP, MLP_SHAPE)))
    unchanged, ours, report = with_lora(model, clip, adapter, (0, 0.3), False)
    torch.testing.assert_close(patched(ours.patcher), patched(expected.patcher))
    assert (report.model_layers, report.clip_layers) == (0, 1)
    assert unchanged.patches == clip.patcher.patches == {}


@on_pretend_gpu
def test_cores_quantized_layers_have_their_weights_shapes(gpu, tmp_path):
    start(gpu)
    marker = torch.tensor(list(b'{"format": "nvfp4"}'), dtype=torch.uint8)
    packed = {
        "weight": torch.zeros(4 * WIDTH, WIDTH // 2, dtype=torch.uint8),
        "weight_scale": torch.ones(4 * WIDTH, WIDTH // 16).to(torch.float8_e4m3fn),
        "weight_scale_2": torch.tensor(1.0),
        "comfy_quant": marker,
    }
    layer = {f"double_blocks.0.img_mlp.0.{name}": tensor for name, tensor in packed.items()}
    model = core_model(synthetic.flux() | layer)
    assert loaded(model, tmp_path, pair(MLP, MLP_SHAPE))[1].model_layers == 1
