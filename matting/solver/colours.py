"""The colours that the subject or its background has around each cell, as a normal distribution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .cells import Cells

NOISE = 0.005  # a difference in colour that means nothing
LEAST_WEIGHT = 1e-10  # so that every cell has colours, even if nothing counts for them


@dataclass(frozen=True, eq=False)
class Colours:
    mean: Tensor  # [cells, 3, 1]
    covariance: Tensor  # [cells, 3, 3]

    @classmethod
    def around(cls, cells: Cells, pixels: Tensor, weights: Tensor, reach: float) -> Colours:
        """Fit `pixels` [cells, 3, 64], by their `weights` [cells, 64] and their nearness."""
        weights = weights[:, None] + LEAST_WEIGHT
        weighted = pixels * weights
        sums = (weights.sum(2), weighted.sum(2), (weighted @ pixels.mT).flatten(1))
        total, firsts, seconds = cells.spread(torch.cat(sums, 1), reach).split([1, 3, 9], 1)
        mean = (firsts / total)[..., None]
        return cls(mean, (seconds / total).view(-1, 3, 3) - mean * mean.mT)

    def shaded(self, deviation: float) -> Colours:
        """Also allow these colours under more or less light."""
        return Colours(self.mean, self.covariance + deviation**2 * self.mean * self.mean.mT)

    @cached_property
    def whitening(self) -> Tensor:
        """[cells, 3, 3]: turns a difference from the mean into standard deviations."""
        identity = torch.eye(3)
        root = torch.linalg.cholesky_ex(self.covariance + NOISE**2 * identity).L
        return torch.linalg.solve_triangular(root, identity, upper=False)  # type: ignore[no-any-return]

    def log_density(self, pixels: Tensor) -> Tensor:
        """Return [cells, 64] for `pixels` [cells, 3, 64], but for a constant."""
        squares = (self.whitening @ (pixels - self.mean)).square_().sum(1)
        return self.whitening.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True) - squares / 2
