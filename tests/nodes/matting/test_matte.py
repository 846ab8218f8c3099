import asyncio
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from weightsmith.tests.nodes.server import from_mask, node, with_sdmatte
from weightsmith.tests.support import ROOT, read_png, shared

BOX = {"x": 39, "y": 12, "width": 111, "height": 78}
POINTS = json.dumps([{"x": 60, "y": 30}, {"x": 72, "y": 45}, {"x": 90, "y": 21}])
EIGHT_BITS = 1 / 255 + 1e-3  # Save Image rounds down


@pytest.fixture
def lemur(server, install):
    """The SDMatte example, on the image and the weights of the golden alphas."""
    install("models/SDMatte/SDMatte.safetensors")
    for name in ("lemur.png", "lemur-mask.png"):
        shutil.copyfile(shared(f"sdmatte/golden/cases/{name}"), server.folder / "input" / name)
    workflow = with_sdmatte()
    workflow["1"]["inputs"]["image"] = "lemur.png"
    workflow["2"]["inputs"]["image"] = "lemur-mask.png"
    workflow["3"]["inputs"] |= {"size": 128, "refine": False}
    return workflow


def test_the_solver_example_through_the_script(server, tmp_path):
    images = shared("images/fur_on_clutter")
    with Image.open(images / "image.png") as photo, Image.open(images / "rough_mask.png") as mask:
        photo.putalpha(ImageOps.invert(mask.convert("L")))
        photo.save(tmp_path / "painted.png")
    command = [ROOT / "scripts/run_workflow.py", ROOT / "example_workflows/api/cutout.json"]
    command += ["painted.png", "--server", server.url]
    printed = subprocess.check_output([sys.executable, *command], cwd=tmp_path, text=True)
    assert "built-in solver" in printed
    (saved,) = map(read_png, (tmp_path / "results").iterdir())
    error = np.abs(saved[..., 3] - read_png(images / "alpha.png")).sum() / 1000
    assert error < 2.43 / 3  # the mask itself has 2.43
    solid = saved[..., 3] == 1
    assert np.array_equal(saved[solid, :3], read_png(images / "image.png")[solid])


@pytest.mark.parametrize(
    ("golden", "inputs"),
    [
        ("mask", {}),
        ("box-from-mask", {"prompt": "box"}),
        ("box", {"box": BOX}),
        ("transparent", {"box": {"__value__": [[BOX]]}, "transparent": True}),
        ("caption", {"box": {"__value__": [BOX]}, "caption": "A fluffy dog, sitting!"}),
        ("three-points", {"points": POINTS, "size": 256}),
    ],
)
def test_the_sdmatte_example_saves_the_official_alpha(server, lemur, golden, inputs):
    lemur["3"]["inputs"] |= inputs
    if inputs.keys() & {"box", "points"}:
        del lemur["3"]["inputs"]["mask"]
    outputs = server.run(lemur)
    expected = read_png(shared(f"sdmatte/golden/cases/{golden}.expected.png"))
    saved = read_png(server.saved(outputs["4"]["images"][0]))
    np.testing.assert_allclose(saved[..., 3], expected, atol=EIGHT_BITS)
    assert outputs["3"]["report"][0]["model"]["tensors"] == 1316


def test_a_key_needs_only_the_image(server):
    case = shared("cases/matting/green_hair")
    shutil.copyfile(case / "photo.jpg", server.folder / "input/green.jpg")
    workflow = from_mask() | {"1": node("LoadImage", image="green.jpg")}
    workflow["3"]["inputs"] = {"image": ["1", 0], "key": "auto"}
    saved = read_png(server.saved(server.run(workflow)["4"]["images"][0]))
    truth = read_png(case / "true_alpha.png")
    assert np.abs(saved[..., 3] - truth).sum() < np.abs(truth.round() - truth).sum() / 2
    assert (saved[..., 1] - saved[..., [0, 2]].max(axis=2))[truth < 1].max() < 0.02


@pytest.mark.parametrize("inverted", [False, True])
def test_a_greyscale_trimap_keeps_its_white(server, inverted):
    images = shared("images/fur_on_clutter")
    shutil.copyfile(images / "image.png", server.folder / "input/fur.png")
    shutil.copyfile(images / "trimap.png", server.folder / "input/fur-trimap.png")
    workflow = from_mask() | {"6": node("InvertMask", mask=["2", 0])}
    workflow["1"]["inputs"]["image"], workflow["2"]["inputs"]["image"] = "fur.png", "fur-trimap.png"
    workflow["3"]["inputs"] = {"image": ["1", 0], "trimap": ["6" if inverted else "2", 0]}
    alpha = read_png(server.saved(server.run(workflow)["4"]["images"][0]))[..., 3]
    error = np.abs((1 - alpha if inverted else alpha) - read_png(images / "alpha.png"))
    assert error.sum() / 1000 < 0.494  # PyMatting's


@pytest.mark.parametrize(
    "nothing",
    [
        {"box": {"__value__": [[]]}, "invert_mask": True},
        {"box": dict.fromkeys(BOX, 0)},
        {"points": "[]", "refine": False},
        {"mask": ["6", 0]},
    ],
)
def test_a_detector_that_found_nothing_gives_an_empty_alpha(server, lemur, nothing):
    lemur["3"]["inputs"] = {"image": ["1", 0], "model": ["5", 0], "size": 64, **nothing}
    lemur["6"] = node("OddMask", mask=["2", 0], kind="none")
    outputs = server.run(lemur)
    assert not read_png(server.saved(outputs["4"]["images"][0]))[..., 3].any()
    assert "empty" in outputs["3"]["text"][0]


def test_many_points_as_fractions_equal_ten_in_pixels(server, lemur):
    def alpha(points):
        text = json.dumps([{"x": x, "y": y} for x, y in points])
        lemur["3"]["inputs"] = {"image": ["1", 0], "model": ["5", 0], "size": 64, "points": text}
        outputs = server.run(lemur)
        return read_png(server.saved(outputs["4"]["images"][0])), outputs["3"]["text"][0]

    fractions = [(n / 16, 0.5) for n in range(3, 13)]
    many, text = alpha([point for point in fractions for _ in range(2)])
    height, width, _ = many.shape
    assert np.array_equal(many, alpha([(x * width, y * height) for x, y in fractions])[0])
    assert "fractions" in text
    assert "Of 20 points" in text


@pytest.mark.parametrize("kind", ["bool", "channel"])
def test_masks_in_other_packs_forms(server, kind):
    workflow = from_mask() | {"6": node("OddMask", mask=["2", 0], kind=kind)}
    workflow["3"]["inputs"]["mask"] = ["6", 0]
    alpha = read_png(server.saved(server.run(workflow)["4"]["images"][0]))[..., 3]
    assert np.abs(alpha - read_png(ROOT / "samples/mask.png")).mean() < 0.03


def test_where_models_are_found(server, install):
    def listed():
        info = server.get("/object_info/WeightsmithLoadMattingModel")
        return info["WeightsmithLoadMattingModel"]["input"]["required"]["file"][1]["options"]

    workflow = with_sdmatte()
    for name in ("SDMatte.safetensors", *listed()):
        workflow["5"]["inputs"]["file"] = name
        message = server.failure(workflow)
        assert "huggingface.co/1038lab/SDMatte" in message
        assert "Press Download on Load Matting Model" in message
        assert "models/SDMatte" in message
    for path in ("models/SDMatte/a.pth", "models/RMBG/SDMatte/b.pth", "elsewhere/matting/c.pth"):
        install(path)
    (server.folder / "models/SDMatte/README.md").touch()
    assert listed() == ["a.pth", "b.pth", "c.pth"]
    workflow["3"]["inputs"]["size"], workflow["5"]["inputs"]["file"] = 64, "c.pth"
    assert "1,316 tensors" in server.run(workflow)["5"]["text"][0]


def test_comfyui_owns_the_model(server, lemur):
    def run(size, make_room):
        lemur["3"]["inputs"]["size"] = size
        lemur["9"] = node("MemoryProbe", after=["3", 0], make_room=make_room)
        outputs, messages = server.wait(server.queue(lemur))
        return outputs["9"]["held"], "5" in messages["execution_cached"]["nodes"]

    assert run(64, make_room=False)[0] == ["Network"]
    assert run(72, make_room=True) == ([], True)
    assert run(80, make_room=False) == (["Network"], True)


def test_progress_shows_and_cancel_works(server, lemur):
    import aiohttp

    async def cancel_at_first_progress():
        async with aiohttp.ClientSession() as session:
            socket = await session.ws_connect(f"{server.url}/ws?clientId=test")
            prompt_id = server.post("/prompt", prompt=lemur, client_id="test")["prompt_id"]
            while True:
                event = await socket.receive_json(timeout=120)
                if event["type"] == "progress" and event["data"]["node"] == "3":
                    server.post("/interrupt")
                    return prompt_id, event["data"]

    lemur["3"]["inputs"]["size"] = 1024
    prompt_id, progress = asyncio.run(cancel_at_first_progress())
    assert 0 < progress["value"] < progress["max"]
    assert server.wait(prompt_id)[1]["execution_interrupted"]["node_id"] == "3"
    lemur["3"]["inputs"]["size"] = 64
    assert server.run(lemur)["4"]["images"]


def test_a_batch_shares_one_mask_and_warnings_reach_the_history(server):
    with Image.open(ROOT / "samples/mask.png") as mask:
        mask.reduce(2).save(server.folder / "input/half.png")
    workflow = from_mask() | {"6": node("RepeatImageBatch", image=["1", 0], amount=2)}
    workflow["2"]["inputs"]["image"] = "half.png"
    workflow["3"]["inputs"]["image"] = ["6", 0]
    for _ in ("fresh", "cached"):
        outputs = server.run(workflow)
        assert len(outputs["4"]["images"]) == 2
        assert "resized" in outputs["3"]["report"][0]["notes"][1]
        assert outputs["3"]["text"][0].count("resized") == 1


def test_a_warning_is_said_once_with_its_images_and_the_range_of_its_figures(server):
    workflow = from_mask() | {"6": node("OddMask", mask=["2", 0], kind="fading")}
    workflow["3"]["inputs"]["mask"] = ["6", 0]
    output = server.run(workflow)["3"]
    faint, empty = output["report"][0]["warnings"]
    assert faint["runs"] == [[1, 2], [4, 4]]
    assert empty["runs"] == [[1, 2], [4, 5]]
    assert "\nImages 2-3, 5: The mask's brightest value is 5 to 51 of 255." in output["text"][0]
    assert len(output["text"][0].splitlines()) == 3


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"mask": ["1", 1]}, "no mask yet"),
        ({"mask": ["6", 0]}, "no mask yet"),
        ({"points": "10, 20"}, "Give JSON like"),
        ({"not_points": "[1]"}, "The not_points input is"),
        ({"points": '[{"x": 1, "y": 1, "label": "no"}]'}, "0 to leave it out"),
        ({"box": {"x": 1}}, "x, y, width and height"),
        ({"box": BOX}, "not mask and box together"),
    ],
)
def test_bad_prompts_are_explained(server, inputs, cause):
    workflow = from_mask() | {"6": node("InvertMask", mask=["1", 1])}
    workflow["3"]["inputs"] |= inputs
    assert cause in server.failure(workflow)
