"""The band that is chosen from the image, judged by the true alpha."""

import pytest
import torch
from scipy import ndimage

from weightsmith import matte
from weightsmith.core.errors import MattingError
from weightsmith.matting.solver import trimap as trimaps
from weightsmith.matting.solver.closed_form import solve_alpha
from weightsmith.matting.solver.trimap import trimap_from_mask
from weightsmith.tests.matting.composites import make_composite
from weightsmith.tests.support import read_png, shared

pytestmark = pytest.mark.filterwarnings("error")


def error(made, trimap):
    return (solve_alpha(made.pixels, trimap) - made.alpha).abs().sum()


def distance_from(region):
    return torch.from_numpy(ndimage.distance_transform_edt(~region.numpy()))


# The errors are those of PyMatting 1.1.16's alpha and foreground, with 10 pixels unknown.
@pytest.mark.parametrize(
    ("name", "alpha_error", "colour_error", "share"),
    [("fur_on_clutter", 0.59, 0.320, 0.9), ("strands_on_sky", 6.32, 2.511, 0.65)],
)
def test_beats_pymatting_with_a_fixed_band(name, alpha_error, colour_error, share):
    image, mask, alpha, foreground = (
        torch.from_numpy(read_png(shared(f"images/{name}/{part}.png"))).float()
        for part in ("image", "rough_mask", "alpha", "foreground")
    )
    cutout = matte(image, mask=mask)
    colours = cutout.alpha[..., None] * cutout.foreground - alpha[..., None] * foreground
    assert (cutout.alpha - alpha).abs().sum() / 1000 < share * alpha_error
    assert colours.abs().sum() / 3000 < share * colour_error


@pytest.mark.parametrize("survey_pixels", [10**6, 90_000], ids=["own size", "shrunk"])
def test_the_band_reaches_out_to_hair_and_no_further(survey_pixels, monkeypatch):
    monkeypatch.setattr(trimaps, "SURVEY_PIXELS", survey_pixels)
    made = make_composite(380, 420, "strands", seed=21)
    mask = made.rough_mask()
    trimap = trimap_from_mask(mask, pixels=made.pixels)
    assert trimap.dtype == torch.float32
    assert trimap.unique().tolist() == [0, 0.5, 1]
    assert made.alpha[trimap == 0].sum() < 0.3 * made.alpha[trimap_from_mask(mask) == 0].sum()
    assert error(made, trimap) < 0.8 * error(made, trimap_from_mask(mask))
    assert (trimap[distance_from(mask == 0) > 20] == 1).all()
    assert (trimap[distance_from(made.alpha > 0) > 40] == 0).all()


@pytest.mark.parametrize("shift", [0, 4])
def test_the_band_closes_in_on_a_hard_edge_even_if_the_mask_is_off(shift):
    made = make_composite(336, 340, "solid", seed=22)
    mask = made.rough_mask().roll(shift, 1)
    trimap, fixed = trimap_from_mask(mask, pixels=made.pixels), trimap_from_mask(mask)
    assert (trimap == 0.5).sum() < 0.4 * (fixed == 0.5).sum()
    assert (trimap - made.alpha)[trimap != 0.5].abs().max() < 0.05


def test_what_is_too_fine_for_the_shrunken_copy_is_kept(monkeypatch):
    monkeypatch.setattr(trimaps, "SURVEY_PIXELS", 4000)
    mask = torch.zeros(240, 320)
    mask[80:160, 20:100] = mask[121, 100:300] = 1
    mask[118, 60] = 0
    pixels = mask[..., None].expand(-1, -1, 3)
    assert torch.equal(solve_alpha(pixels, trimap_from_mask(mask, pixels=pixels)).round(), mask)


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 2), (1, 40), (40, 3), (30, 30)])
@pytest.mark.parametrize("share", [0, 0.05, 0.5, 0.95, 1])
def test_any_mask_on_any_image_keeps_the_sides_that_it_has(size, share):
    values = torch.rand(*size, 4, generator=torch.Generator().manual_seed(0))
    mask = (values[..., 3] < share).float()
    trimap = trimap_from_mask(mask, pixels=values[..., :3])
    assert trimap.shape == size
    assert trimap.aminmax() == mask.aminmax()


def test_a_given_band_is_used_whatever_the_image():
    made = make_composite(60, 80)
    mask = made.rough_mask()
    assert torch.equal(trimap_from_mask(mask, 5, pixels=made.pixels), trimap_from_mask(mask, 5))


def test_an_image_of_another_size_is_refused():
    with pytest.raises(MattingError, match=r"\[4, 5, 3\], but the mask is \[4, 4\]"):
        trimap_from_mask(torch.ones(4, 4), pixels=torch.ones(4, 5, 3))
