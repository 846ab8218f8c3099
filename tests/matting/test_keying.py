import numpy as np
import pytest
import torch
from PIL import Image

from weightsmith import matte, matte_batch
from weightsmith.cli.main import main
from weightsmith.core.errors import MattingError
from weightsmith.matting.select.garbage import CROPPED
from weightsmith.matting.select.selection import Selection
from weightsmith.tests.matting.composites import as_camera_jpeg, make_composite
from weightsmith.tests.matting.photos import read
from weightsmith.tests.matting.screens import BLUE, GREEN, cloth, leftover, on_screen
from weightsmith.tests.support import read_png, shared

BROWN, GREY = (0.5, 0.32, 0.2), (0.6, 0.6, 0.6)
BODY, STAND = np.s_[60:180, 110:210], np.s_[40:200, 260:280]


def scene(*things, screen=GREEN):
    """Return a cloth screen of 320 x 240 with rectangles of flat colours on it."""
    pixels = cloth(240, 320, screen)
    for place, colour in things:
        pixels[place] = torch.tensor(colour)
    return pixels


def only(*places):
    alpha = torch.zeros(240, 320)
    for place in places:
        alpha[place] = 1
    return alpha


def is_near(alpha, truth):
    return (alpha - truth).abs().sum() < 0.01 * truth.sum()


@pytest.mark.parametrize(("screen", "channel"), [(GREEN, 1), (BLUE, 2)])
@pytest.mark.parametrize("hair", [BROWN, (0.08, 0.06, 0.05), (0.9, 0.8, 0.6)])
def test_hair_on_folded_cloth_keeps_its_alpha_and_none_of_the_screen(screen, channel, hair):
    truth = make_composite(300, 400, "strands").alpha
    shot = on_screen(torch.tensor(hair).expand(300, 400, 3), truth, screen)
    cutout = matte(shot.pixels, key="auto")
    hard = (shot.alpha > 0.5).float()
    assert (cutout.alpha - shot.alpha).abs().sum() < 0.6 * (hard - shot.alpha).abs().sum()
    assert leftover(cutout.foreground, cutout.alpha, channel).max() < 4
    assert shot.colour_error(cutout.foreground) < 0.5 * shot.colour_error(shot.pixels)


def test_green_hair_through_the_command(tmp_path):
    case, out = shared("cases/matting/green_hair"), tmp_path / "out.png"
    assert main(["matte", str(case / "photo.jpg"), "--key", "auto", "-o", str(out)]) == 0
    rgba, truth = torch.from_numpy(read_png(out)), read(case / "true_alpha.png")
    assert (rgba[..., 3] - truth).abs().sum() < 0.65 * (truth.round() - truth).abs().sum()
    assert leftover(rgba[..., :3], rgba[..., 3])[truth < 1].max() < 4


@pytest.mark.parametrize(
    ("screen", "colour"),
    [
        (GREEN, (0.95, 0.9, 0.1)),
        (GREEN, (0.0, 0.5, 0.5)),
        (GREEN, (0.1, 0.6, 0.52)),
        (GREEN, (1.0, 1.0, 1.0)),
        (GREEN, (0.0, 0.0, 0.0)),
        (BLUE, (0.45, 0.6, 0.77)),
        (BLUE, (0.6, 0.2, 0.7)),
    ],
    ids=["yellow", "teal", "greener teal", "white", "black", "denim", "purple"],
)
def test_a_neighbouring_colour_stays_solid_and_as_it_is(screen, colour):
    cutout = matte(scene((BODY, colour), screen=screen), key="auto")
    assert is_near(cutout.alpha, only(BODY))
    assert (cutout.foreground[BODY] - torch.tensor(colour)).abs().mean() < 0.004


def test_a_thin_yellow_part_is_not_turned_to_the_colour_of_the_body():
    pencil = np.s_[100:108, 210:290]
    cutout = matte(scene((BODY, BROWN), (pencil, (0.95, 0.9, 0.1))), key="auto")
    assert cutout.rgba[104, 260].tolist() == pytest.approx([0.95, 0.9, 0.1, 1], abs=0.03)


def test_the_screen_between_locks_of_hair_does_not_stay_green():
    gap, alpha = np.s_[106:118, 131:143], only(BODY)
    alpha[gap] = 0.55
    cutout = matte(scene().lerp(torch.tensor(BROWN), alpha[..., None]), key="auto")
    assert cutout.alpha[112, 137] == pytest.approx(0.55, abs=0.1)
    assert leftover(cutout.foreground, cutout.alpha).max() < 4


def test_a_veil_is_see_through_and_grey():
    alpha = only(BODY)
    alpha[60:180, 30:110] = torch.linspace(0.25, 0.8, 80)
    cutout = matte(scene().lerp(torch.tensor(GREY), alpha[..., None]), key="auto")
    assert (cutout.alpha - alpha)[60:180, 30:110].abs().mean() < 0.08
    assert leftover(cutout.foreground, cutout.alpha).max() < 4


@pytest.mark.parametrize("key", ["green", "#00b140", "0,177,64", (0, 255, 0), " Auto "])
def test_a_colour_only_has_to_be_near_the_screens(key):
    assert is_near(matte(scene((BODY, BROWN)), key=key).alpha, only(BODY))


def test_a_corner_that_daylight_washes_out_is_still_screen():
    y, x = torch.meshgrid(torch.arange(240), torch.arange(320), indexing="ij")
    daylight = (1 - torch.hypot(240.0 - y, 320.0 - x) / 260).clamp(min=0)[..., None]
    pixels = torch.tensor(GREEN).lerp(torch.tensor([0.6, 0.85, 0.75]), daylight)
    pixels[BODY] = torch.tensor(BROWN)
    cutout = matte(pixels, key="auto")
    assert is_near(cutout.alpha, only(BODY))
    assert not cutout.notes


def test_a_named_colour_chooses_the_screen():
    large = np.s_[20:220, 40:280]
    assert is_near(matte(scene((large, BLUE)), key="green").alpha, only(large))
    magenta = scene((BODY, (0.9, 0.1, 0.1)), screen=(0.8, 0.1, 0.8))
    assert is_near(matte(magenta, key="magenta").alpha, only(BODY))


class _Body:
    def select(self, pixels, hint, candidate=0):
        return Selection(only(BODY))


@pytest.mark.parametrize(
    "prompt",
    [
        {"box": (80, 30, 240, 220)},
        {"points": [(150, 100)]},
        {"not_points": [(270, 100)]},
        {"mask": only(np.s_[64:176, 114:206])},
        {"trimap": only(np.s_[30:220, 80:240]) / 2},
        {"segmenter": _Body()},
    ],
    ids=lambda prompt: next(iter(prompt)),
)
def test_a_prompt_is_a_garbage_matte(prompt):
    pixels = scene((BODY, BROWN), (STAND, GREY))
    assert is_near(matte(pixels, key="auto").alpha, only(BODY, STAND))
    assert is_near(matte(pixels, key="auto", **prompt).alpha, only(BODY))


def test_the_room_around_a_screen_is_removed_with_a_note():
    pixels, screen = torch.tensor(GREY).repeat(240, 320, 1), np.s_[25:215, 50:270]
    pixels[screen] = scene((BODY, BROWN))[screen]
    cutout = matte(as_camera_jpeg(pixels, 0.01, 95), key="auto")
    assert cutout.alpha[66:174, 116:204].min() == 1
    assert not cutout.alpha[only(np.s_[40:200, 90:230]) == 0].any()
    assert cutout.notes == (CROPPED,)


def test_a_wall_beside_the_screen_goes_and_a_subject_in_a_corner_stays():
    arm = np.s_[140:, :150]
    assert is_near(matte(scene((arm, BROWN), (np.s_[:, 280:], GREY)), key="auto").alpha, only(arm))


def test_the_screens_colour_on_the_subject_is_kept_by_fill_holes_or_a_trimap():
    badge = np.s_[100:140, 140:180]
    pixels = scene((BODY, BROWN))
    pixels[badge] = scene()[badge]
    assert matte(pixels, key="auto").alpha[120, 160] == 0
    for how in {"fill_holes": True}, {"trimap": 0.5 + only(np.s_[80:160, 125:195]) / 2}:
        cutout = matte(pixels, key="auto", **how)
        assert is_near(cutout.alpha, only(BODY))
        assert torch.allclose(cutout.foreground[120, 160], pixels[120, 160], atol=0.01)


def test_a_batch_keys_each_image_and_names_the_one_with_no_screen():
    images = [scene((BODY, BROWN)), scene((STAND, GREY), screen=BLUE), scene(), scene(screen=GREY)]
    cutouts = matte_batch(images, key="auto")
    assert is_near(next(cutouts).alpha, only(BODY))
    assert is_near(next(cutouts).alpha, only(STAND))
    assert not next(cutouts).alpha.any()
    with pytest.raises(MattingError, match="Image 4: The image has no green or blue screen"):
        next(cutouts)


def test_steadying_and_the_controls_bring_no_green_back():
    truth = make_composite(150, 200, "strands").alpha
    clean = on_screen(torch.tensor(BROWN).expand(150, 200, 3), truth).pixels
    frames = [as_camera_jpeg(clean, noise, 95) for noise in (0, 0.005, 0.01)]
    for cutout in matte_batch(frames, key="auto", steady=True, choke=-1, feather=1):
        assert leftover(cutout.foreground, cutout.alpha).max() < 4


def test_a_photo_larger_than_the_working_copy_keeps_a_sharp_edge():
    pixels = cloth(300, 2501, GREEN)
    pixels[101:203, 1001:1502] = torch.tensor(BROWN)
    truth = (pixels == torch.tensor(BROWN)).all(2).float()
    given = pixels.clone()
    cutout = matte(pixels, key="auto", box=(900, 50, 1600, 250))
    assert (cutout.alpha - truth).abs().max() < 0.15
    assert torch.equal(pixels, given)
    assert torch.equal(matte(pixels, key="auto", decontaminate=False).foreground, given)


@pytest.mark.parametrize("size", [(1, 1), (1, 50), (50, 2), (5, 5)])
def test_a_tiny_bare_screen_is_empty(size):
    cutout = matte(Image.new("RGB", size, "lime"), key="auto")
    assert not cutout.alpha.any()
    assert cutout.foreground.isfinite().all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"key": "grean"}, "key 'grean' is not a colour"),
        ({"key": "white"}, "has no hue"),
        ({"key": "auto", "keep_alpha": True}, "would change the kept alpha"),
        ({"key": "red"}, "no screen in the key's colour"),
        ({"key": "auto", "points": [(20, 20)]}, "Every point is on the screen"),
        ({"key": "auto", "points": [(150, 80)], "not_points": [(150, 160)]}, "touches the subject"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(MattingError, match=message):
        matte(scene((BODY, GREY)), **given)


def test_real_scenes_are_no_screens():
    for photo in sorted(shared("photos").glob("**/*.jpg"))[::2]:
        with pytest.raises(MattingError, match="no green or blue screen"):
            matte(photo, key="auto")


def test_what_the_photo_hides_already_stays_clear():
    rgba = torch.dstack([scene((BODY, BROWN)), torch.ones(240, 320)])
    rgba[STAND], rgba[60:70, 110:210, 3] = 0, 0.5
    cutout = matte(rgba, key="auto")
    assert is_near(cutout.alpha, only(BODY) * rgba[..., 3])
    assert not cutout.notes


@pytest.mark.parametrize(("screen", "is_advised"), [(GREEN, True), ((0.9, 0.9, 0.9), False)])
def test_hair_on_a_flat_screen_without_a_key_is_told_of_it(screen, is_advised):
    hair = make_composite(150, 200, "strands").alpha[..., None]
    notes = matte(torch.tensor(screen).lerp(torch.tensor(BROWN), hair)).notes
    assert any("use the key" in note for note in notes) == is_advised


def test_a_mask_keeps_long_hair_but_not_a_stand_or_a_wire_that_touches():
    hair, stand, wire = np.s_[100:102, 70:110], np.s_[180:225, 150:170], np.s_[120:122, 210:]
    pixels = scene((BODY, BROWN), (hair, BROWN), (stand, GREY), (wire, GREY))
    alpha = matte(pixels, key="auto", mask=only(BODY)).alpha
    assert alpha[hair].mean() > 0.9
    assert not alpha[200:].any()
    assert not alpha[:, 230:].any()
