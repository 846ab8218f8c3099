import numpy as np
import pytest
from PIL import Image

from weightsmith.tests.nodes.server import example, from_mask, node
from weightsmith.tests.support import ROOT, read_png

MASK = read_png(ROOT / "samples/mask.png")


def saved(server, workflow):
    return [read_png(server.saved(record)) for record in server.run(workflow)["4"]["images"]]


def test_the_product_shot_is_centred_inside_its_margin(server):
    (picture,) = saved(server, example("product_shot"))
    assert picture.shape == (800, 800, 3)
    left, top, right, bottom = Image.fromarray(picture.min(axis=2) < 1).getbbox()
    assert min(left, top) == pytest.approx(40, abs=3)
    assert left + right == pytest.approx(800, abs=4)
    assert top + bottom == pytest.approx(800, abs=4)


def test_one_rgba_image_goes_over_each_of_a_batch_of_backgrounds(server):
    workflow = from_mask() | {
        "5": node("EmptyImage", width=50, height=70, batch_size=2, color=0x0000FF),
        "6": node("WeightsmithComposite", foreground=["3", 1], background=["5", 0]),
    }
    workflow["4"]["inputs"]["images"] = ["6", 0]
    first, second = saved(server, workflow)
    assert np.array_equal(first, second)
    assert first.shape == (*MASK.shape, 3)
    np.testing.assert_allclose(first[0, 0], [0, 0, 1], atol=1 / 255 + 1e-6)


def test_a_fixed_band_around_an_inverted_mask(server):
    workflow = from_mask() | {
        "3": node("WeightsmithTrimap", mask=["2", 0], band=5, invert_mask=True),
        "5": node("MaskToImage", mask=["3", 0]),
    }
    workflow["4"]["inputs"]["images"] = ["5", 0]
    trimap = saved(server, workflow)[0][..., 0]
    assert (trimap[MASK > 0.5] < 0.6).all()
    assert (trimap[MASK < 0.5] > 0.4).all()
    assert (np.abs(trimap[:, MASK.shape[1] // 2] - 0.5) < 0.1).sum() in range(10, 14)


def test_a_painted_subject_needs_no_inverting(server):
    assert np.abs(saved(server, example("cutout"))[0][..., 3] - MASK).mean() < 0.03


def test_a_files_own_transparency_works_inverted(server):
    with Image.open(ROOT / "samples/photo.png") as photo:
        photo.putalpha(Image.fromarray((MASK * 255).astype(np.uint8)))
        photo.save(server.folder / "input/selected.png")
    workflow = from_mask()
    workflow["1"]["inputs"]["image"] = "selected.png"
    workflow["3"]["inputs"] |= {"mask": ["1", 1], "invert_mask": True}
    assert np.abs(saved(server, workflow)[0][..., 3] - MASK).mean() < 0.03


def test_a_saved_cutout_is_composited_with_load_images_mask(server):
    cutout = Image.new("RGBA", (8, 6), (0, 255, 0, 0))
    cutout.paste((255, 0, 0, 255), (2, 2, 6, 4))
    cutout.save(server.folder / "input/saved.png")
    workflow = from_mask()
    workflow["1"]["inputs"]["image"], workflow["4"]["inputs"]["images"] = "saved.png", ["3", 0]
    inputs = {"foreground": ["1", 0], "alpha": ["1", 1], "invert_mask": True}
    (picture,) = saved(server, workflow | {"3": node("WeightsmithComposite", **inputs)})
    np.testing.assert_allclose(picture[[0, 3], [0, 3]], [[1, 1, 1], [1, 0, 0]], atol=0.01)


def test_a_frame_of_haze_has_an_empty_trimap(server):
    workflow = from_mask() | {
        "6": node("OddMask", mask=["2", 0], kind="then haze"),
        "3": node("WeightsmithTrimap", mask=["6", 0]),
        "5": node("MaskToImage", mask=["3", 0]),
    }
    workflow["4"]["inputs"]["images"] = ["5", 0]
    assert [trimap.max() for trimap in saved(server, workflow)] == [1, 0]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"alpha": None}, "Connect its alpha"),
        ({"alpha": ["1", 1]}, "no mask yet"),
        ({"colour": "../samples/photo.png"}, "is not a colour"),
        ({"margin": 400}, "no room"),
    ],
)
def test_bad_inputs_are_explained(server, inputs, cause):
    workflow = example("product_shot")
    merged = workflow["6"]["inputs"] | inputs
    workflow["6"]["inputs"] = {name: value for name, value in merged.items() if value}
    assert cause in server.failure(workflow)
