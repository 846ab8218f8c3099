import json

import pytest

from weightsmith.analysis.training.job import Choices
from weightsmith.analysis.training.planning import plan_training
from weightsmith.convert.reshard.job import reshard
from weightsmith.tests.convert.reshard.models import build, rank_files
from weightsmith.tests.support import shared


@pytest.mark.parametrize(
    ("family", "changes", "choices"),
    [
        ("llama", {"vocab_size": 61}, Choices(tp=2, pp=2, vpp=2)),
        ("qwen2-moe", {}, Choices(tp=2, ep=2, pp=2)),
        ("qwen2.5-vl", {}, Choices(tp=4, pp=2)),
        ("omni", {}, Choices(tp=2, pp=4)),
    ],
)
def test_reshard_takes_the_saved_layout(tmp_path, family, changes, choices):
    model, layout = tmp_path / "model", tmp_path / "layout.json"
    build(family, **changes).save_pretrained(model)
    report = plan_training(model, seq_length=64, choices=choices)
    report.save_layout(layout)
    assert json.loads(layout.read_text()) == report.to_json()["best"][0]["layout"]
    reshard(model, tmp_path / "ranks", layout)
    assert len(rank_files(tmp_path / "ranks")) == choices.tp * choices.pp * (choices.ep or 1)
    names = str(rank_files(tmp_path / "ranks"))
    assert ("linear_qkv.layer_norm_weight" in names) == (family in ("llama", "qwen2-moe"))


def test_advice_suits_the_job():
    config = shared("inspect/models/llama-3.1-8b/config.json")
    assert "train a LoRA" in str(plan_training(config, memory_limit="1G"))
    assert "train a LoRA" not in str(plan_training(config, memory_limit="1G", lora_rank=8))
    text = str(plan_training(config, lora_rank=8))
    assert "Add your trainer's for the LoRA" in text
    assert "reshard with transformer_engine: true" in text


def test_the_breakdowns_add_up():
    config = shared("inspect/models/deepseek-v3-fp8/config.json")
    report = plan_training(config, devices=2048, choices=Choices(pp=16), detail=True)
    content = json.loads(json.dumps(report.to_json(), allow_nan=False))
    for plan in (*content["best"], content["rejected"]):
        assert sum(plan["time_us"].values()) == pytest.approx(plan["iteration_us"])
        for stage in plan["stages"]:
            assert sum(stage["memory_mib"].values()) == pytest.approx(stage["peak_memory_mib"])
            assert sum(stage["time_us"].values()) == pytest.approx(stage["micro_batch_us"])
    names = [block["name"] for block in content["plan"]["stages"][0]["blocks"]]
    assert names[:2] == ["embedding", "transformer_block"]  # the first three layers are dense
