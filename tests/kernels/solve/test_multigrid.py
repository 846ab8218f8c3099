"""The solver's kernels, each against dense float64 algebra."""

from itertools import islice

import pytest
import torch

from weightsmith.core.progress import no_progress
from weightsmith.kernels.solve import block_matrix, multigrid
from weightsmith.kernels.solve.laplacian import matting_system


@pytest.fixture(params=[0, 10**6], ids=["large products", "small products"])
def system(request, monkeypatch):
    """An odd-sized problem whose unknown pixels are scattered around an empty middle."""
    monkeypatch.setattr(block_matrix, "CACHED_TILES", request.param)
    generator = torch.Generator().manual_seed(0)
    image, chance = torch.rand(2, 31, 38, 3, generator=generator)
    unknown = chance[..., 0] < 0.9
    unknown[8:20, 10:25] = False
    return matting_system(image, chance[..., 1].round(), unknown, no_progress)


def times(dense, vector):
    return (dense @ vector.flatten().double()).view_as(vector).float()


def test_the_matrix_is_symmetric_and_positive_definite(system):
    dense = system.matrix.dense()
    torch.testing.assert_close(dense, dense.T, atol=1e-6, rtol=0)
    assert torch.linalg.eigvalsh(dense).min() > 0


def test_sweeps_and_products_are_those_of_the_dense_triangles(system):
    matrix, b = system.matrix, system.b
    dense = matrix.dense()
    corner = torch.arange(4)[:, None].expand_as(b).flatten()
    earlier, later = corner < corner[:, None], corner > corner[:, None]
    torch.testing.assert_close(matrix.lower(b), times(dense * earlier, b))
    torch.testing.assert_close(matrix.diagonal(b), times(dense * ~(earlier | later), b))
    torch.testing.assert_close(matrix.upper(b), times(dense * later, b))
    torch.testing.assert_close(times(dense * ~later, matrix.solve_lower(b)[0]), b)
    torch.testing.assert_close(times(dense * ~earlier, matrix.solve_upper(b)[0]), b)


def test_projection_is_the_dense_triple_product(system):
    tiles, basis = system.matrix.tiles, system.modes
    one_tile = torch.eye(len(tiles))
    spread = torch.einsum("mvct,tu->vctmu", basis, one_tile).reshape(16 * len(tiles), -1).double()
    expected = (spread.T @ system.matrix.dense() @ spread).view(4, len(tiles), 4, len(tiles))
    down, right = tiles.rows - tiles.rows[:, None], tiles.columns - tiles.columns[:, None]
    here, there = ((down.abs() <= 1) & (right.abs() <= 1)).nonzero(as_tuple=True)
    steps = (3 * down + right + 4)[here, there]
    found = system.matrix.project(basis)[:, :, steps, here].movedim(2, 0)
    torch.testing.assert_close(found, expected[:, here, :, there].float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("two_step_tiles", [1, 10**6], ids=["K-cycle", "V-cycle"])
def test_the_steps_add_up_to_the_dense_solution(system, two_step_tiles, monkeypatch):
    monkeypatch.setattr(multigrid, "DIRECT_TILES", 2)
    monkeypatch.setattr(multigrid, "TWO_STEP_TILES", two_step_tiles)
    preconditioner = multigrid.multigrid(system.matrix, system.modes, no_progress)
    solution = sum(islice(multigrid.conjugate_steps(preconditioner, system.b), 15))
    expected = times(system.matrix.dense().inverse(), system.b)
    torch.testing.assert_close(solution, expected, atol=1e-4, rtol=0)
