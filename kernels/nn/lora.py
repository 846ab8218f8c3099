"""Adding a low-rank update to a weight."""

from __future__ import annotations

import torch
from torch import Tensor

from ..registry import Operation, on_device


def merged(weight: Tensor, a: Tensor, b: Tensor, scale: float, lengths: Tensor | None) -> Tensor:
    """Return weight [N, K] + scale × b [N, r] · a [r, K], in the dtype of a and b.

    DoRA then gives each row its length from `lengths` [N, 1].
    """
    rows = (b @ a).mul_(scale).add_(weight)
    if lengths is not None:
        rows *= lengths / torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return rows


# A GPU would round differently, and the same merge would give another file on each card.
MERGE_LORA = Operation("merge a LoRA", merged, needs=(on_device("cpu"),))
