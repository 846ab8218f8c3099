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


def shrink_area(image: Tensor, height: int, width: int) -> Tensor:
    """Shrink float [H, W] or [H, W, C]: each new pixel is the mean of the area that it covers."""
    # Rows first is faster, unless it leaves a copy of most of a panorama.
    for dim in (0, 1) if 2 * height <= len(image) else (1, 0):
        size, old_size = (height, width)[dim], image.shape[dim]
        if size == old_size:
            continue
        edges = torch.arange(size + 1, dtype=torch.float64) * old_size / size
        first = edges[:-1].long()
        # Summing differences from the first pixel keeps a flat area exactly as it is.
        base = image.index_select(dim, first.to(image.device))
        mean = base.clone()
        for offset in range(1, int((edges[1:].ceil() - first).max())):
            covered = (edges[1:] - first - offset).clamp(0, 1) * size / old_size
            weights = covered.to(image).view(-1, *[1] * (image.ndim - dim - 1))
            places = (first + offset).clamp(max=old_size - 1).to(image.device)
            mean.addcmul_(image.index_select(dim, places).sub_(base), weights)
        image = mean
    return image
