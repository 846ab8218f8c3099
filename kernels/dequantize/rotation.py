"""ComfyUI's Hadamard rotation, as two small Kronecker factors."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

INNER = 16


def rotate(x: Tensor, size: int, spare: Tensor | None = None) -> Tensor:
    """Multiply each run of `size` values by the matrix, in place. `spare` is scratch like x."""
    inner = min(size, INNER)
    runs = x.view(-1, size // inner, inner)
    half_done = torch.empty_like(runs) if spare is None else spare.view(runs.shape)
    torch.matmul(runs, _hadamard(inner, x.device), out=half_done)
    torch.bmm(_hadamard(size // inner, x.device).expand(len(runs), -1, -1), half_done, out=runs)
    return x


@cache
def _hadamard(size: int, device: torch.device) -> Tensor:
    """The Kronecker power of the 4×4 matrix with −1 on its anti-diagonal, made orthonormal."""
    if size == 1:
        return torch.ones(1, 1, device=device)
    return torch.kron(0.5 - torch.eye(4, device=device).flip(0), _hadamard(size // 4, device))
