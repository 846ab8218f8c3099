import io

import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from weightsmith import MattingError, matte
from weightsmith.matting.pictures.images import load_mask
from weightsmith.matting.select.backdrop import SCREEN
from weightsmith.tests.matting.composites import make_composite
from weightsmith.tests.support import shared

FUR = make_composite(160, 200, "fur", seed=3)
Y, X = torch.meshgrid(torch.linspace(-1, 1, 160), torch.linspace(-1, 1, 200), indexing="ij")
BACKDROPS = {
    "white": torch.ones(3),
    "black": torch.zeros(3),
    "green": torch.tensor([0.05, 0.9, 0.1]),
    "vignette": (0.98 - 0.1 * (X**2 + Y**2) - 0.05 * Y)[..., None].clamp(max=1).expand(-1, -1, 3),
}


def as_jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray((pixels * 255).round().byte().numpy()).save(file, "JPEG", quality=85)
    return Image.open(file)


def drawn(*shapes, blur=0):
    """Return [160, 200, 1]: ellipses, each a box and a level."""
    canvas = Image.new("L", (800, 640))
    for box, level in shapes:
        ImageDraw.Draw(canvas).ellipse([4 * side for side in box], level)
    return load_mask(canvas.reduce(4).filter(ImageFilter.GaussianBlur(blur)))[..., None]


@pytest.mark.parametrize("backdrop", BACKDROPS)
def test_a_plain_backdrop_needs_no_prompt(backdrop):
    photo = torch.lerp(BACKDROPS[backdrop], FUR.foreground, FUR.alpha[..., None])
    cutout = matte(as_jpeg(photo))
    assert (cutout.alpha - FUR.alpha).abs().mean() < 0.012
    assert cutout.notes == ((SCREEN,) if backdrop == "green" else ())


@pytest.mark.parametrize("colour", [(0.7, 0.1, 0.1), (0.75, 0.75, 0.75)])
def test_a_product_keeps_its_highlight_and_loses_its_hole_and_shadow(colour):
    ring = drawn(((50, 20, 150, 120), 255), ((85, 55, 115, 85), 0))
    product = torch.lerp(torch.tensor(colour), torch.ones(3), drawn(((68, 58, 70, 60), 255)))
    table = 1 - 0.15 * drawn(((50, 125, 150, 140), 255), blur=7).expand(-1, -1, 3)
    cutout = matte(torch.lerp(table, product, ring))
    assert ((cutout.alpha - ring[..., 0]).abs() > 0.5).float().mean() < 0.004
    assert cutout.alpha[59, 69] == 1
    assert cutout.alpha[70, 100] == cutout.alpha[135, 100] == 0
    assert "1 area inside the subject" in cutout.notes[-1]


def test_a_pale_product_is_not_taken_for_its_shadow():
    plate = drawn(((50, 20, 150, 120), 255))
    table = 1 - 0.15 * drawn(((50, 115, 150, 135), 255), blur=7).expand(-1, -1, 3)
    assert matte(torch.lerp(table, torch.tensor(0.93), plate)).alpha[30:100, 80:120].min() == 1


def test_a_subject_may_leave_the_frame():
    bust = drawn(((40, 40, 160, 260), 255))
    cutout = matte(torch.lerp(BACKDROPS["vignette"], FUR.foreground, bust))
    assert (cutout.alpha - bust[..., 0]).abs().mean() < 0.003


@pytest.mark.parametrize("name", ["lemur_photo", "fur_on_clutter", "strands_on_sky"])
def test_a_scene_needs_a_mask(name):
    with pytest.raises(MattingError, match=r"no plain backdrop.*the segmenter"):
        matte(shared(f"images/{name}/image.png"))


def wrong_share(cutout, alpha):
    return ((cutout.alpha - alpha[..., 0]).abs() > 0.5).float().mean()


BALL, BLUE = drawn(((60, 25, 140, 115), 255)), torch.tensor([0.1, 0.25, 0.7])


@pytest.mark.parametrize(
    "light",
    [
        (0.35 + 0.3 * torch.exp(-4 * (X**2 + Y**2)))[..., None],
        1 - 0.35 * drawn(((40, 105, 170, 135), 255), blur=8),
    ],
    ids=["a spotlight", "a deep shadow"],
)
def test_light_and_shade_on_the_backdrop_are_left_out(light):
    cutout = matte(torch.lerp(light.expand(-1, -1, 3), BLUE, BALL))
    assert wrong_share(cutout, BALL) < 0.002
    assert cutout.notes == ()


def test_a_pale_product_out_of_focus_is_not_a_shadow():
    ball = drawn(((60, 25, 140, 115), 255), blur=3)
    assert matte(torch.lerp(torch.ones(3), torch.tensor(0.8), ball)).alpha[50:90, 85:115].min() == 1


def test_a_shadow_that_cannot_be_told_from_the_product_is_refused():
    table = 1 - 0.2 * drawn(((40, 100, 170, 135), 255), blur=7).expand(-1, -1, 3)
    with pytest.raises(MattingError, match=r"cannot be told.*the segmenter"):
        matte(torch.lerp(table, torch.tensor(0.82), BALL))


def case(name):
    folder = shared(f"cases/matting/{name}")
    return next(folder.glob("photo.*")), load_mask(folder / "true_alpha.png")


@pytest.mark.parametrize(
    ("name", "fill_holes"),
    [("shadow_specks", False), ("metal_see_through", False), ("white_teeth", True)],
)
def test_a_product_is_solid_and_leaves_no_crumbs(name, fill_holes):
    photo, truth = case(name)
    alpha = matte(photo, fill_holes=fill_holes).alpha
    assert alpha[ndimage.binary_erosion(truth == 1, iterations=10)].min() == 1
    assert alpha[ndimage.binary_erosion(truth == 0, iterations=6)].max() == 0
    assert (alpha - truth).abs().sum() < 0.01 * truth.sum()


@pytest.mark.parametrize(
    "photo",
    [
        "cases/matting/white_on_white/photo.jpg",
        "photos/products/bamboo-glass-jar.jpg",
        "photos/products/salt-and-pepper-shakers.jpg",
    ],
)
def test_white_on_white_and_glass_are_refused(photo):
    with pytest.raises(MattingError, match=r"cannot be told.*the segmenter"):
        matte(shared(photo))


def test_a_contact_shadow_that_stays_is_noted():
    (note,) = matte(shared("photos/products/tank-top.jpg")).notes
    assert "shadow" in note


def test_the_arms_of_glasses_stay_on():
    alpha = matte(shared("photos/products/sunglasses.jpg")).alpha
    assert alpha[255:360, 115:195].amax(1).min() > 0.9


def test_the_backdrop_is_cleared_between_long_hairs():
    hair = make_composite(400, 500, "strands", seed=1)
    cutout = matte(as_jpeg(torch.lerp(torch.ones(3), hair.foreground, hair.alpha[..., None])))
    assert (cutout.alpha - hair.alpha).abs().sum() < (
        hair.rough_mask() - hair.alpha
    ).abs().sum() / 2
    assert cutout.notes == ()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (3, 3), (40, 60)])
def test_a_bare_backdrop_is_empty(shape):
    cutout = matte(torch.ones(*shape, 3))
    assert not cutout.alpha.any()
    assert "empty" in cutout.notes[0]


def test_a_white_label_with_print_on_it_is_no_hole():
    letters = [((x, 66, x + 6, 74), 0) for x in (85, 97, 109)]
    product = torch.lerp(BLUE, torch.ones(3), drawn(((75, 50, 125, 90), 255), *letters))
    assert wrong_share(matte(torch.lerp(torch.ones(3), product, BALL)), BALL) < 0.002


def test_a_ring_around_a_dot_stays_open():
    logo = drawn(((40, 20, 160, 140), 255), ((55, 35, 145, 125), 0), ((85, 65, 115, 95), 255))
    assert wrong_share(matte(torch.lerp(torch.ones(3), BLUE, logo)), logo) < 0.002


def test_an_alpha_that_hides_nothing_is_no_mask():
    rgba = torch.dstack([torch.lerp(torch.ones(3), BLUE, BALL), torch.ones_like(BALL)])
    rgba[0, :, 3] = 254 / 255
    assert wrong_share(matte(rgba), BALL) < 0.002


def test_a_large_photo_keeps_a_string_and_a_button():
    photo = Image.new("RGB", (2400, 1200), (245, 245, 245))
    draw = ImageDraw.Draw(photo)
    draw.rectangle((600, 100, 1700, 1100), (150, 40, 30))
    draw.line((1700, 400, 2200, 900), (40, 40, 40), 3)
    draw.ellipse((280, 580, 320, 620), (90, 90, 90))
    draw.ellipse((100, 100, 104, 104), (90, 90, 90))
    alpha = matte(photo.filter(ImageFilter.BoxBlur(1)), decontaminate=False).alpha
    assert alpha[450:850, 1750:2150].diagonal().min() > 0.7
    assert alpha[600, 300] == 1
    assert alpha[102, 102] == 0
