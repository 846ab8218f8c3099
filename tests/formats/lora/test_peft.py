import json

import pytest
import torch
from safetensors.torch import save_file

from weightsmith.core.errors import CheckpointError
from weightsmith.formats.lora.peft import LoraLayer, open_adapter

A, B = torch.ones(4, 6), torch.ones(5, 4)
PAIR = {"fc.lora_A.weight": A, "fc.lora_B.weight": B}


def saved(folder, tensors, **config):
    tensors = {f"base_model.model.{name}": tensor.clone() for name, tensor in tensors.items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 6, **config}))
    return folder


@pytest.mark.parametrize("entry", ["", "adapter_config.json", "adapter_model.safetensors"])
def test_an_adapter_is_found_beside_a_whole_model(tmp_path, entry):
    save_file({"fc.weight": A}, saved(tmp_path, PAIR) / "model.safetensors")
    assert open_adapter(tmp_path / entry).scale("fc") == 1.5


def test_a_raw_state_dict_means_the_same(tmp_path):
    names = {
        "_orig_mod.fc._checkpoint_wrapped_module.lora_A.default.weight": A,
        "_orig_mod.fc._checkpoint_wrapped_module.lora_B.default.weight": B,
        "fc.base_layer.bias": B[:, 0],
        "head.modules_to_save.default.weight": A,
        "head.original_module.weight": A,
        "norm.modules_to_save.weight": A,
    }
    adapter = open_adapter(saved(tmp_path, names))
    a, b, bias, head, frozen, norm = (f"base_model.model.{name}" for name in names)
    assert adapter.layers == {"fc": LoraLayer(a, b)}
    assert adapter.replacements == {"fc.bias": bias, "head.weight": head, "norm.weight": norm}
    assert adapter.frozen_copies == (frozen,)


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        (PAIR, {"peft_type": "IA3"}, "IA3 adapter"),
        (PAIR, {"target_parameters": ["experts.down_proj"]}, "fused experts"),
        (PAIR, {"r": 8}, "has rank 4, but adapter_config.json says 8"),
        (PAIR, {"lora_alpha": "six"}, "lora_alpha must be a finite number"),
        (PAIR, {"alpha_pattern": {"(": 1}}, "not a regular expression"),
        (PAIR | {"fc.lora_diag": A}, {}, "variant of LoRA"),
        (PAIR | {"fc.lora_A.other.weight": A}, {}, "holds both"),
        (PAIR | {"fc.lora_A.weight": torch.ones(0)}, {}, "ZeRO-3"),
        (PAIR | {"fc.lora_B.weight": B[:, :2]}, {}, "ranks differ"),
        ({"fc.lora_A.weight": A}, {}, "has no lora_B"),
        ({"fc.lora_down.weight": A}, {}, "kohya"),
        ({"fc.weight": A}, {}, "not a LoRA"),
    ],
)
def test_refusals(tmp_path, tensors, config, message):
    with pytest.raises(CheckpointError, match=message):
        open_adapter(saved(tmp_path, tensors, **config)).scale("fc")


def test_without_a_config_only_the_scale_is_unknown(tmp_path):
    (saved(tmp_path, PAIR) / "adapter_config.json").unlink()
    adapter = open_adapter(tmp_path)
    assert list(adapter.layers) == ["fc"]
    with pytest.raises(CheckpointError, match="strength is unknown"):
        adapter.scale("fc")


@pytest.mark.parametrize(("written", "scale"), [("false", 6 / 4), ("true", 6 / 2)])
def test_settings_in_quotes_mean_what_they_say(tmp_path, written, scale):
    adapter = open_adapter(saved(tmp_path, PAIR, use_rslora=written, r="4", lora_alpha="6.0"))
    assert [adapter.scale(module) for module in adapter.layers] == [scale]
