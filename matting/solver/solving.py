"""Matting without a model: from a trimap or a rough mask."""

from __future__ import annotations

from torch import Tensor

from ...core.errors import MattingError
from ..hints import check_hint
from ..pictures.images import ImageLike, load_mask, load_photo
from .trimap import trimap_from_mask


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
    return trimap_from_mask(plane, band, pixels=None if pixels is None else pixels.to(plane.device))


def check_both_known(trimap: Tensor) -> None:
    """The solver spreads what is known. With only one side known, all would become that."""
    darkest, brightest = map(float, trimap.aminmax())
    if (darkest > 0 or brightest < 1) and ((trimap > 0) & (trimap < 1)).any():
        raise MattingError(
            f"The trimap runs from {darkest * 255:.4g} to {brightest * 255:.4g}, and any grey is "
            "unknown.",
            "Paint some background pure black (0) and some subject pure white (255).",
        )
