"""A trimap without unknown pixels is its own alpha, so the colours on the screen are known."""

import numpy as np
import pytest
from PIL import Image

from weightsmith.tests.nodes.server import node

SUBJECT, BACKGROUND = (200, 40, 40), (40, 40, 200)
MATTE = 3


@pytest.fixture
def workflow(tab):
    """A red square on blue, from 3/8 to 5/8 of each side."""
    mask = Image.new("L", (640, 640))
    mask.paste(255, (240, 240, 400, 400))
    photo = Image.new("RGB", mask.size, BACKGROUND)
    photo.paste(SUBJECT, mask=mask)
    photo.save(tab.server.folder / "input/square.png")
    mask.save(tab.server.folder / "input/square-mask.png")
    return {
        "1": node("LoadImage", image="square.png"),
        "2": node("LoadImageMask", image="square-mask.png", channel="red"),
        "3": node("WeightsmithMatte", image=["1", 0], trimap=["2", 0]),
    }


def shown(comfy, workflow):
    comfy.load(workflow)
    comfy.run()
    comfy.show(MATTE)
    comfy.panel(MATTE).locator(".ws-filled").wait_for()
    return comfy.panel(MATTE)


def assert_colours(comfy, *expected):
    """Look at a row of the picture: near its left border, in the subject, near its right."""
    pixels, _ = comfy.pixels(comfy.panel(MATTE).locator(".ws-stage > .ws-frame"))
    row = pixels[round(len(pixels) * 0.42)]
    found = [row[round(len(row) * share)] for share in (0.1, 0.58, 0.9)]
    np.testing.assert_allclose(found, expected, atol=3)


def test_backdrops_wipe_and_edge(comfy, workflow):
    panel = shown(comfy, workflow)
    stage = panel.locator(".ws-stage")
    black, white, green = (0, 0, 0), (255, 255, 255), (0, 177, 64)
    checks, _ = comfy.pixels(stage.locator("> .ws-frame"))
    assert {196, 242} <= set(checks[20, 20:60].ravel())
    for title, outside, inside in (
        ("Alpha alone", black, white),
        ("Over black", black, SUBJECT),
        ("Over white", white, SUBJECT),
        ("Over green", green, SUBJECT),
    ):
        panel.get_by_title(title).click()
        assert_colours(comfy, outside, inside, outside)

    panel.get_by_text("Compare").click()
    assert_colours(comfy, BACKGROUND, SUBJECT, green)
    x, y, width, height = stage.bounding_box().values()
    comfy.drag((x + width / 2, y + height / 2), (x + width + 20, y + height / 2))
    assert_colours(comfy, BACKGROUND, SUBJECT, BACKGROUND)
    panel.get_by_text("Compare").click()

    panel.get_by_text("Edge").click()
    pixels, _ = comfy.pixels(stage)
    assert stage.locator("> .ws-frame").bounding_box()["width"] > 2.9 * min(width, height)
    middle = pixels[len(pixels) // 2 - 40 :, round(width / 2) - 40 :][:80, :80].reshape(-1, 3)
    assert {SUBJECT, green} <= set(map(tuple, middle))


def test_the_full_size_edge_of_a_large_image_joins_the_rest_without_a_seam(classic, workflow):
    workflow["4"] = node("ImageScale", image=["1", 0], width=2560, height=2560)
    workflow["3"]["inputs"]["image"] = ["4", 0]
    panel = shown(classic, workflow)
    assert "was resized" in panel.inner_text()
    assert panel.locator(".ws-stage > .ws-frame > img").count() == 2
    panel.get_by_title("Alpha alone").click()
    pixels, _ = classic.pixels(panel.locator(".ws-stage > .ws-frame"))
    inside = slice(round(len(pixels) * 0.39), round(len(pixels) * 0.61))
    assert pixels[inside, inside].min() > 250


def test_stepping_through_a_batch(classic, workflow):
    workflow["4"] = node("ImageInvert", image=["1", 0])
    workflow["5"] = node("ImageBatch", image1=["1", 0], image2=["4", 0])
    workflow["3"]["inputs"]["image"] = ["5", 0]
    panel = shown(classic, workflow)
    panel.get_by_title("Over black").click()
    panel.get_by_title("Next image").click()
    panel.get_by_text("2 / 2").wait_for()
    assert_colours(classic, (0, 0, 0), 255 - np.array(SUBJECT), (0, 0, 0))
    panel.locator(".ws-stage").press("ArrowLeft")
    panel.get_by_text("1 / 2").wait_for()
    assert_colours(classic, (0, 0, 0), SUBJECT, (0, 0, 0))


def test_the_preview_outlives_a_change_of_tab_and_stays_out_of_the_workflow(classic, workflow):
    shown(classic, workflow)
    assert ".png" not in str(classic.saved_workflow()["nodes"][2])
    classic.page.evaluate("app.extensionManager.command.execute('Comfy.NewBlankWorkflow')")
    classic.page.evaluate("app.extensionManager.command.execute('Workspace.CloseWorkflow')")
    classic.panel(MATTE).locator(".ws-filled").wait_for()
    empty = {"node": str(MATTE), "output": {}}  # as when the disk is full
    classic.page.evaluate("(empty) => app.api.dispatchCustomEvent('executed', empty)", empty)
    assert "No preview could be written" in classic.panel(MATTE).inner_text()
    assert classic.panel(MATTE).get_by_text("Edge").is_disabled()


def test_the_wheel_moves_the_graph_until_the_picture_is_clicked(comfy, workflow):
    stage = shown(comfy, workflow).locator(".ws-stage")
    stage.hover()
    comfy.page.mouse.wheel(0, 100)
    comfy.page.wait_for_function("app.canvas.ds.scale < 1")
    comfy.show(MATTE)
    stage.click()
    comfy.page.mouse.wheel(0, -100)
    comfy.panel(MATTE).locator(".ws-zoomed").wait_for()
    assert comfy.page.evaluate("app.canvas.ds.scale") == 1


def test_a_batchs_warnings_show_at_a_glance_and_lead_to_their_images(comfy, workflow):
    workflow["4"] = node("OddMask", mask=["2", 0], kind="fading")
    workflow["3"] = node("WeightsmithMatte", image=["1", 0], mask=["4", 0])
    panel = shown(comfy, workflow)
    panel.get_by_text("1 / 6").wait_for()
    assert "4 of 6 images have a warning" in panel.inner_text()
    assert panel.inner_text().count("brightest value") == 1
    panel.get_by_role("button", name="5", exact=True).click()
    panel.get_by_text("5 / 6").wait_for()
    for position in (6, 2):
        panel.get_by_role("button", name="Next", exact=True).click()
        panel.get_by_text(f"{position} / 6").wait_for()

    comfy.on_node(2, "node.connect(0, app.graph.getNodeById(3), 'mask')")
    comfy.run()
    panel.locator(".ws-warnings").wait_for(state="hidden")
