import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from weightsmith.analysis.training.job import Choices
from weightsmith.analysis.training.planning import plan_training, read_shape
from weightsmith.analysis.training.shape.from_config import CHECKED_FAMILIES
from weightsmith.core.errors import CheckpointError
from weightsmith.tests.analysis.models import published, sparse_model, write_model
from weightsmith.tests.analysis.training.profiles import write_config
from weightsmith.tests.support import shared


@pytest.mark.parametrize("family", sorted(CHECKED_FAMILIES))
def test_a_config_gives_the_parameters_that_transformers_builds(family, tmp_path):
    config = AutoConfig.for_model(family, num_hidden_layers=4)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    config.to_json_file(tmp_path / "config.json", use_diff=False)
    # Biases and learned positions are left out.
    counted = (p for name, p in model.named_parameters() if "wpe" not in name)
    assert read_shape(tmp_path).params == pytest.approx(sum(p.numel() for p in counted), rel=1e-3)


@pytest.mark.parametrize(
    "name", ["gpt-oss-20b-mxfp4", "granite-3.1-1b-a400m", "mixtral-8x7b", "qwen3-vl-30b-a3b"]
)
def test_weights_give_every_parameter_and_the_configs_plan(name, tmp_path):
    folder = sparse_model(name, tmp_path / name)
    shape = read_shape(folder)
    assert shape.params + shape.tower_params == published(name)["main_params"]
    config = shared(f"inspect/models/{name}/config.json")
    own, stated = (plan_training(model, devices=64).plan for model in (folder, config))
    assert own.iteration_us == pytest.approx(stated.iteration_us, rel=1e-3)


def test_a_tower_is_frozen_in_the_first_stage_and_cut_only_as_it_divides(tmp_path):
    folder = sparse_model("qwen2.5-vl-7b", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["intermediate_size"] = 3422
    write_config(folder, **config)
    report = plan_training(folder, choices=Choices(tp=4, pp=2))
    assert (report.layout.tp_size, report.layout.vit_tp_size) == (4, 2)
    embedding, table, tower = report.plan.stages[0].runs[0].terms, 152064 * 3584, 676_550_144
    assert embedding.weights_mib * 2**19 == pytest.approx(table / 4 + tower / 2)
    assert embedding.gradients_mib * 2**19 == pytest.approx(table / 4)


def layer(index):
    names = "self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj"
    return {f"model.layers.{index}.{name}.weight": (8, 8) for name in names}


def test_weights_without_a_config_are_not_split_by_heads(tmp_path):
    write_model(tmp_path, {"model.embed_tokens.weight": (32, 8), **layer(0), **layer(1)})
    report = plan_training(tmp_path)
    assert {plan.strategy.sharding.tp for plan in report.best} == {1}
    assert "tensor parallelism is not tried" in str(report)


def test_what_is_no_whole_language_model_is_refused(tmp_path):
    sizes = {"num_hidden_layers": 2, "hidden_size": 8, "num_attention_heads": 2, "vocab_size": 32}
    for config, message in (
        ({"hidden_size": 8}, "lacks num_hidden_layers, num_attention_heads, vocab_size"),
        ({"_class_name": "FluxTransformer2DModel"}, "diffusion model"),
        (sizes | {"layer_types": ["linear_attention", "full_attention"]}, "recurrent layers"),
        (sizes | {"num_experts": 4}, "how many experts a token uses"),
        (sizes | {"num_experts": 4, "num_experts_per_tok": 5}, "from 1 to 4"),
        (sizes | {"intermediate_size": "24k"}, "intermediate_size must be a whole number"),
        (sizes | {"num_key_value_heads": -1}, "num_key_value_heads must be a whole number"),
    ):
        with pytest.raises(CheckpointError, match=message):
            read_shape(write_config(tmp_path, **config))
    with pytest.raises(CheckpointError, match="no token embedding"):
        read_shape(write_model(tmp_path, layer(0), sizes))
    with pytest.raises(CheckpointError, match="2 layers, but there are weights for 1"):
        read_shape(write_model(tmp_path, {"model.embed_tokens.weight": (32, 8), **layer(0)}, sizes))
