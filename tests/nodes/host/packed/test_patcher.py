"""Packed models beside core's on the plain weights, under ComfyUI's own memory manager."""

from unittest.mock import patch

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from weightsmith import WeightsmithError, open_checkpoint
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.pretend_gpu import on_pretend_gpu

QKV = "double_blocks.0.img_attn.qkv"
MLP = "double_blocks.0.img_mlp.0"
FP8_SCALE = "encoder.block.0.layer.1.DenseReluDense.wi_0.weight_scale"
WIDTH = synthetic.WIDTH


@pytest.fixture(scope="module")
def flux(tmp_path_factory):
    """A GGUF file with every matrix quantized, and the weights that it stands for."""
    folder = tmp_path_factory.mktemp("packed")
    plain = synthetic.write_gguf(folder / "flux.gguf", "flux", synthetic.flux(), "")
    torch.save(plain, folder / "plain.pt")
    return folder / "flux.gguf"


def start(gpu, *flags):
    memory = gpu.start_comfyui(*flags)
    memory.args.fast = set()
    memory.supports_fp64 = lambda _: False  # for Flux's rotations
    memory.is_directml_enabled = lambda: True  # the same, in ComfyUI 0.16
    return memory


def to_model(path, weight_dtype="default"):
    from weightsmith.nodes.checkpoints.links import CheckpointLink
    from weightsmith.nodes.checkpoints.models import ToModel

    return ToModel.execute(CheckpointLink(open_checkpoint(path)), weight_dtype).args[0]


def core_model(weights):
    import comfy.sd

    return comfy.sd.load_diffusion_model_state_dict(dict(weights))


def both(path):
    return to_model(path), core_model(torch.load(path.with_name("plain.pt")))


def step(model, load=True):
    import comfy.model_management as memory

    if load:
        memory.load_models_gpu([model])
    generator = torch.Generator().manual_seed(0)
    shapes = (1, 16, 4, 4), (1, 3, 768), (1, 768)
    x, text, y = (torch.randn(s, generator=generator).to(model.load_device) for s in shapes)
    return model.model.apply_model(x, x.new_full((1,), 0.5), c_crossattn=text, y=y).cpu()


def assert_same(ours, cores):
    torch.testing.assert_close(ours, cores, rtol=0, atol=1e-4)


def random(*shape):
    return torch.randn(shape) / 10


def lora(layer, rows, columns=WIDTH, rank=4):
    up, down = random(rows, rank), random(rank, columns)
    return {f"{layer}.lora_up.weight": up, f"{layer}.lora_down.weight": down}


def adapters():
    """Return a LoRA file of each kind."""
    torch.manual_seed(0)
    mlp, rows = f"diffusion_model.{MLP}", 4 * WIDTH
    loha = {"w1_a": (rows, 4), "w1_b": (4, WIDTH), "w2_a": (rows, 4), "w2_b": (4, WIDTH)}
    return {
        "lora": lora(mlp, rows) | {f"{mlp}.alpha": torch.tensor(8.0)},
        "the key's rows only": lora("transformer.transformer_blocks.0.attn.to_k", WIDTH),
        "swapped rows": lora("transformer.norm_out.linear", 2 * WIDTH),
        "dora": lora(mlp, rows) | {f"{mlp}.dora_scale": 1 + random(rows, 1)},
        "loha": {f"{mlp}.hada_{name}": 3 * random(*shape) for name, shape in loha.items()},
        "lokr": {f"{mlp}.lokr_w1": random(4, 4), f"{mlp}.lokr_w2": random(WIDTH, WIDTH // 4)},
        "oft": {f"{mlp}.oft_blocks": random(rows // 8, 8, 8)},
        "diff": {f"{mlp}.diff": random(rows, WIDTH), f"{mlp}.diff_b": random(rows)},
        "set": {f"{mlp}.set_weight": random(rows, WIDTH)},
        "a second lora": lora(mlp, rows, rank=2) | lora(f"diffusion_model.{QKV}", 3 * WIDTH),
    }


def with_loras(model, *files, strength=0.7):
    import comfy.sd

    for file in files:
        model = comfy.sd.load_lora_for_models(model, None, file, strength, 0)[0]
    return model


@on_pretend_gpu
def test_every_kind_of_patch_gives_the_result_of_core(gpu, flux):
    start(gpu, "--force-fp32")
    ours, cores = both(flux)
    bare, files = step(cores), adapters()
    names = [[name] for name in files] + [["lora", "dora", "a second lora", "the key's rows only"]]
    for chosen in ([files[name] for name in each] for each in names):
        expected = step(with_loras(cores, *chosen))
        assert (expected - bare).abs().max() > 2e-3
        assert_same(step(with_loras(ours, *chosen)), expected)
    assert_same(step(ours), bare)


@on_pretend_gpu
def test_a_lora_may_widen_a_layer(gpu, flux):
    start(gpu, "--force-fp32")
    layer, weights = "diffusion_model.img_in", []
    file = lora(layer, WIDTH, 128) | {f"{layer}.reshape_weight": torch.tensor([WIDTH, 128])}
    for model in (with_loras(each, file) for each in both(flux)):
        model.patch_model(gpu.device)
        weights.append(model.model.diffusion_model.img_in(torch.ones(128).to(gpu.device)).cpu())
        assert model.model.diffusion_model.img_in.weight.shape == (WIDTH, 128)
    assert_same(*weights)


@on_pretend_gpu
def test_the_memory_manager_moves_and_counts_the_packed_size(gpu, flux):
    memory = start(gpu, "--force-fp32")
    files = adapters()
    chosen = files["diff"], files["lora"], files["a second lora"]
    ours, cores = (with_loras(model, *chosen) for model in both(flux))
    expected, size = step(cores), ours.model_size()
    memory.unload_all_models()
    assert size == pytest.approx(flux.stat().st_size, rel=0.1)
    idle_bytes = gpu.used_bytes

    def check(low, high):
        assert low * size <= ours.loaded_size() <= high * size
        assert gpu.used_bytes - idle_bytes == pytest.approx(ours.loaded_size(), abs=size / 20)
        assert_same(step(ours, load=False), expected)
        ours.cleanup()

    memory.load_models_gpu([ours])
    check(1, 1)
    ours.partially_unload(ours.offload_device, size / 3)
    check(0.1, 0.7)
    ours.partially_load(gpu.device, 2 * size)
    check(1, 1)
    memory.unload_all_models()
    assert gpu.used_bytes == pytest.approx(idle_bytes, abs=4096)  # the decoder's tables stay
    ours.partially_load(gpu.device, 1.2 * size)  # a decoded layer takes a third of it
    check(0.1, 0.9)
    ours.detach()
    assert_same(step(ours.clone()), expected)
    rebuild, arguments = ours.cached_patcher_init
    assert_same(step(with_loras(rebuild(*arguments, disable_dynamic=True), *chosen)), expected)


@on_pretend_gpu
def test_the_decoded_layer_fits_in_the_memory_that_comfyui_allows(gpu, flux):
    start(gpu, "--force-fp32")
    ours = to_model(flux)
    allowed, idle_bytes = 1.05 * ours.model_size(), gpu.used_bytes
    ours.partially_load(gpu.device, allowed)
    step(ours, load=False)
    assert allowed / 2 < gpu.used_bytes - idle_bytes <= allowed


@on_pretend_gpu
def test_any_memory_mode_stays_far_below_the_plain_size(gpu, flux):
    for flags in (["--lowvram"], ["--novram"], ["--highvram"], ["--gpu-only"], ["--cpu"]):
        memory = start(gpu, "--force-fp32", *flags)
        file = adapters()["a second lora"]
        gpu.peak_bytes = idle_bytes = gpu.used_bytes
        ours = step(with_loras(to_model(flux), file))
        assert gpu.peak_bytes - idle_bytes < 1.7 * flux.stat().st_size  # plain takes 3.7 times
        assert_same(ours, step(with_loras(both(flux)[1], file)))
        memory.unload_all_models()


@on_pretend_gpu
def test_half_precision_and_weight_dtype(gpu, flux):
    start(gpu)
    ours, cores = map(step, both(flux))
    assert (ours - cores).norm() < cores.norm() / 100
    assert (step(to_model(flux, "fp8_e5m2")) - cores).norm() < cores.norm() / 20  # the biases


@on_pretend_gpu
def test_hooks_come_and_go(gpu, flux):
    start(gpu, "--force-fp32")
    import comfy.hooks

    files, results = adapters(), []
    for model in both(flux):
        model = with_loras(model, files["lora"])
        hooks = comfy.hooks.create_hook_lora(files["diff"] | files["a second lora"], 0.5, 0)
        target = comfy.hooks.create_target_dict(comfy.hooks.EnumWeightTarget.Model)
        model.register_all_hook_patches(hooks, target, {}, comfy.hooks.HookGroup())
        results.append([step(model)])
        for each in (hooks, None, hooks):  # the second time, core has them cached
            model.apply_hooks(each)
            results[-1].append(step(model, load=False))
    assert not torch.allclose(results[1][0], results[1][1], atol=1e-2)
    assert_same(*results)


@on_pretend_gpu
def test_merges_in_either_order(gpu, flux):
    start(gpu, "--force-fp32")
    from comfy_extras.nodes_model_merging import ModelMergeSimple

    other, merge = core_model(synthetic.flux(seed=1)), ModelMergeSimple().merge
    results = []
    for model in (with_loras(each, adapters()["lora"]) for each in both(flux)):
        step(model)  # so that its LoRA is in place, and might count twice
        merged = merge(other, model, 0.3)[0], merge(model, other, 0.3)[0]
        results.append([step(each) for each in merged])
    assert_same(*results)


@on_pretend_gpu
def test_saving_gives_plain_weights_with_their_loras(gpu, flux, tmp_path):
    for flag in ("--cpu", "--novram"):
        start(gpu, "--force-fp32", flag)
        import comfy.sd
        import comfy.utils

        file, (ours, _) = adapters()["lora"], both(flux)
        comfy.sd.save_checkpoint(tmp_path / flag, with_loras(ours, file, strength=1))
        plain, (up, down, alpha) = torch.load(flux.with_name("plain.pt")), file.values()
        plain[f"{MLP}.weight"] += alpha / 4 * up @ down
        saved = load_file(tmp_path / flag)
        for name in (name for name in plain if name.endswith(".weight")):
            assert_same(saved[f"model.diffusion_model.{name}"], plain[name])
    with pytest.raises(WeightsmithError, match="Dequantize"):
        comfy.utils.save_torch_file(ours.model.state_dict(), tmp_path / "raw")
    with pytest.raises(WeightsmithError, match="Dequantize"):
        ours.model.diffusion_model.img_in.weight.data.mul_(2)


@on_pretend_gpu
def test_diffusers_names_are_fused_and_stay_packed(gpu, tmp_path):
    start(gpu, "--force-fp32")
    weights = synthetic.with_diffusers_names(synthetic.flux())
    for index, part in enumerate(["", "to_k"]):  # the second has plain and packed rows in a layer
        plain = synthetic.write_gguf(path := tmp_path / f"{index}.gguf", "flux", weights, part)
        ours = to_model(path)
        assert ours.model_size() < 1.1 * path.stat().st_size
        assert_same(step(ours), step(core_model(plain)))
    del weights["transformer_blocks.0.attn.add_k_proj.weight"]
    synthetic.write_gguf(path := tmp_path / "gap.gguf", "flux", weights, "")
    with pytest.raises(WeightsmithError, match=r"1 missing \(transformer_blocks.0.attn.add_k"):
        to_model(path)


def narrowed(network, **sizes):
    """Have ComfyUI build a text encoder at a size that a test can afford."""
    build = network.__init__
    return patch.object(network, "__init__", lambda s, config, *a: build(s, config | sizes, *a))


@on_pretend_gpu
def test_one_clip_holds_a_gguf_and_the_fp8_of_comfyui(gpu, tmp_path):
    sizes = {"d_model": 8, "d_kv": 8, "num_heads": 1, "d_ff": 10240, "num_layers": 24}
    config = transformers.T5Config(**sizes, feed_forward_proj="gated-gelu")
    t5 = {n: t.clone() for n, t in synthetic._filled(transformers.T5EncoderModel, config).items()}
    save_file(t5 := synthetic.scaled_fp8(t5, "wi_0")[0], tmp_path / "t5.safetensors")
    plain = synthetic.write_gguf(tmp_path / "l.gguf", "clip", synthetic.clip(width=64), "")
    file = lora("text_encoders.clip_l.transformer.text_model.encoder.layers.0.mlp.fc1", 256, 64)
    for flag in ("--gpu-only", "--lowvram"):
        start(gpu, "--force-fp32", "--fp32-text-enc", flag)
        import comfy.sd

        from weightsmith.nodes.checkpoints.links import CheckpointLink
        from weightsmith.nodes.checkpoints.models import ToClip

        first, second = (CheckpointLink(open_checkpoint(f)) for f in sorted(tmp_path.iterdir()))
        widths = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 1}
        with (
            narrowed(comfy.text_encoders.t5.T5, **sizes),
            narrowed(comfy.clip_model.CLIPTextModel, **widths),
        ):
            output = ToClip.execute(first, "flux", checkpoint_2=second)
            states, kind = [dict(plain), dict(t5)], comfy.sd.CLIPType.FLUX
            cores = comfy.sd.load_text_encoder_state_dicts(states, None, kind)
        assert output.ui["report"][0]["packed_layers"] == 12 * 6 + 3
        results = []
        for clip in (output.args[0], cores):
            clip.tokenizer.t5xxl.min_length = 1
            clip = comfy.sd.load_lora_for_models(None, clip, file, 0, 1)[1]
            assert len(clip.patcher.patches) == 1
            assert FP8_SCALE in clip.cond_stage_model.t5xxl.transformer.state_dict()
            results.append(clip.encode_from_tokens(clip.tokenize("a lemur"), return_pooled=True))
        assert_same(*results)
