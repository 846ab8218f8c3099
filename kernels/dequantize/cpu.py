"""Decoding on the CPU, a few rows at a time, so that every pass but the last stays in cache."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from .cpu_unpack import unpack
from .numbers import look_up
from .operands import ROW_MULTIPLE, Operands
from .passes import CACHE_LINE_BYTES, Passes, Tiles, constant
from .reference import finish
from .rotation import rotate

TILE_VALUES = 1 << 18  # 1 MB of float32 for each thread
# Small floats by their mantissa's bits. Moved into a float16, each is its value over this factor.
SMALL_FLOATS = {"e2m1": (1, 2.0**14), "e4m3": (3, 2.0**8), "e5m2": (2, 1.0)}
LARGEST_FOLDED_SCALE = 2.0**112  # so that it stays finite times a factor
# Where the 4-bit codes of a 16-bit word start: as they are stored, and with a byte each.
PACKED_NIBBLES = {"stream": (0, 4, 8, 12), "columns": (0, 4, 8, 12), "high_first": (4, 0, 12, 8)}
UNPACKED_NIBBLES = (0, 8)
WIDE_ELEMENTS = {2: torch.int64, 4: torch.complex128}  # by the float32 values in one


@torch.inference_mode()  # views and in-place operations skip autograd's bookkeeping
def decode(operands: Operands, out: Tensor) -> None:
    """Write the matrix into out [N, K]."""
    tile_rows = TILE_VALUES * torch.get_num_threads() // operands.columns
    step = max(1, tile_rows // ROW_MULTIPLE) * ROW_MULTIPLE
    count, rest = divmod(operands.rows, step)
    if count:
        _decode_tiles(Passes(count), operands.slice(0, count * step), out[: count * step])
    if rest:
        _decode_tiles(Passes(1), operands.slice(count * step, operands.rows), out[count * step :])


def _decode_tiles(passes: Passes, matrix: Operands, out: Tensor) -> None:
    x, factor = _numbers(passes, matrix)
    all_scales, zeros, offsets = matrix.group_numbers()
    scales = passes.tiles(all_scales[..., None])
    if factor != 1 and zeros is None and _are_moderate(all_scales):
        folded = passes.scratch(scales[0].shape, x.dtype)
        passes.add(torch.mul, scales, constant(factor, x.dtype), out=folded)
        scales = Tiles([folded] * passes.tile_count)
    elif factor != 1:
        passes.update(Tensor.mul_, x, factor)
    if zeros is not None:
        _by_group(passes, Tensor.sub_, x, passes.tiles(zeros[..., None]), matrix)
    _by_group(passes, Tensor.mul_, x, scales, matrix)
    if offsets is not None:
        _by_group(passes, Tensor.add_, x, passes.tiles(offsets[..., None]), matrix)
    if matrix.row_scales is not None or matrix.scheme.multiplier != 1:
        starts = range(0, matrix.rows, len(x))
        passes.add(finish, x, Tiles(matrix.slice(start, start + len(x)) for start in starts))
    if matrix.scheme.rotation:
        passes.add(rotate, x, matrix.scheme.rotation, passes.scratch(x.shape, x.dtype))
    _store(passes, x, out)
    passes.run()


def _are_moderate(scales: Tensor) -> bool:
    return all(abs(end.item()) <= LARGEST_FOLDED_SCALE for end in scales.aminmax())


def _numbers(passes: Passes, matrix: Operands) -> tuple[Tensor, float]:
    """Return float32 [rows, K], and what to multiply it by to get what the codes stand for."""
    scheme = matrix.scheme
    is_bytes = scheme.bits == 8 and scheme.packing in ("stream", "columns")
    stored = matrix.codes[:, : matrix.columns]
    if scheme.number == "signed" and is_bytes:
        return passes.copy(passes.tiles(stored.view(torch.int8)), torch.float32), 1
    if scheme.number == "table" and scheme.bits == 4 and matrix.columns % 4 == 0:
        return _look_up_nibbles(passes, matrix), 1
    if scheme.number in ("signed", "unsigned"):
        return _integers(passes, unpack(passes, matrix), matrix), 1

    codes = passes.tiles(stored) if is_bytes else unpack(passes, matrix)
    if scheme.number == "table" or (scheme.number == "e4m3" and _has_nan(stored)):
        x = passes.scratch((matrix.rows // passes.tile_count, matrix.columns), torch.float32)
        passes.add(lambda tile: x.copy_(look_up(matrix.values, tile)), codes)
        return x, 1
    mantissa_bits, factor = SMALL_FLOATS[scheme.number]
    halves, shift = passes.copy(codes, torch.int16), 10 - mantissa_bits
    sign = 1 << shift + scheme.bits - 1
    carry = constant(0x8000 - sign, halves.dtype)  # adding this carries the sign to the top
    passes.add(torch.add, carry, halves, alpha=1 << shift, out=halves)
    passes.update(Tensor.bitwise_and_, halves, 0x8000 | sign - 1)
    return passes.copy(halves.view(torch.float16), torch.float32), factor


def _has_nan(e4m3: Tensor) -> bool:
    return bool(e4m3.amax() == 0xFF or e4m3.view(torch.int8).amax() == 0x7F)


def _integers(passes: Passes, codes: Tensor, matrix: Operands) -> Tensor:
    bits, bias = matrix.scheme.bits, matrix.scheme.bias
    is_signed = matrix.scheme.number == "signed"
    if is_signed and bits < 8:
        bias = 1 << bits - 1
        passes.update(Tensor.bitwise_xor_, codes, bias)
    if bias:
        passes.update(Tensor.sub_, codes, bias)
    if (bias or is_signed) and codes.dtype == torch.uint8:
        codes = codes.view(torch.int8)
    return passes.copy(codes, torch.float32)


def _look_up_nibbles(passes: Passes, matrix: Operands) -> Tensor:
    """Look up 16 bits at a time, because a gather costs per element and not per byte."""
    words: Tensor | Tiles
    if starts := PACKED_NIBBLES.get(matrix.scheme.packing):
        words = passes.tiles(matrix.codes[:, : matrix.columns // 2].contiguous().view(torch.uint16))
    else:
        words = unpack(passes, matrix).view(torch.uint16)
    table = _word_table(tuple(matrix.values.view(torch.int32).tolist()), starts or UNPACKED_NIBBLES)
    indices = passes.copy(words, torch.int64)
    x = passes.scratch((len(indices), matrix.columns), torch.float32)
    passes.add(torch.gather, table.expand(len(x), -1), 1, indices, out=x.view(table.dtype))
    return x


@lru_cache(maxsize=4)
def _word_table(value_bits: tuple[int, ...], starts: tuple[int, ...]) -> Tensor:
    """Map each 16-bit word to the float32 values of its codes, together as one wide element."""
    codes = torch.arange(1 << 16)[:, None] >> torch.tensor(starts) & 15
    values = torch.tensor(value_bits, dtype=torch.int32)[codes]
    return values.view(WIDE_ELEMENTS[len(starts)]).T


def _by_group(
    passes: Passes, apply: Callable[..., object], x: Tensor, numbers: Tiles, matrix: Operands
) -> None:
    """Apply to each value of a tile its group's number, from tiles [rows, G, 1]."""
    whole, rest = divmod(matrix.columns, matrix.group_size)
    if matrix.group_index is not None:
        by_column, groups = passes.scratch(x.shape, x.dtype), matrix.group_index.long().expand_as(x)
        passes.add(torch.gather, Tiles(tile[..., 0] for tile in numbers), 1, groups, out=by_column)
        passes.add(apply, x, by_column)
    elif rest:
        grouped = x[:, :-rest].unflatten(1, (whole, matrix.group_size))
        passes.add(apply, grouped, Tiles(tile[:, :whole] for tile in numbers))
        passes.add(apply, x[:, -rest:], Tiles(tile[:, whole] for tile in numbers))
    else:
        passes.add(apply, x.view(len(x), whole, -1), numbers)


def _store(passes: Passes, x: Tensor, out: Tensor) -> None:
    if out.stride(1) != 1:  # rows a power of two apart would evict each other when transposed
        padding = CACHE_LINE_BYTES // out.itemsize
        rounded = passes.scratch((len(x), x.shape[1] + padding), out.dtype)[:, :-padding]
        passes.add(Tensor.copy_, rounded, x)
        x = rounded
    passes.add(Tensor.copy_, Tiles(out.split(len(x))), x)
