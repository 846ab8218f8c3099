"""Smooth fields [C, H, W] from scattered values, for backdrops and the colours around an edge."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from ..pictures.resize import shrink_area

WORKING_SIDE = 1024  # telling a backdrop from a subject needs no more
LUMA = torch.tensor([0.299, 0.587, 0.114])  # brightness, as JPEG has it
STRIP_PIXELS = 1 << 18  # enlarged at a time, to stay in cache


def working_copy(image: Tensor) -> Tensor:
    """Shrink [H, W] or [H, W, C] to the working size, on the CPU."""
    height, width = image.shape[:2]
    scale = min(1, WORKING_SIDE / max(height, width))
    return shrink_area(image, max(1, round(height * scale)), max(1, round(width * scale))).cpu()


def blurred(planes: Tensor, rounds: int = 1) -> Tensor:
    """Blur [C, H, W] by 1-2-1. Each round adds half a square pixel of variance."""
    for _ in range(rounds):
        planes = pad(planes, (1, 1, 1, 1), "replicate")
        planes = (planes[:, :-2] + planes[:, 2:]).add_(planes[:, 1:-1], alpha=2)
        planes = (planes[..., :-2] + planes[..., 2:]).add_(planes[..., 1:-1], alpha=2).div_(16)
    return planes


def halved(planes: Tensor, times: int = 1) -> Tensor:
    return avg_pool2d(planes, 2**times, ceil_mode=True) if times else planes


def resized(planes: Tensor, size: tuple[int, ...]) -> Tensor:
    return interpolate(planes[None], size, mode="bilinear")[0]


def spread(values: Tensor, weights: Tensor, halvings: int = 0) -> Tensor:
    """Return the local mean of [C, H, W] by weights [H, W], continued where those are 0.

    The result is smaller, and so smoother, by the given number of halvings.
    """

    def filled(sums: Tensor) -> Tensor:
        if max(sums.shape[1:]) == 1:
            return sums[1:] / sums[0].clamp(min=1e-12)
        near = blurred(sums)
        far = resized(filled(halved(near)), sums.shape[1:])
        return far.lerp_(near[1:] / near[0].clamp(min=1e-12), (4 * near[0]).clamp_(max=1))

    weights = weights[None].float()
    return filled(halved(torch.cat([weights, values * weights]), halvings))


def strips(height: int, width: int, *fields: Tensor) -> Iterator[tuple[slice, list[Tensor]]]:
    """Yield rows of a full-size image, with those rows of each field [C, h, w] enlarged to it."""
    step = max(1, STRIP_PIXELS // width)
    for start in range(0, height, step):
        centres = torch.arange(start, min(start + step, height)) + 0.5
        enlarged = []
        for field in fields:
            last = field.shape[1] - 1
            places = (centres * (last + 1) / height - 0.5).clamp_(0, last)
            above = places.long()
            first, stop = int(above[0]), int(above[-1]) + 2
            rows = field[:, first:stop]
            rows = resized(rows, (rows.shape[1], width))
            below = rows.index_select(1, (above + 1).clamp_(max=last) - first)
            enlarged.append(
                rows.index_select(1, above - first).lerp_(below, places.frac()[:, None])
            )
        yield slice(start, start + step), enlarged


def ramp(values: Tensor, start: float, end: float) -> Tensor:
    """Return 0 at `start`, 1 at `end`, and no more or less beyond them."""
    return (values - start).div_(end - start).clamp_(0, 1)
