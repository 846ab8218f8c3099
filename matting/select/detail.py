"""The detail that a key lacks.

Cameras, JPEG and video store hue at half the resolution, and a key is mostly made of hue. Where the
alpha follows the brightness at that resolution, it is taken to follow it at the full one too.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .planes import LUMA, STRIP_PIXELS, blurred, halved, resized

HUE_BLUR, WINDOW_BLUR = 3, 4  # rounds, at full and at half size
HALO = 14  # the rows that those reach. Even, so that all strips are halved alike
FLAT = 0.004  # a deviation that means nothing


def with_detail(alpha: Tensor, pixels: Tensor) -> Tensor:
    """Return an alpha [H, W] with the finest detail of pixels [H, W, 3]."""
    result = torch.empty_like(alpha)
    step = max(8 * HALO, STRIP_PIXELS // alpha.shape[1] // 2 * 2)
    for start in range(0, len(alpha), step):
        rows = slice(max(0, start - HALO), start + step + HALO)
        strip = _strip(alpha[rows], pixels[rows])
        result[start : start + step] = strip[start - rows.start :][:step]
    return result


def _strip(alpha: Tensor, pixels: Tensor) -> Tensor:
    both = torch.stack([alpha, pixels @ LUMA])
    coarse = blurred(both, HUE_BLUR)
    opacity, luma = halved(coarse)
    means = blurred(torch.stack([opacity, luma, opacity**2, luma**2, opacity * luma]), WINDOW_BLUR)
    variances = (means[2:4] - means[:2] ** 2).clamp_(min=0).add_(FLAT**2)
    covariance = means[4] - means[0] * means[1]
    fit = (covariance**2 / variances.prod(0)).clamp_(max=1)
    gains = resized(torch.stack([-fit, fit * covariance / variances[1]]), alpha.shape)
    return alpha + both.sub_(coarse).mul_(gains).sum(0)
