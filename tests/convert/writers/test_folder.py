import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from weightsmith import OutputError, open_checkpoint, quantize, save_folder
from weightsmith.tests.tensors import assert_same

QUANTIZE = ["quantize", "model", "out", "--format", "ct-int4", "--shard-size", "1K", "--json"]
# Runs the command, and notes each shard that this process writes or dies before.
WATCHED = """
import os, sys
from weightsmith.cli.main import main
from weightsmith.convert.writers import folder as folder_writer

def watched(shard, path, progress, write=folder_writer.write_safetensors):
    if os.environ.get("DIE_AT", "never") in path.name:
        return write(shard, path, lambda done: os._exit(9))
    print(path.name, file=open("rank" + os.environ.get("RANK", "0"), "a"))
    return write(shard, path, progress)

folder_writer.write_safetensors = watched
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "model").mkdir()
    torch.manual_seed(0)
    save_file({f"l{n}.weight": torch.randn(32, 64) for n in range(6)}, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "test"}')
    (folder / "tokenizer.json").write_text("words")
    (tmp_path / "watched.py").write_text(WATCHED)
    return open_checkpoint(folder)


def shards_written(tmp_path, rank=0):
    return [int(line.split("-")[1]) for line in (tmp_path / f"rank{rank}").read_text().split()]


def assert_whole(model, tmp_path, printed):
    expected, quantizer = quantize(model, "ct-int4")
    assert_same(open_checkpoint(tmp_path / "out"), expected)
    assert json.loads(printed)["layers"] == quantizer.report().to_json()["layers"]
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("out/.*")]


def test_a_folder_has_shards_an_index_the_config_and_the_tokenizer(model, tmp_path):
    save_folder(model, "out", shard_bytes=3 * 32 * 64 * 4)
    names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    names += ["config.json", "model.safetensors.index.json", "tokenizer.json"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(names)
    assert_same(open_checkpoint("out"), model)


def test_replaces_only_a_model_and_only_on_request(model, tmp_path):
    save_folder(model, "out", shard_bytes=1)
    with pytest.raises(OutputError, match="overwrite=True"):
        save_folder(model, "out")
    save_folder(model, "out", overwrite=True)
    assert len(list(tmp_path.glob("out/*.safetensors"))) == 1
    for file in ("letters/dear.txt", "loras/ink.safetensors", "out/thesis.docx"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    for folder, cause in (
        ("model", "also an input"),
        (".", "also an input"),
        ("a.gguf", "only safetensors"),
        *((name, "never") for name in ("letters", "loras", "out")),
    ):
        with pytest.raises(OutputError, match=cause):
            save_folder(model, folder, overwrite=True)


def test_the_working_directory_is_not_replaced(model, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    with pytest.raises(OutputError, match="working directory"):
        save_folder(model, ".")


def test_a_folder_that_appears_meanwhile_is_spared_and_no_work_is_lost(model, tmp_path):
    def appear(done):
        (tmp_path / "out").mkdir(exist_ok=True)
        (tmp_path / "out/notes.md").touch()

    with pytest.raises(OutputError, match=r"never replaced.*carries on"):
        save_folder(model, "out", progress=appear)
    shutil.rmtree("out")
    assert "1 finished shard" in save_folder(model, "out", progress=pytest.fail).notes[0]


def test_two_jobs_never_mix_their_shards(model, tmp_path):
    other = quantize(model, "ct-int8")[0]

    def start_other(done):
        with pytest.raises(OutputError, match="another run"):
            save_folder(other, "out", overwrite=True)

    save_folder(model, "out", shard_bytes=1, progress=start_other)
    assert_same(open_checkpoint("out"), model)


def test_subfolders_are_copied_or_named(model, tmp_path):
    for file in ("1_Pooling/config.json", "onnx/model.onnx"):
        (tmp_path / "model" / file).parent.mkdir()
        (tmp_path / "model" / file).touch()
    assert save_folder(model, "out").notes == ("Subfolders that were not copied: onnx.",)
    assert (tmp_path / "out/1_Pooling/config.json").exists()


def test_free_disk_is_checked_for_the_whole_model_first(model, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=model.nbytes - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OutputError, match="Make room"):
        save_folder(model, "new/out", shard_bytes=1, progress=pytest.fail)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("source_changes", [False, True])
def test_a_killed_run_resumes_unless_the_job_is_another(
    model, tmp_path, monkeypatch, source_changes
):
    command = [sys.executable, "watched.py", *QUANTIZE]
    monkeypatch.setenv("DIE_AT", "00004-of")
    assert subprocess.run(command).returncode == 9
    assert not (tmp_path / "out").exists()
    if source_changes:
        save_file({name: -value for name, value in model.items()}, "model/model.safetensors")
    monkeypatch.delenv("DIE_AT")
    printed = subprocess.check_output(command)
    assert shards_written(tmp_path) == [1, 2, 3, *range(1 if source_changes else 4, 7)]
    assert_whole(open_checkpoint("model"), tmp_path, printed)


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=300)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_share_the_shards_and_a_failure(model, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    result = torchrun("watched.py", *QUANTIZE, "--device", "cpu")
    assert result.returncode == 0, result.stderr
    assert [shards_written(tmp_path, rank) for rank in (0, 1)] == [[1, 3, 5], [2, 4, 6]]
    assert_whole(model, tmp_path, result.stdout)

    shutil.rmtree("out")
    save_file({**model, "l3.weight": torch.full((32, 64), torch.nan)}, "model/model.safetensors")
    result = torchrun("-m", "weightsmith", *QUANTIZE, "--device", "cpu")
    assert "'l3.weight' holds infinity or NaN" in result.stderr
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("out")]
