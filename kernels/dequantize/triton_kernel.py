"""Decoding on NVIDIA GPUs: one kernel for every scheme.

A packing reaches the kernel as the bit at which each column's code starts, and a number type as a
table. So it loads only bytes and float32, and compiles for cards that have no FP8.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .operands import Operands
from .reference import bit_positions
from .rotation import rotate

TILE_VALUES = 4_096
MAX_TILE_COLUMNS = 256
# A fused multiply-add rounds once where the reference rounds twice.
OPTIONS = {"enable_fp_fusion": False, "num_warps": 8}


def decode(operands: Operands, out: Tensor) -> None:
    """Write the matrix into out [N, K]."""
    rotation, target = operands.scheme.rotation, out
    if rotation or not out.is_contiguous():
        target = out.new_empty(out.shape, dtype=torch.float32 if rotation else out.dtype)
    arguments, constants = kernel_arguments(operands, target)
    tiles = triton.cdiv(operands.rows, constants["TILE_ROWS"])
    tiles *= triton.cdiv(operands.columns, constants["TILE_COLUMNS"])
    with torch.cuda.device_of(out):
        decode_kernel[(tiles,)](**arguments, **constants, **OPTIONS)
    if target is not out:
        out.copy_(rotate(target, rotation) if rotation else target)


def kernel_arguments(operands: Operands, out: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the kernel's run-time arguments, and those that it is compiled for."""
    scheme, (scales, zeros, offsets) = operands.scheme, operands.group_numbers()
    (low_starts, low_bits), *high = bit_positions(scheme, operands.columns, out.device)
    high_starts, high_bits = high[0] if high else (low_starts, 0)
    tile_columns = min(triton.next_power_of_2(operands.columns), MAX_TILE_COLUMNS)
    optional = {"zeros": zeros, "offsets": offsets, "row_scales": operands.row_scales}
    arguments = {
        "out": out.view(torch.int16) if out.dtype == torch.bfloat16 else out,
        "codes": operands.codes.contiguous(),
        "values": operands.values,
        "low_starts": low_starts.int(),
        "high_starts": high_starts.int(),
        "groups": operands.column_groups().int(),
        "scales": scales,
        **{name: scales if part is None else part.contiguous() for name, part in optional.items()},
        "multiplier": scheme.multiplier,
        "rows": operands.rows,
        "columns": operands.columns,
        "row_bytes": operands.codes.shape[1],
        "group_count": scales.shape[1],
    }
    constants = {
        "LOW_BITS": low_bits,
        "HIGH_BITS": high_bits,
        "AWQ": scheme.packing == "awq",
        **{f"HAS_{name.upper()}": part is not None for name, part in optional.items()},
        "BFLOAT16": out.dtype == torch.bfloat16,
        "TILE_ROWS": TILE_VALUES // tile_columns,
        "TILE_COLUMNS": tile_columns,
    }
    return arguments, constants


@triton.jit
def read_bits(row: tl.tensor, start: tl.tensor, inside: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    window = tl.load(row + (start >> 3), inside, 0).to(tl.int32)
    if 8 % BITS != 0:
        spills = inside & ((start & 7) + BITS > 8)
        window |= tl.load(row + (start >> 3) + 1, spills, 0).to(tl.int32) << 8
    return (window >> (start & 7)) & ((1 << BITS) - 1)


@triton.jit
def decode_kernel(
    out: tl.tensor,
    codes: tl.tensor,
    values: tl.tensor,
    low_starts: tl.tensor,
    high_starts: tl.tensor,
    groups: tl.tensor,
    scales: tl.tensor,
    zeros: tl.tensor,
    offsets: tl.tensor,
    row_scales: tl.tensor,
    multiplier: tl.float32,
    rows: tl.int32,
    columns: tl.int32,
    row_bytes: tl.int32,
    group_count: tl.int32,
    LOW_BITS: tl.constexpr,
    HIGH_BITS: tl.constexpr,
    AWQ: tl.constexpr,
    HAS_ZEROS: tl.constexpr,
    HAS_OFFSETS: tl.constexpr,
    HAS_ROW_SCALES: tl.constexpr,
    BFLOAT16: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    across = tl.cdiv(columns, TILE_COLUMNS)
    tile = tl.program_id(0)
    n = (tile // across).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    k = (tile % across) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :]
    in_row = k < columns
    inside = (n < rows) & in_row

    start = tl.load(low_starts + k, in_row, 0)
    if AWQ:
        nibble = ((n & 7) >> 1) + 4 * (n & 1)
        code = read_bits(codes + (n >> 3) * row_bytes, start + 4 * nibble.to(tl.int32), inside, 4)
    else:
        code = read_bits(codes + n * row_bytes, start, inside, LOW_BITS)
    if HIGH_BITS > 0:
        start = tl.load(high_starts + k, in_row, 0)
        code |= read_bits(codes + n * row_bytes, start, inside, HIGH_BITS) << LOW_BITS

    group = n * group_count + tl.load(groups + k, in_row, 0)
    x = tl.load(values + code)
    if HAS_ZEROS:
        x -= tl.load(zeros + group, inside, 0.0)
    x *= tl.load(scales + group, inside, 0.0)
    if HAS_OFFSETS:
        x += tl.load(offsets + group, inside, 0.0)
    if HAS_ROW_SCALES:
        x = tl.where(x > 127.0, 127.0, tl.where(x < -127.0, -127.0, x))  # keeps NaN
        x = (x + 12582912.0) - 12582912.0  # 1.5 × 2²³ pushes out the fraction, ties to even
        x *= tl.load(row_scales + n, n < rows, 0.0)
    x *= multiplier

    if BFLOAT16:  # rounded by hand, because Triton's interpreter truncates
        bits = x.to(tl.int32, bitcast=True)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        tl.store(out + n * columns + k, tl.where(x == x, rounded, 0x7FC0).to(tl.int16), inside)
    else:
        tl.store(out + n * columns + k, x.to(out.dtype.element_ty), inside)
