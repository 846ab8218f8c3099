"""Resizing as OpenCV does it, which is what SDMatte was trained with.

torch's `interpolate` places its samples in float32. Now and then that picks another pixel, or
gives a pixel a weight just above 0, and a mask's box moves.
"""

from __future__ import annotations

import torch
from torch import Tensor


def resize_nearest(image: Tensor, height: int, width: int) -> Tensor:
    """Resize [H, W] or [H, W, C]."""
    for dim, size in enumerate((height, width)):
        step = 1 / (size / image.shape[dim])
        places = torch.arange(size, dtype=torch.float64) * step
        nearest = places.long().clamp(max=image.shape[dim] - 1)
        image = image.index_select(dim, nearest.to(image.device))
    return image


def resize_bilinear(image: Tensor, height: int, width: int) -> Tensor:
    """Resize float [H, W] or [H, W, C], without antialiasing."""
    for dim, size in ((1, width), (0, height)):
        last = image.shape[dim] - 1
        centres = torch.arange(size, dtype=torch.float64) + 0.5
        places = (centres * (last + 1) / size - 0.5).clamp(0, last)
        before = places.long().to(image.device)
        weights = places.frac().to(image.dtype).view(-1, *[1] * (image.ndim - dim - 1))
        image = image.index_select(dim, before).lerp_(
            image.index_select(dim, (before + 1).clamp(max=last)), weights.to(image.device)
        )
    return image
