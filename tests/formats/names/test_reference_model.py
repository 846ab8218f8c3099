import pytest
import torch
import transformers
from safetensors.torch import save_file

from weightsmith import CheckpointError, adapt_keys, open_checkpoint
from weightsmith.formats.names.reference_model import transformers_layout
from weightsmith.loaders.checkpoint import Checkpoint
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


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        ("Qwen2ForCausalLM", {"num_hidden_layers": 10**7}, "num_hidden_layers to 10000000"),
        ("Qwen3MoeForCausalLM", {"num_experts": 10**400}, "num_experts to a number of over"),
        ("BertForSequenceClassification", {"num_labels": 10**9}, "num_labels"),
        ("ConvNextModel", {"depths": [1, 1, 10**7, 1]}, "depths"),
        ("LlamaForCausalLM", {"num_hidden_layers": 99_999}, "far more layers"),
        ("GPTNeoModel", {"attention_types": [[["global"], 10**9]]}, "attention_types"),
        ("AlbertModel", {"num_hidden_groups": 10**7}, "far more layers"),
    ],
)
def test_a_config_that_would_build_for_ever_is_refused(tmp_path, model, settings, words):
    config = {"architectures": [model], **settings}
    with pytest.raises(CheckpointError, match=words):
        transformers_layout(Checkpoint(tmp_path, "safetensors", {}, (), config=config))
