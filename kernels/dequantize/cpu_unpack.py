"""Passes that give each packed code a byte of its own.

torch has not vectorised gathers or strided writes of single bytes, so bits are moved within wide
integers instead. A shift to the left is a multiplication, which can share a pass with an addition.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ...core.ggml import BlockType, Field
from ...core.scheme import AWQ_ORDER
from .operands import Operands
from .passes import Passes, Tiles, constant

LANES = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by bytes
SHIFTED_BLOCKS = 256  # a row of this many makes the vectorised loop long enough
EVERY_BYTE = 0x0101_0101_0101_0101


def unpack(passes: Passes, matrix: Operands) -> Tensor:
    """Return a tile's codes [rows, K] as scratch uint8, or int32 where words hold several rows."""
    scheme, data = matrix.scheme, matrix.codes
    if block := scheme.blocks(matrix.columns):
        return _blocks(passes, data.reshape(-1, block.nbytes), block).view(-1, matrix.columns)
    if scheme.packing == "awq":
        words, starts = data.view(torch.int32)[:, None], 4 * torch.tensor(AWQ_ORDER)[:, None]
        codes = _fields_of_words(passes, words, starts, 4).flatten(0, 1)
    elif scheme.packing == "words":
        words, starts = data.view(torch.int32)[..., None], torch.arange(32 // scheme.bits)
        codes = _fields_of_words(passes, words, starts * scheme.bits, scheme.bits).flatten(1)
    elif scheme.packing == "high_first":
        pairs = passes.copy(passes.tiles(data), torch.int16)
        passes.update(Tensor.mul_, pairs, 0x1001)  # the low nibble again, at the top
        passes.update(Tensor.bitwise_right_shift_, pairs, 4)
        passes.update(Tensor.bitwise_and_, pairs, 0x0F0F)
        codes = pairs.view(torch.uint8)
    else:
        codes = _spread(passes, passes.tiles(data), scheme.bits)
    return codes[:, : matrix.columns]


def _fields_of_words(passes: Passes, words: Tensor, starts: Tensor, bits: int) -> Tensor:
    tiles = passes.tiles(words)
    codes = passes.scratch(np.broadcast_shapes(tiles[0].shape, starts.shape), torch.int32)
    passes.add(torch.bitwise_right_shift, tiles, starts.int(), out=codes)
    passes.update(Tensor.bitwise_and_, codes, (1 << bits) - 1)
    return codes


def _spread(passes: Passes, data: Tensor | Tiles, bits: int) -> Tensor:
    """Unpack rows that are strings of bits."""
    if bits == 8:
        return passes.copy(data, torch.uint8)
    count = 8 if 8 % bits else 8 // bits  # codes in a lane
    lanes = _lanes_of_eight(passes, data, bits) if 8 % bits else passes.copy(data, LANES[count])
    if bits == 1:  # each byte gets all eight, and keeps its own
        passes.update(Tensor.mul_, lanes, EVERY_BYTE)
        passes.update(Tensor.bitwise_and_, lanes, 0x8040_2010_0804_0201)
        passes.add(Tensor.clamp_max_, lanes.view(torch.uint8), 1)
        return lanes.view(torch.uint8)
    upper, half = passes.scratch(lanes.shape, lanes.dtype), count // 2
    while half:  # move the upper half of each run of codes to the middle of its bytes
        mask = sum(
            (1 << half * bits) - 1 << 8 * at + half * bits for at in range(0, count, 2 * half)
        )
        passes.add(torch.bitwise_and, lanes, constant(mask, lanes.dtype), out=upper)
        passes.add(Tensor.add_, lanes, upper, alpha=(1 << half * (8 - bits)) - 1)
        half //= 2
    return lanes.view(torch.uint8)


def _lanes_of_eight(passes: Passes, data: Tensor | Tiles, bits: int) -> Tensor:
    """Put each `bits` bytes, which are eight codes, into a 64-bit lane."""
    rows, nbytes = data[0].shape if isinstance(data, Tiles) else data.shape
    padded = passes.scratch((rows, nbytes + 8), torch.uint8)
    lanes = passes.scratch((rows, -(-nbytes // bits)), torch.int64)
    overlapping = np.ndarray(lanes.shape, np.int64, padded.numpy(), strides=(nbytes + 8, bits))
    passes.add(Tensor.copy_, padded[:, :nbytes], data)
    passes.add(np.copyto, lanes.numpy(), overlapping)
    passes.update(Tensor.bitwise_and_, lanes, (1 << 8 * bits) - 1)
    return lanes


def _blocks(passes: Passes, blocks: Tensor, block: BlockType) -> Tensor:
    low, *high = (_field(passes, blocks, field, block.values) for field in block.runs)
    if high:
        passes.add(Tensor.add_, low, high[0], alpha=1 << block.fields[0].bits)
    return low


def _field(passes: Passes, blocks: Tensor, field: Field, count: int) -> Tensor:
    """Return uint8 [blocks, count]. NumPy moves a run of bytes as one element."""
    nbytes, rows = count * field.bits // 8, len(blocks) // passes.tile_count
    own = blocks.numpy()[:, field.offset : field.offset + nbytes]
    if field.run == 1 or field.bits == 8:
        data, whole = passes.scratch((rows, nbytes), torch.uint8), f"V{nbytes}"
        passes.add(np.copyto, data.numpy().view(whole), passes.tiles(own.view(whole)))
        return data if field.bits == 8 else _spread(passes, data, field.bits)

    # Each run is copied to every place that it has codes for, and each copy shifted by its own.
    planes, run = 8 // field.bits, f"V{field.run}"
    codes, runs = passes.scratch((rows, count), torch.uint8), passes.tiles(own.view(run))
    for plane in range(planes):
        passes.add(np.copyto, codes.numpy().view(run)[:, plane::planes], runs)
    words = codes.view(torch.int32).view(-1, math.gcd(rows, SHIFTED_BLOCKS) * count // 4)
    shifts = (torch.arange(planes).int() * field.bits).repeat_interleave(field.run // 4)
    passes.add(Tensor.bitwise_right_shift_, words, shifts.repeat(words.shape[1] // len(shifts)))
    passes.update(Tensor.bitwise_and_, words, EVERY_BYTE * ((1 << field.bits) - 1))
    return codes
