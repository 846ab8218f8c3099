"""The clicking template as a new user meets it, with the real SAM 2.1."""

import json
import shutil

import pytest
from PIL import Image

from weightsmith.tests.nodes.server import node
from weightsmith.tests.support import read_png
from weightsmith.tests.web.browser import template

FILE = "sam2.1-tiny.safetensors"
EDITOR, MATTE, LOADER = 2, 3, 5
# Places on the sample, as shares of its sides.
FACE, SUIT, WALL = (0.5, 0.38), (0.2, 0.88), (0.1, 0.15)


@pytest.fixture
def installed(tab, segmenter_weights):
    with tab.server.linking(f"models/segmenters/{FILE}", segmenter_weights):
        tab.page.evaluate("app.reloadNodeDefs()")
        yield
        tab.load()
    tab.page.evaluate("app.reloadNodeDefs()")


def open_template(comfy):
    comfy.load(template("cutout_by_clicking"))
    comfy.show(EDITOR)
    comfy.panel(EDITOR).locator(".ws-filled").wait_for()
    return comfy.panel(EDITOR)


def on_screen(comfy, place):
    x, y, width, height = comfy.panel(EDITOR).locator(".ws-frame").bounding_box().values()
    return x + place[0] * width, y + place[1] * height


def tinted(comfy, *places):
    """Wait for the mask, and tell for each place whether it is blue beside it on the screen."""
    panel = comfy.panel(EDITOR)
    panel.locator(".ws-mask[aria-busy=false]").wait_for()
    pixels, _ = comfy.pixels(panel.locator(".ws-frame"))
    colours = (pixels[round(v * len(pixels)), round(u * pixels.shape[1]) + 14] for u, v in places)
    return [int(blue) > int(red) + 10 for red, _, blue in colours]


def test_from_download_to_a_cutout_with_one_box(classic, tmp_path, segmenter_weights):
    editor = open_template(classic)
    editor.get_by_text("Press Download").wait_for()
    classic.set_value(LOADER, "file", "another.safetensors")
    classic.on_node(LOADER, "node.mode = 4")  # bypassed, as in the product template
    classic.show(LOADER)
    loader = classic.panel(LOADER)
    with classic.server.using_hub(tmp_path, "facebook/sam2.1-hiera-tiny") as hub:
        loader.get_by_role("button", name="Download").click()
        classic.page.get_by_role("alert").get_by_text("The download failed").wait_for()
        (tmp_path / "model.safetensors").symlink_to(segmenter_weights)
        hub.delay_seconds = 0.3
        classic.page.get_by_role("button", name="Download", exact=True).click()
        classic.page.get_by_role("button", name="Cancel (").wait_for()
        classic.page.get_by_role("button", name="Download", exact=True).wait_for()
    assert classic.value(LOADER, "file") == FILE
    assert not classic.page.locator(".ws-error").count()

    classic.show(EDITOR)
    editor.get_by_text("reading this photo").wait_for()
    classic.drag(on_screen(classic, (0.24, 0.03)), on_screen(classic, (0.8, 0.57)))
    alpha = read_png(classic.server.saved(classic.run()["4"]["images"][0]))[..., 3]
    assert [alpha[round(v * 340), round(u * 282)] for u, v in (FACE, SUIT, WALL)] == [1, 0, 0]
    assert tinted(classic, FACE, SUIT, WALL) == [True, False, False]
    classic.load()
    shutil.rmtree(classic.server.folder / "models/segmenters")


@pytest.mark.usefixtures("installed")
def test_clicks_and_candidates_show_with_no_run(comfy):
    editor = open_template(comfy)
    assert tinted(comfy, FACE, SUIT, WALL) == [True, True, False]
    comfy.page.mouse.click(*on_screen(comfy, FACE))
    assert tinted(comfy, FACE, SUIT) == [True, True]
    editor.get_by_role("button", name="Other").click()
    assert tinted(comfy, FACE, SUIT) == [True, False]
    assert "Guess 2 of" in editor.inner_text()

    editor.get_by_role("button", name="Leave out").click()
    comfy.page.mouse.click(*on_screen(comfy, SUIT))
    assert comfy.value(EDITOR, "candidate") == 0
    assert tinted(comfy, FACE, SUIT) == [True, False]
    comfy.on_node(MATTE, "node.disconnectInput(node.findInputSlot('not_points'))")
    editor.get_by_text("Connect not_points to Matte").wait_for()
    assert tinted(comfy, FACE, SUIT) == [True, True]  # as Matte would now have it


@pytest.mark.usefixtures("installed")
def test_an_answer_to_an_earlier_drawing_is_never_shown(classic):
    held, page = [], classic.page
    page.route("**/weightsmith/mask", lambda route: held.append(route))
    editor = open_template(classic)
    for place in (FACE, SUIT):
        page.mouse.click(*on_screen(classic, place))
    classic.settle()
    (first,) = held
    with page.expect_request("**/weightsmith/mask") as second:
        first.fulfill(json={"error": "stale"})
    assert len(json.loads(second.value.post_data_json["points"])) == 2
    editor.get_by_text("reading this photo").wait_for()  # it would not, had it taken the answer
    held[1].fulfill(json={"error": "<b>latest</b>"})
    editor.get_by_text("<b>latest</b>").wait_for()
    page.unroute("**/weightsmith/mask")


def test_it_says_what_is_missing_for_a_drawing_to_work(classic):
    Image.new("RGB", (40, 40)).save(classic.server.folder / "input/dark.png")
    drawn = {"box": "1,1,30,30", "points": '[{"x": 5, "y": 5}]'}
    classic.load(
        {
            "1": node("LoadImage", image="dark.png"),
            "2": node("WeightsmithPromptEditor", image=["1", 0], **drawn),
            "3": node("WeightsmithMatte", image=["1", 0], box=["2", 0], points=["2", 1]),
            "5": node("WeightsmithLoadMattingModel"),
        }
    )
    classic.show(EDITOR)
    classic.panel(EDITOR).get_by_text("Connect Load Segmenter to Matte, to use").wait_for()
    classic.on_node(5, "node.connect(0, app.graph.getNodeById(3), 'model')")
    classic.panel(EDITOR).get_by_text("a box or points to keep, not both").wait_for()
