"""GroupNorm that keeps the variance of a flat image, and lets a pixel stand for many."""

from __future__ import annotations

import torch
from torch import Tensor, nn

STRIP_VALUES = 1 << 19  # small enough to stay in cache between two passes


def group_norm(x: Tensor, norm: nn.GroupNorm, counts: Tensor | None = None) -> Tensor:
    """Normalise x [B, C, H, W]. Each pixel weighs as `counts` [H, W] of its kind would."""
    if counts is None:
        return norm.forward(x.contiguous())  # torch's channels-last kernel loses the variance
    images = x.permute(0, 2, 3, 1)
    affines = [scale_and_shift(image, norm, counts) for image in images]
    scale, shift = (torch.stack(parts)[:, :, None, None] for parts in zip(*affines, strict=True))
    return torch.addcmul(shift, x, scale)


def scale_and_shift(
    image: Tensor, norm: nn.GroupNorm, counts: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return what normalises each channel of float32 image [H, W, C]."""
    height, width, channels = image.shape
    pixels = max(1, STRIP_VALUES // channels)
    strips = image.flatten(0, 1).split(pixels)
    weights = None if counts is None else counts.reshape(-1, 1).split(pixels)
    total = height * width if counts is None else float(counts.sum())
    scratch = torch.empty_like(strips[0])

    def group_mean(squares_about: Tensor | None = None) -> Tensor:
        sums = []
        for index, values in enumerate(strips):
            room = scratch[: len(values)]
            if squares_about is not None:
                values = torch.sub(values, squares_about, out=room).square_()
            if weights is not None:
                values = torch.mul(values, weights[index], out=room)
            sums.append(values.sum(0))
        groups = torch.stack(sums).double().sum(0).view(norm.num_groups, -1) / total
        return groups.mean(1, keepdim=True).expand_as(groups).flatten().float()

    mean = group_mean()
    scale = norm.weight.to(mean) * torch.rsqrt(group_mean(squares_about=mean) + norm.eps)
    return scale, norm.bias.to(mean) - mean * scale
