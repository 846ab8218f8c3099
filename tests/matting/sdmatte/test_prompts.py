import numpy as np
import pytest
import torch

from weightsmith.matting.hints import Hint
from weightsmith.matting.sdmatte import prompts
from weightsmith.tests.support import shared


def pixels(coordinates, size):
    return (coordinates.reshape(10, 2) * size).round().astype(int).tolist()


def test_prompts_from_masks_equal_the_official_ones():
    golden = np.load(shared("sdmatte/golden/prompts.npz"))
    cases = [name.removesuffix("/input") for name in golden if name.endswith("/input")]
    assert len(cases) == 14
    for case in cases:
        mask = torch.from_numpy(golden[f"{case}/input"]) / 255
        drawn = {
            ("bbox_mask", "bbox_coords"): prompts.box_around(mask, 64),
            ("mask", "mask_coords"): prompts.mask_prompt(mask, 64),
            ("point_mask", "point_coords"): prompts.draw_points(pixels(points, 64), 64, sigma=5)
            if (points := golden[f"{case}/point_coords"]).any()
            else prompts.points_within(mask, 64, seed=0),
        }
        for (image, coordinates), prompt in drawn.items():
            np.testing.assert_array_equal(
                prompt.image, golden[f"{case}/{image}"], f"{case} {image}"
            )
            np.testing.assert_array_equal(prompt.coordinates, golden[f"{case}/{coordinates}"], case)


def test_points_at_full_size():
    golden = np.load(shared("sdmatte/golden/points-1024.npz"))
    prompt = prompts.points_prompt(pixels(golden["point_coords"], 1024), 1024, 1024, 1024)
    np.testing.assert_array_equal(prompt.image[::8, ::8], golden["every_8th_pixel"])


@pytest.fixture
def trimap():
    trimap = torch.zeros(64, 64)
    trimap[8:40, 16:48] = 0.4
    trimap[20:26, 30:36] = 1
    return Hint(trimap=trimap)


def test_a_trimap_becomes_a_prompt_that_was_trained_on(trimap):
    for kind in ("mask", "box"):
        prompt = prompts.draw_prompt(trimap, kind, 64, 64, 64, seed=0)
        assert prompt.image.unique().tolist() == [0, 1]
        assert (prompt.coordinates * 64).tolist() == [16, 8, 47, 39]
    points = [prompts.draw_prompt(trimap, "points", 64, 64, 64, s).coordinates for s in (0, 0, 1)]
    assert all(trimap.trimap[y, x] == 1 for x, y in pixels(points[0].numpy(), 64))
    assert points[0].tolist() == points[1].tolist() != points[2].tolist()


def test_no_hint_is_the_whole_frame():
    prompt = prompts.draw_prompt(Hint(), "mask", 30, 20, 64, seed=0)
    assert prompt.image.all()
    assert prompt.coordinates.tolist() == [0, 0, 1, 1]


def test_a_model_of_boxes_gets_boxes_and_the_user_is_told(trimap):
    around_points = prompts.draw_as_box(Hint(points=((30, 50), (60, 20))), "mask", 100, 100, 200, 0)
    assert (around_points.coordinates * 100).round().tolist() == [20, 10, 70, 60]
    for prompt in (around_points, prompts.draw_as_box(trimap, "points", 64, 64, 64, seed=0)):
        assert len(prompt.coordinates) == 4
        assert "boxes only" in prompt.notes[0]
