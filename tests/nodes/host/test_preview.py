import os
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from weightsmith.tests.support import ROOT, read_png


@pytest.fixture
def preview(tmp_path, monkeypatch):
    """The module, with ComfyUI's temp folder in `tmp_path`."""
    paths = SimpleNamespace(get_temp_directory=lambda: str(tmp_path))
    monkeypatch.setitem(sys.modules, "folder_paths", paths)
    module = SimpleNamespace(**runpy.run_path(ROOT / "nodes/host/preview.py"))
    module.folder = tmp_path / "weightsmith"
    return module


def pixels_written(preview):
    total = 0
    for path in preview.folder.glob("*.png"):
        with Image.open(path) as picture:
            total += picture.width * picture.height
    return total


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_small_cutout_is_shown_exactly(preview, channels):
    levels = torch.randint(256, (2, 9, 7, 4), generator=torch.Generator().manual_seed(0))
    original = torch.full((1, 9, 7, channels), 0.6, dtype=torch.float16)
    frames = preview.matte_preview(original, levels / 255)["matte_preview"]
    for frame, expected in zip(frames, levels, strict=True):
        assert np.array_equal(
            read_png(preview.folder / frame["cutout"]["filename"]), expected.numpy() / 255
        )
        shown = read_png(preview.folder / frame["original"]["filename"])
        np.testing.assert_allclose(shown, 0.6, atol=0.01)
        assert "detail" not in frame


def test_48_megapixels_are_shrunk_and_their_soft_edge_is_kept_whole(preview):
    row = torch.ones(1, 1, 8000, 4)
    row[..., :1000, 3] = 0  # a hard edge
    row[..., 5900:6100, 3] = torch.arange(200) % 2 * 0.6 + 0.2  # strands a pixel wide
    rgba = row.expand(1, 6000, 8000, 4)
    (frame,) = preview.matte_preview(rgba[..., :3], rgba)["matte_preview"]
    assert pixels_written(preview) < 4.7e6
    detail = frame["detail"]
    assert detail["x"] < 6000 < detail["x"] + detail["width"]
    expected = rgba[0, : detail["height"], detail["x"] : detail["x"] + detail["width"]]
    shown = read_png(preview.folder / detail["cutout"]["filename"])
    np.testing.assert_allclose(shown, expected, atol=1e-6)


def test_a_long_clip_is_sampled_from_its_first_frame_to_its_last(preview):
    rgba = torch.ones(1, 1, 1, 4).expand(1000, 360, 640, 4)
    frames = preview.matte_preview(rgba, rgba)["matte_preview"]
    assert (len(frames), frames[0]["index"], frames[-1]["index"]) == (240, 0, 999)
    assert pixels_written(preview) <= 24e6


def test_the_oldest_previews_make_room(preview):
    preview.folder.mkdir()
    for age, name in enumerate(("new", "old")):
        with (preview.folder / name).open("wb") as file:
            file.truncate(300 * 2**20)
        os.utime(preview.folder / name, (1000 - age,) * 2)
    preview.image_preview(torch.zeros(1, 1, 70_000, 3))  # longer than a JPEG can be, too
    assert [(preview.folder / name).exists() for name in ("new", "old")] == [True, False]


def test_an_unwritable_temp_folder_costs_only_the_preview(preview, caplog):
    preview.folder.touch()
    assert preview.matte_preview(torch.ones(1, 4, 4, 3), torch.ones(1, 4, 4, 4)) == {}
    assert "could not write a preview" in caplog.text


def test_a_long_batch_keeps_the_frames_that_are_wanted(preview):
    rgba = torch.ones(1000, 2, 2, 4)
    frames = preview.matte_preview(rgba, rgba, [1, 2, 998])["matte_preview"]
    indices = [frame["index"] for frame in frames]
    assert (indices[:3], indices[-2:], len(indices)) == ([0, 1, 2], [998, 999], 240)
