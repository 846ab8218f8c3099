import numpy as np
import pytest
import torch
from scipy import ndimage

from weightsmith import MattingError, clean_matte, matte
from weightsmith.tests.matting.composites import make_composite

FUR = make_composite(96, 120, "fur", seed=3)
NOISE = torch.rand(23, 31, generator=torch.Generator().manual_seed(0))
BLOBS = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(90, 110)), 2) > 0


def disc(radius, x=40, y=40, softness=3):
    distance = torch.hypot(torch.arange(80.0)[:, None] - y, torch.arange(100.0) - x)
    return ((radius - distance) / softness + 0.5).clamp(0, 1)


def test_defaults_change_nothing():
    assert torch.equal(clean_matte(NOISE), NOISE)


def test_black_and_white_point():
    levelled = clean_matte(NOISE, black_point=0.2, white_point=0.7)
    np.testing.assert_allclose(levelled, np.interp(NOISE, [0.2, 0.7], [0, 1]), atol=1e-6)
    assert torch.equal(levelled == 1, NOISE >= 0.7)


@pytest.mark.parametrize("radius", [1, 2, 5, 12, 33])
def test_choke_and_spread_are_scipys_with_a_disc(radius):
    footprint = np.hypot(*np.indices((2 * radius + 1,) * 2) - radius) <= radius
    for choke, oracle in (radius, ndimage.grey_erosion), (-radius, ndimage.grey_dilation):
        expected = oracle(NOISE.numpy(), footprint=footprint, mode="nearest")
        assert np.array_equal(clean_matte(NOISE, choke=choke), expected)


@pytest.mark.parametrize("choke", [0.25, 1.5, -0.5, -3.7])
def test_a_soft_edge_moves_by_part_of_a_pixel_and_stays_as_soft(choke):
    moved, expected = clean_matte(disc(25, softness=8), choke=choke), disc(25 - choke, softness=8)
    assert (moved - expected).abs().max() < 0.06
    assert float(moved[40].sum()) == pytest.approx(2 * (25 - choke), abs=0.02)


def test_feather_is_a_gaussian_that_leaves_the_frame_solid():
    step = (torch.arange(40) < 20).float().expand(9, 40)
    feathered = clean_matte(step, feather=2.5)
    np.testing.assert_allclose(
        feathered[0], torch.special.ndtr((19.5 - torch.arange(40)) / 2.5), atol=3e-3
    )
    assert (feathered[:, :9] == 1).all()


def test_holes_are_scipys():
    assert np.array_equal(
        clean_matte(BLOBS, fill_holes_up_to=10**6), ndimage.binary_fill_holes(BLOBS)
    )


@pytest.mark.parametrize("most", [20, 150, 10**6])
def test_islands_are_scipys_small_parts_but_never_the_largest(most):
    parts, count = ndimage.label(BLOBS, np.ones((3, 3)))
    areas = ndimage.sum_labels(BLOBS, parts, range(1, count + 1))
    kept = np.isin(parts, 1 + np.flatnonzero((areas > most) | (areas == areas.max())))
    assert kept.sum() < BLOBS.sum()
    assert np.array_equal(clean_matte(BLOBS, drop_islands_up_to=most), kept)


@pytest.mark.parametrize("haze", [0, 0.03])
def test_soft_holes_and_islands_leave_no_ring(haze):
    subject = (disc(30) - disc(9, x=50)).clamp(haze, 1 - haze)
    flawed = (disc(30) - disc(9, x=50) - disc(3, x=25) + disc(3, x=88)).clamp(haze, 1 - haze)
    cleaned = clean_matte(flawed, fill_holes_up_to=40, drop_islands_up_to=40)
    assert (cleaned - subject).abs().max() <= haze + 1e-6


@pytest.mark.parametrize("has_fringe", [True, False])
def test_a_filled_hole_shows_the_photo_and_a_spread_edge_the_subject(has_fringe):
    alpha = disc(30, softness=5)
    red = alpha if has_fringe else alpha.ceil()
    rgba = torch.dstack([red, 1 - red, torch.zeros_like(red), alpha])
    rgba[37:43, 37:43] = torch.tensor([1, 1, 1, 0])
    cutout = matte(rgba, keep_alpha=has_fringe, fill_holes_up_to=36, choke=-3)
    assert (cutout.rgba[37:43, 37:43] == 1).all()
    assert cutout.over("black")[..., 1][alpha < 1].max() < 0.1


def test_controls_follow_the_solver():
    plain = matte(FUR.pixels, mask=FUR.rough_mask())
    choked = matte(FUR.pixels, mask=FUR.rough_mask(), choke=1, feather=0.5)
    assert torch.equal(choked.alpha, clean_matte(plain.alpha, choke=1, feather=0.5))
    assert torch.equal(choked.foreground, plain.foreground)


@pytest.mark.parametrize(
    ("controls", "cause"),
    [
        ({"black_point": 0.5, "white_point": 0.5}, "black point below"),
        ({"white_point": 255}, "from 0 to 1"),
        ({"fill_holes_up_to": -1}, "holes is -1"),
        ({"choke": float("nan")}, "choke is nan"),
        ({"feather": 1e9}, "from 0 to 256"),
    ],
)
def test_refuses(controls, cause):
    with pytest.raises(MattingError, match=cause):
        clean_matte(NOISE, **controls)
