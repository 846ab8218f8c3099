"""The real SAM 2.1 on the sample, in runs and behind the editor's mask."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from weightsmith.tests.nodes.server import example, node
from weightsmith.tests.support import ROOT, read_png

FILE = "sam2.1-tiny.safetensors"
MASK = read_png(ROOT / "samples/mask.png") > 0.5
FACE, SUIT = {"x": 148, "y": 125}, {"x": 60, "y": 290}
HEAD = "68,10,226,196"


@pytest.fixture(scope="module", autouse=True)
def _installed(server, segmenter_weights):
    with server.linking(f"models/segmenters/{FILE}", segmenter_weights):
        yield


def clicking(**drawn):
    workflow = example("cutout_by_clicking")
    workflow["2"]["inputs"] |= drawn
    return workflow


def alpha(server, workflow):
    return read_png(server.saved(server.run(workflow)["4"]["images"][0]))[..., 3]


def shown(server, size=MASK.shape[::-1], **question):
    """Return the editor's mask, stretched over the image as the page stretches it."""
    answer = server.post("/weightsmith/mask", **{"segmenter": FILE} | question)
    with Image.open(io.BytesIO(base64.b64decode(answer["mask"].partition(",")[2]))) as picture:
        return np.array(picture.convert("LA").getchannel("A").resize(size)) > 127


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


def text(*points):
    return json.dumps(points)


@pytest.mark.parametrize("drawn", [{}, {"box": "0,10,282,340"}, {"points": text(SUIT, FACE)}])
def test_the_clicking_example_cuts_out_the_astronaut_with_the_segmenter_alone(server, drawn):
    found = alpha(server, clicking(**drawn))
    assert overlap(found > 0.5, MASK) > 0.9
    assert ((found > 0) & (found < 1)).mean() > 0.003


def test_the_editor_shows_what_matte_then_uses(server):
    drawings = [
        {"box": HEAD},
        {"points": text(FACE), "candidate": 0},
        {"points": text(FACE), "candidate": 1},
        {"box": "0,10,282,340", "points": text(SUIT), "not_points": text(FACE)},
    ]
    masks = [shown(server, filename="photo.png", **drawn) for drawn in drawings]
    for drawn, mask in zip(drawings, masks, strict=True):
        assert overlap(alpha(server, clicking(**drawn)) > 0.5, mask) > 0.85
    assert not masks[0][210:].any()
    assert overlap(masks[1], masks[2]) < 0.85


def test_label_0_leaves_a_point_out_as_not_points_does(server):
    def found(**points):
        workflow = clicking()
        workflow["3"]["inputs"] = {"image": ["1", 0], "segmenter": ["5", 0], **points}
        return alpha(server, workflow)

    labelled = found(points=text(FACE | {"label": 1}, SUIT | {"label": 0}))
    assert (labelled[FACE["y"], FACE["x"]], labelled[SUIT["y"], SUIT["x"]]) == (1, 0)
    assert np.array_equal(labelled, found(points=text(FACE), not_points=text(SUIT)))


def test_the_mask_of_another_nodes_image_comes_from_the_image_that_was_run(server):
    workflow = clicking() | {"6": node("RepeatImageBatch", image=["1", 0], amount=2)}
    workflow["2"]["inputs"]["image"] = ["6", 0]
    file = server.run(workflow)["2"]["image_preview"][0]["file"]  # a JPEG, which would differ
    expected = shown(server, filename="photo.png", box=HEAD)
    assert np.array_equal(shown(server, **file, box=HEAD), expected)


def test_an_images_own_transparency_shows_until_something_is_drawn(server):
    workflow = clicking() | {"7": node("LoadImage", image="painted.png")}
    workflow["6"] = node("JoinImageWithAlpha", image=["7", 0], alpha=["7", 1])
    workflow["2"]["inputs"]["image"] = ["6", 0]
    file = server.run(workflow)["2"]["image_preview"][0]["file"]
    assert overlap(shown(server, **file), ~MASK) > 0.99
    assert overlap(shown(server, **file, box="0,10,282,340"), MASK) > 0.9


def test_holes_are_filled_on_the_editor_as_in_the_cutout(server):
    frame = Image.new("RGB", (200, 200), "white")
    frame.paste("navy", (30, 30, 170, 170))
    frame.paste("white", (70, 70, 130, 130))
    frame.save(server.folder / "input/frame.png")
    drawn = {"points": text({"x": 50, "y": 50}), "not_points": text({"x": 100, "y": 100})}
    workflow = clicking(**drawn) | {"1": node("LoadImage", image="frame.png")}
    for fill in (False, True):
        workflow["3"]["inputs"]["fill_holes"] = fill
        mask = shown(server, frame.size, filename="frame.png", fill_holes=fill, **drawn)
        assert mask[100, 100] == alpha(server, workflow)[100, 100] == fill


def test_comfyui_owns_both_models_and_sdmatte_gets_the_clicks_as_a_mask(server, install):
    install("models/SDMatte/SDMatte.safetensors")
    workflow = example("cutout_sdmatte")
    workflow["2"]["inputs"] |= {"box": HEAD, "points": text(FACE), "not_points": text(SUIT)}

    def held(size, make_room):
        workflow["3"]["inputs"]["size"] = size
        workflow["9"] = node("MemoryProbe", after=["3", 0], make_room=make_room)
        return server.run(workflow)["9"]["held"]

    assert held(64, make_room=True) == []
    assert held(72, make_room=False) == ["Network", "Network"]
    del workflow["3"]["inputs"]["segmenter"]
    assert "add a segmenter" in server.failure(workflow)


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ({"filename": "../log"}, "not in ComfyUI's folders"),
        ({"subfolder": "../input"}, "not in ComfyUI's folders"),
        ({"filename": str(ROOT / "samples/photo.png")}, "not in ComfyUI's folders"),
        ({"type": "models"}, "not in ComfyUI's folders"),
        ({"filename": "README.md"}, "cannot read"),
        ({"segmenter": f"../segmenters/{FILE}"}, "not among the segmenters"),
        ({"box": "1,2"}, "not X0,Y0,X1,Y1"),
        ({"points": text({"x": 900, "y": 5})}, "not inside the 282x340 image"),
        ({"points": [FACE]}, "not what Prompt Editor asks"),
        ({"candidate": -1}, "not what Prompt Editor asks"),
    ],
)
def test_a_bad_question_is_explained(server, question, cause):
    good = {"segmenter": FILE, "filename": "photo.png"}
    assert cause in server.refusal("/weightsmith/mask", **good | question)


def test_a_missing_file_says_to_press_download(server):
    workflow = clicking()
    workflow["5"]["inputs"]["file"] = "sam2.1-large.safetensors"
    assert "Press Download on Load Segmenter" in server.failure(workflow)


def test_cores_background_removal_model_selects_within_a_box_and_refuses_points(server):
    workflow = example("refine_background_removal") | {"5": node("OrangeRemoval")}
    assert server.get("/object_info/LoadBackgroundRemovalModel")
    left, right = (290, 40), (300, 245)
    found = alpha(server, workflow)
    assert (found[left], found[right], found[20, 20]) == (1, 1, 0)
    workflow["3"]["inputs"]["box"] = {"x": 200, "y": 220, "width": 82, "height": 120}
    found = alpha(server, workflow)
    assert (found[left], found[right]) == (0, 1)
    workflow["3"]["inputs"]["points"] = text(SUIT)
    assert "takes a box, but no points" in server.failure(workflow)
