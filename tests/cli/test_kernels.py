import json
import re

import torch

from weightsmith.cli.main import main
from weightsmith.kernels import survey
from weightsmith.kernels.dequantize import compiled
from weightsmith.tests.support import ROOT


def report(capsys):
    assert main(["kernels", "--device", "cpu", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_cpu_decodes_every_scheme_and_triton_says_why_it_does_not(capsys):
    rows = [row for row in report(capsys)["kernels"] if row["operation"] == "dequantize"]
    chosen = {row["scheme"]: row["back_end"] for row in rows}
    assert set(chosen.values()) <= {"compiled", "cpu"}
    assert chosen["GGUF Q4_K"] == ("compiled" if compiled.can_build() else "cpu")
    assert rows[0]["passed_over"]["triton"] == "it needs a cuda device"


def test_every_operation_in_the_source_is_listed(capsys):
    sources = (file for layer in ("kernels", "matting") for file in (ROOT / layer).rglob("*.py"))
    text = "".join(file.read_text(encoding="utf-8") for file in sources)
    defined, shown = set(re.findall(r'Operation\(\s*"([^"]+)"', text)), report(capsys)
    assert {row["operation"] for row in shown["kernels"]} == set(shown["back_ends"]) == defined


def test_the_text_gives_each_choice_and_reason(capsys):
    assert main(["kernels", "--device", "cpu"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"convolve +3x3 in float32 +cpu\n", text)
    assert text.count("dequantize: not triton (it needs a cuda device).") == 1


def test_another_device_shows_what_leaves_it_and_then_the_cpu(capsys, monkeypatch):
    monkeypatch.setattr(survey, "resolve_device", lambda name: torch.device("meta"))
    shown = report(capsys)
    rows = {row["operation"]: row for row in shown["kernels"]}
    assert (rows["dequantize"]["back_end"], rows["dequantize"]["runs_on"]) == ("batched", "meta")
    assert rows["merge a LoRA"]["runs_on"] == "cpu"
    assert rows["merge a LoRA"]["passed_over"] == {"reference": "it needs a cpu device"}
    assert [other["device"] for other in shown["other_devices"]] == ["cpu"]


def test_the_key_and_the_finishing_steps_stay_on_the_cpu(capsys, monkeypatch):
    monkeypatch.setattr(survey, "resolve_device", lambda name: torch.device("meta"))
    places = {row["operation"]: row["runs_on"] for row in report(capsys)["kernels"]}
    assert places["solve a trimap"] == "meta"
    assert places["key a screen"] == places["clean a matte"] == places["steady a frame"] == "cpu"
