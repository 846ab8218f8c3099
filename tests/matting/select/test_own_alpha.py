import pytest
import torch

from weightsmith import matte
from weightsmith.tests.matting.composites import make_composite

FUR = make_composite(160, 200, "fur", seed=3)


def test_a_selection_in_the_alpha_channel_is_refined():
    cutout = matte(torch.dstack([FUR.pixels, FUR.rough_mask()]))
    assert torch.equal(cutout.rgba, matte(FUR.pixels, mask=FUR.rough_mask()).rgba)
    assert "own alpha" in cutout.notes[0]


@pytest.mark.parametrize(
    "rgba",
    [
        torch.dstack([FUR.foreground, FUR.alpha]),
        torch.dstack([FUR.pixels * FUR.rough_mask()[..., None], FUR.rough_mask()]),
    ],
    ids=["a matte", "cleared"],
)
def test_a_finished_cutout_is_kept(rgba):
    cutout = matte(rgba)
    assert torch.equal(cutout.rgba, rgba)
    assert "already" in cutout.notes[0]
