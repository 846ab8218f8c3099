"""The charts in their nodes, in the real ComfyUI."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

from weightsmith.tests.analysis.models import sparse_model, sparse_wan, write_model
from weightsmith.tests.nodes.server import node

MARKUP = "</script><img src=x onerror=injected=1>"
INSPECT, FIT, MEMORY, QUANTIZE, ADAPT, PLAN = range(3, 9)
WORKFLOW = {
    "1": node("WeightsmithOpenCheckpoint", file="charted"),
    "2": node("WeightsmithOpenCheckpoint", file="prefixed"),
    "3": node("WeightsmithInspect", checkpoint=["1", 0]),
    "4": node("WeightsmithFit", checkpoint=["1", 0], vram="1G", ram="1G"),
    "5": node("WeightsmithMemoryReport"),
    "6": node("WeightsmithQuantize", checkpoint=["1", 0], format="ct-int8"),
    "7": node("WeightsmithAdaptKeys", checkpoint=["2", 0], reference=["1", 0]),
    "8": node("WeightsmithPlanTraining", checkpoint=["9", 0], devices=2, tp=1, pp=2),
    "9": node("WeightsmithOpenCheckpoint", file="charted-llama"),
}


@pytest.fixture(scope="module", autouse=True)
def models(tab):
    shapes = {
        f"model.layers.{layer}.mlp.experts.{expert}.up_proj.weight": (32, 32)
        for layer in range(2)
        for expert in range(4)
    } | {f"{MARKUP}{n}x.weight": (32,) for n in range(40)}
    config = {"model_type": "mine", "num_hidden_layers": 2, "num_experts_per_tok": 2}
    folder = tab.server.folder / "models"
    sparse_model("llama-3.1-8b", folder / "charted-llama")
    write_model(folder / "charted", shapes, config)
    write_model(folder / "prefixed", {f"net.{name}": shape for name, shape in shapes.items()})


def only(*node_ids):
    return {str(key): WORKFLOW[str(key)] for key in (1, *node_ids)}


def tab_of(comfy, node_id, name):
    comfy.show(node_id)
    comfy.panel(node_id).get_by_role("tab", name=name).click()
    comfy.settle()
    return comfy.panel(node_id).get_by_role("tabpanel")


def test_each_node_draws_what_history_has(comfy):
    comfy.load(WORKFLOW)
    outputs = comfy.run()
    for node_id, text in {
        INSPECT: "48 tensors",
        FIT: "Weights leave",
        MEMORY: "RAM",
        QUANTIZE: "8 weights, by name",
        ADAPT: "48 of 48 tensors renamed",
        PLAN: "Stage 1",
    }.items():
        comfy.show(node_id)
        panel = comfy.panel(node_id)
        assert text in panel.text_content()
        panel.get_by_role("button", name="Copy JSON").click()
        copied = comfy.page.evaluate("navigator.clipboard.readText()")
        assert [json.loads(copied)] == outputs[str(node_id)]["report"]
    assert "Copy JSON" not in json.dumps(comfy.saved_workflow())


def test_the_tree_takes_keys_and_the_wheel_and_shows_markup_as_text(comfy):
    comfy.load(only(INSPECT))
    comfy.run()
    tree, page = tab_of(comfy, INSPECT, "Modules"), comfy.page
    comfy.on_node(INSPECT, "app.canvas.selectNode(node)")
    tree.get_by_role("searchbox").click()
    page.keyboard.type("img srcc")
    page.keyboard.press("Backspace")  # on the canvas, this deletes the selected node
    assert tree.get_by_role("status").inner_text().startswith("40 tensors")
    assert tree.locator(".module > .name").first.inner_text() == f"{MARKUP}0x.weight"
    assert page.evaluate("window.injected") is None

    tree.locator(".list").hover()
    page.mouse.wheel(0, 200)
    page.wait_for_function("list => list.scrollTop", arg=tree.locator(".list").element_handle())
    assert page.evaluate("app.canvas.ds.scale") == 1


def test_a_chart_follows_the_nodes_size_the_zoom_and_the_theme(comfy):
    comfy.load(only(INSPECT))
    comfy.run()
    comfy.show(INSPECT, size=[290, 600])
    is_cut = "all => all.map((one) => one.scrollWidth > one.clientWidth)"
    assert set(comfy.panel(INSPECT).locator(".tile *").evaluate_all(is_cut)) == {False}
    comfy.show(INSPECT, size=[460, 620])
    experts = tab_of(comfy, INSPECT, "Experts")
    cells = experts.locator("path[style*=violet]").last
    small = cells.bounding_box()
    comfy.show(INSPECT, size=[800, 800])
    assert all(cells.bounding_box()[side] > 1.3 * small[side] for side in ("width", "height"))
    comfy.show(INSPECT, zoom=0.7)
    box = cells.bounding_box()
    comfy.page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + box["height"] / 2)
    assert experts.locator(".readout").inner_text().startswith("model.layers.1 · expert 3:")

    def brightness():
        script = """chart => {
            const pen = new OffscreenCanvas(1, 1).getContext("2d");
            return ["backgroundColor", "color"].map((property) => {
                pen.fillStyle = getComputedStyle(chart)[property];
                pen.fillRect(0, 0, 1, 1);
                return pen.getImageData(0, 0, 1, 1).data[1];
            });
        }"""
        return comfy.panel(INSPECT).locator(".ws-chart").evaluate(script)

    paper, ink = brightness()
    assert paper < 60 < 190 < ink
    comfy.use_theme("light")
    paper, ink = brightness()
    comfy.use_theme("dark")
    assert ink < 60 < 230 < paper


def test_a_chart_outlives_another_tab_and_comes_with_a_cached_run(comfy):
    comfy.load(only(INSPECT))
    comfy.run()
    comfy.page.evaluate(
        """async () => {
            const { workflow, command } = app.extensionManager;
            const own = workflow.activeWorkflow;
            await command.execute("Comfy.NewBlankWorkflow");
            if (app.graph.nodes.length) throw new Error("The new tab is not in front");
            await command.execute("Workspace.CloseWorkflow");
            if (workflow.activeWorkflow.path !== own.path) throw new Error("Another tab came");
        }"""
    )
    comfy.show(INSPECT)
    assert "48 tensors" in comfy.panel(INSPECT).inner_text()

    comfy.load()
    comfy.load(only(INSPECT))
    comfy.show(INSPECT)
    assert "Run the workflow" in comfy.panel(INSPECT).inner_text()
    _, messages = comfy.queue()
    assert str(INSPECT) in messages["execution_cached"]["nodes"]
    assert "48 tensors" in comfy.panel(INSPECT).inner_text()


def test_a_video_workflow_and_a_lora_are_drawn(classic):
    folder = classic.server.folder / "models"
    sparse_wan(folder / "charted-wan.safetensors")
    lora = {f"lora_unet_x.lora_{part}.weight": np.zeros((4, 4), "f2") for part in ("up", "down")}
    save_file(lora, folder / "charted-lora.safetensors", {"modelspec.trigger_phrase": MARKUP})
    video = {"width": 832, "height": 480, "frames": 81, "vram": "16G", "ram": "32G"}
    classic.load(
        {
            "1": node("WeightsmithOpenCheckpoint", file="charted-wan.safetensors"),
            "2": node("WeightsmithOpenCheckpoint", file="charted-lora.safetensors"),
            "3": node("WeightsmithFitWorkflow", diffusion_model=["1", 0], **video),
            "4": node("WeightsmithInspect", checkpoint=["2", 0]),
        }
    )
    classic.run()
    assert "streams 3.60 GiB from RAM" in tab_of(classic, 3, "Stages").inner_text()
    formats = " ".join(tab_of(classic, 3, "Formats").inner_text().split())
    assert re.search(r"gguf-q6_k \S+ GiB streams .*gguf-q4_0 \S+ GiB stays", formats)
    for name in ("About", "Metadata"):
        assert MARKUP in tab_of(classic, 4, name).inner_text()
