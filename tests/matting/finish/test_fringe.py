import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from weightsmith import MattingError, matte
from weightsmith.tests.matting.composites import make_composite
from weightsmith.tests.support import shared

FUR = make_composite(120, 150, "fur", seed=5)


@pytest.mark.parametrize("subject", ["strands", "solid"])
@pytest.mark.parametrize("erased_to", [None, 0, 1])
def test_a_kept_alpha_is_exact_and_loses_its_fringe(subject, erased_to):
    scene = make_composite(120, 150, subject, seed=5)
    pixels = scene.pixels.clone()
    if erased_to is not None:
        pixels[scene.alpha == 0] = erased_to
    cutout = matte(torch.dstack([pixels, scene.alpha]), keep_alpha=True)
    assert torch.equal(cutout.alpha, scene.alpha)
    assert torch.equal(cutout.foreground[scene.alpha == 1], pixels[scene.alpha == 1])
    assert scene.colour_error(cutout.foreground) < scene.colour_error(pixels) / 4


@pytest.mark.parametrize("mask", [FUR.alpha, FUR.rough_mask(), FUR.alpha * 0.3])
def test_any_mask_is_kept(mask):
    assert torch.equal(matte(FUR.pixels, mask=mask, keep_alpha=True).alpha, mask)
    assert torch.equal(matte(FUR.pixels, mask=mask, keep_alpha=True, invert=True).alpha, 1 - mask)


def test_hair_from_a_green_screen_is_no_longer_green():
    def greenness(cutout):
        red, green, blue = cutout.over("black").unbind(2)
        return (green - torch.maximum(red, blue)).clamp(min=0).sum()

    path = shared("cases/matting/own_alpha_fringe/cutout.png")
    assert greenness(matte(path, keep_alpha=True)) < greenness(matte(path)) / 20


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ({}, "no transparency"),
        ({"trimap": FUR.trimap()}, "only a mask"),
        ({"key": "auto"}, "Choose one"),
    ],
)
def test_refuses_to_keep_what_is_no_alpha(prompt, cause):
    with pytest.raises(MattingError, match=cause):
        matte(FUR.pixels, keep_alpha=True, **prompt)


@pytest.mark.parametrize("keep_alpha", [False, True])
def test_a_filled_hole_that_was_erased_takes_the_colour_around_it(keep_alpha):
    rgba = torch.zeros(40, 40, 4)
    rgba[5:35, 5:35] = solid = torch.tensor([0.8, 0.5, 0.2, 1])
    rgba[18:22, 18:22] = 0
    cutout = matte(rgba, keep_alpha=keep_alpha, fill_holes_up_to=20)
    torch.testing.assert_close(cutout.rgba[5:35, 5:35], solid.expand(30, 30, 4), atol=0.02, rtol=0)
    assert not any("as it is" in note for note in cutout.notes)


def test_a_16_bit_mask_is_saved_exactly_with_an_8_bit_photo(tmp_path):
    levels = (FUR.alpha * 65535).numpy().astype(np.uint16)
    Image.fromarray(levels).save(tmp_path / "mask.png")
    photo = (FUR.pixels * 255).byte()
    matte(photo, mask=tmp_path / "mask.png", keep_alpha=True).save(tmp_path / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif")[..., 3], levels)
    assert matte(photo, mask=FUR.alpha, keep_alpha=True).metadata.bits == 8
