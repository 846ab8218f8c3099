"""A trimap from a rough mask."""

from __future__ import annotations

from torch import Tensor

from ...core.errors import MattingError
from ...kernels.morphology import dilate
from ..pictures.resize import resize_bilinear, resize_nearest, shrink_area
from .band import chosen_band, fixed_band

# A mask's error grows with the image: 10 pixels when the shorter side is 420.
BAND_PER_PIXEL = 1 / 42
# Any narrower, and the band would not hold a blurred edge and a window on either side of it.
MIN_DEFAULT_BAND = 3
# The band is chosen on a copy of at most this many pixels, which bounds the time that it takes.
SURVEY_PIXELS = 400_000
DETAIL_BAND = 2  # around parts of the mask that are too fine for that copy


def trimap_from_mask(
    mask: Tensor, band: int | None = None, *, pixels: Tensor | None = None
) -> Tensor:
    """Turn a mask [H, W] in 0..1 into a float32 trimap [H, W] of 0, 0.5 (unknown) and 1.

    The mask's edge is where it crosses 0.5; the image's border is not an edge. `band` pixels on
    each side become unknown, but thin parts and narrow gaps keep a known centre. With no band, it
    is chosen place by place from the image's `pixels` [H, W, 3], or else from the mask's size.
    """
    if mask.ndim != 2 or not mask.numel():
        raise MattingError(f"The mask has shape {list(mask.shape)}. Give one as [H, W].")
    if pixels is not None and pixels.shape != (*mask.shape, 3):
        raise MattingError(
            f"The image has shape {list(pixels.shape)}, but the mask is {list(mask.shape)}. "
            "Give an image of the mask's size, as [H, W, 3]."
        )
    if band is not None and band < 0:
        raise MattingError(f"The unknown band is {band} pixels wide. Give 0 or more.")
    subject = mask >= 0.5
    if band is not None:
        return fixed_band(subject, min(band, max(mask.shape)))
    if pixels is None:
        return fixed_band(subject, _default_band(subject))
    return _from_image(pixels.to(mask.device), subject)


def _default_band(subject: Tensor) -> int:
    return max(MIN_DEFAULT_BAND, round(min(subject.shape) * BAND_PER_PIXEL))


def _from_image(pixels: Tensor, subject: Tensor) -> Tensor:
    scale = min(1, (SURVEY_PIXELS / subject.numel()) ** 0.5)
    size = [max(1, round(side * scale)) for side in subject.shape]
    coverage = shrink_area(subject.float(), *size)
    small = coverage >= 0.5
    if small.all() or not small.any():
        return fixed_band(subject, DETAIL_BAND)
    trimap, decided = chosen_band(shrink_area(pixels, *size), small, _default_band(small))
    if small.shape == subject.shape:
        return trimap
    on_edge = dilate(small, 1) & dilate(~small, 1)
    decided &= on_edge | (coverage == small.float())  # the rest holds detail that the copy lost
    trimap = resize_bilinear(trimap, *subject.shape).mul_(2).round_().div_(2)
    return trimap.where(resize_nearest(decided, *subject.shape), fixed_band(subject, DETAIL_BAND))
