import pytest
import torch

from weightsmith.matting.solver.flaws import without_flaws
from weightsmith.tests.matting.photos import read_shot
from weightsmith.tests.support import shared

GREEN, RED = torch.tensor([0.2, 0.5, 0.2]), torch.tensor([0.7, 0.3, 0.2])
SPECK, PINHOLE = (slice(10, 16), slice(10, 16)), (slice(100, 106), slice(120, 126))
LAST_ROWS = slice(-2, None), slice(60, 200)


def bust():
    subject = torch.zeros(203, 261, dtype=torch.bool)
    subject[40:, 60:200] = True
    return subject


def photo_of(subject):
    grain = torch.randn(*subject.shape, 3, generator=torch.Generator().manual_seed(0))
    return torch.where(subject[..., None], RED, GREEN) + 0.02 * grain


def flipped(subject, *areas):
    for area in areas:
        subject[area] ^= True
    return subject


@pytest.mark.parametrize("area", [SPECK, PINHOLE, LAST_ROWS])
def test_a_flaw_goes(area):
    assert torch.equal(without_flaws(photo_of(bust()), flipped(bust(), area), 1), bust())


@pytest.mark.parametrize("area", [SPECK, PINHOLE, LAST_ROWS])
def test_a_bead_a_buttonhole_and_a_tight_crop_stay(area):
    subject = flipped(bust(), area)
    assert torch.equal(without_flaws(photo_of(subject), subject, 1), subject)


def test_size_decides_where_colour_cannot():
    hole = slice(150, 164), slice(100, 114)
    mask = flipped(bust(), hole, (20, 20), (70, 90))
    assert torch.equal(without_flaws(torch.zeros(203, 261, 3), mask, 1), flipped(bust(), hole))


def test_a_ragged_hole_with_specks_in_it_is_filled():
    shot = read_shot(shared("photos/people/blonde"))
    face = slice(100, 340), slice(540, 720)
    assert (shot.alpha[face] > 0.9).all()
    assert not shot.mask[face].all()
    assert without_flaws(shot.pixels, shot.mask >= 0.5, 1)[face].all()


@pytest.mark.parametrize("area", [SPECK, PINHOLE])
@pytest.mark.parametrize("colour", [(0, 0, 1), (1, 1, 1), (0, 0, 0)])
def test_what_has_a_colour_of_its_own_stays(area, colour):
    subject = flipped(bust(), area)
    photo = photo_of(subject)
    photo[area] = torch.tensor(colour)
    assert torch.equal(without_flaws(photo, subject, 1), subject)
