import json

import pytest
import torch
from safetensors.torch import save_file

from weightsmith.cli.main import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weight = torch.linspace(1, 2, 64)
    save_file({"w\x1b": weight}, "a.safetensors")
    save_file({"w\x1b": weight.half()}, "half.safetensors")
    save_file({"w\x1b": weight.index_fill(0, torch.tensor(7), torch.nan)}, "nan.safetensors")
    torch.save({"model": {"w": weight}, "model_ema": {"w": weight * 1.25}}, "run.pth")


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("a.safetensors half.safetensors", 0, "same model up to precision"),
        ("a.safetensors half.safetensors --require same", 0, r"w\x1b (float32 -> float16)"),
        ("a.safetensors half.safetensors --require identical", 1, "1 changed"),
        ("nan.safetensors", 0, "1 NaN and 0 infinite of 64, first at [7]"),
        ("nan.safetensors --require finite", 1, "NaN or infinite"),
        ("run.pth run.pth --section-a model --section-b model_ema", 0, "25.00%  w"),
    ],
)
def test_the_text_and_the_exit_code(capsys, words, code, said):
    assert main(["compare", *words.split()]) == code
    assert said in capsys.readouterr().out


def test_a_requirement_that_fails_still_gives_the_json_and_the_page(capsys, tmp_path):
    words = "compare a.safetensors nan.safetensors --require same --json --html page.html"
    assert main(words.split()) == 1
    assert json.loads(capsys.readouterr().out)["verdict"] == "damaged"
    assert "damaged" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_sameness_needs_two_files():
    with pytest.raises(SystemExit, match="2"):
        main(["compare", "a.safetensors", "--require", "same"])
