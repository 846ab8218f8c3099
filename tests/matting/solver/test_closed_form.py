import numpy as np
import pytest
import torch
from PIL import Image

from weightsmith.core.errors import MattingError
from weightsmith.matting.solver import closed_form
from weightsmith.matting.solver.closed_form import solve_alpha
from weightsmith.matting.solver.trimap import trimap_from_mask
from weightsmith.tests.matting.composites import make_composite
from weightsmith.tests.support import ROOT, shared

pytestmark = pytest.mark.filterwarnings("error")


def read(path, mode="L"):
    with Image.open(path) as file:
        return torch.from_numpy(np.array(file.convert(mode))) / 255


def sad(alpha, folder):
    return (alpha - read(folder / "alpha.png")).abs().sum().item() / 1000


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def left_to_right(height, width):
    """A trimap that knows only its first column (background) and its last (foreground)."""
    trimap = torch.full((height, width), 0.5)
    trimap[:, 0], trimap[:, -1] = 0, 1
    return trimap


def soft_disc(height=45, width=54):
    """An image, its trimap and its true alpha. The disc runs off the top of the image."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    radius = ((y - height / 3) ** 2 + (x - width / 2) ** 2).sqrt() / height
    alpha = ((0.4 - radius) * 10).clamp(0, 1)
    colours = torch.lerp(
        torch.tensor([0.1, 0.3, 0.8]), torch.tensor([0.9, 0.6, 0.1]), alpha[..., None]
    )
    trimap = torch.where((radius > 0.2) & (radius < 0.5), 0.5, alpha)
    return colours + 0.01 * noise(height, width, 3), trimap, alpha


def levin(image, trimap):
    """Equation 12 of Levin et al., solved densely in float64."""
    colours, alpha = image.double().flatten(0, 1), trimap.double().flatten()
    laplacian = torch.zeros(len(alpha), len(alpha), dtype=torch.float64)
    numbers = torch.arange(len(alpha)).view_as(trimap)
    for window in numbers.unfold(0, 3, 1).unfold(1, 3, 1).reshape(-1, 9):
        centred = colours[window] - colours[window].mean(0)
        covariance = centred.T @ centred / 9 + 1e-7 / 9 * torch.eye(3)
        affinity = (1 + centred @ covariance.inverse() @ centred.T) / 9
        laplacian[window[:, None], window] += torch.eye(9) - affinity
    free = (alpha != 0) & (alpha != 1)
    rows = laplacian[free]
    alpha[free] = torch.linalg.solve(rows[:, free], -rows[:, ~free] @ alpha[~free])
    return alpha.view_as(trimap).clamp(0, 1).float()


@pytest.mark.parametrize("size", [(9, 11), (45, 54)], ids=["one level", "several levels"])
@pytest.mark.parametrize("kind", ["colour", "grey", "nearly grey", "constant", "noise"])
def test_agrees_with_a_dense_solve(size, kind, monkeypatch):
    monkeypatch.setattr(closed_form, "HAZE", 0)
    image, trimap, _ = soft_disc(*size)
    grey = image[..., :1].expand_as(image)
    image = {
        "colour": image,
        "grey": grey,
        "nearly grey": grey + noise(*size, 3).round() / 255,
        "constant": torch.full_like(image, 0.7),
        "noise": noise(*size, 3),
    }[kind]
    error = (solve_alpha(image, trimap) - levin(image, trimap)).abs()
    assert error.max() < 0.01
    assert error.mean() < 0.001


@pytest.mark.parametrize(
    ("name", "pymatting_sad"),
    [("fur_on_clutter", 0.49), ("strands_on_sky", 2.55), ("glass_on_clutter", 8.35)],
)
def test_is_no_worse_than_pymatting_from_a_trimap(name, pymatting_sad):
    folder = shared(f"images/{name}")
    alpha = solve_alpha(read(folder / "image.png", "RGB"), read(folder / "trimap.png"))
    assert sad(alpha, folder) < pymatting_sad
    assert sad((alpha * 255).round() / 255, folder) < pymatting_sad


@pytest.mark.parametrize(
    ("name", "pymatting_sad"),
    [("fur_on_clutter", 0.59), ("strands_on_sky", 6.32), ("glass_on_clutter", 36.35)],
)
def test_matches_pymatting_from_a_rough_mask(name, pymatting_sad):
    folder = shared(f"images/{name}")
    trimap = trimap_from_mask(read(folder / "rough_mask.png"))
    assert (
        sad(solve_alpha(read(folder / "image.png", "RGB"), trimap), folder) < 1.01 * pymatting_sad
    )


@pytest.mark.parametrize(("size", "pymatting_sad"), [((866, 577), 15.62), ((1225, 816), 26.63)])
def test_an_enlarged_glass_is_no_worse_than_pymatting(size, pymatting_sad):
    def enlarged(name, mode="L", filter=Image.Resampling.BICUBIC):
        with Image.open(shared(f"images/glass_on_clutter/{name}.png")) as file:
            return torch.from_numpy(np.array(file.convert(mode).resize(size, filter))) / 255

    trimap = enlarged("trimap", filter=Image.Resampling.NEAREST)
    alpha = solve_alpha(enlarged("image", "RGB"), trimap)
    assert (alpha - enlarged("alpha")).abs().sum() / 1000 < pymatting_sad


@pytest.mark.parametrize(("seed", "texture", "pymatting_sad"), [(1, 1, 4.88), (6, 0.3, 4.53)])
def test_a_wide_pane_does_not_turn_milky(seed, texture, pymatting_sad):
    made = make_composite(577, 865, "glass", seed, texture)
    alpha = solve_alpha(made.pixels, made.trimap(8).masked_fill(made.alpha >= 0.94, 1))
    assert (alpha - made.alpha).abs().sum() / 1000 < pymatting_sad


def test_the_sample_gets_a_soft_edge_close_to_its_mask():
    mask = read(ROOT / "samples/mask.png")
    alpha = solve_alpha(read(ROOT / "samples/photo.png", "RGB"), trimap_from_mask(mask))
    assert ((alpha > 0.1) & (alpha < 0.9)).sum() > 500
    assert (alpha - mask).abs().mean() < 0.02


def test_recovers_a_true_alpha_and_keeps_what_is_known():
    image, trimap, truth = soft_disc(120, 150)
    alpha = solve_alpha(image, trimap)
    assert alpha.dtype == torch.float32
    assert alpha.aminmax() == (0, 1)
    assert torch.equal(alpha[trimap != 0.5], trimap[trimap != 0.5])
    assert (alpha - truth).abs().mean() < 0.01


def test_a_wide_unknown_region_takes_few_steps(monkeypatch):
    monkeypatch.setattr(closed_form, "MAX_STEPS", 15)
    alpha = solve_alpha(torch.full((300, 500, 3), 0.3), left_to_right(300, 500))
    assert (alpha - torch.linspace(0, 1, 500)).abs().max() < 0.03


def test_sharp_shapes_that_touch_nothing_known_do_not_upset_it():
    image = torch.zeros(96, 128, 3)
    image[:, 64:] = 1
    image[20:40, 20:40, 0] = image[60:70, 80:110, 1] = 0.5
    alpha = solve_alpha(image, left_to_right(96, 128))
    assert alpha[80:, :60].max() < 0.05
    assert alpha[80:, 68:].min() > 0.95


def test_isolated_bright_pixels_do_not_upset_it():
    image = (noise(90, 120, 3) > 0.98).float()
    trimap = torch.full((90, 120), 0.5)
    trimap[0, 0], trimap[-1, -1] = 0, 1
    alpha = solve_alpha(image, trimap)
    black = image.sum(2) == 0
    assert alpha[black].mean() == pytest.approx(0.5, abs=0.1)  # halfway between the two corners


@pytest.mark.parametrize("grey", [1 / 255, 0.4, 254 / 255, 2, float("nan")])
def test_any_other_value_is_unknown(grey):
    image, trimap, _ = soft_disc()
    other = trimap.masked_fill(trimap == 0.5, grey)
    assert torch.equal(solve_alpha(image, other), solve_alpha(image, trimap))


def test_repeats_exactly_and_leaves_its_inputs_alone():
    image, trimap, _ = soft_disc()
    first = solve_alpha(image.requires_grad_(), trimap)
    assert not first.requires_grad
    assert not first.is_inference()
    with torch.inference_mode():
        assert torch.equal(solve_alpha(image, trimap), first)
    assert all(map(torch.equal, (image, trimap), soft_disc()))


@pytest.mark.parametrize("height", [1, 2, 3])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_strip_follows_its_colours(height, transposed):
    truth = (torch.arange(40) >= 13).float().expand(height, -1)
    trimap = left_to_right(height, 40)
    if transposed:
        truth, trimap = truth.T, trimap.T
    alpha = solve_alpha(truth[..., None].expand(-1, -1, 3), trimap)
    torch.testing.assert_close(alpha, truth, atol=0.01, rtol=0)


def test_two_by_two():
    truth = torch.tensor([[0.0, 1], [1, 0]])
    alpha = solve_alpha(truth[..., None].expand(2, 2, 3), torch.tensor([[0, 0.5], [1, 0.5]]))
    torch.testing.assert_close(alpha, truth, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("trimap", "expected"),
    [([0], [0]), ([1], [1]), ([0, 1], [0, 1]), ([0, 0.5], [0, 0]), ([0.5, 1], [1, 1])],
)
def test_nothing_to_solve(trimap, expected):
    alpha = solve_alpha(noise(1, len(trimap), 3), torch.tensor([trimap]).float())
    assert alpha.tolist() == [expected]


@pytest.mark.parametrize(
    ("image", "trimap", "message"),
    [
        (noise(4, 4, 3) * torch.nan, left_to_right(4, 4), "numbers from 0 to 1"),
        (noise(50, 50, 3) / 0, left_to_right(50, 50), "numbers from 0 to 1"),
    ],
)
def test_refusals(image, trimap, message):
    with pytest.raises(MattingError, match=message):
        solve_alpha(image, trimap)


def test_failing_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(closed_form, "MAX_STEPS", 1)
    with pytest.raises(MattingError, match="did not settle"):
        solve_alpha(*soft_disc()[:2])


def test_progress_rises_to_one_and_can_cancel():
    image, trimap, _ = soft_disc()
    seen = []
    solve_alpha(image, trimap, seen.append)
    assert len(seen) > 4
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == (0, 1)

    def cancel(done):
        if done > 0.3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        solve_alpha(image, trimap, cancel)


@pytest.fixture
def small_blocks(monkeypatch):
    """Treat a small image as a large one."""
    monkeypatch.setattr(closed_form, "AT_ONCE_TILES", 200)
    monkeypatch.setattr(closed_form, "BLOCK_SIDE", 64)


@pytest.mark.parametrize("size", [(128, 192), (129, 131)])
def test_in_blocks_it_recovers_a_true_alpha_and_keeps_what_is_known(size, small_blocks):
    image, trimap, truth = soft_disc(*size)
    seen = []
    alpha = solve_alpha(image, trimap, seen.append)
    assert not alpha.is_inference()
    assert torch.equal(alpha[trimap != 0.5], trimap[trimap != 0.5])
    assert (alpha - truth).abs().mean() < 0.003
    assert (alpha - truth).abs().max() < 0.06
    assert seen == pytest.approx(sorted(seen))
    assert all(map(torch.equal, (image, trimap), soft_disc(*size)))


def test_blocks_leave_no_seams(small_blocks, monkeypatch):
    made = make_composite(190, 200)
    in_blocks = solve_alpha(made.pixels, made.trimap())
    monkeypatch.setattr(closed_form, "BLOCK_SIDE", 1000)
    difference = in_blocks - solve_alpha(made.pixels, made.trimap())
    assert difference.any()
    for across in (difference, difference.T):
        assert across.diff(dim=0)[63::64].abs().max() < 0.015


def test_no_system_is_larger_than_a_block(small_blocks, monkeypatch):
    build, sizes = closed_form.matting_system, []

    def counted(image, guess, unknown, *rest):
        sizes.append(int(unknown.sum()))
        return build(image, guess, unknown, *rest)

    monkeypatch.setattr(closed_form, "matting_system", counted)
    alpha = solve_alpha(torch.full((150, 250, 3), 0.3), left_to_right(150, 250))
    assert max(sizes) <= (64 + 2 * closed_form.BLOCK_MARGIN) ** 2
    assert (alpha - torch.linspace(0, 1, 250)).abs().max() < 0.04


def test_a_stroke_one_pixel_wide_survives_halving(small_blocks):
    truth = (torch.arange(160) >= 71).float().expand(120, -1)
    trimap = torch.full((120, 160), 0.5)
    trimap[33, 11:40], trimap[50:90, 131] = 0, 1
    image = truth[..., None] * 0.6 + 0.2 + 0.01 * noise(120, 160, 3)
    assert (solve_alpha(image, trimap) - truth).abs().mean() < 0.01


@pytest.mark.parametrize("transposed", [False, True])
def test_a_long_strip_is_halved_too(transposed, small_blocks):
    truth, trimap = (torch.arange(901) >= 333).float()[None], left_to_right(1, 901)
    if transposed:
        truth, trimap = truth.T, trimap.T
    alpha = solve_alpha(truth[..., None].expand(-1, -1, 3), trimap)
    torch.testing.assert_close(alpha, truth, atol=0.02, rtol=0)


def test_coarse_to_fine_is_no_worse_on_hair(monkeypatch):
    made = make_composite(400, 440, seed=7)
    at_once = solve_alpha(made.pixels, made.trimap())
    monkeypatch.setattr(closed_form, "AT_ONCE_TILES", 3000)
    halved = solve_alpha(made.pixels, made.trimap())
    assert (halved - made.alpha).abs().sum() < (at_once - made.alpha).abs().sum()


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_on_a_gpu(small_blocks):
    image, _, truth = soft_disc(120, 150)
    trimap = trimap_from_mask(truth.cuda(), pixels=image.cuda())
    alpha = solve_alpha(image.cuda(), trimap)
    assert alpha.is_cuda
    assert torch.equal(solve_alpha(image.cuda(), trimap), alpha)
    assert (alpha.cpu() - truth).abs().mean() < 0.01
