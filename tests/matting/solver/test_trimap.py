import pytest
import torch
from scipy import ndimage

from weightsmith import make_trimap, matte
from weightsmith.core.errors import MattingError
from weightsmith.matting.pictures.images import load_photo
from weightsmith.matting.solver.closed_form import solve_alpha
from weightsmith.matting.solver.trimap import trimap_from_mask
from weightsmith.tests.matting.composites import make_composite


def disc(radius, centre=(100, 120)):
    y, x = torch.meshgrid(torch.arange(200), torch.arange(240), indexing="ij")
    return ((y - centre[0]) ** 2 + (x - centre[1]) ** 2 <= radius**2).float()


def distance_to_other_side(mask):
    inside = mask.numpy() > 0.5
    distance = ndimage.distance_transform_edt(inside) + ndimage.distance_transform_edt(~inside)
    return torch.from_numpy(distance)


@pytest.mark.parametrize("band", [0, 1, 2, 3, 10, 25])
@pytest.mark.parametrize("centre", [(100, 120), (0, 0)])
def test_the_band_lies_on_each_side_of_the_edge(band, centre):
    mask = disc(60, centre)
    trimap, distance = trimap_from_mask(mask, band), distance_to_other_side(mask)
    assert (trimap[distance <= 0.98 * band] == 0.5).all()
    beyond = distance > 1.09 * band + 1  # an octagon's corners stick out by 8%
    assert torch.equal(trimap[beyond], mask[beyond])


@pytest.mark.parametrize(("side", "band"), [(40, 3), (400, 10), (440, 10), (1680, 40)])
def test_the_default_band_grows_with_the_image(side, band):
    mask = torch.zeros(side, side + 100)
    mask[:, : side // 2] = 1
    expected = torch.zeros_like(mask)
    expected[:, : side // 2 + band] = 0.5
    expected[:, : side // 2 - band] = 1
    assert torch.equal(trimap_from_mask(mask), expected)


@pytest.mark.parametrize("value", [0.0, 1.0])
@pytest.mark.parametrize("size", [(1, 1), (1, 30), (40, 50)])
def test_the_border_is_not_an_edge(value, size):
    assert (trimap_from_mask(torch.full(size, value)) == value).all()


@pytest.mark.parametrize("radius", [0, 1, 4, 9])
@pytest.mark.parametrize("band", [10, 10**6])
def test_a_small_subject_or_hole_keeps_its_centre(radius, band):
    assert trimap_from_mask(disc(radius), band)[100, 120] == 1
    assert trimap_from_mask(1 - disc(radius), band)[100, 120] == 0


def test_a_thin_limb_keeps_its_centre_and_a_soft_edge():
    mask = disc(40)
    mask[97:104, 120:230] = 1
    trimap = trimap_from_mask(mask, 10)
    assert (trimap[100, 170:225] == 1).all()
    assert (trimap[97, 170:225] == 0.5).all()
    assert (mask[trimap == 1] == 1).all()


def test_a_soft_mask_is_cut_at_one_half():
    assert torch.equal(trimap_from_mask(0.4 + 0.2 * disc(50)), trimap_from_mask(disc(50)))


@pytest.mark.parametrize(
    ("mask", "options", "message"),
    [
        (torch.zeros(2, 9, 9), {}, r"\[2, 9, 9\]"),
        (torch.zeros(0, 4), {}, r"\[0, 4\]"),
        (torch.zeros(4, 4), {"band": -1}, "0 or more"),
        (torch.ones(4, 4), {"image": torch.ones(4, 5, 3)}, "4x4 and the image is 5x4"),
    ],
)
def test_refusals(mask, options, message):
    with pytest.raises(MattingError, match=message):
        make_trimap(mask, **options)


def test_a_given_band_is_used_whatever_the_image():
    made = make_composite(60, 80)
    mask = made.rough_mask()
    assert torch.equal(trimap_from_mask(mask, 5, pixels=made.pixels), trimap_from_mask(mask, 5))


def test_an_images_band_reaches_out_to_hair():
    made = make_composite(380, 420, "strands", seed=21)
    mask = made.rough_mask()
    trimaps = trimap_from_mask(mask, pixels=made.pixels), trimap_from_mask(mask)
    lost, lost_when_fixed = (made.alpha[trimap == 0].sum() for trimap in trimaps)
    error, when_fixed = ((solve_alpha(made.pixels, t) - made.alpha).abs().sum() for t in trimaps)
    assert lost < 0.3 * lost_when_fixed
    assert error < 0.8 * when_fixed


@pytest.mark.parametrize("shift", [0, 4])
def test_an_images_band_closes_in_on_a_hard_edge_even_if_the_mask_is_off(shift):
    made = make_composite(336, 340, "solid", seed=22)
    mask = made.rough_mask().roll(shift, 1)
    trimap, fixed = trimap_from_mask(mask, pixels=made.pixels), trimap_from_mask(mask)
    assert (trimap == 0.5).sum() < 0.6 * (fixed == 0.5).sum()
    assert (trimap - made.alpha)[trimap != 0.5].abs().sum() < (mask - made.alpha).abs().sum() / 20


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 2), (1, 40), (40, 3), (30, 30)])
@pytest.mark.parametrize("share", [0, 0.05, 0.5, 0.95, 1])
def test_any_mask_on_any_image_keeps_the_sides_that_it_has(size, share):
    values = torch.rand(*size, 4, generator=torch.Generator().manual_seed(0))
    mask = (values[..., 3] < share).float()
    trimap = trimap_from_mask(mask, pixels=values[..., :3])
    assert trimap.shape == size
    assert trimap.aminmax() == mask.aminmax()


FUR = make_composite(160, 200, "fur", seed=3)


def test_a_trimap_from_a_mask_suits_the_solver():
    mask = FUR.rough_mask()
    trimap = make_trimap(1 - mask, FUR.pixels, invert=True)
    assert trimap.unique().tolist() == [0, 0.5, 1]
    alpha = matte(FUR.pixels, trimap=trimap).alpha
    assert (alpha - FUR.alpha).abs().sum() < (mask - FUR.alpha).abs().sum() / 3


def test_a_trimap_that_is_grey_everywhere_is_refused():
    with pytest.raises(MattingError, match="any grey is unknown"):
        matte(FUR.pixels, trimap=torch.full((160, 200), 0.5))


def test_a_trimap_takes_the_images_size():
    assert make_trimap(FUR.rough_mask()[::2, ::2], load_photo(FUR.pixels).pixels).shape == (
        160,
        200,
    )
