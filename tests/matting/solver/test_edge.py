"""The solver from a rough mask, judged by true alphas and by PyMatting's errors."""

from itertools import chain

import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from weightsmith import matte
from weightsmith.matting.pictures.images import load_mask
from weightsmith.matting.solver import edge
from weightsmith.matting.solver.edge import refine_mask
from weightsmith.tests.matting.composites import as_camera_jpeg, make_composite
from weightsmith.tests.matting.photos import halves, read, read_shot
from weightsmith.tests.support import shared

pytestmark = pytest.mark.filterwarnings("error")

# The SAD of PyMatting 1.1.16, with 10 pixels unknown on each side of the mask's edge.
PYMATTING = {
    "alpaca": 6.41, "calico_cat": 3.35, "camel": 4.44, "dog": 6.61, "grey_cat": 4.84,
    "horse": 4.09, "impala": 3.42, "leopard": 5.39, "lion": 4.54, "llama": 13.22, "rabbit": 15.30,
    "wet_fur": 5.17, "wildebeest": 5.74, "blonde": 3.39, "dark_on_dark": 8.20, "flying_hair": 6.20,
    "rooftop": 2.65, "silhouette": 1.63,
}  # fmt: skip


def sad(alpha, truth):
    return float((alpha - truth).abs().sum()) / 1000


def distance_from(region):
    return torch.from_numpy(ndimage.distance_transform_edt(~region.numpy()))


def case(name):
    folder = shared(f"cases/matting/{name}")
    planes = (read(folder / f"{part}.png") for part in ("mask", "true_alpha"))
    return read(next(folder.glob("photo.*")), "RGB"), *planes


@pytest.fixture(params=["own size", "halved"])
def _any_size(request, monkeypatch):
    if request.param == "halved":
        monkeypatch.setattr(edge, "WORKING_SIDE", 300)


def test_real_photos_gain_on_their_masks_and_on_pymatting():
    errors = {}
    for folder in chain(*halves(shared("photos"))):
        shot = read_shot(folder)
        errors[shot.name] = sad(refine_mask(shot.pixels, shot.mask), shot.alpha)
        assert errors[shot.name] < sad(shot.mask, shot.alpha), shot.name
    assert errors.keys() == PYMATTING.keys()
    assert sum(errors.values()) < 0.85 * sum(PYMATTING.values())


def test_strands_and_their_colours_beat_pymatting():
    folder = shared("images/strands_on_sky")
    image, foreground = (read(folder / f"{part}.png", "RGB") for part in ("image", "foreground"))
    mask, alpha = (read(folder / f"{part}.png") for part in ("rough_mask", "alpha"))
    cutout = matte(image, mask=mask)
    assert sad(cutout.alpha, alpha) < 0.65 * 6.32
    colours = cutout.alpha[..., None] * cutout.foreground, alpha[..., None] * foreground
    assert sad(*colours) / 3 < 0.65 * 2.511


def test_the_sky_between_dark_strands_is_clear():
    photo, mask, truth = case("sky_in_hair")
    cutout = matte(photo, mask=mask)
    assert sad(cutout.alpha, truth) < sad(mask, truth) / 8
    gaps = (truth == 0) & (mask == 1)
    assert cutout.over("black")[gaps].mean() < 0.05 * photo[gaps].mean()


def test_a_subject_stays_opaque_to_the_frame():
    photo, mask, truth = case("frame_edge")
    inside = distance_from(truth < 1) > 4
    assert inside[-1].any()
    assert not mask[-1].any()
    assert (refine_mask(photo, mask)[inside] == 1).all()


def test_an_exact_mask_on_a_jpeg_gets_no_worse():
    photo, mask, truth = case("blocky_edge")
    assert sad(refine_mask(photo, mask), truth) <= sad(mask, truth)


@pytest.mark.parametrize(
    ("name", "shift"), [("white_on_white", 2), ("shadow_specks", 2), ("metal_see_through", 0)]
)
def test_a_product_of_its_backdrops_colours_stays_solid_and_casts_no_shadow(name, shift):
    folder = shared(f"cases/matting/{name}")
    photo, truth = read(next(folder.glob("photo.*")), "RGB"), read(folder / "true_alpha.png")
    alpha = refine_mask(photo, truth.round().roll((shift, -shift), (0, 1)))
    assert (alpha[distance_from(truth < 1) > 12] == 1).all()
    assert (alpha[distance_from(truth > 0) > 12] == 0).all()


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("subject", ["fur", "strands"])
def test_hair_gains_and_the_rest_is_exact(subject):
    made = make_composite(381, 423, subject, seed=21)
    mask = made.rough_mask()
    alpha = refine_mask(made.pixels, mask)
    assert sad(alpha, made.alpha) < 0.6 * sad(mask, made.alpha)
    assert (alpha[distance_from(made.alpha < 1) > 15] == 1).all()
    assert (alpha[distance_from(made.alpha > 0) > 30] == 0).all()


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shift", [0, 3])
def test_a_hard_edge_in_clutter_and_jpeg_stays_hard(seed, shift):
    made = make_composite(336, 340, "solid", seed=seed, clutter=200)
    mask = made.rough_mask().roll(shift, 1)
    alpha = refine_mask(as_camera_jpeg(made.pixels), mask)
    assert sad(alpha, made.alpha) < sad(mask, made.alpha)
    margin = 16 if len(mask) > edge.WORKING_SIDE else 8
    assert (alpha[distance_from(made.alpha < 1) > margin] == 1).all()
    assert alpha[distance_from(made.alpha > 0) > margin].max() < 0.1


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("subject", ["fur", "strands", "solid"])
def test_a_matte_is_kept_and_a_feathered_mask_is_not(subject):
    made = make_composite(380, 420, subject, seed=5)
    photo, rough = as_camera_jpeg(made.pixels), made.rough_mask()
    feathered = torch.from_numpy(ndimage.gaussian_filter(rough.roll(3, 0).numpy(), 4))
    assert sad(refine_mask(photo, made.alpha), made.alpha) < sad(rough, made.alpha) / 5
    assert sad(refine_mask(photo, feathered), made.alpha) < 0.8 * sad(feathered, made.alpha)


@pytest.mark.usefixtures("_any_size")
def test_a_wire_and_a_slit_are_kept():
    mask = torch.zeros(240, 320)
    mask[80:160, 20:100] = mask[121, 100:300] = 1
    mask[118, 20:80] = 0
    assert torch.equal(refine_mask(mask[..., None].expand(-1, -1, 3), mask).round(), mask)


@pytest.mark.parametrize(("floor", "ceiling"), [(0, 0.8), (0.05, 0.95), (0.03, 1)])
def test_a_grey_mask_gives_a_solid_subject_and_no_veil(floor, ceiling):
    made = make_composite(200, 240, "solid")
    alpha = refine_mask(as_camera_jpeg(made.pixels), floor + (ceiling - floor) * made.alpha)
    assert (alpha == made.alpha)[distance_from((made.alpha > 0) & (made.alpha < 1)) > 6].all()


@pytest.mark.parametrize("is_hard", [False, True])
def test_clean_lettering_comes_out_exact(is_hard):
    letters = Image.new("L", (400, 150))
    ImageDraw.Draw(letters).text((20, 20), "Big idea", 255, ImageFont.load_default(90))
    truth = load_mask(letters)
    alpha = refine_mask(1 - truth[..., None].expand(-1, -1, 3), truth.round() if is_hard else truth)
    assert sad(alpha, truth) < sad(truth.round(), truth) / 8


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_torchs_default_dtype_changes_nothing(dtype):
    made = make_composite(320, 240, "fur")
    mask = made.rough_mask()
    mask[5, 5] = 1
    expected = refine_mask(made.pixels, mask)
    torch.set_default_dtype(dtype)
    try:
        torch.testing.assert_close(refine_mask(made.pixels, mask), expected, atol=0.02, rtol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_mask_stands_where_the_photo_shows_nothing():
    made = make_composite(200, 240, "solid")
    mask = made.rough_mask()
    alpha = refine_mask(torch.full_like(made.pixels, 0.5), mask)
    assert (alpha == mask)[distance_from((made.alpha > 0) & (made.alpha < 1)) > 4].all()


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 2), (1, 40), (40, 3), (30, 30), (2, 3000)])
@pytest.mark.parametrize("share", [0, 0.05, 0.5, 0.95, 1])
def test_any_mask_on_any_image_gives_an_alpha_and_is_left_alone(size, share):
    values = torch.rand(*size, 4, generator=torch.Generator().manual_seed(0))
    mask = (values[..., 3] < share).float()
    before, steps = (values.clone(), mask.clone()), []
    alpha = refine_mask(values[..., :3], mask, steps.append)
    assert alpha.shape == size
    assert mask.min() <= alpha.min() <= alpha.max() <= mask.max()
    assert all(map(torch.equal, before, (values, mask)))
    assert steps == sorted(steps)
    assert steps[-1] == 1


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.usefixtures("_any_size")
def test_on_a_gpu():
    made = make_composite(380, 420, "fur")
    alpha = refine_mask(made.pixels.cuda(), made.rough_mask())
    assert alpha.is_cuda
    assert sad(alpha.cpu(), made.alpha) < 0.6 * sad(made.rough_mask(), made.alpha)
