"""The matte controls: black and white point, holes and islands, choke and feather, in that order.

Each works on any alpha, float32 [H, W] in 0..1, and returns that very tensor at its default.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...core.options import takes_fields_of
from ...kernels.devices import enough_memory
from ...kernels.image.morphology import spread
from ..options import Controls
from ..pictures.images import ImageLike, load_mask
from ..select.regions import Array, grown, rim

HAZE = 0.1  # an alpha this near to 0 or 1 does not join an island or a hole to anything
SKIRT = 2  # pixels around an island or a hole in which such a haze goes with it
CORNERS_JOIN = np.ones((3, 3), bool)  # for the subject, and so not for its holes


@dataclass(frozen=True, eq=False)
class _Arguments(Controls):
    alpha: ImageLike
    _: KW_ONLY
    invert: bool = False


@takes_fields_of(_Arguments)
@enough_memory("Make the mask smaller.")
def clean_matte(given: _Arguments) -> Tensor:
    """Apply the matte controls to any alpha or mask, and return float32 [H, W] in 0..1.

    Alpha is first stretched so that `black_point` is clear and `white_point` is solid.
    `fill_holes_up_to` and `drop_islands_up_to` are areas in pixels. `choke` moves the edge inwards
    by that many pixels, or outwards if it is negative, and `feather` is a Gaussian blur's sigma.
    """
    alpha = load_mask(given.alpha, "alpha")
    return clean(1 - alpha if given.invert else alpha, given)[0]


def clean(alpha: Tensor, controls: Controls) -> tuple[Tensor, Tensor]:
    """Return the cleaned alpha, and the alpha by which the photo's colours are mixed.

    Filling a hole says that the subject is there. The other controls only change how it is shown.
    """
    levelled = stretch(alpha, controls.black_point, controls.white_point)
    whole = fill_holes(levelled, controls.fill_holes_up_to)
    mixing = alpha if whole is levelled else alpha.where(whole == levelled, whole)
    whole = drop_islands(whole, controls.drop_islands_up_to)
    return feather(choke(whole, controls.choke), controls.feather), mixing


def stretch(alpha: Tensor, black_point: float, white_point: float) -> Tensor:
    if (black_point, white_point) == (0, 1):
        return alpha
    stretched = (alpha - black_point).div_(white_point - black_point).clamp_(0, 1)
    return stretched.masked_fill_(alpha >= white_point, 1)  # whatever the rounding


def fill_holes(alpha: Tensor, most_pixels: int) -> Tensor:
    """Make solid the enclosed holes of up to this area. A half-clear pixel counts as half."""
    if not most_pixels:
        return alpha
    holes = _small_parts(1 - alpha.cpu().numpy(), most_pixels, are_holes=True)
    return alpha.masked_fill(torch.from_numpy(holes).to(alpha.device), 1)


def drop_islands(alpha: Tensor, most_pixels: int) -> Tensor:
    """Clear the separate parts of up to this area, but never the largest."""
    if not most_pixels:
        return alpha
    islands = _small_parts(alpha.cpu().numpy(), most_pixels, are_holes=False)
    return alpha.masked_fill(torch.from_numpy(islands).to(alpha.device), 0)


def choke(alpha: Tensor, pixels: float) -> Tensor:
    """Move the edge inwards, or outwards if `pixels` is negative. The frame is not an edge."""
    if not pixels:
        return alpha
    return spread(-alpha, pixels).neg_() if pixels > 0 else spread(alpha, -pixels)


def feather(alpha: Tensor, sigma: float) -> Tensor:
    if not sigma:
        return alpha
    blurred = ndimage.gaussian_filter(alpha.cpu().numpy(), sigma, mode="nearest")
    return torch.from_numpy(blurred).to(alpha.device)


def _small_parts(cover: Array, most_pixels: int, are_holes: bool) -> Array:
    """Mark the small parts of what covers an image, each with all of its soft rim."""

    def above(level: float) -> tuple[Array, Array]:
        """Return the small parts that lie above a level, and the others."""
        parts, _ = ndimage.label(cover > level, None if are_holes else CORNERS_JOIN)
        areas = np.bincount(parts.ravel(), cover.ravel())
        areas[0] = 0
        is_small = areas <= most_pixels
        is_small[parts[rim(parts.shape)] if are_holes else areas.argmax()] = False
        is_small[0] = False
        small = is_small[parts]
        return small, (parts > 0) & ~small

    (apart, _), (in_haze, kept) = above(0), above(HAZE)
    marked: Array = apart | in_haze | (grown(in_haze, SKIRT) & ~grown(kept, 1))
    return marked
