"""Some of the 8×8 cells of an image, for work that is needed only near a mask's outline.

A plane [H, W] is read as [cells, 64 pixels], and a photo as [cells, 3, 64].
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

SIDE = 8
FAINTEST = -30.0  # the log of the least weight, so that the nearest cells count however far away


def by_cell(image: Tensor) -> Tensor:
    """View [H, W, ...], with its border repeated to fill whole cells, as [h, w, ..., 8, 8]."""
    for dim, length in enumerate(image.shape[:2]):
        if missing := -length % SIDE:
            image = torch.cat([image, *[image.narrow(dim, length - 1, 1)] * missing], dim)
    return image.unfold(0, SIDE, SIDE).unfold(1, SIDE, SIDE)


def tent(plane: Tensor) -> Tensor:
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
        self._chosen = by_cell(region).flatten(2).any(2)
        self._places = self._chosen.nonzero(as_tuple=True)

    def read(self, image: Tensor) -> Tensor:
        return by_cell(image)[self._places].flatten(-2)

    def numbers(self, marked: Tensor) -> Tensor:
        """Return the cell of each true pixel of bool [H, W]. All must be in one."""
        rows, columns = (marked.nonzero() // SIDE).T
        return self._chosen.flatten().cumsum(0)[rows * self._chosen.shape[1] + columns] - 1

    def written(self, values: Tensor, elsewhere: Tensor | float) -> Tensor:
        """Return the plane [H, W] that has `values` [cells, 64] in these cells."""
        rows, columns = self._chosen.shape
        whole = values.new_zeros(rows * SIDE, columns * SIDE)
        plane = whole[: self._height, : self._width]
        plane += elsewhere
        by_cell(whole)[self._places] = values.view(-1, SIDE, SIDE)
        return plane

    def spread(self, sums: Tensor, reach: float) -> Tensor:
        """Add up [cells, ...] around each cell, with a weight that falls by e in `reach` pixels."""
        grid = sums.new_zeros(*self._chosen.shape, sums[0].numel())
        grid[self._places] = sums.flatten(1)
        down, across = (_falling(length, reach / SIDE) for length in self._chosen.shape)
        return across.matmul(torch.tensordot(down, grid, 1))[self._places].view_as(sums)

    def blurred(self, values: Tensor) -> Tensor:
        """Return the `tent` of [cells, 64], with 0 in the other cells."""
        return self.read(tent(self.written(values, 0)))


def _falling(length: int, reach: float) -> Tensor:
    places = torch.arange(length)
    return ((places[:, None] - places).abs() / -reach).clamp_(min=FAINTEST).exp_()
