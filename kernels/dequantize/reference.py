"""The definition of decoding, in plain torch on any device. Other back ends must equal it."""

from __future__ import annotations

import torch
from torch import Tensor

from ...core.ggml import SHARED_CODE_TYPES
from ...core.scheme import AWQ_ORDER, Scheme
from .blocks import decode_shared_codes
from .operands import Operands
from .rotation import rotate

INT8_LIMIT = 127
PIECE_VALUES = 1 << 22  # it takes over on a GPU whose back end has failed, so it needs little room


def decode(operands: Operands, out: Tensor) -> None:
    """Write the matrix into out [N, K]."""
    for piece, target in operands.pieces(out, PIECE_VALUES):
        target.copy_(_decoded(piece))


def _decoded(operands: Operands) -> Tensor:
    groups, (scales, zeros, offsets) = operands.column_groups(), operands.group_numbers()
    if block := SHARED_CODE_TYPES.get(operands.scheme.block_type):
        x = decode_shared_codes(operands.codes.view(-1, block.nbytes), block).view(
            operands.rows, -1
        )
    else:
        x = operands.values[unpack(operands.codes, operands.scheme, operands.columns)]
    if zeros is not None:
        x -= zeros[:, groups]
    x *= scales[:, groups]
    if offsets is not None:
        x += offsets[:, groups]
    finish(x, operands)
    return rotate(x, operands.scheme.rotation) if operands.scheme.rotation else x


def finish(x: Tensor, operands: Operands) -> Tensor:
    """Apply, in place, the steps that follow a group's scale."""
    if operands.row_scales is not None:
        x.round_().clamp_(-INT8_LIMIT, INT8_LIMIT).mul_(operands.row_scales)
    return x if operands.scheme.multiplier == 1 else x.mul_(operands.scheme.multiplier)


def unpack(data: Tensor, scheme: Scheme, columns: int) -> Tensor:
    """Turn packed uint8 rows into int32 codes [N, columns]."""
    fields = bit_positions(scheme, columns, data.device)
    if scheme.packing == "awq":
        ((start, _),) = fields
        rows = [read_bits(data, start + 4 * nibble, 4) for nibble in AWQ_ORDER]
        return torch.stack(rows, dim=1).flatten(0, 1)
    (start, bits), *high = fields
    codes = read_bits(data, start, bits)
    return codes | read_bits(data, *high[0]) << bits if high else codes


def bit_positions(scheme: Scheme, columns: int, device: torch.device) -> list[tuple[Tensor, int]]:
    """Return where in a row each column's code starts, and its width; then its high bits' too."""
    k, bits = torch.arange(columns, device=device), scheme.bits
    if block := scheme.blocks(columns):
        starts = k // block.values * block.nbytes * 8
        return [(starts + field.bit_of(k % block.values), field.bits) for field in block.runs]
    match scheme.packing:
        case "high_first":
            return [((k ^ 1) * bits, bits)]
        case "words":
            return [(k // (32 // bits) * 32 + k % (32 // bits) * bits, bits)]
        case "awq":
            return [(k * 32, bits)]
    return [(k * bits, bits)]


def read_bits(data: Tensor, start: Tensor, bits: int) -> Tensor:
    """Read from each uint8 row the numbers of `bits` bits that begin at the bits `start`."""
    window = data[:, start // 8].int()
    if 8 % bits:  # a number can reach into the next byte
        window |= data[:, (start // 8 + 1).clamp(max=data.shape[1] - 1)].int() << 8
    return window >> (start % 8).int() & (1 << bits) - 1
