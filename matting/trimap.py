"""A trimap from a rough mask."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..core.errors import MattingError

UNKNOWN = 0.5
# A mask's error grows with the image: 10 pixels when the shorter side is 420.
BAND_PER_PIXEL = 1 / 42
# Any narrower, and the band would not hold a blurred edge and a window on either side of it.
MIN_DEFAULT_BAND = 3
# A part counts as thin when it is this many bands from the core. A square's corner is at √2.
THIN_BEYOND_BANDS = 1.5


def trimap_from_mask(
    mask: Tensor, band: int | None = None, *, pixels: Tensor | None = None
) -> Tensor:
    """Turn a mask [H, W] in 0..1 into a float32 trimap [H, W] of 0, 0.5 (unknown) and 1.

    The mask's edge is where it crosses 0.5; the image's border is not an edge. `band` pixels on
    each side become unknown, but thin parts and narrow gaps keep a known centre.
    """
    if mask.ndim != 2 or not mask.numel():
        raise MattingError(f"The mask has shape {list(mask.shape)}. Give one as [H, W].")
    if pixels is not None and pixels.shape != (*mask.shape, 3):
        raise MattingError(
            f"The image has shape {list(pixels.shape)}, but the mask is {list(mask.shape)}. "
            "Give an image of the mask's size, as [H, W, 3]."
        )
    if band is None:
        band = max(MIN_DEFAULT_BAND, round(min(mask.shape) * BAND_PER_PIXEL))
    if band < 0:
        raise MattingError(f"The unknown band is {band} pixels wide. Give 0 or more.")
    band = min(band, max(mask.shape))
    subject = mask >= 0.5
    trimap = torch.full_like(mask, UNKNOWN, dtype=torch.float32)
    return trimap.masked_fill_(_core(subject, band), 1).masked_fill_(_core(~subject, band), 0)


def _core(region: Tensor, band: int) -> Tensor:
    """Shrink a bool region by `band`, and by ever less where that would leave nothing nearby."""
    outside = ~region
    reach = math.ceil(THIN_BEYOND_BANDS * band)
    core = ~_dilate(outside, band)
    while band:
        thin = region & ~_dilate(core, reach)
        if not thin.any():
            break
        band //= 2
        core |= thin & ~_dilate(outside, band)
    return core


def _dilate(region: Tensor, radius: int) -> Tensor:
    """Grow a bool region [H, W] by a regular octagon, which is four lines one after the other."""
    slant = max(0, min(round(radius * (1 - math.sqrt(0.5))), (radius - 1) // 2))
    straight = radius - 2 * slant  # at least 1, to fill the checkerboard that the slants leave
    height, width = region.shape
    grown = pad(region, (slant,) * 4)  # room to leave the image on one slant and return on the next
    for down, right, length in (1, 1, slant), (1, -1, slant), (1, 0, straight), (0, 1, straight):
        grown = _smear(grown, down, right, length)
    return grown[slant : slant + height, slant : slant + width]


def _smear(region: Tensor, down: int, right: int, length: int) -> Tensor:
    """Grow a bool region by `length` steps both ways along a line, doubling the stride."""
    done = 0
    while done < length:
        stride = min(done + 1, length - done)
        (top, bottom), (start, end) = _overlap(down * stride), _overlap(right * stride)
        before, region = region, region.clone()
        region[top, start] |= before[bottom, end]
        region[bottom, end] |= before[top, start]
        done += stride
    return region


def _overlap(shift: int) -> tuple[slice, slice]:
    """Return two equally long slices of an axis, the second `shift` further along."""
    first, second = slice(-abs(shift) or None), slice(abs(shift), None)
    return (first, second) if shift >= 0 else (second, first)
