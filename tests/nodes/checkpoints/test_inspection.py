import json

from weightsmith.tests.analysis.models import sparse_model
from weightsmith.tests.nodes.server import example, node, with_sdmatte
from weightsmith.tests.support import shared


def test_the_example_reports_on_a_61_gb_model(server):
    (server.folder / "models/LLM").mkdir(exist_ok=True)
    sparse_model("qwen3-30b-a3b", server.folder / "models/LLM/Qwen3-30B-A3B")
    published = json.loads(shared("inspect/models/qwen3-30b-a3b/expected.json").read_text())
    workflow = example("inspect_and_fit")
    workflow |= {f"n{slot}": node("PreviewAny", source=["2", slot]) for slot in range(1, 6)}
    outputs = server.run(workflow)
    report = outputs["2"]["report"][0]
    assert report == json.loads(outputs["n1"]["text"][0])
    assert report["kv_cache"] == published["kv_cache"]
    numbers = [published[key] for key in ("total_params", "active_params", "total_bytes")]
    numbers.append(published["kv_cache"]["bytes_at_32768_tokens"])
    assert [int(outputs[f"n{slot}"]["text"][0]) for slot in range(2, 6)] == numbers
    assert outputs["3"]["report"][0]["fits"] is False
    assert "--kt-num-gpu-experts 40" in outputs["6"]["text"][0]  # through Memory Report

    for context, no_cache in ((100, False), (200, True)):
        workflow["2"]["inputs"] |= {"context": context, "no_cache": no_cache}
        assert server.run(workflow)["2"]["report"][0]["cached"] is not no_cache
    workflow["3"]["inputs"] = {"checkpoint": ["1", 0]}
    assert server.run(workflow)["3"]["report"][0]["gpus"] == 0  # this ComfyUI runs with --cpu


def test_memory_report_sees_a_loaded_model_and_runs_every_time(server, install, tiny_sdmatte):
    install("models/SDMatte/SDMatte.safetensors")
    workflow = with_sdmatte() | {"9": node("WeightsmithMemoryReport", value=["3", 1])}
    workflow["3"]["inputs"]["size"], workflow["4"]["inputs"]["images"] = 64, ["9", 0]
    weight_bytes = sum(weight.nbytes for weight in tiny_sdmatte.network.parameters())
    for _ in range(2):
        outputs, messages = server.wait(server.queue(workflow))
        assert "9" not in messages["execution_cached"]["nodes"]
        assert server.saved(outputs["4"]["images"][0]).is_file()
        report = outputs["9"]["report"][0]
        held = {
            "name": "Network",
            "device": "cpu",
            "on_device_bytes": weight_bytes,
            "off_device_bytes": 0,
        }
        assert held in report["models"]
        (cpu,) = report["devices"]
        assert cpu["total_bytes"] == server.get("/system_stats")["system"]["ram_total"]
        assert weight_bytes < cpu["peak_bytes"] < cpu["used_bytes"] + cpu["free_bytes"]
    assert "3" in messages["execution_cached"]["nodes"]
