"""GGUF's blocks as `core.ggml` describes them: in torch, and as tables for compiled kernels."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.errors import WeightsmithError
from ...core.ggml import GGUF_TYPES, SIGNS_PER_CODE, BlockType, Factor, Fields
from .numbers import code_values, look_up

MAX_FIELDS, MAX_VALUES = 4, 256
IQ1_SHIFT = 0.125


class Tables(NamedTuple):
    """What a type's codes stand for, in float32. A table that the type lacks is empty."""

    values: Tensor  # [codes, step]
    signs: Tensor  # [codes, 8]
    scales: Tensor
    offsets: Tensor


@cache
def tables(name: str, device: torch.device) -> Tables:
    block = GGUF_TYPES[name]
    if block.step > 1:
        values = _codebook(name)
    elif block.table:
        values = torch.tensor(block.table)
    else:
        values = code_values(block.number, sum(field.bits for field in block.fields), block.bias)
    signs = torch.empty(0)
    if block.signs:
        bits = torch.arange(1 << block.signs[0].bits)[:, None] >> torch.arange(SIGNS_PER_CODE) & 1
        if block.signs[0].bits < SIGNS_PER_CODE:
            bits[:, -1] = bits.sum(1) % 2
        signs = 1 - 2 * bits
    factors = (torch.tensor(f.table, dtype=torch.float32) for f in (block.scale, block.offset))
    every = values.reshape(-1, block.step), signs, *factors
    return Tables(*(table.to(device, torch.float32).contiguous() for table in every))


def _codebook(name: str) -> Tensor:
    try:
        decoder = getattr(import_module("gguf.quants"), name)
    except (ImportError, AttributeError) as error:
        raise WeightsmithError(
            f"GGUF's {name} needs a codebook from the gguf package, which is missing or too old.",
            "Install weightsmith[gguf], or run `pip install -U gguf` in ComfyUI's Python.",
        ) from error
    decoder.init_grid()
    grid = torch.tensor(decoder.grid).flatten(0, 2)
    return torch.cat([grid + IQ1_SHIFT, grid - IQ1_SHIFT]) if name.startswith("IQ1") else grid


def decode_shared_codes(blocks: Tensor, block: BlockType) -> Tensor:
    """Turn uint8 [B, bytes] into float32 [B, values], before the scales."""
    own = tables(block.name, blocks.device)
    codes = read_numbers(blocks, block.fields, block.values // block.step).int()
    if block.digits:
        codes += layout(block.name, blocks.device)[-1, :, None]
    values = own.values.index_select(0, _transposed(codes).view(-1)).view(len(blocks), -1)
    if block.signs:
        codes = read_numbers(blocks, block.signs, block.values // SIGNS_PER_CODE).int()
        values *= own.signs.index_select(0, _transposed(codes).view(-1)).view(values.shape)
    return values


def scales_and_offsets(blocks: Tensor, block: BlockType) -> tuple[Tensor, Tensor | None]:
    """Read float32 [B, groups] from uint8 [B, bytes]."""
    own, groups = tables(block.name, blocks.device), block.values // block.group

    def read(factor: Factor, table: Tensor) -> Tensor:
        if not factor.code:
            return _half(blocks, factor.half).float()
        numbers = look_up(table, read_numbers(blocks, factor.code, groups))  # [groups, B]
        if not factor.half:
            return _transposed(numbers)
        out = numbers.new_empty(len(blocks), groups)
        return torch.mul(numbers.T, _half(blocks, factor.half), out=out)

    offsets = read(block.offset, own.offsets) if block.offset.half else None
    return read(block.scale, own.scales), offsets


def block_factors(blocks: Tensor, block: BlockType) -> list[Tensor]:
    """Return the float16 numbers that each block's scales and offsets are multiples of."""
    return [_half(blocks, factor.half) for factor in (block.scale, block.offset) if factor.half]


def _half(blocks: Tensor, fields: Fields) -> Tensor:
    """Return float16 [B, 1]."""
    if fields[0].bits == 8:  # two bytes in a row
        return blocks.view(torch.float16)[:, fields[0].starts(1)[0] // 16, None]
    return read_numbers(blocks, fields, 1).short().view(torch.float16).T


def read_numbers(blocks: Tensor, fields: Fields, count: int) -> Tensor:
    """Read integers [count, B] from uint8 [B, bytes]. With the blocks last, every pass is long."""
    span, byte, next_byte, shift, mask = _plan(fields, count, blocks.device)
    data = _transposed(blocks[:, span])
    pieces = data.index_select(0, byte)
    if next_byte is not None:
        pieces = pieces.int().add_(data.index_select(0, next_byte), alpha=256)
    elif sum(field.bits for field in fields) > 8:
        pieces = pieces.int()
    number: Tensor
    number, *higher = pieces.bitwise_right_shift_(shift).bitwise_and_(mask).split(count)
    for index, piece in enumerate(higher, 1):
        number.add_(piece, alpha=1 << sum(field.bits for field in fields[:index]))
    return number


def _transposed(matrix: Tensor) -> Tensor:
    """The third axis avoids torch's path for matrices, which is slow on narrow ones."""
    return matrix.T[None].contiguous()[0]


@cache
def _plan(
    fields: Fields, count: int, device: torch.device
) -> tuple[slice, Tensor, Tensor | None, Tensor, Tensor]:
    """Give the bytes that hold the pieces, each piece's first and last, and its shift and mask."""
    starts = torch.tensor([start for field in fields for start in field.starts(count)])
    bits = torch.tensor([field.bits for field in fields]).repeat_interleave(count)
    first, last = starts // 8, (starts + bits - 1) // 8
    span = slice(int(first.min()), int(last.max()) + 1)
    next_byte = None if first.equal(last) else (last - span.start).to(device)
    shift, mask = (x.to(device, torch.uint8)[:, None] for x in (starts % 8, (1 << bits) - 1))
    return span, (first - span.start).to(device), next_byte, shift, mask


def numbers_of(block: BlockType) -> dict[str, tuple[Fields, int]]:
    """The sorts of number in a block, in the order of `layout`, and how many it has of each."""
    groups = block.values // block.group
    return {
        "code": (block.fields, block.values // block.step),
        "signs": (block.signs, block.values // SIGNS_PER_CODE),
        "scale_half": (block.scale.half, 1),
        "scale_code": (block.scale.code, groups),
        "offset_half": (block.offset.half, 1),
        "offset_code": (block.offset.code, groups),
    }


@cache
def layout(name: str, device: torch.device) -> Tensor:
    """Return int32 [25, 256]: the bit of a block at which each field of each number starts.

    Each of `numbers_of` has four rows. The last row is added to the codes, for types with digits.
    """
    block = GGUF_TYPES[name]
    sorts = numbers_of(block).values()
    rows = torch.zeros(len(sorts) * MAX_FIELDS + 1, MAX_VALUES, dtype=torch.int32, device="cpu")
    for index, (fields, count) in enumerate(sorts):
        for row, field in enumerate(fields, index * MAX_FIELDS):
            rows[row, :count] = torch.tensor(field.starts(count))
    rows[-1, : len(block.digits)] = 256 * torch.tensor(block.digits)
    return rows.to(device)


def widths(fields: Fields) -> int:
    """Put the fields' widths into one number, a hexadecimal digit each and the first lowest."""
    return sum(field.bits << 4 * index for index, field in enumerate(fields))
