import pytest
import torch

from weightsmith.matting.solver.pyramid import blocks, halve_problem


@pytest.mark.parametrize("size", [(1, 1), (16, 32), (17, 47)])
def test_the_cores_cover_each_pixel_once_and_the_halves_lie_under_them(size):
    covered = torch.zeros(size)
    numbers = torch.arange(covered.numel()).view(size)
    for padded, halved, core in blocks(*size, side=16, margin=4):
        covered[padded][core] += 1
        assert torch.equal(numbers[padded][::2, ::2], numbers[::2, ::2][halved])
    assert (covered == 1).all()


def test_a_cell_on_the_rim_is_unknown_but_a_lone_stroke_stays_with_its_colour():
    trimap = torch.tensor([[0, 0, 0, 0.5, 0.5, 0.5, 0.5, 1, 0.5]])
    colours, labels = halve_problem(torch.arange(9.0).view(1, 9, 1).expand(-1, -1, 3), trimap)
    assert labels.tolist() == [[0, 0.5, 0.5, 1, 0.5]]
    assert colours[..., 0].tolist() == [[0.5, 2.5, 4.5, 7, 8]]
