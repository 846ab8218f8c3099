from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from weightsmith import matte_batch
from weightsmith.cli.main import main
from weightsmith.tests.matting.clips import make_clip
from weightsmith.tests.matting.composites import make_composite
from weightsmith.tests.support import read_png

BALL = make_composite(48, 64, "solid", seed=2)
CLIP = make_clip(BALL.foreground, BALL.alpha, BALL.pixels.flip(2), [(0, 0)] * 13, flicker=1.5)
STEADY = "frames --mask masks --keep-alpha --steady -o out"


def matte(arguments):
    return main(["matte", *arguments.split()])


def written():
    return {int(path.stem): read_png(path) for path in Path("out").iterdir()}


@pytest.fixture(autouse=True)
def _frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, images in ("frames", CLIP.pixels), ("masks", CLIP.masks):
        Path(folder).mkdir()
        for number, image in enumerate(images):
            Image.fromarray((image * 255).round().byte().numpy()).save(f"{folder}/{number}.png")


def test_a_folder_is_a_clip_in_natural_order():
    assert matte(STEADY) == 0
    found = written()
    expected = matte_batch(CLIP.pixels, masks=CLIP.masks, keep_alpha=True, steady=True)
    for number, cutout in enumerate(expected):
        np.testing.assert_allclose(found[number], cutout.rgba, atol=0.002)


def test_a_resumed_run_writes_the_same_files():
    assert matte(f"{STEADY} --canvas 40") == 0
    first = written()
    for number in 0, 7, 12:
        Path(f"out/{number}.png").unlink()
    assert matte(f"{STEADY} --canvas 40 --skip-done") == 0
    np.testing.assert_equal(written(), first)


def test_failed_frames_are_named_and_the_others_stay_steady(capsys):
    Path("frames/4.png").write_text("cut short")
    Path("masks/9.png").unlink()
    assert matte(f"{STEADY} --crop") == 1
    assert "2 of 13 photos failed" in capsys.readouterr().err
    found = written()
    assert found.keys() == set(range(13)) - {4, 9}
    moved = np.abs(found[5] - found[3])[..., 3].sum()
    assert moved < (CLIP.masks[5] - CLIP.masks[3]).abs().sum() / 3


@pytest.mark.parametrize("flag", ["--same-framing", "--steady"])
def test_the_body_keeps_its_size_when_an_arm_appears(flag):
    Path("wave").mkdir()
    frame = Image.new("RGBA", (60, 40))
    frame.paste("red", (10, 10, 20, 30))
    frame.save("wave/0.png")
    frame.paste("blue", (20, 10, 50, 14))
    frame.save("wave/1.png")
    assert matte(f"wave -o out --no-segmenter --canvas 40 {flag}") == 0
    body = np.zeros((40, 40), bool)
    body[10:30, :10] = True
    for picture in written().values():
        assert np.array_equal(picture[..., 0] * picture[..., 3] > 0.5, body)


def test_one_framing_needs_a_crop(capsys):
    assert matte("frames --mask masks -o out --same-framing") == 1
    assert "needs --crop" in capsys.readouterr().err
