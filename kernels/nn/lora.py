"""Adding an adapter's update to a weight. Any of its rows can be worked out without the others.

N is a weight's rows, K the rest of it flattened, and r a rank.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..registry import Operation, on_device


class LowRank(NamedTuple):
    up: Tensor  # [N, r]
    down: Tensor  # [r, K]

    def rows(self, index: Tensor) -> Tensor:
        return self.up[index] @ self.down


class Hadamard(NamedTuple):
    first: LowRank
    second: LowRank

    def rows(self, index: Tensor) -> Tensor:
        return self.first.rows(index).mul_(self.second.rows(index))


class Kronecker(NamedTuple):
    outer: Tensor  # [N / n, K / k]
    inner: Tensor  # [n, k]

    def rows(self, index: Tensor) -> Tensor:
        outer, inner = self.outer[index // len(self.inner)], self.inner[index % len(self.inner)]
        return (outer[:, :, None] * inner[:, None, :]).flatten(1)


class Dense(NamedTuple):
    values: Tensor  # [N, K]

    def rows(self, index: Tensor) -> Tensor:
        return self.values[index]


Product = LowRank | Hadamard | Kronecker | Dense


def merged(
    weight: Tensor, update: Tensor, scale: float, strength: float, lengths: Tensor | None
) -> Tensor:
    """Return weight [N, K] + strength × scale × update [N, K], in the update's place and dtype.

    With DoRA's `lengths`, [N, 1] for the rows or [1, inputs, 1] for the columns, `strength` is
    instead how far the result lies from the weight towards the sum at those lengths.
    """
    if lengths is None:
        return update.mul_(scale * strength).add_(weight)
    rows = update.mul_(scale).add_(weight)
    by_columns = lengths.dim() == 3
    vectors = rows.view(len(rows), lengths.numel(), -1) if by_columns else rows
    norms = torch.linalg.vector_norm(vectors, dim=(0, 2) if by_columns else 1, keepdim=True)
    vectors *= torch.where(norms == 0, 0, lengths / norms)
    return rows if strength == 1 else rows.sub_(weight).mul_(strength).add_(weight)


# A GPU would round differently, and the same merge would give another file on each card.
MERGE_LORA = Operation("merge a LoRA", merged, needs=(on_device("cpu"),))
