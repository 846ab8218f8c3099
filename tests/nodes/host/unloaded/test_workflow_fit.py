"""Fit Workflow on a pretend GPU, against what ComfyUI's loaders and memory manager then do."""

import gc
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from safetensors.torch import save_file
from torch.utils._python_dispatch import _disable_current_modes

from weightsmith import WeightsmithError, open_checkpoint, quantize, save_checkpoint
from weightsmith.loaders.tensors.stored import StoredTensor
from weightsmith.tests.nodes.synthetic import flux
from weightsmith.tests.pretend_gpu import GIB, on_pretend_gpu

MIB = 2**20


def fit(model, **inputs):
    """Return the node's report. An input that is a path is opened."""
    from weightsmith.nodes.checkpoints.links import CheckpointLink
    from weightsmith.nodes.checkpoints.workflow_fit import FitWorkflow

    for name, value in (inputs := {"diffusion_model": model, **inputs}).items():
        if hasattr(value, "is_file"):
            inputs[name] = CheckpointLink(open_checkpoint(value))
    with _disable_current_modes():  # the pretend GPU would look at every meta tensor
        return FitWorkflow.execute(**inputs).ui["report"][0]


def start(gpu, *flags):
    management = gpu.start_comfyui("--use-pytorch-cross-attention", *flags)
    management.args.fast = set()  # as ComfyUI's own start leaves it
    return management


@contextmanager
def as_version_0_16(management):
    from comfy.latent_formats import LatentFormat, Wan21

    with pytest.MonkeyPatch.context() as changes:
        changes.delattr(management, "intermediate_dtype")
        for owner in (Wan21, LatentFormat):
            changes.delattr(owner, "temporal_downscale_ratio")
        yield


def as_nvidia(management):
    return patch.object(management, "is_nvidia", lambda: True)


@on_pretend_gpu
def test_released_models_get_the_estimates_that_comfyui_makes(gpu, tmp_path):
    """The figures were taken from ComfyUI 0.30 itself, in GiB."""
    management = start(gpu)
    from weightsmith.tests.nodes import released

    image_vae = released.write(tmp_path / "vae.safetensors", released.image_vae())
    wan_vae = released.write(tmp_path / "wan_vae.safetensors", released.wan_vae())
    video = {"width": 1280, "height": 720, "frames": 81, "vae": wan_vae}
    cases = {  # parameters in billions, the estimates, and that without efficient attention
        "SDXL": ({"vae": image_vae}, 2.57, [0.26, 4.25], 1.9),
        "Flux": ({}, 11.9, [0.99], 7.4),
        "ZImage": ({}, 6.15, [0.90], 6.7),
        "QwenImage": ({"width": 1328, "height": 1328}, 20.4, [0.97], 7.3),
        "WAN21_T2V": (video, 14.3, [13.6, 12.0], 102),
    }
    for family, (inputs, billions, estimates, otherwise) in cases.items():
        path = released.write(tmp_path / f"{family}.safetensors", released.diffusion_model(family))
        with as_nvidia(management), patch.object(StoredTensor, "read", side_effect=AssertionError):
            stages = fit(path, **inputs)["stages"]
        assert stages[0]["files"][0]["family"] == family
        assert stages[0]["weight_bytes"] / 2e9 == pytest.approx(billions, rel=0.003)
        found = [stage["comfyui_estimate_bytes"] / GIB for stage in stages]
        assert found == pytest.approx(estimates, rel=0.02)
        if family == "WAN21_T2V":
            with as_nvidia(management), as_version_0_16(management):
                assert fit(path, **inputs)["stages"] == stages
                with pytest.raises(WeightsmithError, match="Connect the model's VAE"):
                    fit(path, frames=81)
        if family == "ZImage":
            with patch.object(management, "ENABLE_PYTORCH_ATTENTION", False):
                report = fit(path)
            assert report["stages"][0]["working_bytes"] / GIB == pytest.approx(otherwise, rel=0.02)
            assert any("no memory-efficient attention" in note for note in report["notes"])


@on_pretend_gpu
def test_weights_count_as_comfyui_holds_them_and_stream_when_it_streams_them(gpu, tmp_path):
    management = start(gpu)
    import comfy.sampler_helpers
    import comfy.sd

    path = tmp_path / "flux.safetensors"
    save_file({name: weight.float() for name, weight in flux().items()}, path)
    model = comfy.sd.load_diffusion_model(str(path))
    with as_nvidia(management), patch.object(management, "MIN_WEIGHT_MEMORY_RATIO", 0):
        needed = fit(path)["stages"][0]["needed_vram_bytes"]
        weight_bytes = fit(path)["stages"][0]["weight_bytes"]
        assert weight_bytes == pytest.approx(model.model_size(), abs=MIB // 16)  # its sigmas
        for spare in (-model.model_size() // 2, MIB // 8):
            management.unload_all_models()
            gc.collect()
            gpu.capacity_bytes = needed + spare
            (stage,) = fit(path)["stages"]
            comfy.sampler_helpers.prepare_sampling(
                model, (1, 16, 128, 128), {}, model.model_options
            )
            streamed = model.model_size() - model.loaded_size()
            assert (stage["verdict"] == "stays on the card") == (streamed == 0) == (spare > 0)
            assert stage["streamed_bytes"] <= streamed  # it moves whole layers, and keeps a buffer
    management.unload_all_models()


@on_pretend_gpu
def test_a_format_has_the_size_that_quantize_writes_and_to_model_holds(gpu, tmp_path):
    start(gpu)
    from weightsmith.nodes.host.building import build_model

    path = tmp_path / "flux.safetensors"
    save_file({name: weight.half() for name, weight in flux().items()}, path)
    sizes = {each["format"]: each["bytes"] for each in fit(path)["stages"][0]["formats"]}
    assert {"comfy-fp8", "comfy-nvfp4", "gguf-q8_0", "gguf-q4_k_m"} <= sizes.keys()
    for format, nbytes in sizes.items():
        assert quantize(open_checkpoint(path), format, device="cpu")[0].nbytes == nbytes, format
    leaner = [each for each in fit(path, vram="1G")["stages"][0]["formats"] if each["include"]]
    for each in (leaner[0], leaner[-1]):
        written = quantize(open_checkpoint(path), each["format"], include=[each["include"]])[0]
        assert each["bytes"] == written.nbytes < sizes[each["format"]]
    save_file(flux(), wide := tmp_path / "float32.safetensors")  # a card holds the rest in 16 bits
    held_sizes = {each["format"]: each["bytes"] for each in fit(wide)["stages"][0]["formats"]}
    assert held_sizes == pytest.approx(sizes, rel=0.02)
    for format, name in {"gguf-q4_0": "q.gguf", "comfy-fp8": "q.safetensors"}.items():
        save_checkpoint(quantize(open_checkpoint(path), format, device="cpu")[0], tmp_path / name)
        held = build_model(open_checkpoint(tmp_path / name), {})[0].model_size()
        assert fit(tmp_path / name)["stages"][0]["weight_bytes"] == pytest.approx(held, rel=0.01)


@on_pretend_gpu
def test_an_all_in_one_brings_its_parts_and_comfyuis_flags_count(gpu, tmp_path):
    start(gpu, "--cpu-vae", "--reserve-vram", "2")
    from weightsmith.tests.nodes import released

    encoder = released.clip_l("conditioner.embedders.0.transformer.")
    shapes = released.diffusion_model("SDXL", "model.diffusion_model.") | encoder
    path = tmp_path / "sdxl.safetensors"
    report = fit(released.write(path, shapes | released.image_vae("first_stage_model."), "F32"))
    encoding, sampling, decoding = report["stages"]
    assert (report["vram_bytes"], report["reserve_bytes"]) == (24 * GIB, 2 * GIB)
    assert encoding["weight_bytes"] == pytest.approx(2 * 123e6, rel=0.01)  # all in 16 bits
    assert sampling["weight_bytes"] == pytest.approx(2 * 2567e6, rel=0.01)
    assert decoding["weight_bytes"] == pytest.approx(4 * 83.7e6, rel=0.01)  # but on the CPU
    assert decoding["verdict"] == "runs in RAM"


@on_pretend_gpu
def test_files_in_the_wrong_place_are_named(gpu, tmp_path):
    start(gpu)
    from weightsmith.tests.nodes import released

    save_file(flux(), model := tmp_path / "flux.safetensors")
    vae = released.write(tmp_path / "vae.safetensors", released.image_vae())
    vit = released.write(tmp_path / "vit.safetensors", {"vit.layernorm.weight": [8]})
    chroma = {name: list(w.shape) for name, w in flux().items() if "mod" not in name}
    chroma = released.write(tmp_path / "chroma.safetensors", chroma)
    for inputs, words in [
        ({"text_encoder": vit}, "knows no such text encoder"),
        ({"diffusion_model": chroma}, r"takes it for Flux\w*, but it has only \d\d% of"),
        ({"diffusion_model": vae}, "vae.safetensors: this is no diffusion model: its kind is VAE"),
        ({"vae": model}, "this is no VAE: its kind is diffusion model"),
        ({"text_encoder": vae}, "this is no text encoder"),
        ({"vram": "12"}, "lacks its unit"),
    ]:
        with pytest.raises(WeightsmithError, match=words):
            fit(model, **inputs)
    assert "makes 16 latent channels, but this VAE decodes 4" in fit(model, vae=vae)["notes"][0]
    wan_vae = released.write(tmp_path / "wan_vae.safetensors", released.wan_vae())
    assert "has a time axis" in fit(model, vae=wan_vae)["notes"][0]


@on_pretend_gpu
def test_inspect_has_comfyuis_name_for_the_family(gpu, tmp_path):
    start(gpu)
    from weightsmith.nodes.checkpoints.inspection import Inspect
    from weightsmith.nodes.checkpoints.links import CheckpointLink
    from weightsmith.tests.nodes import released

    def inspect(shapes):
        link = CheckpointLink(open_checkpoint(released.write(tmp_path / "m.safetensors", shapes)))
        return Inspect.execute(link, no_cache=True).ui["report"][0]

    for shapes, family in [
        ({name: list(weight.shape) for name, weight in flux().items()}, "FluxSchnell"),
        (released.wan_vae(), "WanVAE with 16 latent channels"),
        (released.t5_xxl(), "T5_XXL"),
    ]:
        report = inspect(shapes)
        assert (report["family"], report["family_source"]) == (family, "ComfyUI")
    assert "knows no such diffusion model" in inspect({"time_in.weight": [8, 8]})["notes"][0]
