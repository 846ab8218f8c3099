"""Decoding on the CPU, a few rows at a time, so that every pass but the last stays in cache.

Each step is a whole-tile operation that torch has vectorised. What it has not (a gather along
a row, a strided write of single bytes, its cast from E4M3) is done with shifts and masks.
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.ggml import BlockType, Field
from ...core.scheme import AWQ_ORDER
from .numbers import look_up
from .operands import ROW_MULTIPLE, Operands
from .reference import finish

TILE_VALUES = 1 << 18  # 1 MB of float32, split between the threads
LANES = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def decode(operands: Operands, out: Tensor) -> None:
    """Write the matrix, before any rotation, into out [N, K]."""
    step = max(1, TILE_VALUES // operands.columns // ROW_MULTIPLE) * ROW_MULTIPLE
    scratch = torch.empty(min(step, operands.rows), operands.columns)
    pairs = _pair_table(operands.values) if operands.scheme.bits == 4 else None
    for start in range(0, operands.rows, step):
        tile = operands.slice(start, start + step)
        x = scratch[: tile.rows]
        _to_numbers(_unpack(tile), tile, pairs, x)
        _scale(x, tile)
        out[start : start + step].copy_(finish(x, tile))


def _unpack(tile: Operands) -> Tensor:
    """Return the codes [N, K] as uint8, or as int32 for AWQ."""
    scheme, data = tile.scheme, tile.codes
    if block := scheme.blocks(tile.columns):
        return _unpack_blocks(data.reshape(-1, block.nbytes), block).view(tile.rows, -1)
    if scheme.packing == "awq":
        shifts = 4 * torch.tensor(AWQ_ORDER, dtype=torch.int32)[:, None]
        return (data.view(torch.int32)[:, None] >> shifts).bitwise_and_(15).flatten(0, 1)
    if scheme.packing == "words":
        words, shifts = data.view(torch.int32), torch.arange(32 // scheme.bits) * scheme.bits
        codes = torch.stack([(words >> shift).byte() for shift in shifts.tolist()], dim=2)
        codes = codes.flatten(1).bitwise_and_((1 << scheme.bits) - 1)
    elif scheme.packing == "high_first":
        wide = data.short()
        codes = (wide >> 4).bitwise_or_(wide << 8).bitwise_and_(0x0F0F).view(torch.uint8)
    else:
        codes = _spread(data, scheme.bits)
    return codes[:, : tile.columns]


def _spread(data: Tensor, bits: int) -> Tensor:
    """Give each number in rows of bit strings a byte of its own."""
    if bits == 8:
        return data
    if 8 % bits:  # eight numbers in `bits` bytes, read as overlapping 64-bit words
        count, padded = 8, F.pad(data, (0, -data.shape[1] % bits + 8)).numpy()
        shape, strides = (len(data), -(-data.shape[1] // bits)), (padded.strides[0], bits)
        lanes = torch.from_numpy(np.ndarray(shape, np.int64, padded, strides=strides).copy())
    else:
        count = 8 // bits
        lanes = data.to(LANES[count])
    half = count // 2
    while half:  # move the upper half of each run of numbers to the middle of its bytes
        low = sum((1 << half * bits) - 1 << 8 * at for at in range(0, count, 2 * half))
        moved = (lanes & low << half * bits).bitwise_left_shift_(half * (8 - bits))
        lanes.bitwise_and_(low).bitwise_or_(moved)
        half //= 2
    return lanes.view(torch.uint8)


def _unpack_blocks(blocks: Tensor, block: BlockType) -> Tensor:
    low, *high = (_unpack_field(blocks, field, block.values) for field in block.fields)
    return low.add_(high[0], alpha=1 << block.fields[0].bits) if high else low


def _unpack_field(blocks: Tensor, field: Field, count: int) -> Tensor:
    """Return uint8 [blocks, count]. NumPy moves a run of bytes as one element."""
    nbytes = count * field.bits // 8
    own = blocks.numpy()[:, field.offset : field.offset + nbytes].view(f"V{nbytes}")
    data = torch.from_numpy(own.copy().view(np.uint8))
    if field.run == 1 or field.bits == 8:
        return _spread(data, field.bits)
    run, mask = f"V{field.run}", 0x01010101 * ((1 << field.bits) - 1)
    codes = np.empty((data.numel() // field.run, 8 // field.bits), run)
    for index in range(codes.shape[1]):
        plane = (data.view(torch.int32) >> index * field.bits).bitwise_and_(mask)
        codes[:, index] = plane.numpy().reshape(-1).view(run)
    return torch.from_numpy(codes.view(np.uint8)).view(-1, count)


def _pair_table(values: Tensor) -> Tensor:
    """Map two 4-bit codes, a byte each, to their two float32 values as one int64."""
    both = torch.arange(0x0F10)
    return torch.stack([values[both & 15], values[both >> 8]], dim=1).view(torch.int64).T


def _to_numbers(codes: Tensor, tile: Operands, pairs: Tensor | None, x: Tensor) -> None:
    number, bits, bias = tile.scheme.number, tile.scheme.bits, tile.scheme.bias
    if number == "unsigned":
        x.copy_((codes - bias).view(torch.int8) if bias else codes)
    elif number == "signed":
        sign = 1 << bits - 1
        x.copy_((codes if bits == 8 else (codes ^ sign).sub_(sign)).view(torch.int8))
    elif number == "e5m2":  # the top byte of a float16
        x.copy_(codes.short().bitwise_left_shift_(8).view(torch.float16))
    elif number == "e4m3" and (codes & 0x7F).max() < 0x7F:  # a float16 of 1/256 the value, or NaN
        wide = codes.view(torch.int8).short().bitwise_left_shift_(7).bitwise_and_(~0x4000)
        x.copy_(wide.view(torch.float16)).mul_(256)
    elif pairs is not None and tile.columns % 2 == 0:
        indices = codes.contiguous().view(torch.int16).long()
        torch.gather(pairs.expand(len(x), -1), 1, indices, out=x.view(torch.int64))
    else:
        x.copy_(look_up(tile.values, codes))


def _scale(x: Tensor, tile: Operands) -> None:
    steps = (Tensor.sub_, tile.zeros), (Tensor.mul_, tile.scales), (Tensor.add_, tile.offsets)
    whole, size = tile.columns // tile.group_size, tile.group_size
    grouped, short_group = x[:, : whole * size].unflatten(1, (whole, size)), x[:, whole * size :]
    for apply, per_group in steps:
        if per_group is None:
            continue
        if tile.group_index is not None:
            apply(x, per_group.gather(1, tile.group_index.expand_as(x)))
            continue
        apply(grouped, per_group[:, :whole, None])
        if short_group.numel():
            apply(short_group, per_group[:, whole:])
