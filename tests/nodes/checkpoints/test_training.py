import json

import pytest

from weightsmith.analysis.training.planning import plan_training
from weightsmith.tests.analysis.models import sparse_model
from weightsmith.tests.convert.reshard.models import build, rank_files
from weightsmith.tests.nodes.server import example, node


@pytest.fixture(scope="module")
def mixtral(server):
    (server.folder / "models/LLM").mkdir(exist_ok=True)
    return sparse_model("mixtral-8x7b", server.folder / "models/LLM/Mixtral to plan")


def planning(**inputs):
    return {
        "1": node("WeightsmithOpenCheckpoint", file="LLM/Mixtral to plan"),
        "2": node("WeightsmithPlanTraining", checkpoint=["1", 0], **inputs),
        "3": node("PreviewAny", source=["2", 1]),
    }


def test_the_node_reports_what_the_library_plans(server, mixtral):
    options = {"accelerator": "h100", "devices": 32, "seq_length": 2048, "memory_limit": "70G"}
    outputs = server.run(planning(**options))
    expected = plan_training(mixtral, **options)
    report = outputs["2"]["report"][0]
    assert report == json.loads(outputs["3"]["text"][0])
    assert report["best"] == expected.to_json()["best"]
    assert report["megatron_flags"] in outputs["2"]["text"][0]

    fixed = {"tp": 2, "pp": 2, "ep": 4, "vpp": 2, "recompute": "full"}
    plan = server.run(planning(devices=16, lora_rank=8, micro_batch_size=2, **fixed))["2"]
    assert plan["report"][0]["plan"]["label"] == (
        "TP 2 with SP, PP 2 x 2 virtual, DP 4, EP 4, micro-batch 2, ZeRO 1, full recompute"
    )


def test_where_nothing_fits_the_report_shows_and_nothing_is_resharded(server, mixtral):
    reshard = node("WeightsmithReshard", checkpoint=["1", 0], layout=["2", 2])
    outputs, messages = server.wait(server.queue(planning() | {"4": reshard}))
    assert "No layout fits in 81,920 MiB" in messages["execution_error"]["exception_message"]
    assert "No layout fits in 81,920 MiB" in outputs["2"]["text"][0]
    assert "4" not in outputs


def test_an_impossible_choice_is_explained(server, mixtral):
    _, messages = server.wait(server.queue(planning(tp=3)))
    assert "TP 3 does not divide" in messages["execution_error"]["exception_message"]


def test_the_example_cuts_a_model_to_its_plan(server):
    workflow = example("plan_and_reshard")
    build("qwen3").save_pretrained(server.folder / "models" / workflow["1"]["inputs"]["file"])
    for fixed in ({}, {"tp": 2, "pp": 2}):
        workflow["2"]["inputs"] |= fixed
        outputs = server.run(workflow)
        plan = outputs["2"]["report"][0]["plan"]
        assert all(server.saved(record).is_file() for record in outputs["3"]["files"])
        files = rank_files(server.folder / outputs["3"]["report"][0]["output"])
        assert len(files) == plan["tp"] * plan["pp"]
    assert len(files) == 4
    names = files["mp_rank_00_000"]["model0" if plan["vpp"] > 1 else "model"]
    assert "decoder.layers.0.self_attention.linear_qkv.layer_norm_weight" in names
