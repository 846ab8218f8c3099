"""The nodes on a pretend GPU, under ComfyUI's own flags, memory manager and ModelPatcher."""

import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from weightsmith import DeviceError, open_checkpoint
from weightsmith.loaders.tensors.lazy import Derived
from weightsmith.matting.pictures.images import load_mask, load_photo
from weightsmith.tests.pretend_gpu import GIB, on_pretend_gpu
from weightsmith.tests.support import ROOT, read_png, shared

BOX = {"x": 39, "y": 12, "width": 111, "height": 78}
TOOK_OVER = "pretend:0 had too little memory to {}, so the CPU took over."


def run_matte(image, **inputs):
    """Return the alpha and the notes."""
    from weightsmith.nodes.matting.matte import Matte

    output = Matte.execute(image, **inputs)
    return output.args[0][0], output.ui["report"][0]["notes"]


def sdmatte(weights, precision="auto", device="auto"):
    from weightsmith.nodes.host.matting_model import load_model

    return load_model(weights, precision, "auto", device)


def official_run(model, error):
    """Check a run against the official code's alpha, and return its notes."""
    cases = shared("sdmatte/golden/cases")
    lemur = load_photo(cases / "lemur.png").pixels[None]
    alpha, notes = run_matte(lemur, model=model, box=BOX, size=128, refine=False)
    assert np.abs(alpha.cpu().numpy() - read_png(cases / "box.expected.png")).mean() < error
    return notes


def sample():
    photo, mask = load_photo(ROOT / "samples/photo.png"), load_mask(ROOT / "samples/mask.png")
    return photo.pixels[None, ::3, ::3], mask[None, ::3, ::3]


def share_on_gpu(model):
    weights = list(model.sdmatte.network.parameters())
    return sum(w.nbytes for w in weights if not w.is_cpu) / sum(w.nbytes for w in weights)


@on_pretend_gpu
def test_precision_follows_the_flags_and_the_card(gpu):
    for flags, card, precision in [
        ([], "Pretend 4090", "float16"),
        (["--force-fp32"], "Pretend 4090", "float32"),
        (["--cpu"], "Pretend 4090", "float32"),
        ([], "Pretend 1660", "float32"),
    ]:
        gpu.card.name, gpu.card.major = card, 7
        gpu.start_comfyui(*flags)
        from weightsmith.nodes.host.devices import auto_precision, working_device

        assert auto_precision(working_device()) == precision


@on_pretend_gpu
def test_novram_works_on_the_gpu_with_no_weights_there(gpu, tiny_weights):
    gpu.start_comfyui("--novram")
    model = sdmatte(tiny_weights)
    assert official_run(model, 0.005) == []
    assert set(model.sdmatte.to_json()["precision"].values()) == {"float16"}
    assert share_on_gpu(model) == 0
    assert 0 < gpu.peak_bytes < model.sdmatte.working_bytes(128) + model.host.patcher.model_size()


@on_pretend_gpu
def test_layers_are_offloaded_to_keep_reserved_memory_free(gpu, tiny_weights):
    memory = gpu.start_comfyui("--force-fp32", "--reserve-vram", "3")
    model = sdmatte(tiny_weights)
    weights_bytes = model.host.patcher.model_size()
    gpu.capacity_bytes = int(memory.minimum_inference_memory()) + weights_bytes // 2
    assert official_run(model, 1e-4) == []
    assert 0.2 < share_on_gpu(model) < 0.5
    assert model.host.spare_bytes(gpu.device) == gpu.capacity_bytes - gpu.used_bytes - 3 * GIB
    memory.unload_all_models()
    assert share_on_gpu(model) == gpu.used_bytes == 0


@on_pretend_gpu
def test_a_full_gpu_costs_one_run_a_note_and_the_next_nothing(gpu, tiny_weights):
    gpu.start_comfyui()
    model = sdmatte(tiny_weights)
    gpu.hidden_bytes = gpu.capacity_bytes - 1000
    assert official_run(model, 0.005) == [TOOK_OVER.format("run SDMatte")]
    gpu.hidden_bytes = 0
    assert official_run(model, 0.005) == []
    assert share_on_gpu(model) == 1
    assert gpu.peak_bytes - gpu.used_bytes < model.sdmatte.working_bytes(128)


@on_pretend_gpu
def test_comfyui_counts_a_part_that_was_widened(gpu, tiny_weights):
    gpu.start_comfyui()
    stored = open_checkpoint(tiny_weights)
    factors = {"vae.post_quant_conv.": 2.0**20, "vae.decoder.conv_in.weight": 2.0**-20}
    scaled = {
        name: Derived(stored.info(name), lambda name=name, factor=factor: stored[name] * factor)
        for prefix, factor in factors.items()
        for name in stored
        if name.startswith(prefix)
    }
    model = sdmatte(replace(stored, tensors={**stored.tensors, **scaled}))
    (note,) = official_run(model, 0.005)
    assert "autoencoder overflowed float16" in note
    assert model.host.patcher.loaded_size() == gpu.used_bytes


@on_pretend_gpu
def test_device_cpu_neither_uses_nor_frees_the_gpu(gpu, tiny_weights):
    memory = gpu.start_comfyui("--disable-smart-memory")  # any request then unloads every model
    other = sdmatte(tiny_weights)
    other.host.start_run(0)
    image, mask = sample()
    before = gpu.operations
    run_matte(image, mask=mask, model=sdmatte(tiny_weights, device="cpu"), size=64)
    run_matte(image, mask=mask)
    assert gpu.operations == before
    assert other.host.patcher in memory.loaded_models()


@on_pretend_gpu
def test_the_solver_uses_the_gpu_unless_it_is_reserved_or_full(gpu):
    gpu.start_comfyui()
    image, mask = sample()
    expected, _ = run_matte(image, mask=mask)
    for flags, hidden_bytes, jobs in [
        ([], 0, []),
        (["--reserve-vram", "24"], 0, ["find the edge"]),
        ([], 24 * GIB - 1000, ["refine a mask"]),
    ]:
        gpu.start_comfyui(*flags)
        gpu.hidden_bytes, gpu.peak_bytes = hidden_bytes, 0
        alpha, notes = run_matte(image, mask=mask, device="gpu")
        assert (alpha - expected).abs().mean() < 1e-4
        assert [note.removeprefix("Image 1: ") for note in notes] == [*map(TOOK_OVER.format, jobs)]
        assert (gpu.peak_bytes > 1000) == (not jobs)


@on_pretend_gpu
def test_gpu_only_keeps_every_matting_nodes_pictures_there(gpu, tiny_weights):
    gpu.start_comfyui("--gpu-only")
    from weightsmith.nodes.matting.compositing import Composite, Trimap

    image, mask = (each.to(gpu.device) for each in sample())
    (trimap,) = Trimap.execute(mask, image, band=3).args
    alpha, _ = run_matte(image, trimap=trimap, model=sdmatte(tiny_weights), size=64, device="gpu")
    picture, _ = Composite.execute(image, alpha, image[:, :37], width=53, margin=2).args
    assert trimap.device == alpha.device == picture.device == gpu.device


@on_pretend_gpu
def test_the_segmenter_leaves_a_full_gpu(gpu, segmenter_weights):
    gpu.start_comfyui()
    from weightsmith.matting.hints import Hint
    from weightsmith.nodes.host.segmenter import SegmenterRun, load_managed

    (image,), (mask,) = sample()
    gpu.capacity_bytes = 170 * 2**20  # holds the weights, and not the work
    found = SegmenterRun(load_managed(segmenter_weights, "auto")).select(image, Hint())
    assert TOOK_OVER.format("run the segmenter") in found.notes
    assert ((found.mask > 0.5) == (mask > 0.5)).float().mean() > 0.9
    assert gpu.peak_bytes > 100 * 2**20
    assert gpu.used_bytes == 0


@on_pretend_gpu
def test_checkpoints_are_decoded_where_comfyui_allows(gpu):
    packed = open_checkpoint(shared("quant/golden/gptq_2bit_v1"))
    results = []
    for flags, uses_gpu, notes in [
        (["--cpu"], False, False),
        ([], True, False),
        (["--reserve-vram", "24"], False, True),
    ]:
        gpu.start_comfyui(*flags)
        from weightsmith.nodes.checkpoints.links import CheckpointLink
        from weightsmith.nodes.checkpoints.quantization import Dequantize
        from weightsmith.nodes.host.building import loadable

        link, report = Dequantize.execute(CheckpointLink(packed)).args
        assert (TOOK_OVER.format("dequantize") in report) == notes
        for plain in link.value, loadable(packed):
            gpu.operations = 0
            results.append(dict(plain))
            assert bool(gpu.operations) == uses_gpu
            torch.testing.assert_close(results[-1], results[0], rtol=0, atol=0)


@on_pretend_gpu
def test_comfyui_knows_a_full_gpu_from_a_full_cpu(gpu, tiny_weights):
    memory = gpu.start_comfyui("--highvram")
    from weightsmith.nodes.host.errors import explaining_errors
    from weightsmith.nodes.matting.loaders import MATTING_MODELS, LoadMattingModel
    from weightsmith.nodes.matting.matte import Matte

    gpu.capacity_bytes = 1000
    with (
        patch.object(type(MATTING_MODELS), "path_of", return_value=tiny_weights),
        pytest.raises(DeviceError, match="GPU has too little memory") as full_gpu,
    ):
        explaining_errors(LoadMattingModel).execute("tiny.pth")
    assert memory.is_oom(full_gpu.value)

    gpu.start_comfyui("--cpu")
    with pytest.raises(DeviceError, match="not enough memory for this") as full_cpu:
        explaining_errors(Matte).execute(torch.zeros(1).expand(1, 2**25, 2**25, 3))
    assert not memory.is_oom(full_cpu.value)


@on_pretend_gpu
def test_the_gpu_check_passes_and_fails_with_the_device(gpu):
    with patch.object(sys, "path", [*sys.path, str(ROOT / "benchmarks")]):
        import gpu as check

    assert check.check_device(gpu.device)
    gpu.capacity_bytes = 1000
    assert not check.check_device(gpu.device)
