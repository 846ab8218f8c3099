"""Decoding on the CPU, a few rows at a time, so that every pass but the last stays in cache.

Each step is a whole-tile operation that torch has vectorised. What it has not (a gather along
a row, a strided write of single bytes, its cast from E4M3) is done with shifts and masks.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.ggml import BlockType, Field
from ...core.scheme import AWQ_ORDER
from .numbers import look_up
from .operands import ROW_MULTIPLE, Operands
from .reference import finish

TILE_VALUES = 1 << 18  # 1 MB of float32 for each thread
LANES = {2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}  # by bytes
# Where the 4-bit codes of a 16-bit word start: as they are stored, and with a byte each.
PACKED_NIBBLES = {"stream": (0, 4, 8, 12), "columns": (0, 4, 8, 12), "high_first": (4, 0, 12, 8)}
UNPACKED_NIBBLES = (0, 8)


def decode(operands: Operands, out: Tensor) -> None:
    """Write the matrix, before any rotation, into out [N, K]."""
    tile_rows = TILE_VALUES * torch.get_num_threads() // operands.columns
    step = max(1, tile_rows // ROW_MULTIPLE) * ROW_MULTIPLE
    scratch = torch.empty(min(step, operands.rows), operands.columns)
    for start in range(0, operands.rows, step):
        tile = operands.slice(start, start + step)
        x = scratch[: tile.rows]
        _to_numbers(tile, x)
        _scale(x, tile)
        _store(finish(x, tile), out[start : start + step])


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


def _to_numbers(tile: Operands, x: Tensor) -> None:
    """Write what the codes stand for into float32 x [N, K]."""
    number, bits, bias = tile.scheme.number, tile.scheme.bits, tile.scheme.bias
    if number in ("e2m1", "table") and bits == 4 and tile.columns % 4 == 0:
        _look_up_nibbles(tile, x)
        return
    codes = _unpack(tile)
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
    else:
        x.copy_(look_up(tile.values, codes))


def _look_up_nibbles(tile: Operands, x: Tensor) -> None:
    """Look up 16 bits at a time, because a gather costs per element and not per byte."""
    starts = PACKED_NIBBLES.get(tile.scheme.packing)
    data = tile.codes[:, : tile.columns // 2] if starts else _unpack(tile).byte()
    table = _word_table(tuple(tile.values.view(torch.int32).tolist()), starts or UNPACKED_NIBBLES)
    words = data.contiguous().view(torch.uint16).long()
    torch.gather(table.expand(len(x), -1), 1, words, out=x.view(table.dtype))


@lru_cache(maxsize=4)
def _word_table(value_bits: tuple[int, ...], starts: tuple[int, ...]) -> Tensor:
    """Map each 16-bit word to the float32 values of its codes, together as one wide element."""
    codes = torch.arange(1 << 16)[:, None] >> torch.tensor(starts) & 15
    values = torch.tensor(value_bits, dtype=torch.int32)[codes]
    return values.view(LANES[4 * len(starts)]).T


def _scale(x: Tensor, tile: Operands) -> None:
    steps = (Tensor.sub_, tile.zeros), (Tensor.mul_, tile.scales), (Tensor.add_, tile.offsets)
    whole, size = tile.columns // tile.group_size, tile.group_size
    grouped, short_group = x[:, : whole * size].unflatten(1, (whole, size)), x[:, whole * size :]
    for apply, per_group in steps:
        if per_group is None:
            continue
        if tile.group_index is not None:
            apply(x, per_group.index_select(1, tile.group_index))
            continue
        apply(grouped, per_group[:, :whole, None])
        if short_group.numel():
            apply(short_group, per_group[:, whole:])


def _store(x: Tensor, out: Tensor) -> None:
    if out.stride(1) == 1:
        out.copy_(x)
    else:  # torch transposes in blocks only into a contiguous tensor
        out.T.copy_(x.to(out.dtype).T.contiguous())
