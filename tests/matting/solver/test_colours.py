import numpy as np
import torch
from scipy.stats import multivariate_normal

from weightsmith.matting.solver.cells import Cells
from weightsmith.matting.solver.colours import NOISE, Colours, evaluate, terms_of


def test_a_cells_density_is_that_of_the_weighted_pixels_around_it():
    generator = torch.Generator().manual_seed(0)
    pixels = torch.rand(24, 32, 3, generator=generator) @ torch.rand(3, 3, generator=generator) / 2
    weights = torch.rand(24, 32, generator=generator)
    cells = Cells(torch.ones(24, 32, dtype=torch.bool))
    terms = terms_of(cells.read(pixels))
    colours = Colours.around(cells, terms, cells.read(weights), reach=10)
    found = cells.written(evaluate([colours.log_density()], terms)[0], 0)[8:16, 16:24]

    rows, columns = np.indices((24, 32)) // 8
    near = (weights.numpy() * np.exp(-0.8 * (abs(rows - 1) + abs(columns - 2)))).ravel()
    samples = pixels.flatten(0, 1).numpy()
    covariance = np.cov(samples.T, aweights=near, bias=True) + NOISE**2 * np.eye(3)
    normal = multivariate_normal(np.average(samples, 0, near), covariance)
    expected = normal.logpdf(pixels[8:16, 16:24]) + 1.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(found, expected, atol=0.02)
