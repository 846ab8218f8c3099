import pytest
import torch

from weightsmith.matting.solver.sampling import FAR_PIXELS, sample_alpha

BLUE, GREEN, ORANGE = torch.tensor([[0.1, 0.2, 0.9], [0.1, 0.8, 0.1], [0.9, 0.6, 0.1]])
MIDDLE = (slice(None), 50)


def between(behind, colour, front, width=101):
    """Sample two rows, known only at their ends. Each colour is for both rows, or one a row."""
    image = colour.expand(width, 2, 3).transpose(0, 1).clone()
    trimap = torch.full((2, width), 0.5)
    image[:, 0], image[:, -1] = behind, front
    trimap[:, 0], trimap[:, -1] = 0, 1
    return sample_alpha(image, trimap, trimap == 0.5)


@pytest.mark.parametrize("share", [0, 0.25, 0.6, 1])
def test_a_mix_is_read_against_the_background_that_fits_it(share):
    behind = torch.stack([BLUE, GREEN])
    alpha, trust = between(behind, behind.lerp(ORANGE, share), ORANGE)
    assert alpha[MIDDLE].tolist() == pytest.approx([share, share], abs=0.03)
    assert trust[MIDDLE].min() > 0.9


def test_a_colour_that_both_sides_have_is_not_trusted():
    alpha, trust = between(BLUE, BLUE, BLUE)
    assert alpha[MIDDLE].tolist() == pytest.approx([0.5, 0.5])
    assert trust.max() < 0.1


@pytest.mark.parametrize(("width", "guessed"), [(2 * FAR_PIXELS + 2, 0), (2 * FAR_PIXELS + 3, 1)])
def test_there_is_no_guess_near_what_is_known(width, guessed):
    alpha, trust = between(BLUE, ORANGE, ORANGE, width)
    assert trust[0].count_nonzero() == guessed
    assert (alpha[0, 1:-1] != 0.5).sum() == guessed


def test_there_is_no_guess_if_only_one_side_borders_the_unknown():
    trimap = torch.full((2, 101), 0.5)
    trimap[:, :5], trimap[:, 0] = 1, 0
    alpha, trust = sample_alpha(BLUE.expand(2, 101, 3), trimap, trimap == 0.5)
    assert torch.equal(alpha, trimap)
    assert not trust.any()
