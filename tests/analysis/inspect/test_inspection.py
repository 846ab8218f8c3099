import argparse
import gc
import json
import os

import pytest
import torch

from weightsmith.analysis.inspect.inspection import inspect_model
from weightsmith.core.errors import CheckpointError, WeightsmithError
from weightsmith.tests.analysis.models import published, sparse_model, write_model

RELEASED = (
    "deepseek-v3-fp8",
    "gpt-oss-20b-mxfp4",
    "granite-3.1-1b-a400m",
    "hidream-i1",
    "hunyuanimage-3.0",
    "llama-3.1-8b",
    "mixtral-8x7b",
    "qwen2.5-vl-7b",
    "qwen3-30b-a3b",
    "qwen3-vl-30b-a3b",
)


@pytest.mark.parametrize("name", RELEASED)
def test_released_models_give_their_published_figures(name, tmp_path):
    report, expected = inspect_model(sparse_model(name, tmp_path)), published(name)
    found = report.to_json()
    assert {key: found[key] for key in expected} == expected
    assert sum(found["bytes_by_component"].values()) == expected["total_bytes"]
    assert sum(x.nbytes * x.repeats for x in report.modules) == expected["total_bytes"]
    assert sum(x.params * x.repeats for x in report.modules) == expected["total_params"]
    assert found["single_expert_size_gb"] == expected["one_expert_all_layers_bytes"] / 2**30
    assert found["rest_size_gb"] == expected["rest_bytes"] / 2**30
    assert report.notes == ()
    assert max(map(len, str(report).splitlines()[1:])) <= 100
    assert inspect_model(tmp_path).to_json() == {**found, "cached": True}


def test_without_a_config_only_what_the_config_says_is_unknown(tmp_path):
    sparse_model("hidream-i1", tmp_path, "--single-file", "hidream.safetensors")
    found = inspect_model(tmp_path / "hidream.safetensors").to_json()
    expected = {**published("hidream-i1"), "experts_per_token": None, "active_params": None}
    assert {key: found[key] for key in expected} == expected


def test_a_pipeline_takes_the_config_of_its_largest_component(tmp_path):
    sparse_model("hidream-i1", tmp_path / "transformer")
    write_model(tmp_path / "vae", {"conv.weight": (4, 4)})
    index = {"_class_name": "P", "transformer": ["diffusers", "T"], "vae": ["diffusers", "V"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    report = inspect_model(tmp_path)
    assert report.active_params == published("hidream-i1")["active_params"] + 16
    assert (report.num_layers, report.kv) == (48, None)
    assert inspect_model(tmp_path).cached
    write_model(tmp_path / "vae", {"conv.weight": (4, 5)})
    assert not inspect_model(tmp_path).cached


def test_a_shard_never_gives_a_smaller_model(tmp_path):
    first, second, *_ = sorted(sparse_model("llama-3.1-8b", tmp_path).glob("*.safetensors"))
    for path in (tmp_path, first):
        assert inspect_model(path).total_params == published("llama-3.1-8b")["total_params"]
    for damage in (lambda: os.truncate(second, 10**6), second.unlink):
        damage()
        for path in (tmp_path, first):
            with pytest.raises(CheckpointError, match=second.name):
                inspect_model(path)
    assert gc.isenabled()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_pickle_shows_its_optimizer_classes_and_tied_weights(tmp_path, zipped):
    model = torch.nn.Sequential(torch.nn.Embedding(10, 4), torch.nn.Linear(4, 10))
    model[1].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.tensor([1])).sum().backward()
    optimizer.step()
    saved = {
        "state_dict": model.state_dict(),
        "solvers": [optimizer.state_dict()],
        "rng_state": torch.get_rng_state(),
        "args": argparse.Namespace(rate=1),
    }
    torch.save(saved, tmp_path / "last.ckpt", _use_new_zipfile_serialization=zipped)
    report = inspect_model(tmp_path / "last.ckpt")
    state = [tensor for own in optimizer.state.values() for tensor in own.values()]
    assert report.optimizer_bytes == sum(tensor.nbytes for tensor in state)
    assert report.total_params == sum(p.numel() for p in model.parameters())
    assert {"argparse.Namespace", "collections.OrderedDict"} < set(report.pickle_classes)
    assert "argparse.Namespace" in str(report)
    assert inspect_model(tmp_path / "last.ckpt").optimizer_bytes == report.optimizer_bytes


@pytest.mark.parametrize("value", [-1, 0, 1, 10**30, 2.5, "x\x1b", "", [], [[]], {"a": 1}, True])
def test_nonsense_in_a_config_is_no_crash(tmp_path, value):
    sound = {
        "architectures": ["ForCausalLM"],
        "model_type": "m",
        "num_hidden_layers": 1,
        "hidden_size": 4,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 2,
        "sliding_window": 4,
        "num_experts": 2,
        "num_experts_per_tok": 1,
    }
    unset = ("layer_types", "sliding_window_pattern", "attention_chunk_size", "text_config")
    tensors = {"layers.0.experts.w\x1b[2J": (2, 4, 4), "layers.0.attn.k_proj.weight": (4, 4)}
    for key in (*sound, *unset, "kv_lora_rank", "num_kv_shared_layers", "quantization_config"):
        report = inspect_model(write_model(tmp_path, tensors, {**sound, key: value}), cache=False)
        assert json.loads(json.dumps(report.to_json()))["total_params"] == 48
        assert "\x1b" not in str(report)


def test_a_context_must_be_positive(tmp_path):
    with pytest.raises(WeightsmithError, match="context is 0"):
        inspect_model(tmp_path, context=0)
