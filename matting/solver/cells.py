"""Some of the 8×8 cells of an image, for work that is needed only near a mask's outline.

A plane [H, W] is read as [cells, 64 pixels], and a photo as [cells, 64, 3]. A cell that the frame
cuts repeats the frame's pixels.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...kernels.solve.tiles import halve

SIDE = 8
FAINTEST = -25.0  # the log of the least weight, so that the nearest cells count however far away


def tent_blur(plane: Tensor) -> Tensor:
    """Return the mean of [H, W] under a tent of 5×5 pixels, with the border repeated."""
    plane = pad(plane[None], (2, 2, 2, 2), mode="replicate")[0]
    for _ in range(2):
        plane = (plane[:-2] + plane[1:-1]).add_(plane[2:])
        plane = (plane[:, :-2] + plane[:, 1:-1]).add_(plane[:, 2:])
    return plane.div_(81)


class Cells:
    """The cells that hold a true pixel of a bool `region` [H, W]."""

    def __init__(self, region: Tensor) -> None:
        self._height, self._width = region.shape
        self._chosen = halve(halve(halve(region)))
        self._places = self._chosen.nonzero(as_tuple=True)
        self._flat_places = self._chosen.flatten().nonzero()[:, 0]
        rows, columns = (
            (SIDE * places[:, None] + torch.arange(SIDE)).clamp_(max=length - 1).int()
            for places, length in zip(self._places, region.shape, strict=True)
        )
        self._pixels = (rows[:, :, None] * self._width + columns[:, None]).flatten()

    def read(self, image: Tensor) -> Tensor:
        return image.flatten(0, 1).index_select(0, self._pixels).view(-1, SIDE**2, *image.shape[2:])

    def written(self, values: Tensor, elsewhere: Tensor | float) -> Tensor:
        """Return the plane [H, W] that has `values` [cells, 64] in these cells."""
        rows, columns = self._chosen.shape
        whole = values.new_empty(rows * SIDE, columns * SIDE)
        whole[: self._height, : self._width] = elsewhere
        by_cell = whole.view(rows, SIDE, columns, SIDE).transpose(1, 2)
        by_cell[self._places] = values.view(-1, SIDE, SIDE)
        return whole[: self._height, : self._width]

    def spread(self, sums: Tensor, reach: float) -> Tensor:
        """Add up [k, cells] around each cell, with a weight that falls by e in `reach` pixels."""
        grid = sums.new_zeros(len(sums), *self._chosen.shape)
        grid.flatten(1).index_copy_(1, self._flat_places, sums)
        down, across = (_decay_weights(length, reach / SIDE) for length in self._chosen.shape)
        return down.matmul(grid @ across).flatten(1).index_select(1, self._flat_places)

    def total(self, values: Tensor, reach: float) -> Tensor:
        """Return [cells, 1]: the `spread` of all the `values` [cells, 64]."""
        return self.spread(values.sum(1)[None], reach).T

    def blurred(self, values: Tensor) -> Tensor:
        """Return the `tent_blur` of [cells, 64], with 0 in the other cells."""
        return self.read(tent_blur(self.written(values, 0)))


def _decay_weights(length: int, reach: float) -> Tensor:
    places = torch.arange(length, dtype=torch.float32)
    return (places[:, None] - places).abs_().div_(-reach).clamp_(min=FAINTEST).exp_()
