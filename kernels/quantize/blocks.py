"""GGUF's blocks, packed from the layouts in `core.ggml` that the decoders read."""

from __future__ import annotations

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.ggml import BlockType, Factor, Field, Fields, Scattered
from .rounding import Piece
from .search import search

LANES = 64  # torch sums a remainder in another order, so bytes would depend on the size of a piece


def encode_blocks(rows: Tensor, block: BlockType) -> Piece:
    """Turn float32 [blocks, values] into codes uint8 [blocks, bytes]."""
    count = len(rows)
    rows = F.pad(rows, (0, 0, 0, -count % LANES)) if count % LANES else rows
    # With the blocks last, every sum over a group adds whole vectors.
    x = rows.T.contiguous().view(-1, block.group, len(rows))
    levels, grid, halves = search(x, block)
    out = rows.new_zeros((block.nbytes, len(rows)), dtype=torch.uint8)
    _write(out, block.fields, levels.to(torch.int8).view(torch.uint8).add_(block.bias))
    _write_factor(out, block.scale, grid.scale, halves.scale)
    decoded = levels.mul_(grid.scale)
    if grid.offset is not None and halves.offset is not None:
        _write_factor(out, block.offset, grid.offset, halves.offset)
        decoded += grid.offset
    return Piece(out.T[:count], None, decoded.sub_(x))


def _write_factor(out: Tensor, factor: Factor, values: Tensor, half: Tensor) -> None:
    pairs = half.half().view(-1, 1).view(torch.uint8)  # [blocks, 2]
    for byte, field in enumerate(factor.half):
        _write(out, (field,), pairs[:, byte])
    if factor.code:
        # Each table counts up or down from its first entry, and Q6_K's wraps round as int8 does.
        first, second = factor.table[:2]
        codes = ((values / half).round_() - first) * (second - first)
        _write(out, factor.code, codes.to(torch.int8).view(torch.uint8))


def _write(out: Tensor, fields: Fields, numbers: Tensor) -> None:
    """Add the bits of uint8 numbers [..., blocks] to out [bytes, blocks]."""
    numbers, low = numbers.reshape(-1, out.shape[1]), 0
    for field in fields:
        bits = (numbers >> low if low else numbers) & (1 << field.bits) - 1
        if isinstance(field, Field):  # whole runs of bytes at once, which is much faster
            runs = bits.view(-1, 8 // field.bits, field.run * out.shape[1])
            target = out[field.offset :][: len(runs) * field.run].view(len(runs), -1)
            for place, run in enumerate(runs.unbind(1)):
                target.add_(run, alpha=1 << place * field.bits)
        else:
            places, weights = _places(field, len(numbers), out.device)
            out.index_add_(0, places, bits.mul_(weights))
        low += field.bits


@cache
def _places(field: Scattered, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the byte of each number, and what its lowest bit is worth there."""
    starts = torch.tensor(field.starts(count))
    return (starts // 8).to(device), (1 << starts % 8).byte()[:, None].to(device)
