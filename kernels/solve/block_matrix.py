"""A symmetric matrix on a tiled grid: four values per cell, coupled to the 3×3 cells around it.

Vectors are float32 [4 values, 4 corners, tiles]. Ordered by corner, the matrix is L + D + U: the
blocks towards earlier corners, a cell's own block, and the blocks towards later corners. Cells of
one corner never touch, so a Gauss-Seidel sweep updates them all at once.

Products are multiplied out and summed, which is deterministic on every device, does not turn into
TF32 on a GPU, and for blocks this small is faster than a batched matmul.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .tiles import LINKS, OWN_LINK, Tiles, chunks

# Up to here all of a product's terms fit in the cache at once, and fewer calls are faster.
CACHED_TILES = 4096


class BlockMatrix:
    """Holds `blocks` [4 corners, 4 rows, 4 columns, 9 links, tiles].

    A value that is not in use has a row and a column of zeros. Its diagonal is set to 1, in place.
    """

    def __init__(self, tiles: Tiles, blocks: Tensor) -> None:
        self.tiles = tiles
        self.blocks = blocks
        self.slots = tiles.linked_slots()
        self._earlier, self._later = [], []
        for own, block, slots in zip(OWN_LINK, blocks, self.slots, strict=True):
            diagonal = block[:, :, own].diagonal()
            diagonal.masked_fill_(diagonal == 0, 1)
            self._earlier.append(_Couplings(block[:, :, :own], slots[:own]))
            self._later.append(_Couplings(block[:, :, own + 1 :], slots[own + 1 :]))
        self._own = torch.stack([blocks[at, :, :, own] for at, own in enumerate(OWN_LINK)], 2)
        self._inverses = [invert(own)[0] for own in self._own.unbind(2)]

    def solve_lower(self, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return x with (L + D) x = b, and L x."""
        return self._sweep(b, self._earlier, (0, 1, 2, 3))

    def solve_upper(self, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return x with (D + U) x = b, and U x."""
        return self._sweep(b, self._later, (3, 2, 1, 0))

    def lower(self, x: Tensor) -> Tensor:
        """Return L x."""
        return _times(self._earlier, x)

    def diagonal(self, x: Tensor) -> Tensor:
        """Return D x."""
        return _sum_of_products(self._own.unbind(1), x.unbind())

    def upper(self, x: Tensor) -> Tensor:
        """Return U x."""
        return _times(self._later, x)

    def dense(self) -> Tensor:
        """Return the whole matrix on the CPU, as float64 [16 × tiles, 16 × tiles]."""
        cells = 4 * len(self.tiles)
        own_slots = torch.arange(cells).view(4, 1, -1)
        pairs = (own_slots * cells + self.slots.cpu()).flatten()
        blocks = self.blocks.cpu().double().permute(1, 2, 0, 3, 4).flatten(2)
        dense = blocks.new_zeros(4, 4, cells * cells).index_add_(2, pairs, blocks)
        return dense.view(4, 4, cells, cells).transpose(1, 2).reshape(4 * cells, 4 * cells)

    def project(self, basis: Tensor) -> Tensor:
        """Return Pᵀ A P as blocks between tiles, [4 modes, 4 modes, 9 steps, tiles].

        `basis` [4 modes, 4 values, 4 corners, tiles] is P: four vectors on each tile.
        """
        projected = basis.new_zeros(4, 4, 9, len(self.tiles))
        by_slot = basis.view(16, -1)
        for chunk in chunks(len(self.tiles), basis.device):
            for corner, links in enumerate(LINKS):
                slots = self.slots[corner, :, chunk].flatten().expand(16, -1)
                there = by_slot.gather(1, slots).view(4, 4, 9, -1)
                right = _multiply(self.blocks[corner, ..., chunk], there.transpose(0, 1))
                both = _multiply(basis[:, :, corner, None, chunk], right)
                for link, block in zip(links, both.unbind(2), strict=True):
                    projected[:, :, link.tile_step, chunk].add_(block)
        return projected

    def _sweep(
        self, b: Tensor, couplings: list[_Couplings], order: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        x, coupled = torch.zeros_like(b), torch.empty_like(b)
        corners = list(zip(b.unbind(1), x.unbind(1), coupled.unbind(1), strict=True))
        for corner in order:
            target, solved, from_others = corners[corner]
            couplings[corner].times(x, out=from_others)
            torch.sum(self._inverses[corner] * (target - from_others), 1, out=solved)
        return x, coupled


class _Couplings:
    """One corner's blocks [4, 4, links, tiles] along some of its links."""

    def __init__(self, blocks: Tensor, slots: Tensor) -> None:
        self._blocks = blocks
        self._slots = slots.flatten().expand(4, -1)

    def times(self, x: Tensor, out: Tensor) -> None:
        """Write what the linked cells of a vector add to this corner into `out` [4, tiles]."""
        links, tiles = self._blocks.shape[2:]
        if not links:
            out.zero_()
            return
        linked = x.view(4, -1).gather(1, self._slots).view(4, links, tiles)
        if tiles <= CACHED_TILES:
            torch.sum(self._blocks * linked, (1, 2), out=out)
        else:
            torch.sum(_sum_of_products(self._blocks.unbind(1), linked.unbind()), 1, out=out)


def _times(couplings: list[_Couplings], x: Tensor) -> Tensor:
    product = torch.empty_like(x)
    for coupling, out in zip(couplings, product.unbind(1), strict=True):
        coupling.times(x, out)
    return product


def _sum_of_products(left: tuple[Tensor, ...], right: tuple[Tensor, ...]) -> Tensor:
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total.addcmul_(a, b)
    return total


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """Multiply stacks of matrices [4, 4, ...]."""
    return _sum_of_products(left[:, :, None].unbind(1), right.unbind())


def invert(matrices: Tensor, least_pivot: float = -math.inf) -> tuple[Tensor, list[Tensor]]:
    """Invert positive definite [k, k, n] by Gauss-Jordan elimination. Also return the pivots."""
    size, pivots = len(matrices), []
    identity = torch.eye(size, dtype=matrices.dtype, device=matrices.device)
    both = torch.cat([matrices, identity[..., None].expand_as(matrices)], 1)  # [k, 2k, n]
    for at in range(size):
        pivots.append(both[at, at].clamp(min=least_pivot))
        row = both[at] / pivots[-1]
        both = both - both[:, at, None] * row
        both[at] = row
    return both[:, size:].contiguous(), pivots
