"""Matting without a model: from a trimap, a rough mask, or what the photo itself shows."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from ...core.errors import MattingError
from ...core.progress import Progress
from ..hints import Hint, check_hint
from ..pictures.images import ImageLike, Photo, load_mask, load_photo
from ..select.backdrop import trimap_from_backdrop
from .closed_form import solve_alpha
from .trimap import trimap_from_mask

# A selection is soft for a pixel or so along its outline. A matte is soft for more.
SOFT_PIXELS_PER_OUTLINE = 2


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
    plane = check_hint(height, width, mask, None, None, None, invert).mask
    assert plane is not None
    return trimap_from_mask(plane, band, pixels=None if pixels is None else pixels.to(plane.device))


def is_cut_out(photo: Photo) -> bool:
    """Tell whether a photo's own alpha is final: it is a matte, or what it hides was cleared."""
    alpha = _own_mask(photo)
    if alpha is None:
        return False
    inside = alpha >= 0.5
    outline = inside.diff(dim=0).count_nonzero() + inside.diff(dim=1).count_nonzero()
    soft = ((alpha > 0) & (alpha < 1)).count_nonzero()
    hidden = photo.pixels[alpha == 0]
    return bool(soft > SOFT_PIXELS_PER_OUTLINE * outline or (hidden == hidden[:1]).all())


def hint_for_solver(photo: Photo, hint: Hint) -> Hint:
    """Return a hint with a mask or a trimap. With no prompt at all, look for one in the photo."""
    if hint.box or hint.points:
        raise MattingError(
            "Without a model, matting needs a mask or a trimap. Give one, or give an SDMatte "
            "model, which also takes a box or points."
        )
    if hint.trimap is not None:
        _check_both_known(hint.trimap)
    if hint.mask is not None or hint.trimap is not None:
        return hint
    if _own_mask(photo) is not None:
        return replace(hint, mask=photo.alpha, notes=("The image's own alpha was the mask.",))
    trimap, notes = trimap_from_backdrop(photo.pixels)
    return replace(hint, trimap=trimap, notes=notes)


def solve(pixels: Tensor, hint: Hint, progress: Progress) -> Tensor:
    """Turn pixels [H, W, 3] and what `hint_for_solver` returns into an alpha [H, W]."""
    if hint.mask is None:
        assert hint.trimap is not None
        return solve_alpha(pixels, hint.trimap, progress)
    trimap = trimap_from_mask(hint.mask.to(pixels.device), pixels=pixels)
    return solve_alpha(pixels, trimap, progress)


def _own_mask(photo: Photo) -> Tensor | None:
    """Return the photo's alpha if it hides anything. Resizing leaves some that is nearly opaque."""
    return photo.alpha if photo.alpha is not None and photo.alpha.min() < 0.5 else None


def _check_both_known(trimap: Tensor) -> None:
    """The solver spreads what is known. With only one side known, all would become that."""
    darkest, brightest = map(float, trimap.aminmax())
    if (darkest > 0 or brightest < 1) and ((trimap > 0) & (trimap < 1)).any():
        raise MattingError(
            f"The trimap runs from {darkest * 255:.4g} to {brightest * 255:.4g}, and any grey is "
            "unknown. Paint some background pure black (0) and some subject pure white (255)."
        )
