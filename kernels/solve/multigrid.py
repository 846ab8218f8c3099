"""Conjugate gradients with an aggregation multigrid preconditioner.

Gauss-Seidel removes the rough part of an error. What it leaves is, on each tile, close to a mix of
four modes that the caller names, so the next level has one cell per tile, whose four values weigh
those modes. Large levels are solved by two conjugate gradient steps of their own (the K-cycle of
Notay and Vassilevski, 2008), which keeps the number of steps from growing with the grid.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from typing import Protocol

import torch
from torch import Tensor

from ...core.progress import Progress, portion
from .block_matrix import BlockMatrix
from .tiles import LINKS, STEPS, Tiles

# Up to here, inverting the whole matrix (16 values a tile) costs less than one more level.
DIRECT_TILES = 24
# On smaller levels a second step is all call overhead, and outer steps are the cheaper way on.
TWO_STEP_TILES = 200
# Modes jump at the edges of tiles, so a coarse level is too stiff and corrects too little.
OVERCORRECTION = 1.4
# A mode with less than this share of the first mode's norm left only repeats the earlier ones.
DEPENDENT_SHARE = 1e-4
# Added to a coarse level's diagonal, so that the projection's rounding cannot make it indefinite.
COARSE_SHIFT = 4e-6


class Preconditioner(Protocol):
    def solve(self, b: Tensor) -> Tensor:
        """Return an x that roughly solves A x = b."""

    def solve_and_multiply(self, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return that x, and A x."""


def multigrid(
    matrix: BlockMatrix, modes: Tensor, progress: Progress, levels: float = math.inf
) -> Preconditioner:
    """Build the levels for `modes` [4, 4 values, 4 corners, tiles], which are overwritten.

    The first mode is the largest, and is not zero on any value in use. A few coarser `levels` are
    enough where every error is local.
    """
    if len(matrix.tiles) <= DIRECT_TILES:
        return _Direct(matrix)
    return _Cycle(matrix, modes, progress, levels) if levels else _Sweeps(matrix)


def conjugate_steps(preconditioner: Preconditioner, b: Tensor) -> Iterator[Tensor]:
    """Yield, without end, steps whose sum tends to the solution of A x = b.

    This is the flexible form, since a K-cycle is not a linear map.
    """
    tiny = torch.finfo(b.dtype).tiny  # turns 0 / 0 into 0 once nothing is left to solve
    residual = b
    direction, effect = preconditioner.solve_and_multiply(residual)
    while True:
        energy = (direction * effect).sum() + tiny
        length = (direction * residual).sum() / energy
        yield length * direction
        residual = residual - length * effect
        guess, guess_effect = preconditioner.solve_and_multiply(residual)
        overlap = (guess * effect).sum() / energy
        direction, effect = guess - overlap * direction, guess_effect - overlap * effect


class _Direct:
    """The coarsest level. It is inverted on the CPU, where there is always float64."""

    def __init__(self, matrix: BlockMatrix) -> None:
        dense, device = matrix.dense(), matrix.blocks.device
        self._matrix = dense.float().to(device)
        self._inverse: Tensor = torch.linalg.inv_ex(dense).inverse.float().to(device)

    def solve(self, b: Tensor) -> Tensor:
        return (self._inverse * b.flatten()).sum(1).view_as(b)

    def solve_and_multiply(self, b: Tensor) -> tuple[Tensor, Tensor]:
        x = self.solve(b)
        return x, (self._matrix * x.flatten()).sum(1).view_as(b)


class _Sweeps:
    """A sweep forwards and a sweep backwards."""

    def __init__(self, matrix: BlockMatrix) -> None:
        self._matrix = matrix

    def solve(self, b: Tensor) -> Tensor:
        return self._sweep(b)[0]

    def solve_and_multiply(self, b: Tensor) -> tuple[Tensor, Tensor]:
        x, upper = self._sweep(b)
        # D x is not taken from the sweep: D can be close to singular, and its inverse inexact.
        return x, upper.add_(self._matrix.diagonal(x)).add_(self._matrix.lower(x))

    def _sweep(self, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return x and U x."""
        x, _ = self._matrix.solve_lower(b)
        return self._matrix.solve_upper(b - self._matrix.lower(self._corrected(x)))

    def _corrected(self, x: Tensor) -> Tensor:
        return x


class _Cycle(_Sweeps):
    """The two sweeps, with a correction from the coarser levels between them."""

    def __init__(
        self, matrix: BlockMatrix, modes: Tensor, progress: Progress, levels: float
    ) -> None:
        super().__init__(matrix)
        self._coarse_tiles = tiles = Tiles.covering(matrix.tiles.occupied)
        self._slots = matrix.tiles.slots_in(tiles)
        coarse_modes = self._to_coarse(_orthonormalize(modes))
        self._basis = modes
        projected = matrix.project(self._basis)
        diagonal = projected[:, :, STEPS.index((0, 0))].diagonal()
        diagonal += COARSE_SHIFT * (diagonal != 0)
        coarse_matrix = BlockMatrix(tiles, _by_link(self._to_coarse(projected)))
        progress(0.75)
        self._coarse = multigrid(
            coarse_matrix, coarse_modes, portion(progress, 0.75, 1), levels - 1
        )
        # Two steps on a level that has hardly shrunk would make each level dearer than the last.
        self._two_steps = TWO_STEP_TILES <= len(tiles) < len(matrix.tiles) / 2.5

    def _corrected(self, x: Tensor) -> Tensor:
        excess = self._matrix.upper(x)  # A x − b, since (L + D) x = b
        return x.sub_(self._solve_coarsely(excess), alpha=OVERCORRECTION)

    def _solve_coarsely(self, b: Tensor) -> Tensor:
        coarse_b = self._to_coarse((self._basis * b).sum((1, 2)))
        if self._two_steps:
            first, second = islice(conjugate_steps(self._coarse, coarse_b), 2)
            coarse_x = first + second
        else:
            coarse_x = self._coarse.solve(coarse_b)
        weights = coarse_x.view(4, -1).index_select(1, self._slots)  # [4 modes, tiles]
        return (self._basis * weights[:, None, None]).sum(0)

    def _to_coarse(self, per_tile: Tensor) -> Tensor:
        """Turn [..., tiles] into [..., 4 corners, coarse tiles], with zeros in the empty cells."""
        rows = per_tile.flatten(0, -2)
        cells = rows.new_zeros(len(rows), 4 * len(self._coarse_tiles))
        cells.scatter_(1, self._slots.expand_as(rows), rows)
        return cells.view(*per_tile.shape[:-1], 4, -1)


def _orthonormalize(modes: Tensor) -> Tensor:
    """Make each tile's modes [4, 4, 4, tiles] an orthonormal basis, in place.

    Returns the former modes in that basis, [4 modes, 4 weights, tiles].
    """
    weights = modes.new_zeros(4, 4, modes.shape[-1])
    floor = DEPENDENT_SHARE * modes[0].square().sum((0, 1)).sqrt()
    for index, mode in enumerate(modes):
        norm = mode.square().sum((0, 1)).sqrt()
        independent = norm > floor
        mode *= torch.where(independent, 1 / norm, 0)
        later = modes[index + 1 :]
        overlaps = (later * mode).sum((1, 2))
        later.addcmul_(overlaps[:, None, None], mode, value=-1)
        weights[index, index] = norm * independent
        weights[index + 1 :, index] = overlaps
    return weights


def _by_link(blocks: Tensor) -> Tensor:
    """Reorder [4, 4, 9 steps, 4 corners, tiles] into [4 corners, 4, 4, 9 links, tiles]."""
    return torch.stack(
        [
            torch.stack([blocks[:, :, link.cell_step, corner] for link in links], 2)
            for corner, links in enumerate(LINKS)
        ]
    )
