"""ComfyUI's weight patches, for a weight that they cannot be written into.

Plain LoRAs on a matrix become one low-rank product beside the layer's own. Any other patch is
worked out by ComfyUI on the decoded weight, each time that the layer runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from comfy.weight_adapter import LoRAAdapter
from torch import Tensor

from ....core.tensor_info import Shape

Patch = tuple[Any, ...]
"""As ComfyUI has it: strength, content, the weight's own strength, window, function."""
FLOATS = (torch.float32, torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class LowRank:
    """The sum of some LoRAs, as up @ (scales * down)."""

    up: Tensor  # [rows, rank]
    scales: Tensor  # float32 [rank, 1]
    down: Tensor  # [rank, columns]

    @classmethod
    def of(cls, patches: Sequence[Patch], shape: Shape) -> LowRank:
        ups, scales, downs = [], [], []
        for strength, adapter, _, window, _ in patches:
            up, down, alpha = adapter.weights[:3]
            start, rank = window[1] if window else 0, len(down)
            ups.append(F.pad(up.cpu(), (0, 0, start, shape[0] - start - len(up))))
            scales += [strength * (1.0 if alpha is None else alpha / rank)] * rank
            downs.append(down.cpu())
        return cls(torch.cat(ups, 1), torch.tensor(scales).float()[:, None], torch.cat(downs))

    @property
    def nbytes(self) -> int:
        return self.up.nbytes + self.scales.nbytes + self.down.nbytes

    def to(self, device: torch.device) -> LowRank:
        return LowRank(self.up.to(device), self.scales.to(device), self.down.to(device))

    def factors(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        return self.up.to(dtype), (self.scales * self.down).to(dtype)


def split(patches: Sequence[Patch], shape: Shape) -> tuple[Sequence[Patch], Sequence[Patch]]:
    """Return the patches that need the weight, and the plain LoRAs that follow the last of them."""
    count = len(patches)
    while count and _is_low_rank(patches[count - 1], shape):
        count -= 1
    return patches[:count], patches[count:]


def low_rank_bytes(patches: Sequence[Patch], shape: Shape) -> int:
    """Return about how much the `LowRank` of a layer's patches takes, without making it."""
    downs = (patch[1].weights[1] for patch in split(patches, shape)[1])
    return sum(len(down) * sum(shape) * down.element_size() for down in downs)


def _is_low_rank(patch: Patch, shape: Shape) -> bool:
    _, adapter, own_strength, window, function = patch
    if type(adapter) is not LoRAAdapter or own_strength != 1 or function or len(shape) != 2:
        return False
    up, down, _, *extras = adapter.weights  # LoCon's middle, DoRA's norms and a new shape
    axis, start, rows = window or (0, 0, shape[0])
    return (
        all(extra is None for extra in extras)
        and (axis, up.shape, down.shape) == (0, (rows, len(down)), (len(down), shape[1]))
        and start + rows <= shape[0]
        and {up.dtype, down.dtype}.issubset(FLOATS)
    )
