import numpy as np
import pytest
import torch
from scipy import ndimage

from weightsmith.matting.solver.cells import Cells, tent_blur


def test_only_the_chosen_cells_are_read_and_written():
    plane = torch.arange(19.0 * 21).view(19, 21)
    region, expected = torch.zeros(19, 21, dtype=torch.bool), torch.full_like(plane, -1)
    region[3, 9] = region[18, 20] = True
    for area in (slice(0, 8), slice(8, 16)), (slice(16, 19), slice(16, 21)):
        expected[area] = plane[area]
    cells = Cells(region)
    assert torch.equal(cells.written(cells.read(plane), -1), expected)


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (17, 12)])
def test_the_tent_is_scipys(size):
    plane = torch.rand(size, generator=torch.Generator().manual_seed(0))
    weights = np.outer(*[[1, 2, 3, 2, 1]] * 2) / 81
    expected = ndimage.convolve(plane.numpy(), weights, mode="nearest")
    np.testing.assert_allclose(tent_blur(plane), expected, atol=1e-6)
