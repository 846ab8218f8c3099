import pytest
import torch
from torch.nn.functional import avg_pool2d

from weightsmith.matting.finish.foreground import estimate_foreground
from weightsmith.matting.pictures.resize import resize_bilinear
from weightsmith.tests.matting.composites import Composite, as_camera_jpeg, make_composite
from weightsmith.tests.support import read_png, shared

# Every figure here is the error of PyMatting 1.1.16's estimate_foreground_ml on the same input.


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("fur_on_clutter", 0.023), ("strands_on_sky", 0.0417), ("glass_on_clutter", 0.0573)],
)
def test_no_worse_than_pymatting_on_the_shared_images(name, theirs):
    files = (shared(f"images/{name}/{part}.png") for part in ("image", "alpha", "foreground"))
    truth = Composite(*(torch.from_numpy(read_png(file)).float() for file in files))
    assert truth.colour_error(estimate_foreground(truth.pixels, truth.alpha)) < theirs


@pytest.mark.parametrize(
    ("subject", "clean", "jpeg"),
    [
        ("strands", 0.0187, 0.0845),
        ("fur", 0.0146, 0.0496),
        ("solid", 0.0119, 0.0287),
        ("glass", 0.0431, 0.047),
    ],
)
def test_no_worse_than_pymatting_on_composites(subject, clean, jpeg):
    truth = make_composite(301, 403, subject, seed=50)
    for pixels, theirs in ((truth.pixels, clean), (as_camera_jpeg(truth.pixels), jpeg)):
        assert truth.colour_error(estimate_foreground(pixels, truth.alpha)) < theirs


def test_no_worse_than_pymatting_on_hair_of_many_colours():
    plain = make_composite(200, 250, seed=51)
    swatches = torch.rand(7, 9, 3, generator=torch.Generator().manual_seed(0))
    dyed = resize_bilinear(swatches, 200, 250)
    pixels = plain.pixels + plain.alpha[..., None] * (dyed - plain.foreground)
    truth = Composite(pixels.clamp(0, 1), plain.alpha, dyed)
    assert truth.colour_error(estimate_foreground(truth.pixels, truth.alpha)) < 0.0399


@pytest.mark.parametrize("size", [(1, 1), (1, 37), (9, 1), (16, 8), (17, 25), (3, 700), (131, 67)])
@pytest.mark.parametrize("kind", ["noise", "blocks", "clear", "solid"])
def test_any_size_keeps_opaque_pixels_and_its_inputs(size, kind):
    generator = torch.Generator().manual_seed(0)
    pixels = torch.rand(3, *size, generator=generator).permute(1, 2, 0)
    alpha = {
        "noise": torch.rand(size, generator=generator).mul(3).sub(1).clamp(0, 1),
        "blocks": ((torch.arange(size[0])[:, None] // 24 + torch.arange(size[1]) // 29) % 2) * 1.0,
        "clear": torch.zeros(size),
        "solid": torch.ones(size),
    }[kind]
    before = pixels.clone(), alpha.clone()
    foreground = estimate_foreground(pixels, alpha)
    assert foreground.shape == pixels.shape
    assert ((foreground >= 0) & (foreground <= 1)).all()
    assert torch.equal(foreground[alpha == 1], pixels[alpha == 1])
    assert torch.equal(foreground, estimate_foreground(pixels, alpha))
    assert all(map(torch.equal, before, (pixels, alpha)))


@pytest.mark.parametrize("edge", [64, 67])
def test_blurring_a_hard_cut_out_brings_no_background_back(edge):
    alpha = (torch.arange(200) < edge).float().expand(400, -1)
    subject = torch.tensor([0.8, 0.1, 0.1]).repeat(400, 200, 1)
    subject[200:] = torch.tensor([0.1, 0.1, 0.8])
    pixels = torch.tensor([0.0, 1.0, 0.0]).lerp(subject, alpha[..., None])
    foreground = estimate_foreground(pixels, alpha)
    assert foreground[..., 1].max() < 0.15
    blurred = avg_pool2d(foreground.permute(2, 0, 1), 9, 1, 4, count_include_pad=False)
    rows = [50, 350]
    torch.testing.assert_close(blurred[:, rows, edge].T, subject[rows, 0], atol=0.05, rtol=0)


def test_an_alpha_a_hair_below_one_keeps_the_photo():
    pixels = make_composite(40, 40).pixels
    alpha = torch.ones(40, 40)
    alpha[::8, ::8] = 1 - 1e-7
    torch.testing.assert_close(estimate_foreground(pixels, alpha), pixels, atol=2e-3, rtol=0)


def test_progress_rises_to_one():
    truth, seen = make_composite(100, 120), []
    estimate_foreground(truth.pixels, truth.alpha, seen.append)
    assert seen == sorted(seen)
    assert 0 <= seen[0] < seen[-1] == 1
