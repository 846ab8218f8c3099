import pytest
import torch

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
