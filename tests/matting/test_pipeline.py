import weakref

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from weightsmith import DeviceError, MattingError, OutputError, matte, matte_batch
from weightsmith.matting import pipeline
from weightsmith.matting.pictures.images import load_photo
from weightsmith.matting.solver.closed_form import solve_alpha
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


@pytest.mark.parametrize("invert", [False, True])
def test_a_segmenters_haze_does_not_stop_a_batch(invert):
    masks = torch.stack([RAMP * 0.01, RAMP])
    hazy, clear = matte_batch([PHOTO], masks=1 - masks if invert else masks, invert=invert)
    assert not hazy.alpha.any()
    assert "3 of 255" in hazy.notes[0]
    torch.testing.assert_close(clear.alpha, RAMP, atol=0.02, rtol=0)


@pytest.mark.parametrize(("format", "notes"), [("GIF", 1), ("WEBP", 1), ("TIFF", 1), ("MPO", 0)])
def test_the_frames_that_an_animation_loses_are_noted(tmp_path, format, notes):
    first = Image.fromarray((PHOTO * 255).byte().numpy())
    first.save(tmp_path / "in", format, save_all=True, append_images=[first.rotate(180)])
    cutout = matte(tmp_path / "in", mask=torch.ones(40, 60))
    assert (cutout.foreground - PHOTO).abs().mean() < 0.03
    assert sum("first frame" in note for note in cutout.notes) == notes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a mask or a trimap"),
        ({"box": (1, 1, 9, 9)}, "need the segmenter"),
        ({"not_points": [(1, 1)]}, "need the segmenter"),
        ({"mask": RAMP, "not_points": [(1, 1)]}, "not mask and points to leave out together"),
        ({"not_points": [(1, 40)]}, "not inside the 60x40 image"),
        ({"points": []}, "0 points"),
        ({"candidate": -1}, "no candidate -1"),
        ({"segmenter": "sam.safetensors"}, "what load_segmenter returns"),
        ({"mask": RAMP, "box": (1, 1, 9, 9)}, "not mask and box together"),
        ({"mask": torch.ones(40, 40)}, "40x40 and the image is 60x40"),
        ({"box": (9, 1, 1, 9)}, "top left first"),
        ({"box": (0.1, 0.1, 0.9, 0.9)}, "not fractions"),
        ({"box": (70, 1, 90, 9)}, "outside the 60x40 image"),
        ({"points": [(60, 1)]}, "not inside the 60x40 image"),
        ({"points": [(0.5, 0.5)]}, "not fractions"),
        ({"trimap": TRIMAP.clamp(min=1 / 255)}, "runs from 1 to 255"),
        ({"mask": (RAMP > 0.5).byte()}, "brightest value is 1 of 255"),
        ({"mask": (RAMP > 0.5).byte(), "invert": True}, "brightest value is 1 of 255"),
        ({"mask": RAMP.T}, "40x60 and the image is 60x40.*EXIF"),
        ({"size": 100}, "multiple of 8"),
        ({"prompt": "trimap"}, "mask, box, points"),
    ],
)
def test_refuses(options, cause):
    with pytest.raises(MattingError, match=cause):
        matte(PHOTO, **options)


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ({"points": [(1, 1)] * 11}, "from 1 to 10"),
        ({"points": [(1, 1)], "box": (1, 1, 9, 9)}, "no box and points together"),
        ({"points": [(1, 1)], "not_points": [(5, 5)]}, "no points to leave out"),
    ],
)
def test_sdmatte_refuses_what_needs_a_segmenter(prompt, cause, tiny_sdmatte):
    with pytest.raises(MattingError, match=f"{cause}.*segmenter"):
        matte(PHOTO, model=tiny_sdmatte, size=64, **prompt)


def test_running_out_of_memory_is_explained():
    with pytest.raises(DeviceError, match="not enough memory"):
        matte(PHOTO, trimap=TRIMAP, progress=lambda done: torch.empty(2**60, dtype=torch.uint8))


def test_a_full_gpu_gives_the_cpus_cutout_with_a_note(monkeypatch):
    def full_elsewhere(image, trimap, progress):
        if not image.is_cpu:
            raise torch.OutOfMemoryError
        return solve_alpha(image, trimap, progress)

    expected = matte(PHOTO, trimap=TRIMAP)
    monkeypatch.setattr(pipeline, "resolve_device", torch.device)
    monkeypatch.setattr(pipeline.SOLVE_TRIMAP.reference, "function", full_elsewhere)
    cutout = matte(PHOTO, trimap=TRIMAP, device="meta")
    assert torch.equal(cutout.rgba, expected.rgba)
    assert cutout.notes == ("meta had too little memory to solve a trimap, so the CPU took over.",)


def test_sdmatte_keeps_what_a_trimap_knows(tiny_sdmatte):
    raw, refined = (
        matte(PHOTO, model=tiny_sdmatte, trimap=TRIMAP, size=72, refine=refine)
        for refine in (False, True)
    )
    known = TRIMAP != 0.4
    assert torch.equal(refined.alpha[known], TRIMAP[known])
    assert not torch.equal(raw.alpha[known], TRIMAP[known])
    assert torch.equal(raw.foreground, PHOTO)


def test_the_backgrounds_colour_is_taken_out_of_the_edge():
    soft = (RAMP > 0) & (RAMP < 1)
    cleaned, plain = (matte(PHOTO, trimap=TRIMAP, decontaminate=on) for on in (True, False))
    assert (cleaned.foreground[soft] - PHOTO[0, -1]).abs().max() < 0.06
    assert torch.equal(plain.foreground, PHOTO)


@pytest.mark.parametrize("kind", ["mask", "trimap"])
def test_a_prompt_can_be_inverted(kind):
    cutout = matte(PHOTO, **{kind: 1 - (TRIMAP if kind == "trimap" else RAMP)}, invert=True)
    torch.testing.assert_close(cutout.alpha, RAMP, atol=0.02, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (2, 2), (37, 53)])
def test_any_size(shape, tiny_sdmatte):
    photo = torch.rand(*shape, 3, generator=torch.Generator().manual_seed(0))
    solved = matte(photo, mask=torch.ones(shape))
    assert torch.equal(solved.rgba, torch.dstack([photo, torch.ones(shape)]))
    predicted = matte(photo, model=tiny_sdmatte, size=64).rgba
    assert predicted.shape == (*shape, 4)
    assert 0 <= predicted.min() <= predicted.max() <= 1


@pytest.mark.parametrize(("images", "masks"), [(3, 3), (3, 1), (1, 3)])
@pytest.mark.parametrize("with_model", [False, True])
def test_a_batch_equals_its_frames_one_by_one(images, masks, with_model, tiny_sdmatte):
    photos = torch.stack([PHOTO.roll(shift, 2) for shift in range(images)])
    prompts = torch.stack([RAMP, torch.zeros_like(RAMP), 1 - RAMP][:masks])
    options = {"model": tiny_sdmatte, "size": 64, "prompt": "points"} if with_model else {}
    batch = list(matte_batch(photos, masks=prompts, **options))
    assert len(batch) == 3
    for index, cutout in enumerate(batch):
        alone = matte(photos[index % images], mask=prompts[index % masks], **options)
        assert torch.equal(cutout.rgba, alone.rgba)
        assert cutout.notes == alone.notes
    assert batch[1].alpha.any() == (masks == 1)


@pytest.mark.parametrize("with_model", [False, True])
def test_a_long_batch_holds_only_the_frames_in_work(with_model, tiny_sdmatte, monkeypatch):
    alive = weakref.WeakSet()

    def load(image):
        alive.add(photo := load_photo(image))
        return photo

    monkeypatch.setattr(pipeline, "load_photo", load)
    masks = [RAMP] * 6 + [torch.zeros_like(RAMP)] * 6
    options = {"model": tiny_sdmatte, "size": 64} if with_model else {}
    assert max(len(alive) for _ in matte_batch([PHOTO], masks=masks, **options)) <= 3


@pytest.mark.parametrize(
    ("batches", "cause"),
    [
        ({"images": [PHOTO] * 2, "masks": [RAMP] * 3}, "2 for image, 3 for mask"),
        ({"images": [PHOTO], "masks": []}, "1 for image, 0 for mask"),
        ({"images": "photo.png"}, "is a str. Give a list"),
        ({"images": [PHOTO], "masks": [RAMP, torch.ones(9, 9)]}, "Image 2: The mask is 9x9"),
    ],
)
def test_refuses_a_batch(batches, cause):
    with pytest.raises(MattingError, match=cause):
        list(matte_batch(**batches))


def test_progress_rises_to_one_and_can_cancel(tiny_sdmatte):
    def cancel(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        matte(PHOTO, model=tiny_sdmatte, size=64, progress=cancel)
    seen = []
    matte(PHOTO, model=tiny_sdmatte, size=64, progress=seen.append)
    assert seen == sorted(seen)
    assert len(set(seen)) > 50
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
