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

from weightsmith import open_checkpoint, quantize, save_checkpoint
from weightsmith.tests.convert.test_gguf import read
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.nodes.families import FAMILIES, in_comfyui
from weightsmith.tests.nodes.server import example

READER = os.environ.get("COMFYUI_GGUF")  # only it can fail on Wan Animate, which is slow to run
# The name in the header, where it is not the family's own.
ARCHITECTURES = {"chroma": "flux", "sd15": "sd1", "auraflow": "aura", "wan_animate": "wan"}
ARCHITECTURES |= {"hunyuan_video": "hyvid", "z_image": "lumina2"}
LARGE = ("sd15", "wan_animate")  # which get the format that is quickest to make


def loaded_by_comfyui_gguf(path):
    import comfy.sd

    package = sys.modules.setdefault("comfyui_gguf", ModuleType("comfyui_gguf"))
    package.__path__ = [READER]
    operations = importlib.import_module("comfyui_gguf.ops").GGMLOps()
    operations.Linear.dequant_dtype = operations.Conv2d.dequant_dtype = torch.float32
    state = importlib.import_module("comfyui_gguf.loader").gguf_sd_loader(path)
    return comfy.sd.load_diffusion_model_state_dict(state, {"custom_operations": operations})


@pytest.mark.parametrize("name", [name for name in FAMILIES if READER or name != "wan_animate"])
@in_comfyui
def test_loaders_compute_what_the_file_stands_for(tmp_path, name):
    import comfy.sd

    from weightsmith.nodes.host.building import build_model

    family, format = FAMILIES[name], "gguf-q8_0" if name in LARGE else "gguf-q4_k_m"
    save_file(family.weights() | {"__flag__": torch.empty(0)}, tmp_path / "in.safetensors")
    view, _ = quantize(open_checkpoint(tmp_path / "in.safetensors"), format)
    save_checkpoint(view, path := tmp_path / "out.gguf")
    reader, _, values = read(path)
    assert reader.get_field("general.architecture").contents() == ARCHITECTURES.get(name, name)
    with family.shrunk():
        expected = family.run(comfy.sd.load_diffusion_model_state_dict(values))
        loaded = [build_model(each, {})[0] for each in (view, open_checkpoint(path))]
        if READER:
            loaded.append(loaded_by_comfyui_gguf(path))
    for patcher in loaded:
        result = torch.Tensor(family.run(patcher))
        torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)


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
