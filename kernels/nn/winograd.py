"""Winograd's F(4×4, 3×3) convolution (Lavin and Gray, 2016) in float32.

Each 6×6 patch of the input gives a 4×4 tile of the output for 36 multiplications instead of 144.
An input that is doubled first takes 25, from a 4×4 patch, and is never made. The work goes a strip
of rows at a time, so that the normalised input never exists as a whole and stays in cache.

Shapes: C channels in, K out, n samples along each side of a patch.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..buffers import empty

TILE = 4
# Where the polynomials are sampled, with infinity. These round less than the usual 0, ±1, ±2.
SAMPLE_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)
DOUBLED_SAMPLE_POINTS = (-1.0, 1.0, 0.0, 0.625, -0.625)  # a doubled row is always 0 at −1
STRIP_TILES = 512


@dataclass(frozen=True)
class Transforms:
    """The matrices that act along one side."""

    patch: Tensor  # [n, side of a patch]
    filter: Tensor  # [n, 3]
    tile: Tensor  # [4, n]


@cache
def transforms(doubled: bool) -> Transforms:
    points = DOUBLED_SAMPLE_POINTS if doubled else SAMPLE_POINTS

    def evaluation(terms: int) -> Tensor:
        powers = [[point**power for power in range(terms)] for point in points]
        return torch.tensor([*powers, [0.0] * (terms - 1) + [1.0]], dtype=torch.float64)

    # Toom-Cook multiplication evaluates, multiplies and interpolates; filtering is its transpose.
    patch, filter_, tile = evaluation(TILE + 2).inverse().T, evaluation(3), evaluation(TILE)
    if doubled:
        doubling = torch.eye(4, dtype=torch.float64)[[0, 1, 1, 2, 2, 3]]
        patch, filter_, tile = (patch @ doubling)[1:], filter_[1:], tile[1:]
    return Transforms(*(matrix.float().contiguous() for matrix in (patch, filter_, tile.T)))


def sample_filters(weight: Tensor, form: Transforms) -> Tensor:
    """Turn weight [K, C, 3, 3] into [n², C, K]."""
    both_sides = torch.kron(form.filter, form.filter)
    filters = empty((len(both_sides), *weight.shape[:2]), torch.float32)
    torch.mm(both_sides, weight.reshape(-1, 9).T, out=filters.flatten(1))
    return filters.mT


def convolve(
    image: Tensor,
    affine: tuple[Tensor, Tensor] | None,
    form: Transforms,
    filters: Tensor,
    bias: Tensor,
    out: Tensor,
) -> None:
    """Convolve image [H, W, C] into out [H, W, K] or [2H, 2W, K].

    With `affine`, a scale and a shift per channel, the input is silu(image · scale + shift).
    """
    height, width, channels = image.shape
    n, side = form.patch.shape
    step = side - 2
    across = -(-width // step)
    down = min(-(-STRIP_TILES // across), -(-height // step))
    rows, tiles = down * step, down * across

    strip = image.new_zeros(rows + 2, across * step + 2, channels)
    windows = strip.unfold(0, side, step).unfold(1, side, step).permute(3, 4, 0, 1, 2)
    # Each stage reads one of two buffers and writes the other.
    even, odd = empty((2, n * n * tiles * max(channels, len(bias))), torch.float32)
    patches = _start_of(even, *windows.shape)  # [side, side, down, across, C]
    half_sampled = _start_of(odd, side, n, tiles * channels)
    samples = _start_of(even, n, n, tiles * channels)
    products = _start_of(odd, n * n, tiles, len(bias))
    half_merged = _start_of(even, n, TILE, tiles * len(bias))
    results = _start_of(odd, TILE, TILE, down, across, len(bias))
    ragged = _start_of(even, down, TILE, across, TILE, len(bias))

    for top, target in zip(range(0, height, rows), out.split(down * TILE), strict=True):
        first, last = max(top - 1, 0), min(top + rows + 1, height)
        inside = strip[first - top + 1 : last - top + 1, 1 : width + 1]
        strip[last - top + 1 :] = 0
        if affine is None:
            inside.copy_(image[first:last])
        else:
            F.silu(torch.addcmul(affine[1], image[first:last], affine[0], out=inside), inplace=True)
        patches.copy_(windows)
        _along_both_sides(form.patch, patches, half_sampled, samples)
        torch.bmm(samples.view(n * n, tiles, channels), filters, out=products)
        _along_both_sides(form.tile, products, half_merged, results)

        is_whole = target.numel() == ragged.numel()
        pixels = target.view_as(ragged) if is_whole else ragged
        torch.add(results.permute(2, 0, 3, 1, 4), bias, out=pixels)
        if not is_whole:
            target.copy_(ragged.view(down * TILE, across * TILE, -1)[: len(target), : out.shape[1]])


def _along_both_sides(matrix: Tensor, squares: Tensor, halfway: Tensor, out: Tensor) -> None:
    """Apply matrix [m, k] to both leading sides of squares [k, k, ...], giving out [m, m, ...]."""
    m, k = matrix.shape
    # As batches, because MKL does not share one product of so few rows between threads.
    torch.bmm(matrix.expand(k, m, k), squares.view(k, k, -1).transpose(0, 1), out=halfway)
    torch.bmm(matrix.expand(m, m, k), halfway.transpose(0, 1), out=out.view(m, m, -1))


def _start_of(buffer: Tensor, *shape: int) -> Tensor:
    return buffer[: torch.Size(shape).numel()].view(shape)
