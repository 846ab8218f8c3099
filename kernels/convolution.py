"""The 3×3 convolution behind a GroupNorm and SiLU, where diffusion networks spend their time.

The CPU path is Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): each 6×6 patch of the input gives a
4×4 tile of the output for 36 multiplications instead of 144. It works on a strip of rows at a
time, so that the normalised input never exists as a whole and the patches stay in cache.
"""

from __future__ import annotations

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .buffers import empty
from .registry import CONVOLVE

TILE, PATCH = 4, 6
# Where the polynomials are sampled, with infinity. These round less than the usual 0, ±1, ±2.
SAMPLE_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)
MIN_CHANNELS = 128  # below this, transforming the patches costs more than it saves
MIN_TILES = 256  # below this, transforming the weights does
STRIP_TILES = 256


def conv3x3(x: Tensor, conv: nn.Conv2d, norm: nn.GroupNorm | None = None) -> Tensor:
    """Return conv(silu(norm(x))), or conv(x) without a norm, for x [B, C, H, W].

    `conv` is 3×3 with a bias, stride 1 and padding 1.
    """
    _, channels, height, width = x.shape
    pays = channels >= MIN_CHANNELS and height * width >= MIN_TILES * TILE**2
    if pays and x.dtype == torch.float32 and not torch.is_grad_enabled():
        result: Tensor = CONVOLVE.run(x.device, "", x, conv, norm)
        return result
    return reference_conv3x3(x, conv, norm)


def reference_conv3x3(x: Tensor, conv: nn.Conv2d, norm: nn.GroupNorm | None = None) -> Tensor:
    if norm is not None:
        x = F.silu(group_norm(x, norm), inplace=True)
    return conv.forward(x)


def group_norm(x: Tensor, norm: nn.GroupNorm) -> Tensor:
    """Normalise in NCHW order: torch's channels-last kernel loses the variance of a flat image."""
    return norm.forward(x.contiguous())


def winograd_conv3x3(x: Tensor, conv: nn.Conv2d, norm: nn.GroupNorm | None = None) -> Tensor:
    assert conv.bias is not None
    batch, _, height, width = x.shape
    out = empty((batch, height, width, conv.out_channels), torch.float32)
    taps = conv.weight.permute(2, 3, 1, 0).reshape(9, -1)
    filters = (_transforms()[1] @ taps).view(PATCH**2, conv.in_channels, conv.out_channels)
    for image, result in zip(x.permute(0, 2, 3, 1).contiguous(), out, strict=True):
        _convolve(image, None if norm is None else _affine(image, norm), filters, conv.bias, result)
    return out.permute(0, 3, 1, 2)


def _convolve(
    image: Tensor, affine: tuple[Tensor, Tensor] | None, filters: Tensor, bias: Tensor, out: Tensor
) -> None:
    """Convolve image [H, W, C] into out [H, W, K], with transformed filters [36, C, K]."""
    height, width, channels = image.shape
    to_samples, _, to_tile = _transforms()
    across = -(-width // TILE)
    down = -(-STRIP_TILES // across)
    rows, tiles = down * TILE, down * across

    strip = image.new_zeros(rows + 2, across * TILE + 2, channels)
    windows = strip.unfold(0, PATCH, TILE).unfold(1, PATCH, TILE).permute(3, 4, 0, 1, 2)
    patches = image.new_empty(windows.shape)  # [6, 6, down, across, C]
    samples = image.new_empty(PATCH**2, tiles, channels)
    products = image.new_empty(PATCH**2, tiles, len(bias))
    results = image.new_empty(TILE, TILE, down, across, len(bias))
    ragged = image.new_empty(down, TILE, across, TILE, len(bias))

    for top in range(0, height, rows):
        first, last = max(top - 1, 0), min(top + rows + 1, height)
        inside = strip[first - top + 1 : last - top + 1, 1 : width + 1]
        strip[last - top + 1 :] = 0
        if affine is None:
            inside.copy_(image[first:last])
        else:
            F.silu(torch.addcmul(affine[1], image[first:last], affine[0], out=inside), inplace=True)
        patches.copy_(windows)
        torch.mm(to_samples, patches.view(PATCH**2, -1), out=samples.view(PATCH**2, -1))
        torch.bmm(samples, filters, out=products)
        torch.mm(to_tile, products.view(PATCH**2, -1), out=results.view(TILE**2, -1))

        target = out[top : top + rows]
        is_whole = target.numel() == ragged.numel()
        pixels = target.view_as(ragged) if is_whole else ragged
        torch.add(results.permute(2, 0, 3, 1, 4), bias, out=pixels)
        if not is_whole:
            target.copy_(ragged.view(rows, across * TILE, -1)[: len(target), :width])


def _affine(image: Tensor, norm: nn.GroupNorm) -> tuple[Tensor, Tensor]:
    """Return the scale and shift per channel that normalise image [H, W, C]."""

    def group_mean(channel_sums: Tensor) -> Tensor:
        groups = channel_sums.view(norm.num_groups, -1) / (image.shape[0] * image.shape[1])
        return groups.mean(1, keepdim=True).expand_as(groups).flatten().float()

    strips = image.flatten(0, 1).split(STRIP_TILES * TILE**2)
    mean = group_mean(torch.stack([strip.sum(0) for strip in strips]).double().sum(0))
    scratch = torch.empty_like(strips[0])
    squares = [torch.sub(s, mean, out=scratch[: len(s)]).square_().sum(0) for s in strips]
    scale = norm.weight * torch.rsqrt(group_mean(torch.stack(squares).double().sum(0)) + norm.eps)
    return scale, norm.bias - mean * scale


@cache
def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Return the matrices for patches [36, 36], filters [36, 9] and products [16, 36]."""

    def evaluation(terms: int) -> Tensor:
        powers = [[point**power for power in range(terms)] for point in SAMPLE_POINTS]
        return torch.tensor([*powers, [0.0] * (terms - 1) + [1.0]], dtype=torch.float64)

    # Toom-Cook multiplication evaluates, multiplies and interpolates; filtering is its transpose.
    factors = evaluation(PATCH).inverse().T, evaluation(3), evaluation(TILE).T
    patch, filter_, tile = (torch.kron(f.contiguous(), f.contiguous()).float() for f in factors)
    return patch, filter_, tile
