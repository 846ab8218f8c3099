"""Bring a weight's parts, as its writer laid them out, into the one form that kernels take."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.ggml import GGUF_TYPES
from ...core.scheme import WHOLE, Scheme
from ...core.tensor_info import Shape
from ..buffers import empty
from ..devices import CPU
from .blocks import tables
from .numbers import code_values
from .operands import Operands
from .reference import unpack

Parts = Mapping[str, Tensor]
BLOCKS_PER_ROW = 16
LONG_ROW = 4_096
STRIP_WORDS = 16
STRIPS_BYTES = 1 << 19  # few enough to stay in cache
LOADABLE = (torch.bfloat16, torch.float16, torch.int8, torch.uint8)
FP8_NUMBERS = {torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2"}
_PER_MATRIX = ("codes", "scales", "zeros", "offsets", "row_scales", "factor", "divisor")


def matrices(scheme: Scheme, shape: Shape, parts: Parts) -> Iterator[Operands]:
    """Yield the matrices of a weight of `shape`, whose parts have been checked against it.

    Their values in turn are the weight's. Only "flat" groups can leave a few more at the end.
    """
    if scheme.packing == "ggml":
        yield _from_blocks(scheme, parts["codes"])
    elif scheme.scale_layout == "flat":
        yield _from_flat(scheme, math.prod(shape), parts)
    elif _is_one_run(scheme, parts):  # any length makes a row, and a convolution's own are short
        count = math.prod(shape)
        columns = max([*shape[-1:], math.gcd(count, LONG_ROW)])
        yield _matrix(scheme, count // columns, columns, parts)
    else:
        *stack, rows, columns = shape
        if scheme.transposed:
            rows, columns = columns, rows
        for index in range(math.prod(stack)):
            own = {role: _of_matrix(role, part, stack, index) for role, part in parts.items()}
            yield _matrix(scheme, rows, columns, own)


def _is_one_run(scheme: Scheme, parts: Parts) -> bool:
    """Tell whether the codes are a byte each, in the weight's order, with one scale or none."""
    is_in_order = scheme.number in ("e4m3", "e5m2", "signed") and not scheme.transposed
    is_one_group = scheme.group == (WHOLE, WHOLE) and not scheme.rotation
    others = (part for role, part in parts.items() if role != "codes")
    return scheme.bits == 8 and is_in_order and is_one_group and all(p.numel() == 1 for p in others)


def _of_matrix(role: str, part: Tensor, stack: list[int], index: int) -> Tensor:
    is_stacked = stack and role in _PER_MATRIX and part.numel() > 1
    return part.flatten(0, len(stack) - 1)[index] if is_stacked else part


def _matrix(scheme: Scheme, rows: int, columns: int, parts: Parts) -> Operands:
    group_rows, group_size = scheme.group[0] or rows, min(scheme.group[1] or columns, columns)
    grid = -(-rows // group_rows), -(-columns // group_size)

    def per_group(part: Tensor) -> Tensor:
        if scheme.scale_layout == "swizzled":
            part = _unswizzle(part, *grid)
        elif scheme.scale_layout == "columns":
            part = part.T
        return part.reshape(grid[0], -1)[:, : grid[1]].contiguous()

    def per_row(part: Tensor) -> Tensor:
        """Lay out one number per group as [N, G]."""
        part = per_group(_loadable(part))
        return part if group_rows == 1 else part.repeat_interleave(group_rows, 0)[:rows]

    scales, scale_table = per_group(parts.get("scales", torch.ones(1))), None
    if scheme.scale_type != "float":
        scales, scale_table = (
            _bytes(scales),
            _with_factors(code_values(scheme.scale_type).clone(), parts),
        )
    elif scales.dtype in FP8_NUMBERS:
        scale_table = _with_factors(code_values(FP8_NUMBERS[scales.dtype]).clone(), parts)
        scales = _bytes(scales)
    else:
        scales = _with_factors(_loadable(scales), parts)

    zeros = parts.get("zeros")
    if zeros is not None and scheme.zero_layout != "plain":
        zeros = _unpack_zeros(zeros, scheme, rows, grid[1]) - scheme.bias
        zeros = zeros.to(torch.int8 if scheme.bits < 8 else torch.int16).contiguous()
    elif zeros is not None:
        zeros = per_row(zeros)
    is_down_columns = scheme.packing in ("columns", "awq")
    return Operands(
        scheme,
        rows,
        columns,
        _bytes(_transposed(parts["codes"]))
        if is_down_columns
        else _bytes(parts["codes"]).view(rows, -1),
        group_size,
        _table(parts),
        scales,
        scale_table,
        zeros=zeros,
        offsets=per_row(parts["offsets"]) if "offsets" in parts else None,
        row_scales=_column(parts["row_scales"]) if "row_scales" in parts else None,
        column_scales=parts["column_scales"].float() if "column_scales" in parts else None,
        group_index=_group_index(parts, group_size, grid[1]),
        scale_rows=min(group_rows, rows),
    )


def _loadable(part: Tensor) -> Tensor:
    """Keep a dtype that kernels can load on any device. Others become float32."""
    return part if part.dtype in LOADABLE else part.float()


def _column(part: Tensor) -> Tensor:
    return part.float().contiguous().view(-1, 1)


def _with_factors(scales: Tensor, parts: Parts) -> Tensor:
    if "factor" in parts:
        scales = scales.float() * parts["factor"].float().reshape(())
    if "divisor" in parts:
        scales = scales.float() / parts["divisor"].float().reshape(())
    return scales


def _from_blocks(scheme: Scheme, codes: Tensor) -> Operands:
    """Blocks stand on their own, so any number of them can make a row."""
    block = GGUF_TYPES[scheme.block_type]
    tables(block.name, CPU)  # a codebook that is missing is reported now, not at the first step
    blocks = codes.numel() // block.nbytes
    per_row = math.gcd(blocks, BLOCKS_PER_ROW)
    rows, columns = blocks // per_row, per_row * block.values
    return Operands(scheme, rows, columns, codes.contiguous().view(rows, -1), block.group)


def _from_flat(scheme: Scheme, count: int, parts: Parts) -> Operands:
    """Make each group a row, padding the last."""
    size, codes, scales = scheme.group[1], _bytes(parts["codes"]).flatten(), parts["scales"]
    rows = -(-count // size)
    if missing_bytes := rows * size * scheme.bits // 8 - len(codes):
        codes = F.pad(codes, (0, missing_bytes))
    scales = _loadable(scales).contiguous().view(rows, 1)
    matrix = Operands(scheme, rows, size, codes.view(rows, -1), size, _table(parts), scales)
    if not scheme.nested_group:
        return matrix
    scale_table, nested = parts["nested_table"].float(), _column(parts["nested_scales"])
    return replace(matrix, scale_table=scale_table.contiguous(), nested_scales=nested)


def _group_index(parts: Parts, group_size: int, groups: int) -> Tensor | None:
    """GPTQ stores an index even when the groups are plain runs, which are faster without one."""
    if "group_index" not in parts:
        return None
    index = parts["group_index"].long().flatten()
    if index.min() < 0 or index.max() >= groups:  # compiled kernels would read past the scales
        raise ValueError(f"A column's group is not one of the {groups} that have scales.")
    return None if torch.equal(index, torch.arange(len(index)) // group_size) else index.int()


def _table(parts: Parts) -> Tensor | None:
    return parts["table"].float().contiguous() if "table" in parts else None


def _bytes(tensor: Tensor) -> Tensor:
    """View a tensor's rows as bytes."""
    return tensor.contiguous().flatten().view(torch.uint8).view(*tensor.shape[:-1], -1)


def _transposed(words: Tensor) -> Tensor:
    """Go by strips a cache line wide, on all threads. torch's own transposition uses one."""
    rows, columns = words.shape
    width = math.gcd(columns, STRIP_WORDS)
    strips = words.reshape(rows, -1, width).transpose(0, 1)
    out = empty((columns // width, width, rows), words.dtype)
    step = max(1, STRIPS_BYTES // strips[0].nbytes)
    for source, target in zip(strips.split(step), out.split(step), strict=True):
        target.copy_(source.contiguous().transpose(1, 2))
    return out.view(columns, rows)


def _unswizzle(scales: Tensor, rows: int, groups: int) -> Tensor:
    """Each tile of 128 rows and 4 groups is stored as [32, 4, 4]: row % 32, row // 32, group."""
    tiles = scales.reshape(-(-rows // 128), -(-groups // 4), 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).flatten(0, 2).flatten(1)[:rows]


def _unpack_zeros(packed: Tensor, scheme: Scheme, rows: int, groups: int) -> Tensor:
    """Return int32 [N, G]."""
    if scheme.zero_layout == "awq":
        return unpack(_bytes(packed.T), scheme, groups)
    if scheme.zero_layout == "rows":
        return unpack(_bytes(packed), scheme, groups)
    if scheme.zero_layout == "down":
        return unpack(_bytes(packed.T), scheme, rows).T
    stream, top = replace(scheme, packing="stream"), (1 << scheme.bits) - 1
    if scheme.zero_layout == "across":
        return unpack(_bytes(packed), stream, rows).T
    if 32 % scheme.bits:
        return (unpack(_bytes(packed), stream, rows).T + 1) & top
    # The writer subtracted its ones from the whole word, so a zero of 0 borrowed from the next.
    ones = ((1 << 8 * packed.itemsize) - 1) // top
    return unpack(_bytes(packed + ones), stream, rows).T
