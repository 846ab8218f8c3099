import numpy as np
import pytest
import torch

from weightsmith.matting.pictures.resize import resize_bilinear, shrink_area
from weightsmith.tests.support import shared


@pytest.mark.parametrize(
    ("source", "scale", "expected"),
    [("image", 255, "image_32"), ("image", 255, "image_64"), ("alpha", 1, "final_alpha")],
)
def test_equals_opencv(source, scale, expected):
    golden = np.load(shared("sdmatte/golden/resize.npz"))
    resized = resize_bilinear(torch.from_numpy(golden[source]) / scale, *golden[expected].shape[:2])
    np.testing.assert_allclose(resized, golden[expected], atol=1e-5)


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (13, 4), (12, 22), (13, 23)])
def test_shrinking_averages_the_covered_area(size):
    image = torch.rand(13, 23, 2, generator=torch.Generator().manual_seed(0))
    on_a_common_grid = image.repeat_interleave(size[0], 0).repeat_interleave(size[1], 1)
    expected = on_a_common_grid.view(size[0], 13, size[1], 23, 2).mean((1, 3))
    torch.testing.assert_close(shrink_area(image, *size), expected)
    assert (shrink_area(torch.ones(13, 23), *size) == 1).all()
