import pytest
import torch
from torch.nn.functional import avg_pool2d, interpolate, pad

from weightsmith.kernels.image.patches import batches, mixed_patches


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def everywhere(height, width, halo):
    return batches(mixed_patches(torch.full((height, width), 0.5)), halo)


@pytest.mark.parametrize("size", [(1, 1), (8, 16), (9, 23), (190, 201)])
def test_a_filter_on_patches_equals_one_on_the_whole_image(size):
    image, result = noise(*size, 2), torch.zeros(*size, 2)
    for patches in everywhere(*size, halo=1):
        windows = patches.read(image).unfold(1, 3, 1).unfold(2, 3, 1)
        patches.write(result, windows.mean((-2, -1)))
    expected = avg_pool2d(pad(image.permute(2, 0, 1), (1, 1, 1, 1), mode="replicate"), 3, 1)
    torch.testing.assert_close(result, expected.permute(1, 2, 0))


@pytest.mark.parametrize("halo", [0, 1, 2, 3])
def test_doubled_reading_repeats_each_pixel(halo):
    image = noise(9, 13, 3)
    doubled = image.repeat_interleave(2, 0).repeat_interleave(2, 1)
    for patches in everywhere(17, 26, halo):
        assert torch.equal(patches.read_doubled([image])[0], patches.read(doubled))


def test_enlarged_reading_equals_torch():
    image, result = noise(7, 5, 3), torch.zeros(20, 33, 3)
    for patches in everywhere(20, 33, halo=0):
        patches.write(result, patches.read_enlarged(image, 20, 33))
    expected = interpolate(image.permute(2, 0, 1)[None], (20, 33), mode="bilinear")
    torch.testing.assert_close(result, expected[0].permute(1, 2, 0))


def test_a_hard_edge_between_two_patches_marks_both():
    alpha = (torch.arange(35) >= 16).float().expand(3, -1)
    assert mixed_patches(alpha).tolist() == [[False, True, True, False, False]]
