import pytest
import torch

from weightsmith import matte
from weightsmith.matting.finish.shadow import NO_SHADOW
from weightsmith.tests.matting.composites import as_camera_jpeg, make_composite

Y, X = torch.meshgrid(torch.arange(240.0), torch.arange(320.0), indexing="ij")
BALL = (50.5 - torch.hypot(Y - 100, X - 150)).clamp(0, 1)
SHADE = 0.4 * torch.exp(-(((Y - 150) / 22) ** 2) - ((X - 175) / 50) ** 2)
RED = torch.tensor([0.7, 0.1, 0.1])


def staged(backdrop):
    return (backdrop * (1 - SHADE[..., None])).lerp(RED, BALL[..., None])


def test_the_shadow_falls_on_a_new_background_as_it_fell_on_the_old():
    paper = (0.95 - 0.1 * X / 320)[..., None] * torch.tensor([1.0, 0.98, 0.94])
    cutout = matte(as_camera_jpeg(staged(paper), 0.005, 95), keep_shadow=True)
    expected = staged(torch.tensor([0.4, 0.6, 1.0]))
    assert (cutout.over((102, 153, 255)) - expected).abs()[SHADE > 0.05].mean() < 0.012
    assert not cutout.alpha[:30].any()
    assert not cutout.foreground[165:, 150:200].any()


def test_a_scene_or_a_black_backdrop_gives_no_shadow_and_a_note():
    for backdrop in make_composite(240, 320, texture=2).pixels, torch.full((3,), 0.05):
        plain, asked = (matte(staged(backdrop), mask=BALL, keep_shadow=on) for on in (False, True))
        assert torch.equal(plain.rgba, asked.rgba)
        assert NO_SHADOW in asked.notes


def test_what_a_choke_takes_off_is_no_shadow():
    cutout = matte(staged(torch.full((3,), 0.9)), mask=BALL, keep_shadow=True, choke=8)
    assert cutout.alpha[:55].max() < 0.02
    assert cutout.alpha[155, 175] == pytest.approx(float(SHADE[155, 175]), abs=0.05)
