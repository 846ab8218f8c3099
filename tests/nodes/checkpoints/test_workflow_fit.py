import pytest

from weightsmith.tests.analysis.models import sparse_wan
from weightsmith.tests.nodes.server import node

GIB = 2**30


def test_a_comfyui_without_a_gpu_answers_for_another_card(server):
    sparse_wan(server.folder / "models/wan-fit.safetensors")
    video = {"width": 832, "height": 480, "frames": 81, "ram": "32G"}

    def ask(**inputs):
        fit = node("WeightsmithFitWorkflow", diffusion_model=["1", 0], **video | inputs)
        opened = node("WeightsmithOpenCheckpoint", file="wan-fit.safetensors")
        return server.run({"1": opened, "2": fit})["2"]

    outputs = ask(vram="16G")
    (sampling,) = outputs["report"][0]["stages"]
    assert sampling["weight_bytes"] / GIB == pytest.approx(13.31, abs=0.01)  # it stays FP8
    assert sampling["working_bytes"] / GIB == pytest.approx(5.9, abs=0.01)
    assert outputs["text"][0].startswith("Sampling streams 3.60 GiB from RAM.")
    assert ask(vram="24G")["report"][0]["stays_on_card"]
    two = ask(vram="24G", ram="8G", second_model=["1", 0])["report"][0]
    assert two["verdict"] == "runs out of RAM"

    here = ask(ram="")["report"][0]  # and ComfyUI's own answers are back
    assert (here["card"], here["has_efficient_attention"]) == (None, False)
    assert here["ram_bytes"] == server.get("/system_stats")["system"]["ram_total"]
