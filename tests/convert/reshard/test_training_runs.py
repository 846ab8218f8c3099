import json
import re
import shutil
from argparse import Namespace

import numpy as np
import pytest
import torch

from weightsmith.convert.reshard.job import reshard
from weightsmith.core.errors import CheckpointError, LayoutError, OutputError
from weightsmith.core.layout import Layout
from weightsmith.loaders.opening import open_checkpoint
from weightsmith.tests.convert.reshard.models import build, config_in, rewrite, tensors_in, variant
from weightsmith.tests.tensors import assert_same

VL = Layout([[1, 2], [2, 1]], [[3, 1], [0, 0]], tp_size=2, vit_tp_size=1)
NORM = "text_decoder.decoder.final_layernorm.weight"


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def as_trained(source, folder, layout, rename=str):
    """Leave only what Megatron saves, with all that it saves beside the weights."""
    reshard(source, folder, layout)

    def train(_, content):
        for key in [key for key in content if key.startswith("model")]:
            chunk = content[key] = {rename(name): t for name, t in content[key].items()}
            for n, name in enumerate(list(chunk)):
                state = (None, torch.zeros(5, dtype=torch.uint8), {"scale": torch.ones(1)})[n % 3]
                chunk[f"{name.rpartition('.')[0]}._extra_state"] = state
        content["args"] = Namespace(params_dtype=torch.bfloat16, lr=1e-5)
        content["optimizer"] = {"state": {0: {"exp_avg": torch.ones(3)}}, "param_groups": []}
        content["rng_state"] = [{"np": np.random.RandomState(0).get_state()}]

    rewrite(folder, train)
    (folder / "release").rename(folder / "iter_0000120")
    for file in [path for path in folder.iterdir() if path.is_file()]:
        file.unlink()
    (folder / "latest_checkpointed_iteration.txt").write_bytes(b"120\r\n")
    return folder


@pytest.fixture
def run(tiny_vl, tmp_path):
    return as_trained(tiny_vl, tmp_path / "run", VL)


@pytest.mark.parametrize("layout", [VL, None])
def test_a_run_merges_with_its_config(layout, run, tiny_vl, tmp_path):
    rewrite(run, lambda _, content: content.update(hook=Toucher(tmp_path / "ran")))
    shutil.copytree(
        run / "iter_0000120", run / "iter_0000240", ignore=lambda *_: ["mp_rank_01_001"]
    )
    report = reshard(run, tmp_path / "back", "hf", source_layout=layout, config=tiny_vl)
    assert "Merged iter_0000120: TP 2, PP 2, virtual stages 2, vision TP 1." in report.notes
    assert "Other sections, not read: optimizer, rng_state." in report.notes
    assert report.files == tuple(sorted(file.name for file in tiny_vl.iterdir()))
    assert_same(tensors_in(tmp_path / "back"), tensors_in(tiny_vl))
    assert not (tmp_path / "ran").exists()


def test_a_run_opens_by_any_of_its_names_once_it_has_a_config(run, tiny_vl):
    with pytest.raises(CheckpointError, match=r"no config\.json.*config argument"):
        open_checkpoint(run)
    shutil.copyfile(tiny_vl / "config.json", run / "config.json")
    for path in (run, run / "iter_0000120", run / "latest_checkpointed_iteration.txt"):
        assert_same(open_checkpoint(path), tensors_in(tiny_vl))


@pytest.mark.parametrize("layout", [Layout(ep_size=2), Layout([1, 3]), Layout([3, 1], ep_size=2)])
def test_transformer_engines_names_merge_and_ep_is_told_from_pp(layout, saved, tmp_path):
    def fused(name):
        name = name.replace("input_layernorm.", "self_attention.linear_qkv.layer_norm_")
        if "layers.0.pre_mlp" in name:
            name = name.replace("pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_")
        return re.sub(r"local_experts\.(\d+)\.(.+)", r"\2\1", name)

    run = as_trained(saved("qwen2-moe"), tmp_path / "run", layout, fused)
    reshard(run, tmp_path / "back", "hf", config=saved("qwen2-moe") / "config.json")
    assert_same(tensors_in(tmp_path / "back"), tensors_in(saved("qwen2-moe")))


def test_padding_is_cut_off_and_unfused_names_are_recognised(saved, tmp_path):
    layout = {"tp_size": 2, "make_vocab_size_divisible_by": 128, "enable_canonical_hf_struct": True}
    run = as_trained(saved("qwen2-tied"), tmp_path / "run", layout)
    report = reshard(run, tmp_path / "back", "hf", config=saved("qwen2-tied"))
    assert "from 256 to 64 tokens" in str(report)
    assert "TP 2, PP 1, with enable_canonical_hf_struct" in str(report)
    assert_same(tensors_in(tmp_path / "back"), tensors_in(saved("qwen2-tied")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vit_tp_size": 0}, 'not saved in the layout.*"vit_tp_size": 1'),
        ({"llm_pp_layers": [[2, 1], [2, 1]]}, r"not saved in the layout.*\[\[1, 2\], \[2, 1\]\]"),
        ({"tp_size": 1}, "also has mp_rank_01_000"),
        ({"llm_pp_layers": [3, 3], "vit_pp_layers": [3, 1]}, "has 2 virtual stages in a file"),
    ],
)
def test_a_wrong_layout_is_refused(change, message, run, tiny_vl, tmp_path):
    with pytest.raises((LayoutError, CheckpointError), match=message):
        reshard(run, tmp_path / "back", "hf", source_layout=VL.to_json() | change, config=tiny_vl)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda chunk: chunk[NORM].add_(1), "differs between mp_rank_00_001 and mp_rank_01_001"),
        (lambda chunk: chunk.pop(NORM), "mp_rank_01_001 lacks its part of .*final_layernorm"),
        (lambda chunk: chunk.update({NORM: chunk[NORM].float()}), "in shape or dtype"),
        (lambda chunk: chunk.update(odd=torch.ones(2)), "1 tensor would be lost.*odd"),
    ],
)
def test_a_faulty_rank_leaves_no_output(change, message, run, tiny_vl, tmp_path):
    rewrite(run, lambda rank, content: rank == "mp_rank_01_001" and change(content["model1"]))
    with pytest.raises(CheckpointError, match=message):
        reshard(run, tmp_path / "back", "hf", config=tiny_vl)
    assert list(tmp_path.iterdir()) == [run]


def test_the_first_copy_is_taken_on_request(run, tiny_vl, tmp_path):
    rewrite(run, lambda rank, content: rank == "mp_rank_01_001" and content["model1"][NORM].add_(1))
    reshard(run, tmp_path / "back", "hf", config=tiny_vl, first_copy=True)
    assert_same(tensors_in(tmp_path / "back"), tensors_in(tiny_vl))


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("mp_rank_01_001", "lacks mp_rank_01_001"),
        ("mp_rank_01_*", "lacks mp_rank_01_000"),
        ("mp_rank_*_001", "lacks mp_rank_00|adds up to"),
    ],
)
def test_missing_ranks_are_noticed_without_a_layout(lost, message, run, tiny_vl, tmp_path):
    for folder in list(run.glob(f"*/{lost}")):
        shutil.rmtree(folder)
    with pytest.raises((CheckpointError, LayoutError), match=message):
        reshard(run, tmp_path / "back", "hf", config=tiny_vl)


def test_a_trained_head_is_not_dropped_for_a_config_that_ties_it(saved, tmp_path):
    run = as_trained(saved("llama"), tmp_path / "run", Layout([2, 2]))
    tied = variant(saved("llama"), tmp_path / "tied", tie_word_embeddings=True)
    with pytest.raises(CheckpointError, match="output_layer differs"):
        reshard(run, tmp_path / "back", "hf", config=tied)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_key_value_heads": 8}, "queries are 16 wide, and in the weights they are 32"),
        ({"num_attention_heads": 4, "num_key_value_heads": 1, "hidden_size": 16}, "size of 16"),
    ],
)
def test_another_models_config_is_refused_though_its_heads_divide(settings, message, tmp_path):
    build("llama", num_key_value_heads=2).save_pretrained(tmp_path / "model")
    run = as_trained(tmp_path / "model", tmp_path / "run", Layout())
    other = variant(tmp_path / "model", tmp_path / "other", head_dim=None, **settings)
    with pytest.raises(CheckpointError, match=message):
        reshard(run, tmp_path / "back", "hf", config=other / "config.json")


def test_a_config_with_more_tokens_than_the_weights_is_pointed_out(saved, tmp_path):
    run = as_trained(saved("llama"), tmp_path / "run", Layout())
    other = variant(saved("llama"), tmp_path / "other", vocab_size=70)
    report = reshard(run, tmp_path / "back", "hf", config=other)
    assert "Warning: the config has 70 tokens, and the weights only 64." in report.notes


def test_stages_of_different_iterations_are_refused(saved, tmp_path):
    run = as_trained(saved("llama"), tmp_path / "run", Layout([2, 2]))
    rewrite(run, lambda rank, content: content.update(iteration=120 + int(rank[-1])))
    with pytest.raises(CheckpointError, match=r"mp_rank_00_000 at 120.*mp_rank_00_001 at 121"):
        reshard(run, tmp_path / "back", "hf", config=saved("llama"))


def test_a_run_may_add_tokens_and_untie_the_head_in_the_folder_that_it_began_in(saved, tmp_path):
    layout = {"make_vocab_size_divisible_by": 128, "tp_size": 1}
    cut = reshard(saved("qwen2-tied"), tmp_path / "cut", layout).path
    trained = {"embedding.word_embeddings.weight": torch.rand(128, 32)}
    trained["output_layer.weight"] = torch.rand(128, 32)
    rewrite(cut, lambda _, content: content["model"].update(trained))
    config = config_in(cut) | {"vocab_size": 70, "tie_word_embeddings": False}
    (cut / "config.json").write_text(json.dumps(config))
    merged = open_checkpoint(cut)
    ours = merged["model.embed_tokens.weight"], merged["lm_head.weight"]
    assert torch.equal(torch.stack(ours), torch.stack(list(trained.values()))[:, :70])


def test_a_tracker_that_names_no_iteration_is_refused(run):
    (run / "latest_checkpointed_iteration.txt").write_text("7")
    with pytest.raises(CheckpointError, match=r"it names '7'.*Open one of iter_0000120"):
        open_checkpoint(run)


def test_a_run_is_never_replaced(run, tiny_vl):
    with pytest.raises(OutputError, match="more than a model"):
        reshard(tiny_vl, run, VL, overwrite=True)


def test_mindspeeds_export_file_brings_the_layout_the_config_and_the_names(run, tiny_vl, tmp_path):
    job = {
        "mm_dir": str(run),
        "save_hf_dir": str(tmp_path / "back"),
        "parallel_config": VL.to_json(),
    }
    job["hf_config"] = {"hf_dir": str(variant(tiny_vl, tmp_path / "original"))}
    (tmp_path / "original/tokenizer.json").write_text("{}")
    assert "tokenizer.json" in reshard(None, None, job).files
    assert_same(tensors_in(tmp_path / "back"), tensors_in(tiny_vl))

    job["common_model_config"] = {"new_transformers_weight_key": True}
    reshard(run, tmp_path / "new", job, config=tiny_vl / "config.json")
    assert "model.language_model.norm.weight" in tensors_in(tmp_path / "new")
