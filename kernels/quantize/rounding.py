"""Round-to-nearest quantization with one symmetric scale per group."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.scheme import WHOLE, Scheme

E4M3_MAX = 448.0
INT8_MAX = 127


class Piece(NamedTuple):
    """Some rows, encoded."""

    codes: Tensor
    scales: Tensor | None  # [N / group rows, K / group columns]
    residuals: Tensor  # float32, in any order: what each value differs by once it is decoded


def round_groups(rows: Tensor, scheme: Scheme, scale_dtype: torch.dtype, peak: float) -> Piece:
    """Round float32 [N, K] to E4M3, to int8, or to unsigned codes of 4 or 8 bits in a stream."""
    x = in_groups(rows, (scheme.group[0] or 1, scheme.group[1] or rows.shape[1]))
    peaks = x.abs().amax((1, 3), keepdim=True)
    if scheme.group == (WHOLE, WHOLE):
        peaks.fill_(peak)
    stored = _scale(peaks, scheme, scale_dtype)
    scale = stored.float()  # as it will be read back, so that codes are rounded against that
    rounded = _round(x / scale, scheme)
    matrix = rounded.flatten(2).flatten(0, 1)[: len(rows), : rows.shape[1]]
    return Piece(_pack(matrix, scheme), stored[:, 0, :, 0], (rounded.float() * scale).sub_(x))


def in_groups(x: Tensor, group: tuple[int, int]) -> Tensor:
    """View [N, K] as [groups down, group rows, groups across, group columns], padded with zeros."""
    padding = 0, -x.shape[1] % group[1], 0, -x.shape[0] % group[0]
    x = F.pad(x, padding) if any(padding) else x
    return x.reshape(len(x) // group[0], group[0], -1, group[1])


def to_e4m3(x: Tensor) -> Tensor:
    return x.clamp_(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)


def _scale(peaks: Tensor, scheme: Scheme, dtype: torch.dtype) -> Tensor:
    largest = {"e4m3": E4M3_MAX, "signed": INT8_MAX}.get(scheme.number, scheme.bias - 0.5)
    limits = torch.finfo(dtype)
    smallest = limits.tiny * limits.eps if dtype == torch.float16 else limits.tiny
    return (peaks / largest).clamp_(min=smallest).to(dtype)


def _round(x: Tensor, scheme: Scheme) -> Tensor:
    if scheme.number == "e4m3":
        return to_e4m3(x)
    if scheme.number == "signed":
        return x.round_().clamp_(-INT8_MAX, INT8_MAX).to(torch.int8)
    return x.round_().clamp_(-scheme.bias, scheme.bias - 1)


def _pack(values: Tensor, scheme: Scheme) -> Tensor:
    if scheme.number != "unsigned":
        return values
    codes = F.pad((values + scheme.bias).byte(), (0, -values.shape[1] % (32 // scheme.bits)))
    if scheme.bits == 4:
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    return codes.contiguous().view(torch.int32)
