import csv
import gzip
import hashlib
import json
import random

import pytest
import torch

from weightsmith.convert.reshard.job import reshard
from weightsmith.core.errors import CheckpointError, LayoutError
from weightsmith.core.layout import Layout
from weightsmith.loaders.opening import open_checkpoint
from weightsmith.loaders.tensors import views
from weightsmith.tests.convert.reshard.models import (
    MODELS,
    build,
    config_in,
    rank_files,
    tensors_in,
    variant,
)
from weightsmith.tests.tensors import assert_same, bits

LISTED = ["tp1-pp1", "tp2-pp1", "tp2-pp3", "tp2-vit-tp1-pp2", "tp1-pp2-vpp2"]
EMBEDDING, HEAD = "embedding.word_embeddings.weight", "output_layer.weight"


def listing(folder):
    return {
        (
            file.relative_to(folder).as_posix(),
            key,
            name,
            ",".join(map(str, tensor.shape)),
            hashlib.sha256(bits(tensor)).hexdigest()[:16],
        )
        for file in folder.rglob("*.pt")
        for key, chunk in torch.load(file, mmap=True).items()
        if key != "checkpoint_version"
        for name, tensor in chunk.items()
    }


@pytest.mark.parametrize("name", LISTED)
def test_every_listed_layout_gives_mindspeeds_files_from_any_other(name, tiny_vl, tmp_path):
    layouts = json.loads((tiny_vl.parent / "layouts.json").read_text())["layouts"]
    with gzip.open(tiny_vl.parent / f"{name}.tsv.gz", "rt") as table:
        expected = set(map(tuple, list(csv.reader(table, delimiter="\t"))[1:]))
    reshard(tiny_vl, tmp_path / "direct", layouts[name])
    assert listing(tmp_path / "direct") == expected
    assert (tmp_path / "direct/latest_checkpointed_iteration.txt").read_text() == "release"
    assert {f["checkpoint_version"] for f in rank_files(tmp_path / "direct").values()} == {3.0}

    reshard(tiny_vl, tmp_path / "other", layouts[LISTED[LISTED.index(name) - 1]])
    reshard(tmp_path / "other", tmp_path / "resplit", layouts[name])
    assert listing(tmp_path / "resplit") == expected
    reshard(tmp_path / "resplit", tmp_path / "back", "hf")
    assert_same(tensors_in(tmp_path / "back"), tensors_in(tiny_vl))
    assert (tmp_path / "back/config.json").read_bytes() == (tiny_vl / "config.json").read_bytes()


def random_layout(rng, name):
    pp, vpp = rng.choice([1, 2, 3]), rng.choice([1, 1, 2])

    def spread(layers):
        stages = [rng.randrange(pp * vpp) for _ in range(layers)]
        return [[stages.count(v * pp + p) for p in range(pp)] for v in range(vpp)]

    settings = MODELS[name][1]
    layout = {"llm_pp_layers": spread(4), "tp_size": rng.choice([1, 2, 4])}
    if "vision_config" in settings:
        layout |= {"vit_pp_layers": spread(3), "vit_tp_size": rng.choice([0, 1, 2, 4])}
    if "audio_config" in settings:
        layout |= {"audio_pp_layers": spread(2), "audio_tp_size": rng.choice([0, 1, 2])}
    if "moe" in name or name == "mixtral":
        layout["ep_size"] = rng.choice([1, 2, 4] if layout["tp_size"] < 4 else [1, 2])
    return layout | {"enable_canonical_hf_struct": rng.random() < 0.25}


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back_is_bit_identical(name, saved, tmp_path):
    rng, source = random.Random(name), saved(name)
    expected = tensors_in(source)
    for step in range(3):
        layout = random_layout(rng, name)
        source = reshard(source, tmp_path / str(step), layout).path
        assert_same(open_checkpoint(source), expected)
    reshard(source, tmp_path / "back", "hf")
    assert_same(tensors_in(tmp_path / "back"), expected)
    for file in saved(name).iterdir():
        if file.name.endswith("index.json"):
            shards = json.loads((tmp_path / "back" / file.name).read_text())["weight_map"]
            assert shards == json.loads(file.read_text())["weight_map"]
        elif file.suffix == ".json":
            assert (tmp_path / "back" / file.name).read_bytes() == file.read_bytes()


def test_bands_that_end_anywhere_give_the_same_files(saved, tmp_path, monkeypatch):
    layout = Layout(tp_size=2, ep_size=2)
    reshard(saved("qwen3-vl-moe"), tmp_path / "whole", layout)
    monkeypatch.setattr(views, "BAND_BYTES", 700)
    reshard(saved("qwen3-vl-moe"), tmp_path / "banded", layout)
    assert listing(tmp_path / "banded") == listing(tmp_path / "whole")
    reshard(tmp_path / "banded", tmp_path / "back", "hf")
    assert_same(tensors_in(tmp_path / "back"), tensors_in(saved("qwen3-vl-moe")))


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_tied_head_is_copied_only_into_a_later_stage(is_stored, saved, tmp_path):
    tensors = tensors_in(saved("qwen2-tied"))
    embedding = tensors["model.embed_tokens.weight"]
    tensors |= {"lm_head.weight": embedding.clone()} if is_stored else {}
    source = variant(saved("qwen2-tied"), tmp_path / "source", tensors)
    reshard(source, tmp_path / "one", Layout(tp_size=2))
    assert HEAD not in rank_files(tmp_path / "one")["mp_rank_01"]["model"]
    reshard(tmp_path / "one", tmp_path / "two", Layout([1, 3], tp_size=2))
    assert torch.equal(
        rank_files(tmp_path / "two")["mp_rank_01_001"]["model"][HEAD], embedding[32:]
    )
    reshard(tmp_path / "two", tmp_path / "back", "hf")
    assert_same(tensors_in(tmp_path / "back"), tensors)
    assert [f.name for f in (tmp_path / "back").glob("model*")] == ["model.safetensors"]


def test_a_head_that_differs_is_kept_whatever_the_config_says(saved, tmp_path):
    source = variant(saved("llama"), tmp_path / "source", tie_word_embeddings=True)
    assert "lm_head differs" in str(reshard(source, tmp_path / "cut", Layout([2, 2])))
    assert_same(open_checkpoint(tmp_path / "cut"), tensors_in(source))


def test_transformer_engines_names_are_written_on_request(saved, tmp_path):
    source = saved("qwen2-moe")  # only layer 1 is dense
    reshard(source, tmp_path / "cut", {"tp_size": 2, "transformer_engine": True})
    ours, theirs = rank_files(tmp_path / "cut")["mp_rank_01"]["model"], tensors_in(source)
    # As in megatron-core's get_gpt_layer_with_transformer_engine_spec.
    norms = {
        "0.self_attention.linear_qkv.layer_norm_weight": "0.input_layernorm",
        "0.pre_mlp_layernorm.weight": "0.post_attention_layernorm",
        "1.self_attention.linear_qkv.layer_norm_weight": "1.input_layernorm",
        "1.mlp.linear_fc1.layer_norm_weight": "1.post_attention_layernorm",
    }
    assert_same(
        {n: t for n, t in ours.items() if "norm" in n and (".0." in n or ".1." in n)},
        {f"decoder.layers.{n}": theirs[f"model.layers.{hf}.weight"] for n, hf in norms.items()},
    )
    assert_same(open_checkpoint(tmp_path / "cut"), theirs)


def test_stages_without_layers_lose_nothing(tiny_vl, tmp_path):
    reshard(tiny_vl, tmp_path / "cut", Layout([0, 0, 6, 0], [1, 3, 0, 0]))
    first, second, third, fourth = (f["model"] for f in rank_files(tmp_path / "cut").values())
    assert "image_encoder.encoder.patch_embed.proj.weight" in first
    assert "image_encoder.projector.layernorm.weight" in second
    assert {f"text_decoder.{EMBEDDING}", f"text_decoder.{HEAD}"} < third.keys()
    assert fourth == {}
    assert_same(open_checkpoint(tmp_path / "cut"), tensors_in(tiny_vl))


def test_a_shorter_vision_list_starts_over_with_a_warning(tiny_vl, tmp_path):
    report = reshard(tiny_vl, tmp_path / "cut", Layout([3, 3], [4]))
    assert "Warning: vit_pp_layers has 1 stage and llm_pp_layers has 2" in str(report)
    towers = [
        {name: tensor for name, tensor in file["model"].items() if name.startswith("image")}
        for file in rank_files(tmp_path / "cut").values()
    ]
    assert len(towers[0]) == 46
    assert_same(*towers)
    assert_same(open_checkpoint(tmp_path / "cut"), tensors_in(tiny_vl))


def test_stacked_experts_are_cut_alike_whichever_way_they_lie(saved, tmp_path):
    out_in = tensors_in(saved("qwen3-vl-moe"))
    in_out = {name: t.mT.contiguous() if t.ndim == 3 else t for name, t in out_in.items()}
    released = variant(saved("qwen3-vl-moe"), tmp_path / "released", in_out)
    for name, source in (("a", released), ("b", saved("qwen3-vl-moe"))):
        reshard(source, tmp_path / name, Layout(tp_size=2, ep_size=2))
    assert listing(tmp_path / "a") == listing(tmp_path / "b")
    assert_same(open_checkpoint(tmp_path / "a"), in_out)

    ours = rank_files(tmp_path / "a")["mp_rank_01_001"]["model"]
    gate, up = in_out["model.language_model.layers.1.mlp.experts.gate_up_proj"][2].T.chunk(2)
    fused = ours["text_decoder.decoder.layers.1.mlp.experts.local_experts.0.linear_fc1.weight"]
    assert torch.equal(fused, torch.cat([gate[4:], up[4:]]))
    deep = ours["image_encoder.encoder.blocks.layers.2.deepstack_layer.layernorm.bias"]
    assert torch.equal(deep, in_out["model.visual.deepstack_merger_list.1.norm.bias"])


def test_omni_gets_a_zero_key_bias_and_keeps_its_talker(saved, tmp_path):
    tensors = {f"thinker.{name}": t for name, t in tensors_in(saved("omni")).items()}
    tensors["talker.model.norm.weight"] = torch.randn(3)
    source = variant(saved("omni"), tmp_path / "source", tensors)
    config = {"model_type": "qwen2_5_omni", "thinker_config": config_in(source)}
    (source / "config.json").write_text(json.dumps(config))
    torch.save({"Ethan": torch.ones(2)}, source / "spk_dict.pt")
    layout = Layout([2, 2], [3, 0], [1, 1], tp_size=4, vit_tp_size=1, audio_tp_size=2)
    assert "talker.model.norm.weight" in str(reshard(source, tmp_path / "cut", layout))

    ours = rank_files(tmp_path / "cut")["mp_rank_03_001"]["model"]
    q, v = (tensors[f"thinker.audio_tower.layers.1.self_attn.{x}_proj.bias"] for x in "qv")
    by_head = torch.stack([q.view(4, 4), torch.zeros(4, 4), v.view(4, 4)], dim=1)
    name = "audio_encoder.encoder.blocks.layers.0.self_attention.linear_qkv.bias"
    assert torch.equal(ours[name], by_head[2:].flatten())
    reshard(tmp_path / "cut", tmp_path / "back", "hf")
    assert_same(tensors_in(tmp_path / "back"), tensors)
    assert (tmp_path / "back/spk_dict.pt").read_bytes() == (source / "spk_dict.pt").read_bytes()

    (tmp_path / "cut/untrained.safetensors").unlink()
    with pytest.raises(CheckpointError, match=r"lacks talker.*untrained\.safetensors"):
        open_checkpoint(tmp_path / "cut")
    reshard(tmp_path / "cut", tmp_path / "mended", "hf", config=source)
    assert_same(tensors_in(tmp_path / "mended"), tensors)


@pytest.mark.parametrize("name", ["omni", "qwen2-audio", "qwen2.5-vl", "mixtral"])
def test_the_names_of_transformers_modules_give_the_same_files(name, saved, tmp_path):
    tensors = build(name).state_dict()
    reshard(variant(saved(name), tmp_path / "source", tensors), tmp_path / "new", Layout(tp_size=2))
    reshard(saved(name), tmp_path / "old", Layout(tp_size=2))
    assert listing(tmp_path / "new") == listing(tmp_path / "old")
    assert_same(open_checkpoint(tmp_path / "new"), tensors)


@pytest.mark.parametrize(
    ("name", "layout", "problem", "nearest"),
    [
        ("llama", Layout([3, 0, 5]), "adds up to 8, but .* 4 layers", {"llm_pp_layers": [2, 0, 2]}),
        ("llama", Layout(tp_size=8), "8 does not divide the 4 key-value heads", {"tp_size": 4}),
        ("llama", Layout(tp_size=3), "3 does not divide the 4 key-value heads", {"tp_size": 2}),
        ("llama", Layout(ep_size=2), "needs experts", {"ep_size": 1}),
        ("llama", Layout([4], [32]), "has no such tower", {"vit_pp_layers": None}),
        ("mixtral", Layout(ep_size=3), "does not divide the 4 experts", {"ep_size": 2}),
        ("omni", Layout([4], []), "vit_pp_layers is empty", {"vit_pp_layers": [3]}),
        ("omni", Layout([4], [2, 1]), "has layers in 2 stages", {"vit_pp_layers": [3]}),
        ("omni", Layout([4], [3], [3]), "audio tower has 2 layers", {"audio_pp_layers": [2]}),
        ("omni", Layout(audio_tp_size=8), "heads of the audio tower", {"audio_tp_size": 4}),
        (
            "qwen3-moe",
            Layout([[1, 1], [1, 0]], ep_size=8),
            "adds up to 3.*; ep_size 8",
            {"ep_size": 4, "llm_pp_layers": [[2, 1], [1, 0]]},
        ),
    ],
)
def test_a_refusal_names_the_nearest_layout_that_works(
    name, layout, problem, nearest, saved, tmp_path
):
    with pytest.raises(LayoutError, match=problem) as refusal:
        reshard(saved(name), tmp_path / "new/cut", layout)
    changes = ", ".join(f"{key}: {json.dumps(value)}" for key, value in nearest.items())
    assert f"The nearest that works has {changes}." in str(refusal.value)
    assert not list(tmp_path.iterdir())
    reshard(saved(name), tmp_path / "cut", layout.to_json() | nearest)


def test_an_odd_vocabulary_is_refused_or_padded_on_request(saved, tmp_path):
    tensors = tensors_in(saved("llama"))
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        tensors[name] = tensors[name][:61].clone()
    source = variant(saved("llama"), tmp_path / "source", tensors, vocab_size=61)
    with pytest.raises(LayoutError, match=r"61 tokens.*make_vocab_size_divisible_by"):
        reshard(source, tmp_path / "cut", Layout(tp_size=2))
    reshard(source, tmp_path / "cut", {"tp_size": 2, "make_vocab_size_divisible_by": 24})
    last = rank_files(tmp_path / "cut")["mp_rank_01"]["model"][HEAD]
    assert torch.equal(last, torch.cat([tensors["lm_head.weight"][48:], torch.zeros(35, 32)]))
    assert_same(open_checkpoint(tmp_path / "cut"), tensors)
