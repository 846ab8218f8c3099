import pytest
import torch
import transformers
from safetensors.torch import save_file

from weightsmith import CheckpointError, adapt_keys, open_checkpoint
from weightsmith.formats.names.reference_model import transformers_layout
from weightsmith.tests.tensors import assert_same

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "vocab_size": 50}


@pytest.mark.parametrize("name", ["CLIPTextModel", "CLIPTextModelWithProjection"])
def test_a_bare_clip_is_recognised_by_its_shapes(tmp_path, name):
    config = transformers.CLIPTextConfig(num_hidden_layers=3, projection_dim=8, **SIZES)
    weights = getattr(transformers, name)(config).state_dict()
    save_file({f"clip_l.{key}": value for key, value in weights.items()}, tmp_path / "m")
    checkpoint = open_checkpoint(tmp_path / "m")
    assert_same(adapt_keys(checkpoint, transformers_layout(checkpoint))[0], weights)


def test_a_folder_names_its_model(tmp_path):
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **SIZES)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    checkpoint = open_checkpoint(tmp_path)
    assert adapt_keys(checkpoint, transformers_layout(checkpoint))[1].tied == ("lm_head.weight",)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("{}", "nothing says which model"),
        ('{"architectures": ["pipeline"]}', "has no model 'pipeline'"),
        ('{"architectures": ["LlamaModel"], "hidden_size": "wide"}', "cannot build"),
    ],
)
def test_refuses(tmp_path, config, cause):
    save_file({"w": torch.ones(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(CheckpointError, match=cause):
        transformers_layout(open_checkpoint(tmp_path))
