"""The scales and offsets inside GGUF's blocks, from `dequantize_row_*` in ggml-quants.c."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from .numbers import code_values, look_up

# From uint8 blocks [B, bytes] to float32 scales [B, groups] and, for some, offsets likewise.
ScaleReader = Callable[[Tensor], tuple[Tensor, Tensor | None]]


def _half(blocks: Tensor, offset: int) -> Tensor:
    """Read one float16 per block, as float32 [B, 1]."""
    return blocks.view(torch.float16)[:, offset // 2, None].float()


def _words(blocks: Tensor, offset: int, count: int) -> Tensor:
    """Read a few 32-bit words of each block, aligned or not, as [count, B]."""
    return (
        blocks[:, offset : offset + 4 * count].flatten().clone().view(torch.int32).view(-1, count).T
    )


def _times(factor: Tensor, small: Tensor) -> Tensor:
    """Multiply float32 [B, 1] by one-byte integers [B, groups]."""
    return small.float().mul_(factor)


def _six_bits(lows: Iterable[Tensor], highs: Iterable[Tensor]) -> Tensor:
    """Join words whose bytes start with a number's low four and high two bits, less 32."""
    words = [
        low & 0x0F0F0F0F | (high & 0x03030303) << 4 for low, high in zip(lows, highs, strict=True)
    ]
    return torch.stack(words, dim=1).view(torch.int8).sub_(32)


def _scale(blocks: Tensor) -> tuple[Tensor, None]:
    return _half(blocks, 0), None


def _scale_and_offset(blocks: Tensor) -> tuple[Tensor, Tensor]:
    return _half(blocks, 0), _half(blocks, 2)


def _q2_k(blocks: Tensor) -> tuple[Tensor, Tensor]:
    packed = blocks[:, :16]
    return _times(_half(blocks, 80), packed & 15), _times(-_half(blocks, 82), packed >> 4)


def _q3_k(blocks: Tensor) -> tuple[Tensor, None]:
    """Sixteen scales: low nibbles in two planes of eight bytes, high bits in four of four."""
    first, second, high = _words(blocks, 96, 3)
    lows, highs = (first, second, first >> 4, second >> 4), (high >> n for n in (0, 2, 4, 6))
    return _times(_half(blocks, 108), _six_bits(lows, highs)), None


def _q4_k(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Eight 6-bit scales and minimums in three words. The last four borrow the others' top bits."""
    scales, minimums, shared = _words(blocks, 4, 3)

    def eight(first: Tensor, nibbles: Tensor) -> Tensor:
        last = nibbles & 0x0F0F0F0F | first >> 2 & 0x30303030
        return torch.stack([first & 0x3F3F3F3F, last], dim=1).view(torch.uint8)

    scales, minimums = eight(scales, shared), eight(minimums, shared >> 4)
    return _times(_half(blocks, 0), scales), _times(-_half(blocks, 2), minimums)


def _q6_k(blocks: Tensor) -> tuple[Tensor, None]:
    return _times(_half(blocks, 208), blocks[:, 192:208].view(torch.int8)), None


def _iq4_xs(blocks: Tensor) -> tuple[Tensor, None]:
    """Eight scales: a word of low nibbles, after sixteen bits of high pairs."""
    head, low = _words(blocks, 0, 2)
    lows = (_one_per_byte(low >> shift & 0xFFFF, 4) for shift in (0, 16))
    highs = (_one_per_byte(head >> shift & 0xFF, 2) for shift in (16, 24))
    return _times(_half(blocks, 0), _six_bits(lows, highs)), None


def _one_per_byte(four: Tensor, bits: int) -> Tensor:
    """Move each of four numbers to the start of its own byte. Other bits are left above them."""
    pair = (1 << 2 * bits) - 1
    halves = four & pair | (four >> 2 * bits) << 16
    return halves | halves << 8 - bits


def _mxfp4(blocks: Tensor) -> tuple[Tensor, None]:
    return look_up(code_values("e8m0", device=blocks.device), blocks[:, :1]), None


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
