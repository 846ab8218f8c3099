"""Choose the scales and offsets of GGUF's blocks for the least squared error.

A value becomes level × scale + offset. Each group is rounded on several trial grids. Three sums of
a trial's levels give the best scale and offset for them, and the error under any other pair. So
trials are judged by the numbers that can really be stored, with no further pass over the values.

Values are [G, n, B]: the groups of a block, the values of a group, and the blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.ggml import BlockType, Factor

SMALLEST_HALF = 2.0**-24
COARSE_HALF = 2.0**-18  # below this, rounding a block's float16 down would clip its peak by 1 %
# In squared steps for each step. Of two grids that fit alike, the smaller offset leaves the block a
# finer unit for its offsets. So a weight that was of this type before finds its own grid again.
OFFSET_COST = 0.003


def _pairs(*margins: float) -> tuple[tuple[float, float], ...]:
    return tuple((low, high) for low in margins for high in margins)


def _lows(*margins: float) -> tuple[tuple[float, float], ...]:
    return tuple((low, 0) for low in margins)


# How many steps a trial puts a group's least and greatest value beyond the ends of the grid.
# Without an offset only the first counts, and is for the value of the largest magnitude.
TRIALS = {
    "Q8_0": _lows(0, -1, -2),
    "Q5_1": _pairs(-0.4, 0, 0.4),
    "Q5_0": _lows(0, -1.2, -0.8, -0.4, 0.4),
    "Q4_1": _pairs(-0.4, 0, 0.4),
    "Q4_0": _lows(0, -0.7, -0.35, 0.35, 0.7),
    "Q2_K": (*_pairs(0, 0.3, 0.6), (0, -1)),
    "Q3_K": _lows(0, -0.8, -0.4, 0.5),
    "Q4_K": _pairs(-0.9, -0.45, 0, 0.45),
    "Q5_K": _pairs(-0.8, -0.4, 0, 0.4),
    "Q6_K": _lows(0, -5.6, -4.9, -4.2, -3.5, -2.8, -2.1, -1.4, -0.7, 0.5),
}

Snap = Callable[[Tensor], Tensor]


class Grid(NamedTuple):
    """Each group's scale, and its offset if the type has one: [G, 1, B], or one for each trial."""

    scale: Tensor
    offset: Tensor | None


class Found(NamedTuple):
    levels: Tensor  # [G, n, B]
    grid: Grid
    halves: Grid
    """The float16 numbers of each block, of which the grid's are whole multiples."""


class _Sums(NamedTuple):
    """Over each group, for each trial: [G, trials, B]. With offsets they are about the means."""

    squares: Tensor  # of the levels
    products: Tensor  # of the levels and the values
    mean: Tensor | None  # of the levels


def search(x: Tensor, block: BlockType) -> Found:
    """Fit float32 x [G, n, B]. What is too large for float16 comes out as infinity or NaN."""
    groups = _Groups(x, block)
    sums = groups.sums(groups.trials(TRIALS[block.name]))
    if not block.scale.code:
        grid = groups.best(sums, _nonzero_half, _half)
        return Found(groups.levels(grid), grid, grid)
    free = groups.best(sums, _unchanged, lambda offset: offset.clamp_(max=0), OFFSET_COST)
    scales = _Multiples.covering(free.scale, block.scale, least=1)
    if free.offset is None:
        grid = groups.best(sums, scales.snap)
        return Found(groups.levels(grid), grid, Grid(scales.half, None))
    offsets = _Multiples.covering(free.offset, block.offset)
    scale, offset = groups.best(sums, scales.snap, offsets.snap)
    assert offset is not None
    near = (Grid(scale, offset + step * offsets.half) for step in (0, -1, 1))
    grid = groups.best(groups.sums(near), scales.snap, offsets.snap)
    return Found(groups.levels(grid), grid, Grid(scales.half, offsets.half))


def _unchanged(values: Tensor) -> Tensor:
    return values


class _Groups:
    """The values, less their group's mean if there are offsets, and room for their levels."""

    def __init__(self, x: Tensor, block: BlockType) -> None:
        count = 1 << sum(field.bits for field in block.fields)
        self.size, self.block, self.has_offsets = block.group, block, bool(block.offset.half)
        self.mean = x.mean(1, keepdim=True) if self.has_offsets else x.new_zeros(())
        self.x = x - self.mean if self.has_offsets else x
        self.lowest = 0 if self.has_offsets else -count // 2
        self.highest = self.lowest + count - 1
        if block.number == "signed":  # ggml never writes -128, which int8 cannot negate
            self.lowest += 1
        self._levels, self._scratch = torch.empty_like(x), torch.empty_like(x)

    def trials(self, margins: Iterable[tuple[float, float]]) -> Iterator[Grid]:
        least, greatest = self.x.amin(1, keepdim=True), self.x.amax(1, keepdim=True)
        if not self.has_offsets:
            peak = _away_from_zero(_larger(least, greatest), SMALLEST_HALF)
            yield from (Grid(peak / (self.lowest - low), None) for low, _ in margins)
            return
        least, greatest = least + self.mean, greatest + self.mean
        if self.block.offset.code:  # such offsets are never positive
            least.clamp_(max=0)
        span = (greatest - least).clamp_(min=SMALLEST_HALF)
        for low, high in margins:
            scale = span / (self.highest + low + high)
            yield Grid(scale, least.add(scale, alpha=low))

    def levels(self, grid: Grid) -> Tensor:
        """Round onto a grid. The next call overwrites the result."""
        inverse = grid.scale.reciprocal()
        if grid.offset is None:
            torch.mul(self.x, inverse, out=self._levels)
        else:
            torch.addcmul(
                (self.mean - grid.offset).mul_(inverse), self.x, inverse, out=self._levels
            )
        return self._levels.round_().clamp_(self.lowest, self.highest)

    def sums(self, grids: Iterable[Grid]) -> _Sums:
        totals, products, squares = [], [], []
        for levels in map(self.levels, grids):
            if self.has_offsets:
                totals.append(levels.sum(1))
            products.append(torch.mul(levels, self.x, out=self._scratch).sum(1))
            squares.append(levels.square_().sum(1))
        sums = _Sums(torch.stack(squares, 1), torch.stack(products, 1), None)
        if not self.has_offsets:
            return sums
        mean = torch.stack(totals, 1).div_(self.size)
        return _Sums(sums.squares.addcmul_(mean, mean, value=-self.size), sums.products, mean)

    def best(
        self, sums: _Sums, snap_scale: Snap, snap_offset: Snap = _unchanged, offset_cost: float = 0
    ) -> Grid:
        """Fit a grid that can be stored to each trial's levels, and return each group's best."""
        squares, products, mean = sums
        scale, offset = snap_scale(products / squares.clamp(min=0.5)), None
        if mean is not None:
            offset = snap_offset(torch.addcmul(self.mean, scale, mean, value=-1))
            gap, total = self.mean - offset, mean * self.size
            scale = products.addcmul(total, gap).div_(squares.addcmul(total, mean).clamp_(min=0.5))
            scale = snap_scale(scale)
        errors = (scale * squares).sub_(products, alpha=2).mul_(scale)  # less the sum of x squared
        if mean is not None and offset is not None:
            gap.addcmul_(scale, mean, value=-1)
            errors.addcmul_(gap, gap, value=self.size)
            errors.addcmul_(offset, scale, value=-offset_cost)
        index = errors.min(1, keepdim=True).indices
        return Grid(scale.gather(1, index), None if offset is None else offset.gather(1, index))


@dataclass(frozen=True)
class _Multiples:
    """What the groups of each block can store: its float16 [1, 1, B] times a small integer.

    A scale is never zero: the levels can still be, so the smallest scale is at least as good.
    """

    half: Tensor
    lowest: float
    highest: float
    least: int

    @classmethod
    def covering(cls, values: Tensor, factor: Factor, least: int = 0) -> _Multiples:
        lowest, highest = min(factor.table), max(factor.table)
        peak = _larger(values.amin(0, keepdim=True), values.amax(0, keepdim=True))
        half = peak / max(lowest, highest, key=abs)
        if lowest * highest == 0:
            half.abs_()
        rounded_up = (half.abs() + SMALLEST_HALF / 2).copysign_(half)
        half = _nonzero_half(half.where(half.abs() > COARSE_HALF, rounded_up))
        return cls(half, lowest, highest, least)

    def snap(self, values: Tensor) -> Tensor:
        multiples = (values / self.half).round_()
        if self.lowest < 0 < self.highest:
            multiples = _away_from_zero(multiples, 1)
        return multiples.clamp_(self.lowest or self.least, self.highest).mul_(self.half)


def _larger(least: Tensor, greatest: Tensor) -> Tensor:
    """Return whichever has the larger magnitude."""
    return torch.maximum(greatest, -least).copysign_(greatest + least)


def _away_from_zero(values: Tensor, least: float) -> Tensor:
    return values.abs().clamp_(min=least).copysign_(values)


def _half(values: Tensor) -> Tensor:
    return values.half().float()


def _nonzero_half(values: Tensor) -> Tensor:
    return _half(_away_from_zero(values, SMALLEST_HALF))
