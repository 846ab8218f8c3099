"""Leave out rows and columns that only repeat their neighbours, with no change in the result.

A box's prompt image is constant away from its edges, and so is each feature map made of it. A layer
looks at most two pixels far, so five rows of a run give every value that the whole run would. The
middle one then stands for all that were left out, and norms and attention count it that often.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...kernels.buffers import empty

REACH = 2  # of a residual block's two convolutions, and of one with a stride of 2
MAX_SHARE_KEPT = 0.9  # above this, copying costs more than is saved


class Repeats:
    """For each row and column of a whole feature map, the one that holds it in a trimmed map."""

    def __init__(self, image: Tensor) -> None:
        """Start from image [B, C, H, W], whose sides must stay even for as long as they halve."""
        self.rows, self.columns = (_run_starts(image, dim) for dim in (2, 3))

    def trim(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Cut the last layer's output to what the next needs. Also count what each pixel is for."""
        kept_rows, kept_columns = _needed(self.rows), _needed(self.columns)
        if kept_rows.float().mean() * kept_columns.float().mean() > MAX_SHARE_KEPT:
            x = self.restore(x)
            self.rows, self.columns = torch.arange(x.shape[2]), torch.arange(x.shape[3])
            return x, None
        x = _select(x, self.rows[kept_rows], self.columns[kept_columns])
        self.rows, self.columns = kept_rows.cumsum(0) - 1, kept_columns.cumsum(0) - 1
        return x, torch.outer(self.rows.bincount(), self.columns.bincount()).float()

    def halve(self) -> None:
        """Follow a layer with a stride of 2."""
        self.rows, self.columns = self.rows[::2] // 2, self.columns[::2] // 2

    def restore(self, x: Tensor) -> Tensor:
        """Return the whole of the last layer's output."""
        if all(torch.equal(at, torch.arange(len(at))) for at in (self.rows, self.columns)):
            return x
        return _select(x, self.rows, self.columns)


def _run_starts(image: Tensor, dim: int) -> Tensor:
    """Give each row or column the number of the first in its run of equal ones."""
    places = torch.arange(image.shape[dim])
    if image.device.type != "cpu" or image.dtype != torch.float32:
        return places  # counting is written for the CPU, and 16 bits would round the counts
    lines = image.movedim(dim, 0)
    places[1:] *= (lines[1:] != lines[:-1]).flatten(1).any(1)
    return places.cummax(0).values


def _needed(places: Tensor) -> Tensor:
    """Mark the lines to keep. Each run loses an even number, so a stride of 2 stays in step."""
    _, run, lengths = places.unique_consecutive(return_inverse=True, return_counts=True)
    offsets = torch.arange(len(places)) - (lengths.cumsum(0) - lengths)[run]
    spare = (lengths - (2 * REACH + 1)).clamp(min=0) // 2 * 2
    needed: Tensor = (offsets <= REACH) | (offsets > REACH + spare[run])
    return needed


def _select(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    batch, channels, _, width = x.shape
    out = empty((batch, len(rows), len(columns), channels), x.dtype)
    pixels = (rows[:, None] * width + columns).flatten()
    for image, selected in zip(x.permute(0, 2, 3, 1), out, strict=True):
        torch.index_select(image.flatten(0, 1), 0, pixels, out=selected.flatten(0, 1))
    return out.permute(0, 3, 1, 2)
