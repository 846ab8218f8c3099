import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from weightsmith import CheckpointError, OutputError, open_checkpoint, save_checkpoint
from weightsmith.tests.tensors import assert_same, state_dict


@pytest.fixture
def source(tmp_path):
    save_file(state_dict(), tmp_path / "in.safetensors", metadata={"title": "é"})
    return open_checkpoint(tmp_path / "in.safetensors")


def test_the_library_reads_what_we_write(tmp_path):
    weights = state_dict() | {
        "透明": torch.tensor([True, False, True]),
        "fp8": torch.randn(3).to(torch.float8_e4m3fn),
        "fp4": torch.arange(6, dtype=torch.uint8).view(2, 3).view(torch.float4_e2m1fn_x2),
        "nan": torch.tensor([0x7FC1, -1], dtype=torch.int16).view(torch.bfloat16),
        "empty": torch.zeros(0, 3),
    }
    weights["tied"] = weights["conv.weight"].transpose(0, 1)
    torch.save({"model": weights}, tmp_path / "in.pth")
    report = save_checkpoint(open_checkpoint(tmp_path / "in.pth"), tmp_path / "new/out.safetensors")
    assert_same(load_file(report.path), weights)
    assert (report.tensor_count, report.nbytes) == (9, report.path.stat().st_size)


def test_keeps_metadata(source, tmp_path):
    save_checkpoint(source, tmp_path / "out")
    with safe_open(tmp_path / "out", "pt") as file:
        assert file.metadata() == {"format": "pt", "title": "é"}


def test_replaces_only_on_request_and_never_an_input(source, tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(OutputError, match="exists"):
        save_checkpoint(source, tmp_path / "out")
    with pytest.raises(OutputError, match="also an input"):
        save_checkpoint(source, source.path, overwrite=True)
    save_checkpoint(source, tmp_path / "out", overwrite=True)
    assert_same(load_file(tmp_path / "out"), state_dict())


def test_cancelling_leaves_nothing(source, tmp_path):
    def cancel(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_checkpoint(source, tmp_path / "a/b/out", progress=cancel)
    assert list(tmp_path.iterdir()) == [source.path]


def test_a_full_disk_is_found_first(source, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OutputError, match="100 bytes free"):
        save_checkpoint(source, tmp_path / "out")


def test_a_dtype_that_safetensors_lacks(tmp_path):
    torch.save({"z": torch.ones(2, dtype=torch.complex128)}, tmp_path / "in.pth")
    with pytest.raises(CheckpointError, match=r"'z' \(complex128\)"):
        save_checkpoint(open_checkpoint(tmp_path / "in.pth"), tmp_path / "out")
