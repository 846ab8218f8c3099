"""Who decides what the subject is, with a stand-in for a selector."""

import pytest
import torch

from weightsmith import matte, matte_batch
from weightsmith.matting.select.selection import Selection
from weightsmith.tests.matting.composites import make_composite

BALL = make_composite(80, 100, "solid")
MASK = BALL.rough_mask()


class Fixed:
    def __init__(self, mask):
        self.mask, self.calls = mask, []

    def select(self, pixels, hint, candidate=0):
        self.calls.append((hint.box, hint.points, hint.not_points, candidate))
        return Selection(self.mask, ("A doubt.",))


def test_a_selector_gets_each_frames_whole_prompt():
    selector = Fixed(MASK)
    prompts = {"boxes": [(-5, 1, 90, 70)], "points": [[(50, 40)]], "not_points": [[(2, 3)], []]}
    cutouts = list(matte_batch([BALL.pixels], segmenter=selector, candidate=2, **prompts))
    assert selector.calls == [((0, 1, 90, 70), ((50, 40),), nots, 2) for nots in (((2, 3),), ())]
    assert torch.equal(cutouts[0].alpha, matte(BALL.pixels, mask=MASK).alpha)
    assert cutouts[0].notes == ("A doubt.",)


@pytest.mark.parametrize(
    "given",
    [
        {"image": BALL.pixels, "mask": MASK},
        {"image": BALL.pixels, "trimap": BALL.trimap()},
        {"image": torch.dstack([BALL.pixels, MASK])},
        {"image": torch.dstack([BALL.pixels * MASK[..., None], MASK])},
    ],
    ids=["mask", "trimap", "own alpha", "cut-out"],
)
def test_what_the_user_gives_beats_the_selector(given):
    assert torch.equal(matte(**given, segmenter=Fixed(1 - MASK)).rgba, matte(**given).rgba)


def test_clicks_become_a_hard_mask_for_sdmatte(tiny_sdmatte):
    options = {"model": tiny_sdmatte, "size": 64, "refine": False}
    hazy = Fixed(MASK.clamp(0.1, 0.9))
    clicked = matte(BALL.pixels, segmenter=hazy, points=[(50, 40)], not_points=[(1, 1)], **options)
    assert torch.equal(clicked.alpha, matte(BALL.pixels, mask=MASK, **options).alpha)


def test_a_haze_is_no_subject():
    assert not matte(BALL.pixels, segmenter=Fixed(MASK * 0.3)).alpha.any()


def test_holes_are_filled_on_request():
    ring = MASK.clone()
    ring[30:50, 40:60] = 0
    filled = matte(BALL.pixels, segmenter=Fixed(ring), fill_holes=True)
    assert torch.equal(filled.alpha, matte(BALL.pixels, mask=MASK).alpha)
