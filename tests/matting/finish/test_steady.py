import weakref

import pytest
import torch

from weightsmith import matte_batch
from weightsmith.matting import pipeline
from weightsmith.matting.finish.steady import REACH
from weightsmith.matting.pictures.images import load_photo
from weightsmith.tests.matting.clips import make_clip
from weightsmith.tests.matting.composites import make_composite
from weightsmith.tests.support import shared

FUR = make_composite(96, 128, "fur", seed=11)
BEHIND = make_composite(300, 400, "solid", seed=12).pixels[:96, :128]


def clip(speed, behind=BEHIND, frames=8, **camera):
    places = [(speed * (t - frames / 2), 0) for t in range(frames)]
    return make_clip(FUR.foreground, FUR.alpha, behind, places, **camera)


def alphas(images, masks, **settings):
    return [
        each.alpha for each in matte_batch(images, masks=masks, decontaminate=False, **settings)
    ]


def held(images, masks):
    return torch.stack(alphas(images, masks, keep_alpha=True, steady=True))


def movement(planes):
    return torch.stack(list(planes)).diff(dim=0).abs().mean()


def test_the_solvers_edge_holds_still_under_grain():
    case = shared("cases/matting/flicker")
    given = sorted((case / "frames").iterdir()), [case / "mask.png"]
    assert movement(alphas(*given, steady=True)) < movement(alphas(*given)) / 4


@pytest.mark.parametrize(
    "camera", [{"grain": 0}, {"grain": 2, "quality": 75}, {"grain": 8}, {"behind": BEHIND * 0 + 2}]
)
def test_flickering_masks_hold_still_and_come_nearer_the_truth(camera):
    still = clip(0, frames=14, flicker=1.5, **camera)
    sad, dtssd = still.errors(still.masks)
    steady_sad, steady_dtssd = still.errors(held(still.pixels, still.masks))
    assert steady_dtssd < dtssd / 4
    assert steady_sad < sad


def test_a_mask_that_drops_out_for_a_frame_is_restored():
    still = clip(0)
    still.alpha[3] = 0
    assert (held(still.pixels, still.alpha) - FUR.alpha).abs().max() < 1e-6


@pytest.mark.parametrize("speed", [0.2, 1, 6])
@pytest.mark.parametrize("contrast", [1, 0.15])
def test_a_moving_edge_is_not_smeared(speed, contrast):
    moving = clip(speed, FUR.foreground.mean((0, 1)).lerp(BEHIND, contrast), quality=90)
    wrong = (held(moving.pixels, moving.alpha) - moving.alpha).abs().sum()
    assert wrong < 0.02 * ((moving.alpha > 0) & (moving.alpha < 1)).sum()


def test_a_cut_or_another_size_starts_afresh():
    shot = clip(0, frames=3, flicker=1.5)
    shots = [(shot.pixels, shot.masks), (shot.pixels.flip(1), shot.masks.flip(1))]
    shots.append((shot.pixels[:, :75, :99], shot.masks[:, :75, :99]))
    images, masks = (
        [frame for each in part for frame in each] for part in zip(*shots, strict=True)
    )
    together = alphas(images, masks, keep_alpha=True, steady=True)
    apart = [alpha for each in shots for alpha in held(*each)]
    for found, expected in zip(together, apart, strict=True):
        assert torch.equal(found, expected)


def test_a_long_clip_holds_only_a_window_of_frames(monkeypatch):
    alive = weakref.WeakSet()

    def load(image):
        photo = load_photo(image.clone())
        alive.add(photo.pixels)
        return photo

    monkeypatch.setattr(pipeline, "load_photo", load)
    cutouts = matte_batch(
        [FUR.pixels[:8]] * 40, masks=[FUR.alpha[:8]], keep_alpha=True, steady=True
    )
    assert max(len(alive) for _ in cutouts) <= REACH + 2
