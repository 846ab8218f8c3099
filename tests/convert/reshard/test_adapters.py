import pytest
import torch
from safetensors.torch import save_file

from weightsmith.convert.reshard.job import reshard
from weightsmith.core.errors import CheckpointError, LayoutError
from weightsmith.core.layout import Layout
from weightsmith.tests.convert.reshard.models import build, rank_files, tensors_in
from weightsmith.tests.convert.reshard.test_training_runs import as_trained
from weightsmith.tests.support import unavailable
from weightsmith.tests.tensors import assert_same

LINEARS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
TP2_PP2 = Layout([1, 3], tp_size=2)


def save_adapter(name, folder, **settings):
    try:
        import peft
    except ImportError:
        unavailable("needs peft")
    config = peft.LoraConfig(
        r=4, init_lora_weights=False, **{"target_modules": LINEARS, **settings}
    )
    peft.get_peft_model(build(name), config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    return save_adapter("llama", tmp_path_factory.mktemp("lora"))


def test_b_is_cut_for_row_layers_and_a_for_column_layers(adapter, tmp_path):
    reshard(adapter, tmp_path / "cut", TP2_PP2)
    ours, theirs = rank_files(tmp_path / "cut")["mp_rank_01_001"]["model"], tensors_in(adapter)
    assert len(ours) == 3 * 7 * 2
    for megatron, hf, a, b in (
        ("self_attention.k_proj", "self_attn.k_proj", slice(None), slice(8, None)),
        ("self_attention.linear_proj", "self_attn.o_proj", slice(16, None), slice(None)),
        ("mlp.up_proj", "mlp.up_proj", slice(None), slice(12, None)),
        ("mlp.linear_fc2", "mlp.down_proj", slice(12, None), slice(None)),
    ):
        megatron, hf = f"decoder.layers.0.{megatron}", f"base_model.model.model.layers.1.{hf}"
        assert torch.equal(
            ours[f"{megatron}.lora_A.default.weight"], theirs[f"{hf}.lora_A.weight"][:, a]
        )
        assert torch.equal(
            ours[f"{megatron}.lora_B.default.weight"], theirs[f"{hf}.lora_B.weight"][b]
        )


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("name", "settings", "layout"),
    [
        ("qwen3", {"use_dora": True, "modules_to_save": ["lm_head", "norm"]}, TP2_PP2),
        ("llama", {"target_modules": ["embed_tokens", "lm_head", "v_proj"]}, TP2_PP2),
        ("llama", {"layers_to_transform": [2]}, Layout([[0, 1], [2, 1]], tp_size=4)),
        ("omni", {"target_modules": ["q_proj", "q"]}, Layout([4], [3], [2], tp_size=2)),
        ("qwen3-moe", {"target_modules": ["q_proj"]}, Layout(tp_size=2, ep_size=2)),
        ("qwen2.5-vl", {"target_modules": [*LINEARS, "qkv"]}, Layout([1, 3], [2, 1], tp_size=2)),
    ],
)
def test_there_and_back_through_every_form(name, settings, layout, tmp_path):
    source = adapter = save_adapter(name, tmp_path / "lora", **settings)
    for step, target in enumerate([layout, Layout(tp_size=2), "dcp-megatron", "dcp", "hf"]):
        source = reshard(source, tmp_path / str(step), target).path
    assert_same(tensors_in(source), tensors_in(adapter))
    assert sorted(f.name for f in source.iterdir()) == sorted(f.name for f in adapter.iterdir())
    assert len({(f / "adapter_config.json").read_bytes() for f in (source, adapter)}) == 1


def test_a_vision_list_says_that_a_text_only_adapter_is_multimodal(adapter, tmp_path):
    save_file(tensors_in(adapter), tmp_path / "adapter_model.safetensors")
    reshard(tmp_path / "adapter_model.safetensors", tmp_path / "cut", Layout([4], [32]))
    names = rank_files(tmp_path / "cut")["mp_rank_00"]["model"]
    assert all(name.startswith("text_decoder.decoder.layers.") for name in names)


def test_the_layout_is_checked_against_the_adapter_and_its_base(adapter, saved, tmp_path):
    with pytest.raises(LayoutError, match=r"adds up to 3.*llm_pp_layers: \[1, 3\]"):
        reshard(adapter, tmp_path / "cut", Layout([1, 2]))
    with pytest.raises(LayoutError, match="adds up to 6"):
        reshard(adapter, tmp_path / "cut", Layout([3, 3]))
    with pytest.raises(LayoutError, match="tp_size 3 does not divide"):
        reshard(adapter, tmp_path / "cut", Layout(tp_size=3))
    with pytest.raises(LayoutError, match="4 key-value heads"):
        reshard(adapter, tmp_path / "cut", Layout(tp_size=8), config=saved("llama"))
    report = reshard(adapter, tmp_path / "cut", TP2_PP2, config=saved("llama"))
    assert "config.json" not in report.files


def test_a_lora_on_experts_asks_for_the_config(saved, tmp_path):
    module = "base_model.model.model.layers.0.mlp.experts.1.up_proj"
    tensors = {f"{module}.lora_A.weight": torch.rand(2, 32)}
    tensors[f"{module}.lora_B.weight"] = torch.rand(8, 2)
    save_file(tensors, source := tmp_path / "adapter_model.safetensors")
    with pytest.raises(CheckpointError, match=r"adapts experts.*config argument"):
        reshard(source, tmp_path / "cut", Layout(ep_size=2))
    reshard(source, tmp_path / "cut", Layout(ep_size=2), config=saved("qwen3-moe"))
    assert [len(file["model"]) for file in rank_files(tmp_path / "cut").values()] == [2, 0]


def test_the_weights_file_brings_its_config_along(adapter, tmp_path):
    report = reshard(adapter / "adapter_model.safetensors", tmp_path / "dcp", "dcp")
    assert "adapter_config.json" in report.files


@pytest.mark.parametrize("config", [".", "adapter_config.json"])
def test_a_trained_adapter_merges_with_its_layout(config, adapter, tmp_path):
    run = as_trained(adapter, tmp_path / "run", TP2_PP2)
    with pytest.raises(CheckpointError, match="source_layout argument"):
        reshard(run, tmp_path / "back", "hf")
    bare = reshard(run, tmp_path / "bare", "hf", source_layout=TP2_PP2)
    assert "Warning: there is no adapter_config.json" in str(bare)
    report = reshard(run, tmp_path / "back", "hf", source_layout=TP2_PP2, config=adapter / config)
    assert "Warning" not in str(report)
    assert_same(tensors_in(tmp_path / "back"), tensors_in(adapter))
    assert len({(f / "adapter_config.json").read_bytes() for f in (report.path, adapter)}) == 1
