"""Holds the released interface. The snapshots beside this file only ever gain lines."""

from pathlib import Path

import pytest

from weightsmith.cli.main import COMMANDS
from weightsmith.tests.hub_server import serve_hub
from weightsmith.tests.interface import facts
from weightsmith.tests.interface.facts import check
from weightsmith.tests.support import ROOT


def test_python():
    check("python", facts.python_facts())


def test_commands():
    check("commands", facts.command_facts())


@pytest.fixture
def tiny_moe(tmp_path):
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "moe_intermediate_size": 32, "vocab_size": 64, "head_dim": 16}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3MoeConfig(**sizes, **counts, num_experts=4, num_experts_per_tok=2)
    model = transformers.Qwen3MoeForCausalLM(config)
    model.save_pretrained(tmp_path / "model")
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"]))
    adapted.save_pretrained(tmp_path / "lora")
    return tmp_path / "model"


def test_json(tiny_moe, tiny_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo = ROOT / "samples/photo.png"
    Path("hub").mkdir()
    Path("hub/SDMatte.safetensors").write_bytes((tiny_moe / "model.safetensors").read_bytes())
    commands = [
        ("matte", photo, "--model", tiny_weights, "--size", 64, "--no-refine", "-o", "cutout.png"),
        ("convert", "model", "plain.safetensors"),
        ("quantize", "model", "small", "--format", "ct-int8"),
        ("dequantize", "small", "wide"),
        ("inspect", "small"),
        ("compare", "model", "small"),
        ("fit", "model", "--vram", "24G"),
        ("fit", "model", "--vram", "600M", "--ram", "8G", "--context", 1_000_000),
        ("kernels", "--device", "cpu"),
        ("merge-lora", "model", "lora", "merged"),
        ("plan", "model", "--devices", 4, "--save-layout", "layout.json"),
        ("reshard", "model", "ranks", "--layout", "layout.json"),
        ("download", "SDMatte"),
    ]
    assert {command[0] for command in commands} == set(COMMANDS)
    with serve_hub(tmp_path / "hub", "1038lab/SDMatte"):
        check("json", [line for command in commands for line in facts.json_facts(*command)])
