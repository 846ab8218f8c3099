"""Places are found by their colour in a screenshot, so the editor's own geometry is not trusted."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from weightsmith.tests.nodes.server import node

SIZE = (240, 160)
SPOTS = {(255, 0, 0): (40, 30), (0, 255, 0): (200, 130), (255, 0, 255): (120, 70)}
RED, GREEN, PINK = SPOTS
EDITOR = 2


def spotted():
    image = Image.new("RGB", SIZE, "grey")
    for colour, (x, y) in SPOTS.items():
        image.paste(colour, (x - 6, y - 6, x + 6, y + 6))
    return image


def workflow(file="spots.png", **values):
    return {
        "1": node("LoadImage", image=file),
        "2": node("WeightsmithPromptEditor", image=["1", 0], **values),
        "3": node("PreviewAny", source=["2", 0]),
        "4": node("PreviewAny", source=["2", 1]),
    }


@pytest.fixture(autouse=True)
def _spots(tab):
    spotted().save(tab.server.folder / "input/spots.png")


def find_spots(comfy, zoom=1, size=(420, 560)):
    """Show the editor, and return where on the screen each spot is."""
    comfy.show(EDITOR, zoom, size)
    stage = comfy.panel(EDITOR).locator(".ws-filled")
    stage.wait_for()
    pixels, corner = comfy.pixels(stage)
    found = {}
    for colour in SPOTS:
        rows, columns = np.nonzero((np.abs(pixels - np.array(colour)) < 70).all(axis=2))
        found[colour] = np.array([columns.mean(), rows.mean()]) + 0.5 + corner
    return found


def box(comfy):
    return json.loads(f"[{comfy.value(EDITOR, 'box')}]")


def points(comfy, name="points"):
    return [(p["x"], p["y"]) for p in json.loads(comfy.value(EDITOR, name) or "[]")]


def press(comfy, label):
    comfy.panel(EDITOR).get_by_role("button", name=label).click()


def assert_near(found, expected, pixels=1):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, atol=pixels)


def test_coordinates_are_the_images_at_any_zoom_and_node_size(comfy):
    comfy.load(workflow())
    for zoom, size in ((0.5, (900, 700)), (1.8, (300, 440))):
        at = find_spots(comfy, zoom, size)
        comfy.drag(at[GREEN], at[RED])
        comfy.page.mouse.click(*at[PINK])
        assert_near(box(comfy), [40, 30, 200, 130])
        assert_near(points(comfy), [(120, 70)])
        press(comfy, "Clear")
    assert (comfy.value(EDITOR, "box"), comfy.value(EDITOR, "points")) == ("", "")


def test_moving_resizing_deleting_and_undoing(comfy):
    comfy.load(workflow())
    at, mouse, keyboard = find_spots(comfy), comfy.page.mouse, comfy.page.keyboard
    pixel = (at[GREEN] - at[RED]) / (160, 100)
    comfy.drag(at[RED], at[PINK])
    comfy.drag(at[PINK], at[GREEN])  # a corner
    assert_near(box(comfy), [40, 30, 200, 130], 2)
    comfy.drag(at[PINK], at[PINK] + pixel * (100, -10))  # the inside, as far as the border
    assert_near(box(comfy), [80, 20, 240, 120], 2)
    mouse.click(*at[PINK], button="right")
    assert box(comfy) == []

    mouse.click(*at[RED])
    mouse.click(*at[PINK])
    comfy.drag(at[RED], at[GREEN])
    keyboard.press("Shift+ArrowLeft")
    assert_near(points(comfy), [(190, 130), (120, 70)], 2)
    keyboard.press("Delete")  # the point, not the node
    assert_near(points(comfy), [(120, 70)])
    press(comfy, "Undo")
    assert len(points(comfy)) == 2


def test_points_to_leave_out_are_kept_apart(comfy):
    comfy.load(workflow())
    at, mouse, keyboard = find_spots(comfy), comfy.page.mouse, comfy.page.keyboard
    keyboard.down("Shift")
    mouse.click(*at[RED])
    keyboard.up("Shift")
    mouse.click(*at[PINK])
    keyboard.press("Shift+ArrowDown")  # the new point is the selected one
    comfy.drag(at[RED], at[GREEN])
    assert_near(points(comfy), [(120, 80)])
    assert_near(points(comfy, "not_points"), [(200, 130)], 2)
    mouse.click(*at[GREEN], button="right")
    assert (len(points(comfy)), points(comfy, "not_points")) == (1, [])


def test_comfyuis_own_undo_takes_back_one_change(comfy):
    comfy.load(workflow())
    at = find_spots(comfy)
    comfy.drag(at[RED], at[GREEN])
    comfy.page.mouse.click(*at[PINK])
    comfy.on_node(EDITOR, "window.before = node")
    comfy.page.keyboard.press("Control+z")
    comfy.page.wait_for_function("![undefined, null, before].includes(app.graph.getNodeById(2))")
    assert (len(box(comfy)), points(comfy)) == (4, [])
    comfy.panel(EDITOR).locator(".ws-box").wait_for()
    comfy.page.mouse.click(*at[PINK])  # on the new node's editor, not on one that is left over
    assert_near(points(comfy), [(120, 70)])


def test_a_drawing_is_run_and_outlives_a_reload(classic):
    classic.load(workflow())
    at = find_spots(classic)
    classic.drag(at[RED], at[GREEN])
    classic.page.mouse.click(*at[PINK])
    x0, y0, x1, y1 = box(classic)
    first = classic.run()
    assert json.loads(first["3"]["text"][0]) == {
        "x": x0,
        "y": y0,
        "width": x1 - x0,
        "height": y1 - y0,
    }
    classic.page.wait_for_function(
        "text => Object.values(localStorage).some((draft) => draft.includes(text))",
        arg=classic.value(EDITOR, "box"),
    )
    classic.open()
    classic.panel(EDITOR).locator(".ws-point").wait_for()
    second = classic.run()
    assert (second["3"], second["4"]) == (first["3"], first["4"])


def test_another_nodes_image_shows_after_a_run_in_its_true_size(classic):
    enlarge = node("ImageScale", image=["1", 0], width=240 * 12, height=160 * 12)
    graph = workflow() | {"5": enlarge}
    graph["2"]["inputs"]["image"] = ["5", 0]
    classic.load(graph)
    classic.show(EDITOR)
    classic.panel(EDITOR).get_by_text("Run once").wait_for()
    classic.run()
    at = find_spots(classic)
    classic.page.mouse.click(*at[PINK])
    assert_near(points(classic), [(120 * 12, 70 * 12)], 12)


@pytest.mark.parametrize(("orientation", "kind"), [(6, "jpg"), (2, "jpg"), (6, "webp")])
def test_a_phone_photo_is_turned_as_load_image_turns_it(classic, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    name = f"фото #{orientation} & 1.{kind}"
    spotted().save(classic.server.folder / "input" / name, exif=exif, quality=95)
    graph = workflow(name) | {"5": node("SaveImage", images=["1", 0])}
    classic.load(graph)
    classic.show(EDITOR)
    if orientation == 6 and kind == "jpg":  # the usual kind needs no run
        classic.panel(EDITOR).locator(".ws-filled").wait_for()
    with Image.open(classic.server.saved(classic.run()["5"]["images"][0])) as loaded:
        classic.page.mouse.click(*find_spots(classic)[RED])
        assert_near(loaded.getpixel(points(classic)[0]), RED, 40)


def test_it_is_added_from_the_search_and_looks_through_bypassed_nodes(classic):
    classic.load({"1": workflow()["1"], "5": node("ImageInvert", image=["1", 0])})
    classic.show(1, 0.3)
    classic.page.mouse.dblclick(300, 300)
    classic.page.keyboard.type("select subject")  # an alias, and in no name or description
    classic.page.get_by_role("dialog").get_by_text("Prompt Editor").first.click()
    classic.page.mouse.click(300, 300)
    added = classic.page.evaluate("app.graph.nodes.find((n) => n.title.startsWith('Prompt')).id")
    classic.on_node(5, "node.connect(0, app.graph.getNodeById(value), 0); node.mode = 4", added)
    classic.panel(added).locator(".ws-filled").wait_for()


def test_a_bypassed_node_passes_on_the_image_opposite_its_output(classic):
    Image.new("RGB", (8, 8)).save(classic.server.folder / "input/tiny.png")
    blend = node("ImageBlend", image1=["6", 0], image2=["1", 0])
    classic.load(workflow() | {"5": blend, "6": node("LoadImage", image="tiny.png")})
    script = """node.addOutput("second", "IMAGE");
        node.connect(1, app.graph.getNodeById(2), 0);
        node.mode = 4;"""
    classic.on_node(5, script)
    posted = classic.page.evaluate("async () => (await app.graphToPrompt()).output[2].inputs")
    assert posted["image"] == ["1", 0]
    classic.show(EDITOR)
    classic.page.wait_for_timeout(300)  # one poll
    assert classic.panel(EDITOR).locator("img").evaluate("img => img.naturalWidth") == SIZE[0]


def test_in_a_subgraph_it_draws_keeps_escape_and_stops_with_its_workflow(classic):
    classic.load(workflow())
    classic.on_node(EDITOR, "window.made = app.graph.convertToSubgraph(new Set([node]))")
    classic.run()
    classic.page.evaluate("app.canvas.openSubgraph(made.subgraph, made.node)")
    classic.settle()
    at = find_spots(classic)
    classic.drag(at[RED], at[GREEN])
    classic.page.mouse.down()
    classic.page.mouse.move(*at[PINK])
    classic.page.keyboard.press("Escape")
    classic.page.mouse.up()
    assert_near(box(classic), [40, 30, 200, 130])
    classic.on_node(EDITOR, "node.findInputSlot = () => void window.polls++")
    classic.load()
    classic.page.evaluate("window.polls = 0")
    classic.page.wait_for_timeout(450)  # two polls
    assert classic.page.evaluate("window.polls") == 0


DRAWN = {"box": "10,10,230,150", "points": '[{"x":5,"y":5}]', "not_points": '[{"x":9,"y":9}]'}


def drawing(comfy):
    return {name: value for name in DRAWN if (value := comfy.value(EDITOR, name))}


def test_a_new_photo_clears_the_drawing_and_undo_brings_it_back(comfy, tmp_path):
    ImageOps.crop(spotted(), 40).save(tmp_path / "small.png")
    comfy.load(workflow(**DRAWN))
    comfy.show(EDITOR)
    panel = comfy.panel(EDITOR)
    panel.locator(".ws-box").wait_for()
    comfy.upload(1, tmp_path / "small.png")
    panel.locator(".ws-box").wait_for(state="detached")
    assert not drawing(comfy)
    press(comfy, "Undo")
    assert drawing(comfy) == DRAWN
    panel.get_by_text("outside the image").wait_for()
    comfy.on_node(EDITOR, "node.disconnectInput(0)")
    panel.get_by_text("Connect an image").wait_for()


def test_it_is_cleared_out_of_sight_too_and_behind_a_node_that_changes_the_image(classic):
    spotted().save(classic.server.folder / "input/other.png")
    graph = workflow(**DRAWN) | {"5": node("ImageInvert", image=["1", 0])}
    graph["2"]["inputs"]["image"] = ["5", 0]
    classic.load(graph)
    classic.on_node(EDITOR, "node.collapse()")
    classic.load(classic.saved_workflow())
    assert drawing(classic) == DRAWN
    classic.set_value(1, "image", "other.png")
    assert not drawing(classic)


def test_another_tab_and_the_mask_editor_leave_the_drawing(classic):
    page = classic.page
    classic.load(workflow(**DRAWN))
    page.evaluate("app.extensionManager.command.execute('Comfy.NewBlankWorkflow')")
    page.wait_for_function("!app.graph.nodes.length")
    page.evaluate("app.extensionManager.command.execute('Workspace.CloseWorkflow')")
    page.wait_for_function("app.graph.nodes.length")
    classic.show(1)
    page.wait_for_function("app.graph.getNodeById(1).imgs?.length")
    classic.on_node(1, "app.canvas.selectItems([node])")
    page.evaluate("app.extensionManager.command.execute('Comfy.MaskEditor.OpenMaskEditor')")
    page.wait_for_function("document.querySelector('[role=dialog] canvas')?.width === 240")
    page.get_by_role("dialog").get_by_role("button", name="Invert").click()  # paints all of it
    page.get_by_role("dialog").get_by_role("button", name="Save").click()
    page.get_by_role("dialog").wait_for(state="hidden")
    assert "clipspace" in classic.value(1, "image")
    assert json.loads(classic.run()["3"]["text"][0])["width"] == 220
    assert np.isfinite(find_spots(classic)[GREEN]).all()  # the paint does not hide the photo
    assert drawing(classic) == DRAWN
