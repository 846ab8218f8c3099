import numpy as np
import pytest
import torch

from weightsmith.matting.resize import resize_bilinear
from weightsmith.tests.support import shared


@pytest.mark.parametrize(
    ("source", "scale", "expected"),
    [("image", 255, "image_32"), ("image", 255, "image_64"), ("alpha", 1, "final_alpha")],
)
def test_equals_opencv(source, scale, expected):
    golden = np.load(shared("sdmatte/golden/resize.npz"))
    resized = resize_bilinear(torch.from_numpy(golden[source]) / scale, *golden[expected].shape[:2])
    np.testing.assert_allclose(resized, golden[expected], atol=1e-5)
