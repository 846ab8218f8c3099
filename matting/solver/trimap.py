"""Making a trimap from a rough mask, and checking one that the user made."""

from __future__ import annotations

import torch
from torch import Tensor

from ...core.errors import MattingError
from ...kernels.devices import enough_memory
from ...kernels.image.morphology import core_of
from ...kernels.workspace import Workspace
from ..hints import check_hint
from ..operations import REFINE_MASK
from ..pictures.images import ImageLike, load_mask, load_photo
from .edge import unit_of
from .pyramid import UNKNOWN

# A mask's error grows with the image: 10 pixels when the shorter side is 420.
BAND_PER_PIXEL = 1 / 42
# Any narrower, and the band would not hold a blurred edge and a window on either side of it.
MIN_DEFAULT_BAND = 3
MARGIN = 3  # units around what the solver finds soft


@enough_memory("Make the image smaller.")
def make_trimap(
    mask: ImageLike,
    image: ImageLike | None = None,
    *,
    band: int | None = None,
    invert: bool = False,
) -> Tensor:
    """Turn a rough mask into a trimap [H, W] of 0, 0.5 (unknown) and 1.

    `band` pixels on each side of the mask's edge become unknown. With no band, it is chosen from
    the `image`, place by place, or else from the mask's size.
    """
    pixels = None if image is None else load_photo(image).pixels
    height, width = (load_mask(mask) if pixels is None else pixels).shape[:2]
    plane = check_hint(height, width, mask, invert=invert).mask
    assert plane is not None
    return trimap_from_mask(plane, band, pixels=pixels)


def trimap_from_mask(
    mask: Tensor, band: int | None = None, *, pixels: Tensor | None = None
) -> Tensor:
    """Turn a mask [H, W] in 0..1 into a float32 trimap [H, W] of 0, 0.5 (unknown) and 1.

    The mask's edge is where it crosses 0.5; the image's border is not an edge. `band` pixels on
    each side become unknown, but thin parts and narrow gaps keep a known centre. With no band, it
    is chosen place by place from the image's `pixels` [H, W, 3], or else from the mask's size.
    """
    if band is not None and band < 0:
        raise MattingError(f"The unknown band is {band} pixels wide.", "Give 0 or more.")
    subject = mask >= 0.5
    if band is None and pixels is not None:
        return _around_soft(Workspace(mask.device).run(REFINE_MASK, pixels.to(mask.device), mask))
    if band is None:
        band = max(MIN_DEFAULT_BAND, round(min(mask.shape) * BAND_PER_PIXEL))
    return _trimap_of(~subject, subject, min(band, max(mask.shape)))


def check_both_known(trimap: Tensor) -> None:
    """The solver spreads what is known. With only one side known, all would become that."""
    darkest, brightest = map(float, trimap.aminmax())
    if (darkest > 0 or brightest < 1) and ((trimap > 0) & (trimap < 1)).any():
        raise MattingError(
            f"The trimap runs from {darkest * 255:.4g} to {brightest * 255:.4g}, and any grey is "
            "unknown.",
            "Paint some background pure black (0) and some subject pure white (255).",
        )


def _around_soft(alpha: Tensor) -> Tensor:
    clear, solid = alpha == 0, alpha == 1
    sides = clear if clear.any() else alpha < 0.5, solid if solid.any() else alpha >= 0.5
    return _trimap_of(*sides, round(MARGIN * unit_of(alpha)))


def _trimap_of(background: Tensor, subject: Tensor, band: int) -> Tensor:
    """Return the trimap [H, W] in which two bool regions are known, but for `band` pixels."""
    trimap = torch.full_like(subject, UNKNOWN, dtype=torch.float32)
    trimap.masked_fill_(core_of(subject, band), 1)
    return trimap.masked_fill_(core_of(background, band), 0)
