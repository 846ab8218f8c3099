"""Decoding in a few large torch operations, for GPUs without Triton.

Integers stay one byte wide until the last operation, which multiplies in float32 and rounds into
the output. Nothing is read back from the device, and constants are sent to it once.
"""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from ...core.ggml import SHARED_CODE_TYPES, Field
from ...core.scheme import AWQ_ORDER
from . import reference
from .blocks import decode_shared_codes
from .numbers import look_up
from .operands import Operands
from .rotation import rotate

# A piece's temporaries stay under 128 MiB: 3 bytes a value for GGUF's integers, and 14 otherwise.
INTEGER_PIECE_VALUES, PIECE_VALUES = 1 << 25, 1 << 23
CPU_PIECE_VALUES = 1 << 19  # stays in cache
FLOAT8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


def decode(operands: Operands, out: Tensor) -> None:
    """Write the matrix into out [N, K]."""
    scheme = operands.scheme
    is_narrow = scheme.block_type and scheme.number != "table"
    size = INTEGER_PIECE_VALUES if is_narrow else PIECE_VALUES
    for piece, target in operands.pieces(out, CPU_PIECE_VALUES if out.is_cpu else size):
        if piece.row_scales is None and scheme.multiplier == 1 and not scheme.rotation:
            _scale(_numbers(piece), piece, target)
        else:
            x = target.new_empty(target.shape, dtype=torch.float32)
            _scale(_numbers(piece), piece, x)
            reference.finish(x, piece)
            target.copy_(rotate(x, scheme.rotation) if scheme.rotation else x)


def _scale(x: Tensor, matrix: Operands, out: Tensor) -> None:
    scales, zeros, offsets = matrix.group_numbers()
    is_in_runs = matrix.group_index is None and matrix.columns % matrix.group_size == 0
    if is_in_runs:
        x, out = (each.unflatten(1, (-1, matrix.group_size)) for each in (x, out))

    def by_value(numbers: Tensor) -> Tensor:
        return numbers[..., None] if is_in_runs else numbers.index_select(1, matrix.column_groups())

    if zeros is not None:
        x = x - by_value(zeros)
    if offsets is None:
        torch.mul(x, by_value(scales), out=out)
    elif matrix.scheme.block_type:  # GGUF's products are exact, so fusing changes no bit
        torch.addcmul(by_value(offsets), x, by_value(scales), out=out)
    else:
        torch.add(x * by_value(scales), by_value(offsets), out=out)


def _numbers(matrix: Operands) -> Tensor:
    """Return what the codes stand for, [N, K] in a dtype that holds it exactly."""
    scheme, data, columns = matrix.scheme, matrix.codes, matrix.columns
    if block := SHARED_CODE_TYPES.get(scheme.block_type):
        return decode_shared_codes(data.view(-1, block.nbytes), block).view(-1, columns)
    is_integer = scheme.number in ("signed", "unsigned")
    if not is_integer and scheme.bits == 4 and scheme.packing in ("stream", "high_first"):
        pairs = matrix.values[_nibbles_of_bytes(scheme.packing, data.device)]  # [256, 2]
        return look_up(pairs.view(torch.int64).flatten(), data).view(torch.float32)[:, :columns]
    codes = _codes(matrix)
    if scheme.number in FLOAT8 and not data.is_mps:
        return codes.view(FLOAT8[scheme.number]).half()
    if not is_integer:
        return look_up(matrix.values, codes)
    if scheme.number == "signed" and scheme.bits < 8:
        return (codes << 8 - scheme.bits).view(torch.int8).bitwise_right_shift_(8 - scheme.bits)
    if scheme.number == "signed":
        return codes.view(torch.int8)
    return (codes - scheme.bias).view(torch.int8) if scheme.bias else codes


def _codes(matrix: Operands) -> Tensor:
    """Return uint8 [N, K], which may be the stored bytes themselves."""
    scheme, data, columns = matrix.scheme, matrix.codes, matrix.columns
    if block := scheme.blocks(columns):
        blocks = data.view(-1, block.nbytes)
        fields = block.runs
        low, *high = (_field(blocks, field, block.values) for field in fields)
        return (low.add_(high[0], alpha=1 << fields[0].bits) if high else low).reshape(-1, columns)
    if scheme.packing == "awq":
        shifts = _constant(tuple(4 * nibble for nibble in AWQ_ORDER), data.device)[:, None]
        return (data.view(torch.int32)[:, None] >> shifts).byte().bitwise_and_(15).flatten(0, 1)
    if 8 % scheme.bits or scheme.packing == "high_first":
        return reference.unpack(data, scheme, columns).byte()
    return _field(data, Field(0, scheme.bits), 8 * data.shape[1] // scheme.bits)[:, :columns]


def _field(blocks: Tensor, field: Field, count: int) -> Tensor:
    data = blocks[:, field.offset : field.offset + count * field.bits // 8]
    if field.bits == 8:
        return data
    shifts = _constant(tuple(range(0, 8, field.bits)), data.device)[:, None]
    planes: Tensor = data.unflatten(1, (-1, 1, field.run)) >> shifts
    return planes.bitwise_and_((1 << field.bits) - 1).flatten(1)


@cache
def _constant(numbers: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(numbers, dtype=torch.uint8, device=device)


@cache
def _nibbles_of_bytes(packing: str, device: torch.device) -> Tensor:
    shifts = torch.tensor((4, 0) if packing == "high_first" else (0, 4))
    return (torch.arange(256)[:, None] >> shifts & 15).to(device)
