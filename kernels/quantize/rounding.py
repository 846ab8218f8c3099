"""Round-to-nearest quantization with one symmetric scale per group."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.scheme import WHOLE, Scheme
from ..registry import Call, Need, Operation
from ..workspace import Workspace

E4M3_MAX = 448.0


@dataclass(frozen=True)
class Quantized:
    codes: Tensor  # E4M3 [N, K], or int32 [N, K·bits/32]
    scales: Tensor  # [N / group rows, K / group columns]
    squared_error: float
    squared_norm: float


def quantize_rows(
    weight: Tensor, scheme: Scheme, scale_dtype: torch.dtype, peak: Tensor | None
) -> Quantized:
    """Quantize whole groups of rows. A `peak` stands for each group's largest magnitude."""
    rows, columns = weight.shape
    x = _blocks(weight.float(), _block_of(scheme, columns))
    peaks = x.abs().amax((1, 3), keepdim=True)
    scale = _scale(peaks if peak is None else peaks.fill_(peak), scheme, scale_dtype)
    rounded = _round(x / scale, scheme)
    norms = [torch.linalg.vector_norm(v, dim=3) for v in (rounded.float() * scale - x, x)]
    matrix = rounded.flatten(2).flatten(0, 1)[:rows, :columns]
    codes = matrix if scheme.number == "e4m3" else _pack(matrix, scheme)
    error, norm = (each.cpu().double().square().sum().item() for each in norms)
    return Quantized(codes, scale[:, 0, :, 0], error, norm)


FP8 = Need("a device that has FP8", lambda call: call.device.type != "mps")
QUANTIZE = Operation("quantize", quantize_rows, needs=(FP8,))


def quantize_matrix(
    weight: Tensor, scheme: Scheme, scale_dtype: torch.dtype, workspace: Workspace
) -> Quantized:
    """Quantize weight [N, K] to E4M3, or to unsigned codes of 4 or 8 bits in a stream."""
    rows, columns = weight.shape
    is_per_tensor, block = scheme.group == (WHOLE, WHOLE), _block_of(scheme, columns)
    peak = torch.stack(weight.aminmax()).abs().max().float() if is_per_tensor else None
    if scheme.number == "e4m3":
        codes = torch.empty(rows, columns, dtype=torch.float8_e4m3fn)
    else:
        codes = torch.empty(rows, -(-columns * scheme.bits // 32), dtype=torch.int32)
    scales = torch.empty(-(-rows // block[0]), -(-columns // block[1]), dtype=scale_dtype)
    sums: list[tuple[float, float]] = []

    def work(span: slice, device: torch.device) -> None:
        x = weight[span].to(device)
        piece = QUANTIZE.run(Call.like(x, scheme), x, scheme, scale_dtype, peak)
        codes[span] = piece.codes
        scales[span.start // block[0] :][: len(piece.scales)] = piece.scales
        sums.append((piece.squared_error, piece.squared_norm))

    workspace.run_by_rows(QUANTIZE, work, weight.shape, block[0])
    error, norm = map(math.fsum, zip(*sums, strict=True))
    return Quantized(codes, scales[:1] if is_per_tensor else scales, error, norm)


def _block_of(scheme: Scheme, columns: int) -> tuple[int, int]:
    return scheme.group[0] or 1, scheme.group[1] or columns


def _blocks(x: Tensor, block: tuple[int, int]) -> Tensor:
    """View [N, K] as [blocks down, block rows, blocks across, block columns], padded with zeros."""
    padding = 0, -x.shape[1] % block[1], 0, -x.shape[0] % block[0]
    x = F.pad(x, padding) if any(padding) else x
    return x.view(len(x) // block[0], block[0], -1, block[1])


def _scale(peaks: Tensor, scheme: Scheme, dtype: torch.dtype) -> Tensor:
    """Return float32 scales as they will be read back, so that codes are rounded against those."""
    largest = E4M3_MAX if scheme.number == "e4m3" else scheme.bias - 0.5
    limits = torch.finfo(dtype)
    smallest = limits.tiny * limits.eps if dtype == torch.float16 else limits.tiny
    return (peaks / largest).clamp_(min=smallest).to(dtype).float()


def _round(x: Tensor, scheme: Scheme) -> Tensor:
    if scheme.number == "e4m3":
        return x.clamp_(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
    return x.round_().clamp_(-scheme.bias, scheme.bias - 1)


def _pack(values: Tensor, scheme: Scheme) -> Tensor:
    codes = F.pad((values + scheme.bias).byte(), (0, -values.shape[1] % (32 // scheme.bits)))
    if scheme.bits == 4:
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    return codes.contiguous().view(torch.int32)
