import csv
import os
import pickle
import random
import subprocess
import sys
import zipfile

import pytest
import torch
from safetensors.torch import load_file, save_file

from weightsmith import CheckpointError, WeightsmithError, open_checkpoint
from weightsmith.tests.support import SHARED, shared
from weightsmith.tests.tensors import assert_same, state_dict


def outside_cases():
    table = SHARED / "checkpoints/cases.tsv"
    if not table.exists():
        return ["plain"]
    return [row["case"] for row in csv.DictReader(table.open(encoding="utf-8"), delimiter="\t")]


@pytest.mark.parametrize("case", outside_cases())
def test_outside_case(case, tmp_path, monkeypatch):
    folder = shared(f"checkpoints/{case}")
    (path,) = (file for file in folder.iterdir() if not file.name.startswith("expected"))
    monkeypatch.chdir(tmp_path)
    if (folder / "expected.safetensors").exists():
        assert_same(open_checkpoint(path), load_file(folder / "expected.safetensors"))
    else:
        with pytest.raises(CheckpointError) as caught:
            dict(open_checkpoint(path))
        keyword = (folder / "expected-error.txt").read_text().strip()
        assert keyword.lower() in caught.value.explanation().lower()
        assert str(path) in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_opening_and_listing_import_neither_torch_nor_numpy(tmp_path):
    save_file(state_dict(), tmp_path / "a.safetensors")
    torch.save({"model": state_dict()}, tmp_path / "b.pth")
    torch.save(state_dict(), tmp_path / "c.pth", _use_new_zipfile_serialization=False)
    script = """
import sys, weightsmith
for path in sys.argv[1:]:
    checkpoint = weightsmith.open_checkpoint(path)
    assert "conv.bias" in checkpoint and checkpoint.nbytes == 448
    assert [checkpoint.info(name).shape for name in sorted(checkpoint)] == [(4,), (4, 3, 3, 3), ()]
assert not {"torch", "numpy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], check=True, cwd=tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xef\xbb\xbf\r\n<!DOCTYPE HTML><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00", "LFS"),
        (b'{"error": "Invalid username or password."}', "JSON (error)"),
        (b"Entry not found", "Entry not found"),
        (b"\x1f\x8b\x08" + bytes(20), "gzip"),
        (bytes(4096), "unfinished download"),
        (b"\x40\x00\x00", "truncated"),
    ],
)
def test_says_what_a_wrong_file_is(tmp_path, content, cause):
    (tmp_path / "m.pth").write_bytes(content)
    with pytest.raises(CheckpointError) as caught:
        open_checkpoint(tmp_path / "m.pth")
    assert cause in caught.value.explanation()


def test_missing_file(tmp_path):
    with pytest.raises(CheckpointError, match="no such file"):
        open_checkpoint(tmp_path / "absent.pth")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "model.safetensors")
    for path in (tmp_path, tmp_path / "model.safetensors"):
        with pytest.raises(CheckpointError, match="pipe"):
            open_checkpoint(path)


def test_a_file_replaced_after_opening_is_not_misread(tmp_path):
    save_file(state_dict(), tmp_path / "m.safetensors")
    checkpoint = open_checkpoint(tmp_path / "m.safetensors")
    save_file({"other": torch.zeros(500)}, tmp_path / "m.safetensors")
    with pytest.raises(CheckpointError, match="changed since"):
        checkpoint["conv.weight"]


def test_wrapper_prefixes_go_only_when_every_name_has_them(tmp_path):
    weights = state_dict()
    torch.save({f"module._orig_mod.{k}": v for k, v in weights.items()}, tmp_path / "all.pth")
    assert_same(open_checkpoint(tmp_path / "all.pth"), weights)
    mixed = {"module.a": torch.ones(1), "b": torch.ones(2)}
    torch.save(mixed, tmp_path / "some.pth")
    assert_same(open_checkpoint(tmp_path / "some.pth"), mixed)


def seed_files(folder):
    weights = state_dict() | {"view": torch.arange(24.0).view(4, 6)[1:, ::2]}
    training = {"model": weights, "optimizer": {"state": {0: torch.ones(2)}, "param_groups": []}}
    save_file(state_dict(), folder / "safetensors")
    torch.save(training, folder / "legacy", _use_new_zipfile_serialization=False)
    torch.save(training, folder / "zip")
    torch.serialization.set_crc32_options(False)  # so that damage reaches the unpickler
    try:
        torch.save(training, folder / "unsummed", pickle_protocol=4)
    finally:
        torch.serialization.set_crc32_options(True)
    with (
        zipfile.ZipFile(folder / "zip") as old,
        zipfile.ZipFile(folder / "deflated", "w", 8) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    (folder / "embedded").write_bytes(pickle.dumps(weights))
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    for protocol in (0, 2, 5):
        (folder / f"numpy{protocol}").write_bytes(pickle.dumps(arrays, protocol))
    (folder / "index").write_text('{"weight_map": {"conv.bias": "safetensors"}}')
    return [path.read_bytes() for path in sorted(folder.iterdir())]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        at, size = rng.randrange(len(data)), rng.choice((1, 1, 1, 2, 4, 8))
        other = rng.randrange(len(data))
        data[at : at + size] = rng.choice(
            (rng.randbytes(size), b"\xff" * size, bytes(size), data[other : other + size], b"")
        )
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


def test_damaged_files_give_a_result_or_our_error(tmp_path):
    seeds, rng, outcomes = seed_files(tmp_path), random.Random(0), set()
    for _ in range(int(os.environ.get("WEIGHTSMITH_FUZZ_ROUNDS", "600"))):
        for seed in seeds:
            (tmp_path / "damaged").write_bytes(mutate(seed, rng))
            try:
                checkpoint = open_checkpoint(tmp_path / "damaged")
                for name, tensor in checkpoint.items():
                    assert tuple(tensor.shape) == checkpoint.info(name).shape
                outcomes.add("read")
            except WeightsmithError:
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}
