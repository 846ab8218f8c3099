import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from weightsmith import DeviceError, MattingError, OutputError, matte
from weightsmith.tests.support import read_png

RAMP = ((torch.arange(60.0) - 28) / 4).clamp(0, 1).expand(40, 60)
PHOTO = torch.lerp(torch.tensor([0.1, 0.2, 0.9]), torch.tensor([0.9, 0.6, 0.1]), RAMP[..., None])
TRIMAP = torch.tensor([0.0] * 20 + [0.4] * 20 + [1.0] * 20).expand(40, 60)


@pytest.mark.parametrize("prompt", [{"trimap": TRIMAP}, {"mask": RAMP > 0.5}])
def test_the_solver_recovers_a_known_alpha(prompt):
    cutout = matte(PHOTO, **prompt)
    torch.testing.assert_close(cutout.alpha, RAMP, atol=0.02, rtol=0)
    assert cutout.rgba.shape == (40, 60, 4)
    assert cutout.notes == ()


def test_a_smaller_prompt_of_the_same_shape_is_resized():
    cutout = matte(PHOTO, trimap=TRIMAP[::2, ::2])
    torch.testing.assert_close(cutout.alpha, RAMP, atol=0.02, rtol=0)
    assert "30x20 and the image is 60x40" in cutout.notes[0]


def test_an_empty_mask_warns():
    cutout = matte(PHOTO, mask=torch.zeros(40, 60))
    assert not cutout.alpha.any()
    assert "empty" in cutout.notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a mask or a trimap"),
        ({"box": (1, 1, 9, 9)}, "needs a mask or a trimap"),
        ({"mask": RAMP, "box": (1, 1, 9, 9)}, "not mask and box together"),
        ({"mask": torch.ones(40, 40)}, "40x40 and the image is 60x40"),
        ({"box": (9, 1, 1, 9)}, "top left first"),
        ({"box": (0.1, 0.1, 0.9, 0.9)}, "not fractions"),
        ({"box": (70, 1, 90, 9)}, "outside the 60x40 image"),
        ({"points": [(60, 1)]}, "not inside the 60x40 image"),
        ({"points": [(1, 1)] * 11}, "from 1 to 10"),
        ({"points": [(0.5, 0.5)]}, "not fractions"),
        ({"trimap": TRIMAP.clamp(min=1 / 255)}, "runs from 1 to 255"),
        ({"mask": (RAMP > 0.5).byte()}, "brightest value is 1 of 255"),
        ({"size": 100}, "multiple of 8"),
        ({"prompt": "trimap"}, "mask, box, points"),
    ],
)
def test_refuses(options, cause):
    with pytest.raises(MattingError, match=cause):
        matte(PHOTO, **options)


def test_running_out_of_memory_is_explained():
    with pytest.raises(DeviceError, match="not enough memory"):
        matte(PHOTO, trimap=TRIMAP, progress=lambda done: torch.empty(2**60, dtype=torch.uint8))


def test_sdmatte_keeps_what_a_trimap_knows(tiny_sdmatte):
    raw, refined = (
        matte(PHOTO, model=tiny_sdmatte, trimap=TRIMAP, size=72, refine=refine).alpha
        for refine in (False, True)
    )
    unknown = TRIMAP == 0.4
    assert torch.equal(refined, torch.where(unknown, raw, TRIMAP))
    assert not torch.equal(raw, refined)


def test_progress_rises_to_one_and_can_cancel(tiny_sdmatte):
    def cancel(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        matte(PHOTO, model=tiny_sdmatte, size=64, progress=cancel)
    seen = []
    matte(PHOTO, model=tiny_sdmatte, size=64, progress=seen.append)
    assert seen == sorted(set(seen))
    assert len(seen) > 50
    assert seen[-1] == 1


@pytest.mark.parametrize("suffix", [".png", ".webp", ".TIF"])
def test_saving_keeps_the_alpha_and_the_colour_profile(tmp_path, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    photo = Image.fromarray((PHOTO * 255).byte().numpy())
    photo.save(tmp_path / "in.png", icc_profile=profile)
    cutout = matte(tmp_path / "in.png", trimap=TRIMAP)
    cutout.save(tmp_path / f"out{suffix}", alpha=tmp_path / "alpha.png")
    np.testing.assert_allclose(read_png(tmp_path / f"out{suffix}")[..., 3], RAMP, atol=0.02)
    np.testing.assert_allclose(read_png(tmp_path / "alpha.png"), cutout.alpha, atol=1e-5)
    with Image.open(tmp_path / f"out{suffix}") as saved:
        assert saved.info["icc_profile"] == profile


def test_a_failed_alpha_leaves_no_cutout(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError):
        matte(PHOTO, trimap=TRIMAP).save(tmp_path / "out.png", alpha=tmp_path / "file/alpha.png")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
