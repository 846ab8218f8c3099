import numpy as np
import pytest
import torch
from PIL import Image

from weightsmith import Cutout, MattingError, OutputError
from weightsmith.matting.finish.composites import composite_batch
from weightsmith.matting.pictures.images import load_photo

NOISE = np.random.default_rng(0).integers(0, 256, (2, 30, 40, 4), np.uint8)
RED, HIDDEN = torch.tensor([1.0, 0, 0]), torch.tensor([0, 1.0, 0])


def block(top=4, left=20, height=10, width=15):
    """Return a red block whose clear surroundings hide green."""
    alpha = torch.zeros(30, 40)
    alpha[top : top + height, left : left + width] = 1
    return Cutout(alpha, torch.lerp(HIDDEN, RED, alpha[..., None]))


def extent(alpha):
    return Image.fromarray((alpha > 0.5).numpy()).getbbox()


@pytest.mark.parametrize(
    "background", ["#204060", "204060", " 32, 64, 96 ", "rgb(32,64,96)", (32, 64, 96), "image"]
)
def test_over_equals_pillows_compositing(background):
    behind = Image.new("RGB", (40, 30), (32, 64, 96))
    if isinstance(background, str) and background == "image":
        background = behind = Image.fromarray(NOISE[1, ..., :3])
    expected = Image.alpha_composite(behind.convert("RGBA"), Image.fromarray(NOISE[0]))
    rgba = torch.tensor(NOISE[0]) / 255
    picture = Cutout(rgba[..., 3], rgba[..., :3]).over(background)
    np.testing.assert_allclose(picture * 255, expected.convert("RGB"), atol=0.6)


def test_a_background_covers_the_frame_without_stretching():
    wide = torch.zeros(15, 60, 3)
    wide[:, 20:40] = 1
    assert Cutout(torch.zeros(30, 40), torch.zeros(30, 40, 3)).over(wide).min() > 0.999


@pytest.mark.parametrize("background", ["whit", "#ffffff80", "300,0,0", "absent.png", ""])
def test_refuses_what_is_no_background(background):
    with pytest.raises(MattingError, match="is not a file or a colour"):
        block().over(background)


def test_cropping_leaves_the_margin():
    cropped = block().cropped(margin=3)
    assert cropped.alpha.shape == (16, 21)
    assert extent(cropped.alpha) == (3, 3, 18, 13)


@pytest.mark.parametrize(
    ("canvas", "margin", "box"),
    [((100, 100), 5, (5, 20, 95, 80)), ((100, 24), 2, (35, 2, 65, 22)), ((6, 8), 0, (0, 2, 6, 6))],
)
def test_a_canvas_holds_the_subject_scaled_and_centred(canvas, margin, box):
    placed = block().cropped(canvas, margin)
    assert placed.alpha.shape == canvas[::-1]
    assert extent(placed.alpha) == box
    assert placed.alpha.unique().tolist() == [0, 1]


def test_scaling_lets_no_hidden_colour_into_the_edge():
    ring = block()
    ring.alpha[7:11, 24:30], ring.foreground[7:11, 24:30] = 0, HIDDEN
    placed = ring.cropped((64, 64))
    soft = (placed.alpha > 0) & (placed.alpha < 1)
    assert soft.any()
    torch.testing.assert_close(placed.foreground[soft], RED.expand(int(soft.sum()), 3))


def test_an_empty_cutout_gives_an_empty_canvas():
    assert torch.equal(block(height=0).cropped((9, 7)).over("white"), torch.ones(7, 9, 3))


@pytest.mark.parametrize(
    ("canvas", "margin", "cause"),
    [((10, 50), 5, "no room"), (None, -1, "0 or more"), ((20_000, 20_000), 0, "over the limit")],
)
def test_refuses_a_canvas(canvas, margin, cause):
    with pytest.raises(MattingError, match=cause):
        block().cropped(canvas, margin)


def test_crops_of_a_batch_are_centred_in_the_largest():
    rgba = torch.stack([block().rgba, block(height=20, width=5).rgba])
    pictures, alphas = composite_batch(rgba, None, ["white"], crop=True)
    assert pictures.shape == (2, 20, 15, 3)
    assert [extent(alpha) for alpha in alphas] == [(0, 5, 15, 15), (5, 0, 10, 20)]


def test_jpeg_needs_a_background(tmp_path):
    with pytest.raises(OutputError, match="cannot hold the alpha"):
        block().save(tmp_path / "out.jpg")
    block().save(tmp_path / "out.jpg", background="white")
    saved = load_photo(tmp_path / "out.jpg").pixels
    torch.testing.assert_close(saved[8, 27], RED, atol=0.03, rtol=0)
    assert saved[25, 5].min() > 0.99


def test_a_backgrounds_hidden_colours_do_not_show():
    assert block(height=0).over(block().rgba)[[0, 8], [0, 25]].tolist() == [[1, 1, 1], [1, 0, 0]]
