"""The colours that the subject or its background has around each cell, as a normal distribution.

Both fitting one and asking it about a pixel are linear in the pixel's ten terms: 1, its three
channels and their six products. So each is one product of small matrices.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...kernels.solve.block_matrix import invert
from .cells import Cells

NOISE = 0.005  # a difference in colour that means nothing
LEAST_WEIGHT = 1e-10  # so that every cell has colours, even if nothing counts for them

CHANNELS = slice(1, 4)  # among the terms
_PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_PAIR_AT = [_PAIRS.index((min(i, j), max(i, j))) for i in range(3) for j in range(3)]


def terms_of(pixels: Tensor) -> Tensor:
    """Turn [cells, n, 3] into [cells, 10, n]."""
    terms = pixels.new_empty(len(pixels), 10, pixels.shape[1])
    terms[:, 0], terms[:, CHANNELS] = 1, pixels.mT
    for at, (i, j) in enumerate(_PAIRS, 4):
        torch.mul(terms[:, 1 + i], terms[:, 1 + j], out=terms[:, at])
    return terms


@dataclass(frozen=True, eq=False)
class Colours:
    """The cells come last, so that every operation runs along long rows."""

    mean: Tensor  # [3, cells]
    covariance: Tensor  # [3, 3, cells]

    @classmethod
    def around(cls, cells: Cells, terms: Tensor, weights: Tensor, reach: float) -> Colours:
        """Fit pixels by their `terms` [cells, 10, n], `weights` [cells, n] and nearness."""
        sums = ((weights + LEAST_WEIGHT)[:, None] @ terms.mT)[:, 0]
        sums = cells.spread(sums.T, reach)
        mean, products = (sums[1:] / sums[0]).split([3, 6])
        return cls(mean, products[_PAIR_AT].view(3, 3, -1) - mean * mean[:, None])

    def shaded(self, deviation: float) -> Colours:
        """Also allow these colours under more or less light."""
        return Colours(self.mean, self.covariance + deviation**2 * self.mean * self.mean[:, None])

    def divide(self, colour: Tensor) -> Tensor:
        """Multiply [3, cells] by the inverse of the covariance."""
        return (self._inverse[0] * colour).sum(1)

    def log_density(self) -> Tensor:
        """Return [10, cells]: the factors of a pixel's terms in it, but for a constant."""
        inverse, log_determinant = self._inverse
        linear = self.divide(self.mean)
        constant = ((linear * self.mean).sum(0) + log_determinant) / -2
        products = [inverse[i, j] / (-2 if i == j else -1) for i, j in _PAIRS]
        return torch.stack([constant, *linear, *products])

    @cached_property
    def _inverse(self) -> tuple[Tensor, Tensor]:
        """The covariance's inverse and the log of its determinant."""
        noise = NOISE**2 * torch.eye(3, dtype=self.mean.dtype)[..., None]
        inverse, pivots = invert(self.covariance + noise, least_pivot=NOISE**2)
        return inverse, torch.stack(pivots).log_().sum(0)


def evaluate(factors: list[Tensor], terms: Tensor) -> Tensor:
    """Apply each of `factors` [10, cells] to `terms` [cells, 10, n], giving [factors, cells, n]."""
    return (torch.stack(factors).permute(2, 0, 1).contiguous() @ terms).transpose(0, 1)
