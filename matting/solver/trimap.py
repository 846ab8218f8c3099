"""A trimap from a rough mask."""

from __future__ import annotations

import torch
from torch import Tensor

from ...core.errors import MattingError
from ...kernels.image.morphology import core_of
from ...kernels.workspace import Workspace
from ..operations import REFINE_MASK
from .edge import unit_of
from .pyramid import UNKNOWN

# A mask's error grows with the image: 10 pixels when the shorter side is 420.
BAND_PER_PIXEL = 1 / 42
# Any narrower, and the band would not hold a blurred edge and a window on either side of it.
MIN_DEFAULT_BAND = 3
MARGIN = 3  # units around what the solver finds soft


def trimap_from_mask(
    mask: Tensor, band: int | None = None, *, pixels: Tensor | None = None
) -> Tensor:
    """Turn a mask [H, W] in 0..1 into a float32 trimap [H, W] of 0, 0.5 (unknown) and 1.

    The mask's edge is where it crosses 0.5; the image's border is not an edge. `band` pixels on
    each side become unknown, but thin parts and narrow gaps keep a known centre. With no band, it
    is chosen place by place from the image's `pixels` [H, W, 3], or else from the mask's size.
    """
    if mask.ndim != 2 or not mask.numel():
        raise MattingError(f"The mask has shape {list(mask.shape)}.", "Give one as [H, W].")
    if pixels is not None and pixels.shape != (*mask.shape, 3):
        raise MattingError(
            f"The image has shape {list(pixels.shape)}, but the mask is {list(mask.shape)}.",
            "Give an image of the mask's size, as [H, W, 3].",
        )
    if band is not None and band < 0:
        raise MattingError(f"The unknown band is {band} pixels wide.", "Give 0 or more.")
    subject = mask >= 0.5
    if band is not None:
        return fixed_band(subject, min(band, max(mask.shape)))
    if pixels is None:
        return fixed_band(subject, _default_band(subject))
    return _around_soft(Workspace(mask.device).run(REFINE_MASK, pixels, mask)).to(mask.device)


def _default_band(subject: Tensor) -> int:
    return max(MIN_DEFAULT_BAND, round(min(subject.shape) * BAND_PER_PIXEL))


def fixed_band(subject: Tensor, band: int) -> Tensor:
    """Return the trimap [H, W] with `band` unknown pixels on each side of bool `subject`'s edge."""
    trimap = torch.full_like(subject, UNKNOWN, dtype=torch.float32)
    trimap.masked_fill_(core_of(subject, band), 1)
    return trimap.masked_fill_(core_of(~subject, band), 0)


def _around_soft(alpha: Tensor) -> Tensor:
    margin = round(MARGIN * unit_of(alpha))
    trimap = torch.full_like(alpha, UNKNOWN)
    for value, side in enumerate((alpha < 0.5, alpha >= 0.5)):
        pure = alpha == value
        trimap.masked_fill_(core_of(pure if pure.any() else side, margin), value)
    return trimap
