import json

import torch
from safetensors.torch import load_file, save_file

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
    saved = load_file(server.saved(outputs["4"]["files"][0]))
    assert saved["fc.weight"].tolist() == [[7, 12], [8, 17]]
    workflow["3"]["inputs"] = {"base": ["2", 0], "lora": ["1", 0]}
    assert "not a LoRA" in server.failure(workflow)
