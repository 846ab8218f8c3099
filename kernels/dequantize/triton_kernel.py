"""Decoding on NVIDIA GPUs: one launch, which reads the codes and scales as they are stored.

One kernel takes GGUF's blocks, and another everything else. A number type reaches them as a table,
so they compile for cards that have no FP8. Only a rotation needs more launches.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...core.ggml import GGUF_TYPES
from ...core.scheme import Scheme
from .blocks import layout, numbers_of, tables, widths
from .operands import Operands
from .rotation import rotate

TILE_VALUES = 4_096
MAX_TILE_COLUMNS = 256
ROTATED_PIECE_VALUES = 1 << 23  # each takes two float32 temporaries
# A fused multiply-add rounds once where the reference rounds twice.
OPTIONS = {"enable_fp_fusion": False, "num_warps": 8}
OPTIONAL = ("scale_table", "nested_scales", "zeros", "offsets", "row_scales", "group_index")

# The kernel, its number of tiles, its run-time arguments, and those that it is compiled for.
Launch = tuple[Any, int, dict[str, Any], dict[str, Any]]


def decode(operands: Operands, out: Tensor) -> None:
    """Write the matrix into out [N, K]."""
    if not operands.scheme.rotation:
        _run(operands, out)
        return
    for piece, target in operands.pieces(out, ROTATED_PIECE_VALUES):
        x = target.new_empty(target.shape, dtype=torch.float32)
        _run(piece, x)
        target.copy_(rotate(x, operands.scheme.rotation))


def _run(operands: Operands, out: Tensor) -> None:
    kernel, tiles, arguments, constants = launch_for(operands, out)
    with torch.cuda.device_of(out):
        kernel[(tiles,)](**arguments, **constants, **OPTIONS)


def launch_for(operands: Operands, out: Tensor) -> Launch:
    bits = out.view(torch.int16) if out.dtype == torch.bfloat16 else out
    if name := operands.scheme.block_type:
        count, constants = out.numel() // GGUF_TYPES[name].values, _block_constants(name)
        starts, own = layout(name, out.device), tables(name, out.device)
        arguments = {"out": bits, "codes": operands.codes, "starts": starts, "count": count}
        tiles = -(-count // constants["TILE_BLOCKS"])
        present = {key: x if x.numel() else own.values for key, x in own._asdict().items()}
        return blocks_kernel, tiles, arguments | present, constants

    scheme, rows, columns = operands.scheme, operands.rows, operands.columns
    assert operands.scales is not None
    optional = {name: getattr(operands, name) for name in OPTIONAL}
    tile_columns = min(1 << (columns - 1).bit_length(), MAX_TILE_COLUMNS)
    tile_rows, is_transposed = TILE_VALUES // tile_columns, out.stride(1) != 1
    arguments = {
        "out": bits,
        "codes": operands.codes,
        "values": operands.values,
        "scales": operands.scales,
        **{name: operands.scales if part is None else part for name, part in optional.items()},
        "nested_offset": scheme.nested_offset,
        "multiplier": scheme.multiplier,
        "rows": rows,
        "columns": columns,
        "out_stride": out.stride(int(is_transposed)),
        "row_bytes": operands.codes.shape[1],
        "group_size": operands.group_size,
        "group_count": operands.scales.shape[1],
        "first_row": operands.first_row,
        "scale_rows": operands.scale_rows,
        "nested_group": scheme.nested_group,
    }
    constants = {
        "PACKING": scheme.packing,
        "BITS": scheme.bits,
        **{f"HAS_{name.upper()}": part is not None for name, part in optional.items()},
        "SHARES_SCALES": operands.scale_rows > 1,
        "TRANSPOSED": is_transposed,
        "TILE_ROWS": tile_rows,
        "TILE_COLUMNS": tile_columns,
    }
    return rows_kernel, -(-rows // tile_rows) * -(-columns // tile_columns), arguments, constants


@cache
def _block_constants(name: str) -> dict[str, Any]:
    block = GGUF_TYPES[name]
    return {
        **{key.upper(): widths(fields) for key, (fields, _) in numbers_of(block).items()},
        "NBYTES": block.nbytes,
        "GROUPS": block.values // block.group,
        "GROUP": block.group,
        "STEP": block.step,
        "BIAS": block.bias,
        "IS_INTEGER": Scheme.of_blocks(name).number == "unsigned",
        "HAS_DIGITS": bool(block.digits),
        "TILE_BLOCKS": TILE_VALUES // block.values,
    }


@triton.jit
def read_bits(row: tl.tensor, start: tl.tensor, inside: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    window = tl.load(row + (start >> 3), inside, 0).to(tl.int32)
    if 8 % BITS != 0:
        spills = inside & ((start & 7) + BITS > 8)
        window |= tl.load(row + (start >> 3) + 1, spills, 0).to(tl.int32) << 8
    return (window >> (start & 7)) & ((1 << BITS) - 1)


@triton.jit
def store(out: tl.tensor, x: tl.tensor, inside: tl.tensor) -> None:
    if out.dtype.element_ty == tl.int16:  # bfloat16 by hand, because the interpreter truncates
        bits = x.to(tl.int32, bitcast=True)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        tl.store(out, tl.where(x == x, rounded, 0x7FC0).to(tl.int16), inside)
    else:
        tl.store(out, x.to(out.dtype.element_ty), inside)


@triton.jit
def read_number(
    block: tl.tensor, starts: tl.tensor, inside: tl.tensor, WIDTHS: tl.constexpr
) -> tl.tensor:
    """Join a number's fields. `starts` points into the first of its rows of `blocks.layout`."""
    number = read_bits(block, tl.load(starts), inside, WIDTHS & 15)
    if WIDTHS > 15:
        number |= read_number(block, starts + 256, inside, WIDTHS >> 4) << (WIDTHS & 15)
    return number


@triton.jit
def read_factor(
    block: tl.tensor,
    starts: tl.tensor,
    group: tl.tensor,
    table: tl.tensor,
    inside: tl.tensor,
    HALF: tl.constexpr,
    CODE: tl.constexpr,
) -> tl.tensor:
    """Read the groups' scales or offsets. The rows for their codes follow those for the half."""
    x = 1.0
    if HALF > 0:
        half = read_number(block, starts, inside, HALF).to(tl.int16)
        x = half.to(tl.float16, bitcast=True).to(tl.float32)
    if CODE > 0:
        x = x * tl.load(table + read_number(block, starts + 1024 + group, inside, CODE))
    return x


@triton.jit
def blocks_kernel(
    out: tl.tensor,
    codes: tl.tensor,
    starts: tl.tensor,
    count: tl.int32,
    values: tl.tensor,
    signs: tl.tensor,
    scales: tl.tensor,
    offsets: tl.tensor,
    CODE: tl.constexpr,
    SIGNS: tl.constexpr,
    SCALE_HALF: tl.constexpr,
    SCALE_CODE: tl.constexpr,
    OFFSET_HALF: tl.constexpr,
    OFFSET_CODE: tl.constexpr,
    NBYTES: tl.constexpr,
    GROUPS: tl.constexpr,
    GROUP: tl.constexpr,
    STEP: tl.constexpr,
    BIAS: tl.constexpr,
    IS_INTEGER: tl.constexpr,
    HAS_DIGITS: tl.constexpr,
    TILE_BLOCKS: tl.constexpr,
) -> None:
    """A tile is [blocks, groups, values]. Each sort of number has 1,024 entries of `starts`."""
    index = tl.program_id(0).to(tl.int64) * TILE_BLOCKS + tl.arange(0, TILE_BLOCKS)[:, None, None]
    group = tl.arange(0, GROUPS)[None, :, None]
    value = group * GROUP + tl.arange(0, GROUP)[None, None, :]
    block, inside = codes + index * NBYTES, index < count

    code = read_number(block, starts + value // STEP, inside, CODE)
    if HAS_DIGITS:
        code += tl.load(starts + 6 * 1024 + value)
    if IS_INTEGER:  # noqa: SIM108
        x = (code - BIAS).to(tl.float32)
    else:
        x = tl.load(values + code * STEP + value % STEP)
    if SIGNS > 0:
        code = read_number(block, starts + 1024 + value // 8, inside, SIGNS)
        x *= tl.load(signs + code * 8 + value % 8)
    x *= read_factor(block, starts + 2 * 1024, group, scales, inside, SCALE_HALF, SCALE_CODE)
    if OFFSET_HALF > 0:
        x += read_factor(block, starts + 4 * 1024, group, offsets, inside, OFFSET_HALF, OFFSET_CODE)
    store(out + index * (GROUPS * GROUP) + value, x, inside)


@triton.jit
def rows_kernel(
    out: tl.tensor,
    codes: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    scale_table: tl.tensor,
    nested_scales: tl.tensor,
    zeros: tl.tensor,
    offsets: tl.tensor,
    row_scales: tl.tensor,
    group_index: tl.tensor,
    nested_offset: tl.float32,
    multiplier: tl.float32,
    rows: tl.int32,
    columns: tl.int32,
    out_stride: tl.int32,
    row_bytes: tl.int32,
    group_size: tl.int32,
    group_count: tl.int32,
    first_row: tl.int32,
    scale_rows: tl.int32,
    nested_group: tl.int32,
    PACKING: tl.constexpr,
    BITS: tl.constexpr,
    HAS_SCALE_TABLE: tl.constexpr,
    HAS_NESTED_SCALES: tl.constexpr,
    HAS_ZEROS: tl.constexpr,
    HAS_OFFSETS: tl.constexpr,
    HAS_ROW_SCALES: tl.constexpr,
    HAS_GROUP_INDEX: tl.constexpr,
    SHARES_SCALES: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    across = tl.cdiv(columns, TILE_COLUMNS)
    tile = tl.program_id(0)
    row = (tile // across) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    k = (tile % across) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :]
    n, inside = row.to(tl.int64), (row < rows) & (k < columns)

    data = codes + n * row_bytes
    if PACKING == "awq":
        nibble = ((row & 7) >> 1) + 4 * (row & 1)
        code = read_bits(codes + (n >> 3) * row_bytes, 32 * k + 4 * nibble, inside, 4)
    elif PACKING == "planes":
        code = read_bits(data, 4 * k, inside, 4)
        code |= read_bits(data, 4 * columns + (BITS - 4) * k, inside, BITS - 4) << 4
    elif PACKING == "words":
        code = read_bits(data, k // (32 // BITS) * 32 + k % (32 // BITS) * BITS, inside, BITS)
    elif PACKING == "high_first":
        code = read_bits(data, (k ^ 1) * BITS, inside, BITS)
    else:
        code = read_bits(data, k * BITS, inside, BITS)

    group = tl.load(group_index + k, k < columns, 0) if HAS_GROUP_INDEX else k // group_size
    scale_row = ((first_row + row) // scale_rows).to(tl.int64) if SHARES_SCALES else n
    scale = tl.load(scales + scale_row * group_count + group, inside, 0)
    scale = tl.load(scale_table + scale.to(tl.int32)) if HAS_SCALE_TABLE else scale.to(tl.float32)
    if HAS_NESTED_SCALES:
        nested = tl.load(nested_scales + (first_row + row) // nested_group, row < rows, 0.0)
        scale = scale * nested + nested_offset

    x = tl.load(values + code)
    if HAS_ZEROS:
        x -= tl.load(zeros + n * group_count + group, inside, 0).to(tl.float32)
    x *= scale
    if HAS_OFFSETS:
        x += tl.load(offsets + n * group_count + group, inside, 0).to(tl.float32)
    if HAS_ROW_SCALES:
        x = tl.where(x > 127.0, 127.0, tl.where(x < -127.0, -127.0, x))  # keeps NaN
        x = (x + 12582912.0) - 12582912.0  # 1.5 × 2²³ pushes out the fraction, ties to even
        x *= tl.load(row_scales + n, row < rows, 0.0)
    x *= multiplier
    store(out + (k.to(tl.int64) * out_stride + n if TRANSPOSED else n * out_stride + k), x, inside)
