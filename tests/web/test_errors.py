import shutil

from weightsmith.tests.nodes.server import example, node
from weightsmith.tests.support import ROOT


def test_a_failure_reads_as_text_on_the_node_until_the_next_run(classic):
    shutil.copyfile(ROOT / "samples/photo.png", classic.server.folder / "input/astronaut.png")
    editor = node("WeightsmithPromptEditor", image=["1", 0], box="<b>1</b>")
    classic.load({"1": node("LoadImage", image="astronaut.png"), "2": editor})
    classic.show(2)
    classic.queue()
    alert = classic.panel(2).get_by_role("alert")
    assert alert.inner_text() == (
        "The box <b>1</b> is not X0,Y0,X1,Y1 with the top left first. Draw it again."
    )
    classic.set_value(2, "box", "")
    classic.run()
    assert not alert.count()


def test_a_refusal_shows_in_a_panel_of_its_own_and_leaves_no_trace(comfy):
    loader = example("cutout_sdmatte")["5"]
    comfy.load({"1": loader, "2": node("PreviewAny", source=["1", 0])})
    comfy.show(1)
    before = comfy.on_node(1, "return node.serialize()")
    comfy.page.evaluate("app.queuePrompt(0)")
    comfy.settle()
    alert = comfy.panel(1).get_by_role("alert")
    assert alert.inner_text().startswith("'SDMatte.safetensors' is not among the matting models.")
    assert alert.evaluate("alert => alert.scrollHeight <= alert.clientHeight")
    comfy.on_node(1, "node.setSize([node.size[0] + 50, node.size[1]])")
    before["size"][0] += 50
    comfy.page.evaluate("app.graph.remove(app.graph.getNodeById(2)); app.queuePrompt(0)")
    comfy.page.locator(".ws-error").wait_for(state="detached")
    comfy.settle()
    after = comfy.on_node(1, "return node.serialize()")
    assert (after["size"], after["widgets_values"]) == (before["size"], before["widgets_values"])


def test_another_packs_refusal_reaches_comfyui_and_its_node_is_left_alone(classic):
    classic.load(
        {"1": node("LoadImage", image="absent.png"), "2": node("SaveImage", images=["1", 0])}
    )
    classic.page.evaluate("app.queuePrompt(0)")
    (error,) = classic.page.evaluate("app.lastNodeErrors[1].errors")
    assert "absent.png" in error["details"]
    assert not classic.page.evaluate("app.graph.getNodeById(1).widgets.some((w) => w.isPanel)")
