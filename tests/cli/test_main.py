import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from weightsmith.cli.main import main


def test_a_reader_that_stops_early_causes_no_traceback(tmp_path):
    save_file({"weight": np.zeros(2)}, tmp_path / "model.safetensors")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "weightsmith", "inspect", "model.safetensors", "--no-cache"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("words", ["--version", "inspect --help", "convert a.sft b.sft --json"])
def test_a_full_stdout_is_one_message(tmp_path, words):
    save_file({"weight": np.zeros(2)}, tmp_path / "a.sft")
    command = f"env -u PYTHONUNBUFFERED '{sys.executable}' -m weightsmith {words} >/dev/full"
    done = subprocess.run(command, shell=True, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot write to stdout (No space left on device)" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_the_work_is_done_with_both_streams_closed(tmp_path):
    save_file({"weight": np.zeros(2)}, tmp_path / "a.sft")
    command = f"'{sys.executable}' -m weightsmith convert a.sft b.sft >&- 2>&-"
    assert subprocess.run(command, shell=True, cwd=tmp_path).returncode == 0
    assert list(load_file(tmp_path / "b.sft")) == ["weight"]


@pytest.mark.parametrize("allocate", [bytearray, np.ones, torch.ones])
def test_a_failed_allocation_is_one_message(allocate, monkeypatch, capsys):
    monkeypatch.setattr("weightsmith.cli.kernels.run", lambda arguments: allocate(1 << 58))
    assert main(["kernels"]) == 1
    assert "there is not enough memory" in capsys.readouterr().err
