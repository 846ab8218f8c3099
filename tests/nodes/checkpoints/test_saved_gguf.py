"""A GGUF that Quantize made must compute what the gguf package's decoding of it computes.

COMFYUI_GGUF may name a clone of ComfyUI-GGUF, whose loader is then held to that as well.
"""

import importlib
import os
import sys
from types import ModuleType

import pytest
import torch
from safetensors.torch import save_file
from torch.utils._python_dispatch import _disable_current_modes

from weightsmith import open_checkpoint, quantize, save_checkpoint
from weightsmith.tests.convert.test_gguf import read
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.nodes.server import example
from weightsmith.tests.pretend_gpu import on_pretend_gpu

UNET = {"model_channels": 320, "context_dim": 768, "in_channels": 4, "out_channels": 4}
UNET |= {"num_res_blocks": [1], "channel_mult": [1], "transformer_depth": [1], "image_size": 32}
UNET |= {"transformer_depth_output": [0, 0], "transformer_depth_middle": -2, "legacy": False}
UNET |= {"use_spatial_transformer": True, "use_linear_in_transformer": False}
WAN = {"dim": 128, "ffn_dim": 288, "num_heads": 1, "num_layers": 1, "model_type": "t2v"}
# ComfyUI's class, its settings, the latent, the text's width, and the name in the header.
FAMILIES = {
    "SD15": (UNET, (1, 4, 8, 8), 768, "sd1"),
    "WAN21_T2V": (WAN, (1, 16, 2, 4, 4), 4096, "wan"),
    "Flux": (None, (1, 16, 8, 8), 768, "flux"),
}


def weights_of(family):
    import comfy.supported_models

    if (settings := FAMILIES[family][0]) is None:
        return synthetic.flux()
    config = getattr(comfy.supported_models, family)(settings)
    config.set_inference_dtype(torch.float32, None)
    network = config.get_model({}, device=torch.device("meta")).diffusion_model
    torch.manual_seed(0)
    return {
        name: torch.randn(t.shape) * (t[0].numel() ** -0.5 if t.ndim > 1 else 0.5)
        for name, t in network.state_dict().items()
    }


def denoised(patcher, family):
    import comfy.model_management

    _, shape, width, _ = FAMILIES[family]
    torch.manual_seed(1)
    latent, text = torch.randn(shape), torch.randn(1, 5, width)
    extra = {"y": torch.randn(1, 768)} if family == "Flux" else {}
    comfy.model_management.load_models_gpu([patcher])
    with torch.no_grad():
        result = patcher.model.apply_model(latent, torch.tensor([0.5]), c_crossattn=text, **extra)
    return torch.Tensor(result)


def loaded_by_comfyui_gguf(path, folder):
    import comfy.sd

    package = sys.modules.setdefault("comfyui_gguf", ModuleType("comfyui_gguf"))
    package.__path__ = [folder]
    operations = importlib.import_module("comfyui_gguf.ops").GGMLOps()
    operations.Linear.dequant_dtype = operations.Conv2d.dequant_dtype = torch.float32
    state = importlib.import_module("comfyui_gguf.loader").gguf_sd_loader(path)
    return comfy.sd.load_diffusion_model_state_dict(state, {"custom_operations": operations})


@pytest.mark.parametrize(
    ("family", "format"),
    [("SD15", "gguf-q8_0"), ("WAN21_T2V", "gguf-q3_k_m"), ("Flux", "gguf-q4_k_m")],
)
@on_pretend_gpu
def test_loaders_compute_what_the_file_stands_for(gpu, tmp_path, family, format):
    gpu.start_comfyui("--cpu", "--fp32-unet").args.fast = set()
    with _disable_current_modes():  # ComfyUI-GGUF cannot make its tensors under one
        check_loaders(tmp_path, family, format)


def check_loaders(tmp_path, family, format):
    import comfy.sd

    from weightsmith.nodes.host.building import build_model

    weights = {name: tensor.bfloat16() for name, tensor in weights_of(family).items()}
    save_file(weights | {"__flag__": torch.empty(0)}, tmp_path / "in.safetensors")
    view, _ = quantize(open_checkpoint(tmp_path / "in.safetensors"), format, device="cpu")
    save_checkpoint(view, path := tmp_path / "out.gguf")
    reader, _, values = read(path)
    assert reader.get_field("general.architecture").contents() == FAMILIES[family][3]
    expected = denoised(comfy.sd.load_diffusion_model_state_dict(values), family)
    loaded = [build_model(each, {})[0] for each in (view, open_checkpoint(path))]
    if folder := os.environ.get("COMFYUI_GGUF"):
        loaded.append(loaded_by_comfyui_gguf(path, folder))
    for patcher in loaded:
        torch.testing.assert_close(denoised(patcher, family), expected, atol=1e-4, rtol=1e-4)


def test_the_example_saves_a_gguf_of_a_format_or_a_size(server):
    source = server.folder / "models/diffusion_models/to_gguf.safetensors"
    source.parent.mkdir(parents=True, exist_ok=True)
    save_file(synthetic.flux(), source)
    workflow = example("quantize_to_gguf")
    workflow["1"]["inputs"]["file"] = "diffusion_models/to_gguf.safetensors"
    outputs = server.run(workflow)
    path = server.saved(outputs["3"]["files"][0])
    types = read(path)[1]
    assert path.suffix == ".gguf"
    layers = outputs["2"]["report"][0]["layers"]
    assert {layer["type"] for layer in layers} == {"Q4_K", "Q5_K"}
    assert all(types[layer["name"]] == layer["type"] for layer in layers)

    size = path.stat().st_size - 50_000
    workflow["2"]["inputs"] |= {"format": "gguf-fit", "size": f"{size} B"}
    fitted = server.saved(server.run(workflow)["3"]["files"][0])
    assert size - 10_000 < fitted.stat().st_size <= size
    workflow["3"]["inputs"]["as_folder"] = True
    assert "Turn off as_folder" in server.failure(workflow)
    workflow["2"]["inputs"]["size"] = "ten"
    assert "is not a size" in server.failure(workflow)
    source.unlink()
