import json

import torch
from safetensors.torch import load_file, save_file

from weightsmith.tests.loras import pair, saved
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.nodes.server import node


def test_an_adapter_is_merged_and_saved(server):
    folder = server.folder / "models/loras/my adapter"
    folder.mkdir(parents=True)
    save_file({"fc.weight": torch.eye(2)}, server.folder / "input/lora base.safetensors")
    a, b = torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0], [4.0]])
    pair = {"base_model.model.fc.lora_A.weight": a, "base_model.model.fc.lora_B.weight": b}
    save_file(pair, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"r": 1, "lora_alpha": 2}))
    workflow = {
        "1": node("WeightsmithOpenCheckpoint", file="input/lora base.safetensors"),
        "2": node("WeightsmithOpenCheckpoint", file="loras/my adapter/adapter_model.safetensors"),
        "3": node("WeightsmithMergeLora", base=["1", 0], lora=["2", 0]),
        "4": node("WeightsmithSaveCheckpoint", checkpoint=["3", 0], filename_prefix="merged"),
    }
    outputs = server.run(workflow)
    assert outputs["3"]["report"][0]["merged"] == 1
    result = load_file(server.saved(outputs["4"]["files"][0]))
    assert result["fc.weight"].tolist() == [[7, 12], [8, 17]]
    workflow["3"]["inputs"] = {"base": ["2", 0], "lora": ["1", 0]}
    assert "not a LoRA" in server.failure(workflow)


def test_a_download_is_loaded_and_merged(server):
    weights = synthetic.flux()
    saved(server.folder / "input/lora flux.safetensors", weights)
    folder = server.folder / "models/loras/ink"
    folder.mkdir(parents=True)
    tensors = pair("base_model.model.x_embedder", (synthetic.WIDTH, 64), "peft")
    saved(folder / "wash.safetensors", tensors, **{"modelspec.trigger_phrase": "ink,wash"})
    saved(folder / "wan.safetensors", pair("lora_unet_blocks_0_self_attn_q", (8, 5120)))
    several = {"lora": ["4", 0], "strength": 2, "lora_3": ["4", 0], "strength_3": -0.5}
    workflow = {
        "1": node("WeightsmithOpenCheckpoint", file="input/lora flux.safetensors"),
        "2": node("WeightsmithToModel", checkpoint=["1", 0]),
        "3": node("WeightsmithLoadLora", model=["2", 0], lora_name="ink/wash.safetensors"),
        "4": node("WeightsmithOpenCheckpoint", file="loras/ink/wash.safetensors"),
        "5": node("WeightsmithMergeLora", base=["1", 0], **several),
        "6": node("WeightsmithSaveCheckpoint", checkpoint=["5", 0], filename_prefix="inked"),
        "7": node("PreviewAny", source=["3", 2]),
    }
    outputs = server.run(workflow)
    assert "1 of 1 layer took effect" in outputs["3"]["text"][0]
    assert outputs["7"]["text"] == ["ink, wash"]
    merged = load_file(server.saved(outputs["6"]["files"][0]))["img_in.weight"]
    torch.testing.assert_close(merged, weights["img_in.weight"] + 1.5 * torch.mm(*tensors.values()))
    workflow["3"]["inputs"]["lora_name"] = "ink/wan.safetensors"
    assert "looks made for Wan 14B" in server.failure(workflow)
