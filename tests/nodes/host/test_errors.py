import torch
from safetensors.torch import save_file

from weightsmith.tests.nodes.server import node


def test_the_cause_comes_first_and_the_file_is_named_from_its_model_folder(server):
    (server.folder / "models/loras").mkdir(exist_ok=True)
    (server.folder / "models/loras/empty.safetensors").touch()
    message = server.failure(
        {"1": node("WeightsmithOpenCheckpoint", file="loras/empty.safetensors")}
    )
    assert (
        message.strip()
        == "The file is empty. Download or copy it again.\nFile: loras/empty.safetensors"
    )


def test_a_node_offers_only_the_options_that_it_has(server):
    codes = {"a.qweight": torch.zeros(8, 8, dtype=torch.int32)}
    save_file(codes, server.folder / "models/lone.safetensors")
    opened = {"1": node("WeightsmithOpenCheckpoint", file="lone.safetensors")}
    has_it, lacks_it = (
        server.failure(opened | {"2": node(f"Weightsmith{name}", checkpoint=["1", 0])})
        for name in ("Dequantize", "ToModel")
    )
    assert "quantization config with the config input." in has_it
    assert "Open the model's folder.\nFile: lone.safetensors" in lacks_it
    assert "--" not in has_it + lacks_it
