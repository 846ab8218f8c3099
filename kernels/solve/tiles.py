"""The occupied cells of a mostly empty grid, stored in 2×2 tiles.

A tile's four cells are its corners, numbered in reading order. Values per cell are stored as
[..., 4 corners, tiles], with the tiles last so that every operation runs along long rows. A cell's
slot is its place in those two axes, flattened. The tiles are the cells of the next coarser grid.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
STEPS = tuple(product((-1, 0, 1), repeat=2))
"""From a cell to the 3×3 cells around it, as (down, right)."""


class Link(NamedTuple):
    """The way from a corner to one of the 3×3 cells around it."""

    corner: int  # the corner that it arrives at
    tile_step: int  # index into STEPS: from this tile to the one that it arrives in
    cell_step: int  # index into STEPS: from this cell to that one


def _links_from(y: int, x: int) -> list[Link]:
    return sorted(
        Link(
            corner=CORNERS.index(((y + down) % 2, (x + right) % 2)),
            tile_step=STEPS.index(((y + down) // 2, (x + right) // 2)),
            cell_step=step,
        )
        for step, (down, right) in enumerate(STEPS)
    )


LINKS = tuple(_links_from(*corner) for corner in CORNERS)
"""Each corner's nine links: those to earlier corners, the one to itself, those to later ones."""

OWN_LINK = tuple([link.corner for link in links].index(own) for own, links in enumerate(LINKS))


def halve(occupied: Tensor) -> Tensor:
    """Turn bool [H, W] into bool [⌈H/2⌉, ⌈W/2⌉], true where any of a 2×2 square is."""
    even = pad(occupied, (0, occupied.shape[1] % 2, 0, occupied.shape[0] % 2))
    rows = even[::2] | even[1::2]
    return rows[:, ::2] | rows[:, 1::2]


@dataclass(frozen=True)
class Tiles:
    """The tiles that hold an occupied cell, in reading order."""

    occupied: Tensor  # bool [rows, columns] of the grid of tiles
    rows: Tensor  # int64 [tiles]
    columns: Tensor  # int64 [tiles]

    @classmethod
    def covering(cls, cells: Tensor) -> Tiles:
        """Return the tiles that cover the true cells of bool [H, W]."""
        occupied = halve(cells)
        return cls(occupied, *occupied.nonzero(as_tuple=True))

    def __len__(self) -> int:
        return len(self.rows)

    def linked_slots(self) -> Tensor:
        """Return the slots [4, 9, tiles] that the links arrive at; in tile 0 if theirs is empty."""
        numbers = pad(self._numbers(), (1, 1, 1, 1))
        around = [numbers[self.rows + 1 + down, self.columns + 1 + right] for down, right in STEPS]
        slots = [
            around[link.tile_step] + link.corner * len(self) for links in LINKS for link in links
        ]
        return torch.stack(slots).view(4, 9, -1)

    def slots_in(self, coarser: Tiles) -> Tensor:
        """Return the slot [tiles] that each tile has as a cell of the coarser grid."""
        corner = self.rows % 2 * 2 + self.columns % 2
        return corner * len(coarser) + coarser._numbers()[self.rows // 2, self.columns // 2]

    def _numbers(self) -> Tensor:
        numbers = torch.zeros_like(self.occupied, dtype=torch.int64)
        numbers[self.rows, self.columns] = torch.arange(len(self), device=numbers.device)
        return numbers


def chunks(tile_count: int, device: torch.device) -> list[slice]:
    """Split the tiles into runs whose temporaries fit a CPU's cache, or keep a GPU busy."""
    size = 2048 if device.type == "cpu" else 32768
    return [slice(start, start + size) for start in range(0, tile_count, size)]
