import pytest
import torch
from safetensors.torch import save_file

from weightsmith.tests.nodes.server import node


def test_two_checkpoints_and_one(server):
    weight = torch.tensor([[3.0, 4.0]])
    save_file({"fc.weight": weight}, server.folder / "input/compared.safetensors")
    other = {"net.fc.weight": weight * 1.5, "net.x": torch.tensor([1, torch.nan])}
    save_file(other, server.folder / "input/compared too.safetensors")
    outputs = server.run(
        {
            "1": node("WeightsmithOpenCheckpoint", file="input/compared.safetensors"),
            "2": node("WeightsmithOpenCheckpoint", file="input/compared too.safetensors"),
            "3": node("WeightsmithCompare", a=["1", 0], b=["2", 0]),
            "4": node("WeightsmithCompare", a=["2", 0]),
        }
    )
    (both,), (one,) = outputs["3"]["report"], outputs["4"]["report"]
    assert (both["verdict"], both["relative_error"]) == ("fine-tune", pytest.approx(0.5))
    assert [(each["name"], each["first"]) for each in one["not_finite"]] == [("net.x", [1])]
