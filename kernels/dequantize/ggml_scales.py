"""The scales and offsets inside GGUF's blocks, from `dequantize_row_*` in ggml-quants.c."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ...core.ggml import Field
from .numbers import code_values, look_up

# From uint8 blocks [B, bytes] to float32 scales [B, groups] and, for some, offsets likewise.
ScaleReader = Callable[[Tensor], tuple[Tensor, Tensor | None]]


def _half(blocks: Tensor, offset: int) -> Tensor:
    """Read one float16 per block, as float32 [B, 1]."""
    return blocks.view(torch.float16)[:, offset // 2, None].float()


def _numbers(blocks: Tensor, field: Field, count: int) -> Tensor:
    """Read a field's first numbers, as uint8 [B, count]."""
    starts = [field.bit_of(index) for index in range(count)]
    shifts = torch.tensor([start % 8 for start in starts], dtype=torch.uint8)
    # Byte by byte across all blocks, so that the long axis is the inner one.
    rows = torch.stack([blocks[:, start // 8] for start in starts])
    return (rows >> shifts[:, None] & (1 << field.bits) - 1).T


def _scale(blocks: Tensor) -> tuple[Tensor, None]:
    return _half(blocks, 0), None


def _scale_and_offset(blocks: Tensor) -> tuple[Tensor, Tensor]:
    return _half(blocks, 0), _half(blocks, 2)


def _q2_k(blocks: Tensor) -> tuple[Tensor, Tensor]:
    packed = blocks[:, :16].contiguous()
    return _half(blocks, 80) * (packed & 15), -_half(blocks, 82) * (packed >> 4)


def _q3_k(blocks: Tensor) -> tuple[Tensor, None]:
    six_bits = _numbers(blocks, Field(96, 4, 8), 16) | _numbers(blocks, Field(104, 2, 4), 16) << 4
    return _half(blocks, 108) * (six_bits.char() - 32).contiguous(), None


def _q4_k(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Eight 6-bit scales and minimums in three words. The last four borrow the others' top bits."""
    scales, minimums, shared = blocks.view(torch.int32)[:, 1:4].T.contiguous()

    def eight(first: Tensor, nibbles: Tensor) -> Tensor:
        last = nibbles & 0x0F0F0F0F | first >> 2 & 0x30303030
        return torch.stack([first & 0x3F3F3F3F, last], dim=1).view(torch.uint8)

    scales, minimums = eight(scales, shared), eight(minimums, shared >> 4)
    return _half(blocks, 0) * scales, -_half(blocks, 2) * minimums


def _q6_k(blocks: Tensor) -> tuple[Tensor, None]:
    return _half(blocks, 208) * blocks[:, 192:208].view(torch.int8), None


def _iq4_xs(blocks: Tensor) -> tuple[Tensor, None]:
    six_bits = _numbers(blocks, Field(4, 4), 8) | _numbers(blocks, Field(2, 2), 8) << 4
    return _half(blocks, 0) * (six_bits.char() - 32).contiguous(), None


def _mxfp4(blocks: Tensor) -> tuple[Tensor, None]:
    return look_up(code_values("e8m0"), blocks[:, :1]), None


SCALE_READERS: dict[str, ScaleReader] = {
    "Q4_0": _scale,
    "Q4_1": _scale_and_offset,
    "Q5_0": _scale,
    "Q5_1": _scale_and_offset,
    "Q8_0": _scale,
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k,
    "Q5_K": _q4_k,
    "Q6_K": _q6_k,
    "IQ4_NL": _scale,
    "IQ4_XS": _iq4_xs,
    "MXFP4": _mxfp4,
}
