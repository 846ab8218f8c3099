"""MXFP8 and NVFP4: small floats, with a one-byte scale for each short run of a row."""

from __future__ import annotations

import torch
from torch import Tensor

from ..dequantize.numbers import E2M1, code_values, look_up
from .rounding import E4M3_MAX, Piece, in_groups, to_e4m3

MXFP8_GROUP, NVFP4_GROUP = 32, 16
E2M1_MAX = E2M1[-1]
E4M3_MAX_CODE = 0x7E
EXPONENT_MASK, MANTISSA_BITS = 0x7F800000, 23  # of float32
# Scales that are tried, in codes from the one that puts a group's peak on 6. The larger ones put it
# near 4, where the numbers lie closer together.
NVFP4_STEPS = (0, -1, 1, 3, 4, 5, 6)


def encode_mxfp8(rows: Tensor) -> Piece:
    """Give each group the smallest power of two that does not clip it."""
    x = in_groups(rows, (1, MXFP8_GROUP))[:, 0]  # [N, groups, 32]
    needed = (x.abs().amax(2, keepdim=True) / E4M3_MAX).view(torch.int32)
    exponents = (needed + (1 << MANTISSA_BITS) - 1 >> MANTISSA_BITS).clamp_(min=1)  # rounded up
    scales = (exponents << MANTISSA_BITS).view(torch.float32)
    codes = to_e4m3(x / scales)
    return Piece(codes.flatten(1), exponents[..., 0].byte(), codes.float().mul_(scales).sub_(x))


def nvfp4_factor(peak: float) -> float:
    """Return the matrix's own scale, under which its largest value takes the largest codes."""
    return max(peak / (E4M3_MAX * E2M1_MAX), torch.finfo(torch.float32).tiny)


def encode_nvfp4(rows: Tensor, factor: float) -> Piece:
    """Give each group whichever of a few scales leaves the least squared error."""
    x = in_groups(rows, (1, NVFP4_GROUP))[:, 0]  # [N, groups, 16]
    sizes, table = x.abs().div_(factor), code_values("e4m3", device=x.device)
    nearest = to_e4m3(sizes.amax(2, keepdim=True) / E2M1_MAX).view(torch.uint8).short()
    best, least = nearest, torch.full_like(sizes[..., :1], torch.inf)
    for step in NVFP4_STEPS:
        trial = (nearest + step).clamp_(1, E4M3_MAX_CODE)
        scales = look_up(table, trial)
        errors = _to_e2m1(sizes / scales).mul_(scales).sub_(sizes).square_().sum(2, keepdim=True)
        best, least = trial.where(errors < least, best), torch.minimum(errors, least)
    scales = look_up(table, best)
    numbers = _to_e2m1(sizes.div_(scales))
    codes = torch.minimum(2 * numbers, numbers + 2).byte().clamp_(max=7)  # their places in E2M1
    codes = codes.add_(x.signbit(), alpha=8).flatten(1)
    return Piece(
        codes[:, ::2] << 4 | codes[:, 1::2],
        best[..., 0].byte().view(torch.float8_e4m3fn),
        numbers.mul_(scales * factor).sub_(x.abs()),
    )


def _to_e2m1(sizes: Tensor) -> Tensor:
    """Round in place, by adding a power of two so large that one bit of the fraction survives."""
    powers = (sizes.clamp_(max=E2M1_MAX).view(torch.int32) & EXPONENT_MASK).view(torch.float32)
    powers.clamp_(min=1).mul_(1 << MANTISSA_BITS - 1)
    return sizes.add_(powers).sub_(powers)
