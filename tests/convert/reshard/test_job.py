import json
import tracemalloc
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from weightsmith.cli.main import main
from weightsmith.convert.reshard.job import reshard
from weightsmith.core.errors import CheckpointError, OutputError
from weightsmith.core.layout import Layout
from weightsmith.loaders.opening import open_checkpoint
from weightsmith.loaders.tensors import elements, views
from weightsmith.loaders.tensors.lazy import Derived
from weightsmith.tests.convert.reshard.models import config_in, rank_files, tensors_in, variant
from weightsmith.tests.tensors import assert_same

# As `mm-convert Qwen2_5_VLConverter hf_to_mm --print_config=comments` lays it out.
TO_MEGATRON = """\
# 权重转换配置
cfg:
  mm_dir: '{cut}'
  parallel_config:
    llm_pp_layers:
    - [0, 6]
    vit_pp_layers: [[4, 0]]
    audio_pp_layers: null
    tp_size: 2
    vit_tp_size: 0
    audio_tp_size: 0
    ep_size: 1
  hf_config:
    hf_dir: '{hf}'
  llm_hf_config:
  save_vit_only: false
  trust_remote_code: true
  common_model_config:
    num_experts: 0
    num_key_value_heads: 0
    tie_word_embeddings: false
    llm_hf_dir: null
    llm_num_layers: 0
    vit_num_layers: 0
    audio_num_layers: null
    enable_canonical_hf_struct: false
    new_transformers_weight_key: false
    model_prefix: null
"""


def test_mindspeeds_three_files_run_as_they_are(tiny_vl, tmp_path, capsys):
    source = variant(tiny_vl, tmp_path / "模型 a", auto_map={"AutoConfig": "code.Config"})
    (source / "code.py").write_text("raise SystemExit('the code ran')")
    cut, again, back = tmp_path / "cut", tmp_path / "again", tmp_path / "back"
    old = {"llm_pp_layers": [0, 6], "vit_pp_layers": [4, 0], "tp_size": 2}
    new = {"llm_pp_layers": [2, 2, 2], "vit_pp_layers": [4, 0, 0]}
    resplit = {"source_dir": str(cut), "source_parallel_config": old}
    resplit |= {"target_dir": str(again), "target_parallel_config": new}
    merge = {"mm_dir": str(again), "parallel_config": new, "save_hf_dir": str(back)}
    merge |= {"hf_config": {"hf_dir": "/not/here"}}
    for text in (TO_MEGATRON.format(cut=cut, hf=source), *map(json.dumps, (resplit, merge))):
        (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
        assert main(["reshard", "--layout", str(tmp_path / "job.yaml"), "--json"]) == 0
        report = json.loads(capsys.readouterr().out)
    assert (len(rank_files(cut)), len(rank_files(again))) == (4, 3)
    assert (report["output"], report["layout"], report["tensors"]) == (str(back), "hf", 129)
    assert_same(tensors_in(back), tensors_in(tiny_vl))


def test_the_commands_folders_come_before_the_files(tiny_vl, tmp_path, capsys):
    job = tmp_path / "job.yaml"
    job.write_text(TO_MEGATRON.format(cut=tmp_path / "unused", hf="nowhere"), encoding="utf-8")
    assert main(["reshard", str(tiny_vl), "--layout", str(job), str(tmp_path / "cut")]) == 0
    assert "129 tensors in 4 rank files (TP 2, PP 2)" in capsys.readouterr().out
    assert main(["reshard", str(tiny_vl), str(tmp_path / "typo"), "--layout", "hff"]) == 1
    assert "Give a layout file or hf, dcp" in capsys.readouterr().err
    assert sorted(tmp_path.iterdir()) == [tmp_path / "cut", job]


def test_the_vision_tower_alone(tiny_vl, tmp_path):
    layout = {"llm_pp_layers": [3, 3], "vit_pp_layers": [4, 0], "save_vit_only": True, "tp_size": 4}
    report = reshard(tiny_vl, tmp_path / "cut", layout)
    names = [name for file in rank_files(tmp_path / "cut").values() for name in file["model"]]
    assert len(names) == 4 * 46
    assert all(name.startswith("image_encoder.") for name in names)
    assert "lack the language model" in str(reshard(tmp_path / "cut", tmp_path / "back", "hf"))
    tower = {name: t for name, t in tensors_in(tiny_vl).items() if name.startswith("visual.")}
    assert_same(tensors_in(tmp_path / "back"), tower)
    assert report.tensor_count == len(tower)


def test_the_vision_tower_alone_comes_back_from_expert_ranks(saved, tmp_path):
    reshard(saved("qwen3-vl-moe"), tmp_path / "cut", {"ep_size": 2, "save_vit_only": True})
    tower = {name: t for name, t in tensors_in(saved("qwen3-vl-moe")).items() if "visual" in name}
    assert_same(open_checkpoint(tmp_path / "cut"), tower)


@pytest.mark.parametrize("name", ["qwen2-tied", "qwen3"])
def test_the_language_model_from_a_second_folder(name, tiny_vl, saved, tmp_path):
    layout = {"tp_size": 2, "llm_pp_layers": [1, 3], "llm_hf_config": {"hf_dir": str(saved(name))}}
    report = reshard(tiny_vl, tmp_path / "cut", layout | {"num_key_value_heads": 4})
    assert ("other modules" in str(report)) == (name == "qwen3")
    reshard(tmp_path / "cut", tmp_path / "back", "hf")
    tower = {name: t for name, t in tensors_in(tiny_vl).items() if name.startswith("visual.")}
    assert_same(tensors_in(tmp_path / "back"), tower | tensors_in(saved(name)))
    config = config_in(tmp_path / "back")
    assert (config["num_hidden_layers"], config["model_type"]) == (4, "qwen2_5_vl")
    assert (config["rope_theta"], config["rope_scaling"]["type"]) == (10_000, "mrope")

    for own in ("config.json", "weightsmith_layout.json"):
        (tmp_path / "cut" / own).unlink()
    export = {"save_hf_dir": str(tmp_path / "exported"), "hf_config": {"hf_dir": str(tiny_vl)}}
    reshard(tmp_path / "cut", None, layout | export)
    assert_same(tensors_in(tmp_path / "exported"), tensors_in(tmp_path / "back"))


def test_a_projector_of_another_width_is_left_out(tiny_vl, saved, tmp_path):
    narrow = variant(tiny_vl, tmp_path / "narrow", hidden_size=16)
    layout = {"tp_size": 1, "common_model_config": {"llm_hf_dir": str(saved("llama"))}}
    assert "Left the projector out" in str(reshard(narrow, tmp_path / "cut", layout))
    assert not [name for name in open_checkpoint(tmp_path / "cut") if "merger" in name]


def test_overrides_stand_in_for_the_config(tiny_vl, tmp_path):
    wrong = variant(tiny_vl, tmp_path / "wrong", num_key_value_heads=None, num_hidden_layers=9)
    with pytest.raises(CheckpointError, match="cannot be fused into one tensor for 4 heads and 4"):
        reshard(wrong, tmp_path / "cut", Layout())
    overrides = {"num_key_value_heads": 2, "llm_num_layers": 6, "tie_word_embeddings": True}
    report = reshard(wrong, tmp_path / "cut", {"tp_size": 2, "common_model_config": overrides})
    assert "lm_head was left out" in str(report)
    expected = tensors_in(tiny_vl)
    del expected["lm_head.weight"]
    assert_same(open_checkpoint(tmp_path / "cut"), expected)
    assert config_in(tmp_path / "cut") == config_in(tiny_vl) | {"tie_word_embeddings": True}


def test_the_names_of_transformers_modules_come_back_as_they_were(tiny_vl, tmp_path):
    def nested(name):
        return "x." + name.replace("model.", "model.language_model.").replace("vis", "model.vis")

    tensors = {nested(name): tensor for name, tensor in tensors_in(tiny_vl).items()}
    tensors["x.model.language_model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.rand(4)
    source = variant(tiny_vl, tmp_path / "source", tensors)
    reshard(source, tmp_path / "cut", {"tp_size": 2, "model_prefix": "x."})
    reshard(tiny_vl, tmp_path / "plain", {"tp_size": 2})
    assert_same(*(rank_files(tmp_path / n)["mp_rank_01"]["model"] for n in ("cut", "plain")))
    assert_same(open_checkpoint(tmp_path / "cut"), tensors)


UP = "model.layers.2.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"score.weight": torch.ones(2)}, {}, "1 tensor would be lost.*score.weight"),
        ({UP: None}, {}, f"lacks 1 tensor.*{UP}"),
        ({"model.norm.weight": None}, {}, "lacks 1 tensor.*model.norm.weight"),
        ({"lm_head.weight": None}, {}, "lacks 1 tensor.*lm_head.weight"),
        ({UP: torch.ones(24, 32).half()}, {}, "cannot be fused"),
        ({f"{UP}_scale": torch.ones(1)}, {}, "quantized.*Dequantize it first"),
        ({}, {"num_hidden_layers": 3}, "layers.3.*has 3 layers"),
        ({}, {"num_hidden_layers": 5}, "lacks 6 tensors"),
        ({}, {"num_hidden_layers": None}, "has no num_hidden_layers"),
        ({}, {"num_attention_heads": 4, "num_key_value_heads": 2}, "queries are 16 wide"),
        ({}, {"model_type": "gemma2"}, "not known for the model_type 'gemma2'"),
    ],
)
def test_every_tensor_is_accounted_for(change, settings, message, saved, tmp_path):
    tensors = {n: t for n, t in (tensors_in(saved("llama")) | change).items() if t is not None}
    source = variant(saved("llama"), tmp_path / "source", tensors, **settings)
    with pytest.raises(CheckpointError, match=message):
        reshard(source, tmp_path / "cut", Layout(tp_size=2))
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("target", [Layout(tp_size=2), "dcp", "hf"])
def test_an_output_is_replaced_only_on_request_and_only_whole(target, tiny_vl, tmp_path):
    def cancel(done):
        if done > 0.7:
            raise KeyboardInterrupt

    def content():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    out = reshard(tiny_vl, tmp_path / "out", Layout([3, 3])).path
    before = content()
    with pytest.raises(OutputError, match="overwrite=True"):
        reshard(tiny_vl, out, target)
    with pytest.raises(OutputError, match="also an input"):
        reshard(out, out, target, overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        reshard(tiny_vl, out, target, overwrite=True, progress=cancel)
    assert content() == before
    reshard(tiny_vl, out, target, overwrite=True)
    assert not list(out.rglob("mp_rank_00_000"))
    assert list(tmp_path.iterdir()) == [out]
    assert_same(open_checkpoint(out), tensors_in(tiny_vl))


@pytest.mark.parametrize("option", ["layout", "source_layout"])
def test_a_layout_file_in_the_destination_is_an_input(option, tiny_vl, tmp_path):
    out = reshard(tiny_vl, tmp_path / "out", Layout()).path
    (out / "mine.yaml").write_text("tp_size: 1")
    with pytest.raises(OutputError, match="also an input"):
        reshard(tiny_vl, out, **{"layout": Layout(), option: out / "mine.yaml"}, overwrite=True)
    with pytest.raises(OutputError, match="this is a file"):
        reshard(tiny_vl, out / "mine.yaml", "hf", overwrite=True)


def test_a_files_destination_may_start_at_home(tiny_vl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert reshard(tiny_vl, None, {"tp_size": 1, "mm_dir": "~/cut"}).path == tmp_path / "cut"


@pytest.mark.parametrize(
    ("config", "file"),
    [({"model_type": "chatglm"}, "model"), ({"_class_name": "Net"}, "diffusion_pytorch_model")],
)
def test_any_model_comes_back_from_dcp(config, file, tmp_path):
    tensors = {"transformer.embedding.word_embeddings.weight": torch.rand(4, 2)}
    (tmp_path / "model/onnx").mkdir(parents=True)
    (tmp_path / "model/onnx/model.onnx").touch()
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    save_file(tensors, tmp_path / f"model/{file}.safetensors")
    report = reshard(tmp_path / "model", tmp_path / "dcp", "dcp")
    assert report.notes == ("Subfolders that were not copied: onnx.",)
    report = reshard(tmp_path / "dcp", tmp_path / "back", "hf")
    assert "Subfolders" not in str(report)
    assert all(name.startswith((file, "config")) for name in report.files)
    assert_same(open_checkpoint(tmp_path / "back"), tensors)


@pytest.mark.parametrize(
    ("target", "part"), [("dcp-megatron", "."), (Layout(tp_size=2), "release/mp_rank_01")]
)
def test_megatrons_names_never_pass_for_hugging_faces(target, part, saved, tmp_path):
    cut = reshard(saved("llama"), tmp_path / "cut", target).path
    (cut / "config.json").unlink()
    with pytest.raises(CheckpointError, match="it has Megatron's names"):
        reshard(cut / part, tmp_path / "back", "hf")


def test_a_computed_tensor_is_made_once_for_a_rank(saved, tmp_path):
    checkpoint, made = open_checkpoint(saved("qwen3-vl-moe")), []

    def computed(name):
        return Derived(checkpoint.info(name), lambda: made.append(name) or checkpoint[name])

    lazy = replace(checkpoint, tensors={name: computed(name) for name in checkpoint})
    reshard(lazy, tmp_path / "cut", Layout())
    assert sorted(made) == sorted(checkpoint)
    assert_same(open_checkpoint(tmp_path / "cut"), tensors_in(saved("qwen3-vl-moe")))


def test_memory_stays_far_below_the_largest_tensor(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(views, "BAND_BYTES", 1 << 19)
    monkeypatch.setattr(elements, "PIECE_BYTES", 1 << 19)
    tensors = tensors_in(saved("qwen2-tied")) | {
        "model.embed_tokens.weight": torch.ones(1 << 18, 32)
    }
    source = variant(saved("qwen2-tied"), tmp_path / "0", tensors, vocab_size=1 << 18)
    tracemalloc.start()
    try:
        for step, target in enumerate([Layout([2, 2], tp_size=2), Layout(), "dcp", "hf"], 1):
            source = reshard(source, tmp_path / str(step), target).path
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < tensors["model.embed_tokens.weight"].nbytes / 2
