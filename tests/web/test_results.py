"""What the panels show after an undo, in subgraphs and other tabs, and after runs that fail."""

import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from weightsmith.tests.nodes.server import node

RED, BLUE = (200, 40, 40), (40, 40, 200)
PHOTO, EDITOR, MATTE, MEMORY, LOADER = 1, 2, 3, 5, 6
OPEN, FIT, SAVE = 1, 2, 3
CHANGED, NOT_REACHED = "an input has changed", "the last run did not get here"
CUTOUT = {
    "1": node("LoadImage", image="red.png"),
    "2": node("WeightsmithPromptEditor", image=["7", 0]),
    "3": node("WeightsmithMatte", image=["1", 0], trimap=["4", 0]),
    "4": node("SolidMask", value=1, width=120, height=80),
    "5": node("WeightsmithMemoryReport"),
    "6": node("WeightsmithLoadSegmenter"),
    "7": node("ImageScaleBy", image=["1", 0]),
}
FITTING = {
    "1": node("WeightsmithOpenCheckpoint", file="checkpoints/one.safetensors"),
    "2": node("WeightsmithFit", checkpoint=["1", 0], vram="8G", ram="8G"),
}


@pytest.fixture(autouse=True)
def inputs(tab):
    for name, colour in (("red", RED), ("blue", BLUE)):
        Image.new("RGB", (120, 80), colour).save(tab.server.folder / f"input/{name}.png")
    folder = tab.server.folder / "models/checkpoints"
    folder.mkdir(exist_ok=True)
    decoder = ("embed_tokens", "layers.0.self_attn.k_proj")  # for which Fit is green
    save_file(
        {f"{name}.weight": torch.ones(32, 32) for name in decoder}, folder / "one.safetensors"
    )
    save_file({f"{name}.weight": torch.ones(32, 32) for name in "abc"}, folder / "two.safetensors")
    return folder


def on_show(comfy, node_id):
    """Return the node's own panel, which is in the page only if it is alive."""
    comfy.show(node_id)
    panel = comfy.panel(node_id)
    panel.wait_for()
    return panel


def reason(comfy, node_id):
    labels = on_show(comfy, node_id).locator(".ws-stale").all_inner_texts()
    return "".join(labels).removeprefix("Out of date: ")


def assert_picture(comfy, node_id, colour):
    picture = on_show(comfy, node_id).locator(".ws-filled > .ws-frame")
    picture.wait_for()
    pixels, _ = comfy.pixels(picture)
    np.testing.assert_allclose(pixels[len(pixels) // 2, pixels.shape[1] // 2], colour, atol=3)


def change(comfy, node_id, name, value):
    comfy.set_value(node_id, name, value)
    comfy.record_step()


def test_every_panel_lives_through_undo_redo_and_copies(comfy):
    comfy.load(CUTOUT)
    comfy.run()
    change(comfy, PHOTO, "image", "blue.png")
    comfy.run()
    comfy.undo()
    assert reason(comfy, MATTE) == CHANGED
    on_show(comfy, EDITOR).get_by_text("Run once").wait_for()  # and not the blue picture
    comfy.run()
    assert_picture(comfy, MATTE, RED)
    assert_picture(comfy, EDITOR, RED)

    change(comfy, EDITOR, "box", "10,10,50,50")
    change(comfy, EDITOR, "box", "20,20,90,70")
    comfy.undo()
    on_show(comfy, EDITOR).get_by_text("Box 40 × 40").wait_for()
    comfy.undo("Control+y")
    on_show(comfy, EDITOR).get_by_text("Box 70 × 50").wait_for()
    assert "RAM" in on_show(comfy, MEMORY).inner_text()
    on_show(comfy, LOADER).locator("option").first.wait_for(state="attached")

    copy = comfy.on_node(
        MATTE,
        """app.canvas.copyToClipboard([node]);
        app.canvas.pasteFromClipboard({ connectInputs: true, position: [0, 2000] });
        return app.graph.nodes.at(-1).id;""",
    )
    assert "shows here after a run" in on_show(comfy, copy).inner_text()
    comfy.run()
    assert_picture(comfy, copy, RED)
    comfy.on_node(  # as the packs that rebuild a node do
        EDITOR,
        """const clone = node.clone();
        app.graph.remove(node);
        app.graph.add(Object.assign(clone, { id }));""",
    )
    on_show(comfy, EDITOR).get_by_text("Connect an image").wait_for()


def test_in_a_subgraph_results_stay_arrive_and_follow_the_photo_outside(comfy):
    comfy.load(CUTOUT | {"2": node("WeightsmithPromptEditor", image=["1", 0])})
    comfy.run()
    comfy.page.evaluate(
        """(ids) => void (window.made = app.graph.convertToSubgraph(
            new Set(ids.map((id) => app.graph.getNodeById(id)))))""",
        [EDITOR, MATTE],
    )
    enter = "app.canvas.openSubgraph(made.subgraph, made.node)"
    comfy.page.evaluate(enter)
    assert_picture(comfy, MATTE, RED)
    comfy.page.evaluate("app.canvas.setGraph(app.rootGraph)")
    change(comfy, PHOTO, "image", "blue.png")
    comfy.page.evaluate(enter)
    assert reason(comfy, MATTE) == CHANGED
    assert_picture(comfy, EDITOR, BLUE)
    comfy.run()
    change(comfy, MATTE, "transparent", True)
    comfy.undo()
    assert_picture(comfy, MATTE, BLUE)
    assert_picture(comfy, EDITOR, BLUE)


def test_a_result_goes_to_its_own_tab(comfy):
    comfy.load(FITTING)
    comfy.page.evaluate(
        """() => {
            const { fetchApi } = app.api;
            app.api.fetchApi = async function (route, ...rest) { // hold it until the tab is behind
                if (route === "/prompt") {
                    app.api.fetchApi = fetchApi;
                    await app.extensionManager.command.execute("Comfy.DuplicateWorkflow");
                }
                return fetchApi.call(this, route, ...rest);
            };
        }"""
    )
    comfy.run()
    assert "Run the workflow" in on_show(comfy, FIT).inner_text()
    comfy.page.evaluate(
        """async () => {
            const { workflow, command } = app.extensionManager;
            const copy = workflow.activeWorkflow;
            await command.execute("Workspace.PreviousOpenedWorkflow");
            await workflow.closeWorkflow(copy);
        }"""
    )
    assert "Fits" in on_show(comfy, FIT).inner_text()
    assert not reason(comfy, FIT)


def test_a_run_that_fails_upstream_or_is_refused_or_cancelled_marks_the_chart(comfy, inputs):
    def is_green():
        pixels, _ = comfy.pixels(on_show(comfy, FIT).locator(".verdict"))
        return (pixels[..., 1].astype(int) - pixels[..., 0]).max() > 20

    comfy.load(FITTING)
    comfy.run()
    assert is_green()
    path = inputs / "one.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[:100])
    assert "execution_error" in comfy.queue()[1]
    assert (reason(comfy, FIT), is_green()) == (NOT_REACHED, False)
    comfy.load(comfy.saved_workflow())
    assert reason(comfy, FIT) == NOT_REACHED

    path.write_bytes(content)
    comfy.run()
    assert (reason(comfy, FIT), is_green()) == ("", True)
    path.unlink()
    comfy.page.evaluate("app.queuePrompt(0)")
    assert reason(comfy, FIT) == NOT_REACHED

    comfy.load(CUTOUT | {"4": node("SlowMask", mask=["8", 0]), "8": CUTOUT["4"]})
    comfy.run()
    comfy.page.evaluate(
        """() => new Promise((end) => {
            app.graph.getNodeById(4).widgets[0].value = true;
            const cancel = ({ detail }) => detail == 4 && app.api.interrupt(null);
            app.api.addEventListener("executing", cancel);
            app.api.addEventListener("execution_interrupted", () => {
                end(app.api.removeEventListener("executing", cancel));
            }, { once: true });
            app.queuePrompt(0);
            setTimeout(end, 30_000);
        })"""
    )
    assert reason(comfy, MATTE) == NOT_REACHED


def test_a_node_says_what_it_did_also_from_the_cache_and_dates_its_file(comfy):
    prefix = "dated/%date:yyyy-MM%"
    save = node("WeightsmithSaveCheckpoint", checkpoint=["1", 0], filename_prefix=prefix)
    comfy.load({"1": FITTING["1"], "3": save})
    for name, said in (("one", "2 tensors"), ("two", "3 tensors"), ("one", "2 tensors")):
        comfy.set_value(OPEN, "file", f"checkpoints/{name}.safetensors")
        comfy.run()
        assert said in on_show(comfy, OPEN).inner_text()
        assert not reason(comfy, OPEN)
    written = re.search(r"\d{4}-\d\d_\d+_?\.safetensors", on_show(comfy, SAVE).inner_text())
    assert (comfy.server.folder / "output/dated" / written[0]).is_file()
    assert prefix in str(comfy.saved_workflow())
    assert "tensors," not in str(comfy.saved_workflow())


def test_any_node_shows_each_warning_once_in_full_and_as_text(comfy):
    comfy.load({"1": node("WeightsmithTrimap"), "2": node("SolidMask")})
    below = "app.graph.getNodeById(2).pos = [node.pos[0], node.pos[1] + node.size[1] + 50]"
    comfy.on_node(1, below)
    warnings = ["<b>model_ema</b> was left out, " + "and the reason is long, " * 6, "So was more."]
    output = {"text": [f"Wrote it.\n{warnings[1]}"], "warnings": warnings}
    send = "(output) => app.api.dispatchCustomEvent('executed', { node: '1', output })"
    comfy.page.evaluate(send, output)
    summary = on_show(comfy, 1).get_by_role("status")
    assert summary.locator("p").all_inner_texts() == ["Wrote it.", *(f"⚠ {x}" for x in warnings)]
    assert summary.evaluate("list => list.scrollHeight <= list.clientHeight")
    assert not comfy.overlaps()
