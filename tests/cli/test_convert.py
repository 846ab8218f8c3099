import json
import subprocess
import sys

import torch
from safetensors.torch import load_file

from weightsmith.cli.main import main
from weightsmith.tests.tensors import assert_same, state_dict


def test_converts_a_section_and_prints_json(tmp_path, capsys):
    torch.save({"model": state_dict(), "model_ema": state_dict(1)}, tmp_path / "模型 1.pth")
    command = ["convert", str(tmp_path / "模型 1.pth"), str(tmp_path / "out.safetensors")]
    assert main(command) == 0
    assert "model_ema" in capsys.readouterr().out
    assert main(command) == 1
    assert "--force" in capsys.readouterr().err
    assert main([*command, "--section", "model_ema", "--force", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tensors"] == 3
    assert_same(load_file(tmp_path / "out.safetensors"), state_dict(1))


def test_damage_found_late_is_one_line_and_leaves_nothing(tmp_path):
    torch.save({"a": torch.ones(8), "b\x1b[2J": torch.full((8,), 2.0)}, tmp_path / "m.pth")
    data = (tmp_path / "m.pth").read_bytes()
    (tmp_path / "m.pth").write_bytes(data.replace(b"\0\0\0\x40" * 8, bytes(32)))
    command = [sys.executable, "-m", "weightsmith", "convert", "m.pth", "out.safetensors"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith("weightsmith: m.pth: the file is corrupt")
    assert [path.name for path in tmp_path.iterdir()] == ["m.pth"]
