import json

import pytest
import torch
from safetensors.torch import save_file

from weightsmith import CheckpointError, open_checkpoint
from weightsmith.tests.tensors import assert_same, state_dict

WEIGHTS = state_dict()


def shard(folder, pattern="model-{:05}-of-00003.safetensors", index="model.safetensors.index.json"):
    weight_map = {}
    for number, (name, tensor) in enumerate(WEIGHTS.items(), 1):
        weight_map[name] = file = pattern.format(number)
        (torch.save if file.endswith(".bin") else save_file)({name: tensor}, folder / file)
    if index:
        (folder / index).write_text(json.dumps({"weight_map": weight_map}), encoding="utf-8-sig")
    return weight_map


@pytest.mark.parametrize(
    ("pattern", "index"),
    [
        ("model-{:05}-of-00003.safetensors", "model.safetensors.index.json"),
        ("pytorch_model-{:05}-of-00003.bin", "pytorch_model.bin.index.json"),
        ("model.fp16-{:05}-of-00003.safetensors", "model.safetensors.index.fp16.json"),
        ("part{}.safetensors", "weights.safetensors.index.json"),
        ("model-{:05}-of-00003.safetensors", None),
    ],
)
def test_shards(tmp_path, pattern, index):
    shard(tmp_path, pattern, index)
    assert_same(open_checkpoint(tmp_path), WEIGHTS)
    assert not open_checkpoint(tmp_path).notes
    if index:
        assert_same(open_checkpoint(tmp_path / index), WEIGHTS)


def test_a_folder_saved_by_transformers(tmp_path):
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=64, n_positions=8))
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    (tmp_path / "tokenizer.json").write_text("{}")
    torch.save({"lr": 1}, tmp_path / "training_args.bin")
    (tmp_path / "._model.safetensors").write_bytes(b"left by macOS")
    checkpoint = open_checkpoint(tmp_path)
    assert_same(checkpoint, model.state_dict())
    assert checkpoint.config["n_embd"] == 16
    assert {file.name for file in checkpoint.side_files} == {"config.json", "tokenizer.json"}


@pytest.mark.parametrize("index", ["model.safetensors.index.json", None])
def test_a_missing_or_cut_shard_is_named(tmp_path, index):
    shard(tmp_path, index=index)
    last = tmp_path / "model-00003-of-00003.safetensors"
    last.write_bytes(last.read_bytes()[:-1])
    with pytest.raises(CheckpointError, match=rf"{last.name}: the file is truncated"):
        open_checkpoint(tmp_path)
    last.unlink()
    with pytest.raises(CheckpointError, match=rf"1 of 3 shards missing: {last.name}"):
        open_checkpoint(tmp_path)


def test_one_shard_alone_says_so(tmp_path):
    shard(tmp_path)
    assert (
        "only one shard" in open_checkpoint(tmp_path / "model-00001-of-00003.safetensors").notes[0]
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"extra": "model-00001-of-00003.safetensors"}, "missing from their shards: extra"),
        ({"extra": "../other.safetensors"}, "outside its own folder"),
        ({"extra": "/other.safetensors"}, "outside its own folder"),
        ({"extra": "C:other.safetensors"}, "outside its own folder"),
        ({"extra": 3}, "corrupt"),
    ],
)
def test_a_wrong_index(tmp_path, change, cause):
    index = {"weight_map": shard(tmp_path) | change}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(CheckpointError, match=cause):
        open_checkpoint(tmp_path)


def test_prefers_safetensors_and_full_precision_and_says_so(tmp_path):
    save_file(WEIGHTS, tmp_path / "model.safetensors")
    save_file(state_dict(1), tmp_path / "model.fp16.safetensors")
    torch.save(state_dict(2), tmp_path / "pytorch_model.bin")
    checkpoint = open_checkpoint(tmp_path)
    assert_same(checkpoint, WEIGHTS)
    assert "not model.fp16.safetensors, pytorch_model.bin" in checkpoint.notes[0]


def test_does_not_choose_among_unrelated_files(tmp_path):
    with pytest.raises(CheckpointError, match="holds no weights"):
        open_checkpoint(tmp_path)
    save_file(WEIGHTS, tmp_path / "cat.safetensors")
    torch.save(WEIGHTS, tmp_path / "dog.pth")
    with pytest.raises(CheckpointError, match=r"several checkpoints: cat\.safetensors, dog\.pth"):
        open_checkpoint(tmp_path)


def test_a_diffusers_pipeline(tmp_path):
    components = {"unet": ["diffusers", "UNet"], "vae": ["diffusers", "VAE"]}
    (tmp_path / "model_index.json").write_text(json.dumps(components))
    for name in components:
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text("{}")
        save_file(WEIGHTS, tmp_path / name / "diffusion_pytorch_model.safetensors")
    expected = {f"{part}.{name}": value for part in components for name, value in WEIGHTS.items()}
    assert_same(open_checkpoint(tmp_path), expected)
    (tmp_path / "vae/diffusion_pytorch_model.safetensors").unlink()
    with pytest.raises(CheckpointError, match="the weights of vae are missing"):
        open_checkpoint(tmp_path)
