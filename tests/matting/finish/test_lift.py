import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from weightsmith.matting.finish.lift import Shrinking, lift_alpha
from weightsmith.matting.pictures.resize import resize_bilinear, shrink_area
from weightsmith.tests.matting.composites import SUBJECTS, as_camera_jpeg, make_composite


def blurred(alpha, sigma):
    return torch.from_numpy(ndimage.gaussian_filter(alpha.numpy(), sigma))


def with_pillow(method):
    def shrink(alpha, height, width):
        small = Image.fromarray(alpha.numpy()).resize((width, height), method)
        return torch.from_numpy(np.array(small)).clamp(0, 1)

    return shrink


SHRINKS = {
    "area": shrink_area,
    "sampled": resize_bilinear,
    "triangle": with_pillow(Image.Resampling.BILINEAR),
    "lanczos": with_pillow(Image.Resampling.LANCZOS),
    "soft": lambda *arguments: blurred(shrink_area(*arguments), 0.8),
}


def share_of_bilinear_error(small, pixels, alpha):
    results = lift_alpha(small, pixels), resize_bilinear(small, *alpha.shape)
    ours, theirs = ((result - alpha).abs().sum() for result in results)
    return float(ours / theirs)


def test_six_megapixels_have_under_a_third_of_bilinear_error():
    truth = make_composite(2000, 3000, seed=31)
    small = shrink_area(truth.alpha, 1024, 1024)
    assert share_of_bilinear_error(small, truth.pixels, truth.alpha) < 1 / 3


@pytest.mark.parametrize("shrink", SHRINKS)
def test_however_the_network_saw_the_photo(shrink):
    truth = make_composite(400, 600, "fur", seed=32)
    small = SHRINKS[shrink](truth.alpha, 200, 200)
    assert share_of_bilinear_error(small, truth.pixels, truth.alpha) < 1 / 3


def test_only_the_given_shrinkings_are_tried():
    truth = make_composite(200, 300, "fur", seed=32)
    small = shrink_area(truth.alpha, 100, 100)
    found = lift_alpha(small, truth.pixels)
    assert torch.equal(lift_alpha(small, truth.pixels, shrinkings=[Shrinking(shrink_area)]), found)
    other = lift_alpha(small, truth.pixels, shrinkings=[Shrinking(resize_bilinear)])
    assert not torch.equal(other, found)


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_poor_guide_is_no_worse_than_none(subject):
    truth = make_composite(300, 450, subject, seed=33, texture=3, clutter=300)
    small = shrink_area(truth.alpha, 150, 150)
    guides = {
        "jpeg": as_camera_jpeg(truth.pixels, noise=0.04, quality=50),
        "grey": truth.pixels.mean(2, keepdim=True).expand(-1, -1, 3),
        "flat": torch.ones_like(truth.pixels),
        "camouflaged": truth.foreground,
    }
    for name, pixels in guides.items():
        assert share_of_bilinear_error(small, pixels, truth.alpha) < 1, name


def test_an_edge_out_of_focus_stays_soft():
    truth = make_composite(400, 600, "solid", seed=34)
    alpha = blurred(truth.alpha, 5)
    pixels = as_camera_jpeg(truth.foreground.flip(0, 2).lerp(truth.foreground, alpha[..., None]))
    assert (lift_alpha(shrink_area(alpha, 200, 200), pixels) - alpha).abs().max() < 0.06


@pytest.mark.parametrize("slope", [0, 0.02, 0.3])
def test_a_straight_edge_stays_straight_and_sharp(slope):
    edge = 101.3 + slope * torch.arange(600)
    alpha = (edge - torch.arange(400)[:, None]).clamp(0, 1)
    grain = make_composite(400, 600, seed=35).foreground
    pixels = (0.5 * grain).add_(alpha[..., None] * torch.tensor([0.4, 0.1, 0.3]))
    lifted = lift_alpha(shrink_area(alpha, 80, 80), pixels)
    assert (lifted.sum(0) - edge).abs().max() < 0.25  # in pixels; the small alpha's are 5 high
    assert ((lifted > 0.1) & (lifted < 0.9)).sum(0).max() <= 1


@pytest.mark.parametrize("size", [(400, 600), (100, 600), (100, 120)])
def test_haze_becomes_exactly_solid_and_clear(size):
    truth = make_composite(*size, "solid", seed=36)
    small = resize_bilinear(truth.alpha, 160, 160) * 0.986 + 0.004
    small += 0.004 * torch.rand(160, 160, generator=torch.Generator().manual_seed(0))
    lifted, known = lift_alpha(small, as_camera_jpeg(truth.pixels)), truth.trimap(margin=10)
    assert lifted[known == 1].unique().tolist() == [1]
    assert lifted[known == 0].unique().tolist() == [0]


@pytest.mark.parametrize("opacity", [0.05, 0.3, 0.95])
def test_glass_keeps_its_opacity_and_takes_no_texture(opacity):
    pixels = make_composite(120, 150, seed=37).pixels
    lifted = lift_alpha(torch.full((64, 64), opacity), pixels)
    torch.testing.assert_close(lifted, torch.full((120, 150), opacity))


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (300, 1), (64, 64), (65, 63), (30, 500)])
def test_any_size_keeps_the_range_and_its_inputs(size):
    generator = torch.Generator().manual_seed(0)
    small, pixels = (
        torch.rand(64, 64, generator=generator),
        torch.rand(*size, 3, generator=generator),
    )
    before, seen = (small.clone(), pixels.clone()), []
    lifted = lift_alpha(small, pixels, seen.append)
    assert lifted.shape == size
    assert ((lifted >= 0) & (lifted <= 1)).all()
    assert float(lifted.mean()) == pytest.approx(float(small.mean()), abs=0.01)
    assert torch.equal(lifted, lift_alpha(small, pixels))
    assert all(map(torch.equal, before, (small, pixels)))
    assert seen == sorted(seen)
    assert seen[-1] == 1
